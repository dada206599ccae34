"""A fitted model as the JSON values and arrays of its file, and back."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from torchlin import nn
from torchlin.columns import Encoder
from torchlin.errors import InputError
from torchlin.model.fitted import Model
from torchlin.model.importances import SampleSums
from torchlin.model.outcomes import Outcomes
from torchlin.model.profile import Profile
from torchlin.model.row_summary import RowSummary
from torchlin.model.threshold import Decision
from torchlin.nn.feature_maps import FEATURE_MAPS
from torchlin.nn.support_vectors import SUPPORT_VECTORS
from torchlin.runtime.run_folder import LogPosition

_RECORDED = (
    "objective_",
    "converged_",
    "stop_reason_",
    "stopped_early_",
    "separating_columns_",
    "collinear_columns_",
    "solver_",
    "C_",
    "C_path_",
    "n_iter_",
    "history_",
    "updates_",
    "backend_",
    "device_",
    "metadata_",
    "calibration_",
)


def inputs_state(model: Model) -> dict[str, object]:
    """The part that checkpoints hold too, for which the model need have no weights."""
    return {
        "classes": {"dtype": model.classes_.dtype.str, "labels": model.classes_.tolist()},
        "encoder": model.encoder_.state(),
        "profile": model.profile_ and model.profile_._asdict(),
        "sample_sums": model._sample_sums and model._sample_sums._asdict(),
        "decision": model.decision_ and asdict(model.decision_),
    }


def inputs_from(state: dict[str, Any]) -> Model:
    """The inverse of `inputs_state`, given the "parameters" too."""
    model, parameters = Model(), state["parameters"]
    model.classes_ = np.array(state["classes"]["labels"], state["classes"]["dtype"])
    model.encoder_ = Encoder.restore(state["encoder"], parameters["scale"], parameters.get("bins"))
    model.profile_ = Profile(**state["profile"]) if state.get("profile") else None
    if model.profile_ and model.profile_.outcomes:
        model.profile_ = model.profile_._replace(outcomes=Outcomes(*model.profile_.outcomes))
    model._sample_sums = SampleSums(**state["sample_sums"]) if state.get("sample_sums") else None
    model.decision_ = Decision(**state["decision"]) if state.get("decision") else None
    return model


def state_of(model: Model) -> dict[str, object]:
    """All but the keys "model" and "parameters", which are the estimator's."""
    # Support vectors' weights have the type that they need.
    dtype = None if isinstance(model._feature_map(), nn.SupportVectors) else torch.float32
    w = model._linear().stacked().to("cpu", dtype).numpy()
    if not np.isfinite(w.sum(dtype=np.float64)):
        raise InputError("The model has weights that are not finite, and was not saved.")
    state: dict[str, object] = {
        **inputs_state(model),
        "weights": w,
        "memory": model._row_summary and model._row_summary.anonymised(w).state(),
        "log_position": model._log_position,
        "fit": {name: getattr(model, name) for name in _RECORDED},
    }
    if (feature_map := model._feature_map()) is not None:
        buffers = {name: buffer.cpu().numpy() for name, buffer in feature_map.named_buffers()}
        state["feature_map"] = {"kind": feature_map.kind, **buffers, "gamma": float(feature_map.gamma)}
    return state


def model_from(state: dict[str, Any]) -> Model:
    model, parameters = inputs_from(state), state["parameters"]
    model.device, model.backend = parameters["device"], parameters["backend"]
    model._logistic = state["model"] == "LogisticRegression"
    encoder = model.encoder_
    model._row_summary = RowSummary.restore(state["memory"]) if state.get("memory") else None
    model._log_position = LogPosition(*map(int, state["log_position"])) if state.get("log_position") else None
    vars(model).update({name: state["fit"][name] for name in _RECORDED if name in state["fit"]})

    def linear(n_numeric: int, n_categories: int) -> nn.Linear:
        w, outputs = (
            torch.from_numpy(state["weights"]),
            1 if len(model.classes_) == 2 else len(model.classes_),
        )
        if w.shape != (n_numeric + 2 + n_categories, outputs):
            raise ValueError("its weights do not match its columns")
        return nn.Linear.from_stacked(w, n_numeric)

    if "feature_map" not in state:
        model.module_ = linear(encoder.numbers, encoder.levels)
        return model
    buffers = dict(state["feature_map"])
    kind = (FEATURE_MAPS | SUPPORT_VECTORS)[buffers.pop("kind")]
    feature_map = kind({name: torch.from_numpy(np.asarray(value)) for name, value in buffers.items()})
    if not feature_map.fits(encoder.numbers, encoder.levels):
        raise ValueError("its feature map does not match its columns")
    model.module_ = torch.nn.Sequential(feature_map, linear(*feature_map.linear_sizes()))
    return model
