"""From a `ClassifierModule`'s parts to a fitted estimator, and back."""

from collections.abc import Mapping
from copy import copy, deepcopy

import numpy as np
import torch
from torch.nn import Module, Sequential

from torchlin.batch import Batch
from torchlin.errors import TrainingError
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LogisticRegression
from torchlin.estimators.svm import RBFSVM, LinearSVM
from torchlin.lightning.data import host_sample
from torchlin.lightning.networks import absorbed
from torchlin.model import checkpoints
from torchlin.model.fitted import Model
from torchlin.model.importances import SampleSums, needs_sample, sample_sums
from torchlin.model.profile import sample_size
from torchlin.model.threshold import Decision
from torchlin.nn import Linear


def sums_for_importances(inputs: Model, linear: Linear, rows: Batch) -> SampleSums | None:
    """What `feature_importances_` needs of the training rows under these weights."""
    if inputs.profile_ is None or not needs_sample(inputs.encoder_):
        return None
    some, weights = host_sample(rows, sample_size(rows.cells // len(rows)))
    linear = Linear.from_stacked(linear.stacked().to("cpu", torch.float32), inputs.encoder_.numbers)
    weights = weights * (len(rows) / len(some))
    return sample_sums(inputs.encoder_, inputs.profile_.means, linear, some.without_blanks(), weights)


def estimator_of(
    inputs: Model, module: Module, arguments: Mapping[str, object], objective: float, epochs: int
) -> Classifier:
    """`arguments` are the `ClassifierModule`'s, and `module` is its `model`. No weights are shared."""
    model, module, loss = copy(inputs), deepcopy(module).cpu(), arguments["loss"]
    model.module_ = absorbed(module) if isinstance(module, Sequential) else module.float()
    model.metadata_, encoder, linear = deepcopy(inputs.metadata_), inputs.encoder_, model._linear()
    if not linear.stacked().isfinite().all():
        raise TrainingError("The module has weights that are not finite. Train it at a lower learning rate.")
    linear.bias.detach().add_(model.decision_.shift if model.decision_ else 0)
    model.objective_, model.n_iter_, model.history_ = objective, epochs, []
    model.converged_, model.stop_reason_ = (
        False,
        "the weights are a ClassifierModule's, which has no test for that",
    )
    model.backend_, model.device_, model._logistic = "torch", "cpu", loss == "logistic"

    given: dict = {name: arguments[name] for name in checkpoints.OBJECTIVE}
    given |= {
        "columns": encoder.columns,
        "scale": encoder.scale,
        "bins": encoder.bins,
        "crosses": encoder.crosses,
    }
    given |= {} if loss == "logistic" else {"loss": loss}
    if len(model.classes_) == 2:
        given["positive"] = model.positive_
    if (feature_map := model._feature_map()) is None:
        return (LogisticRegression if loss == "logistic" else LinearSVM)(**given)._adopt(model)
    given |= {"feature_map": feature_map.kind, "gamma": float(feature_map.gamma)}
    if feature_map.kind not in ("exact", "local"):
        given["n_components"] = feature_map.n_components
    if loss == "logistic":  # The scores are log-odds already, as those of a calibrated SVM are.
        given["probability"], model._logistic = True, False
        model.calibration_ = {"slope": 1.0, "offsets": [0.0] * len(linear.bias)}
    return RBFSVM(**given)._adopt(model)


def parts_of(estimator: Classifier) -> tuple[Model, Module, checkpoints.Totals]:
    """Its inputs, a copy of its `module_` with the weights as training left them, and its rows' totals."""
    inputs = checkpoints.unpack(checkpoints.pack(estimator))
    inputs.module_ = deepcopy(estimator.module_)
    linear, decision = inputs._linear(), estimator.decision_
    linear.bias.detach().sub_(decision.shift if decision else 0)
    if calibration := estimator.calibration_:
        linear.bias.detach().sub_(torch.tensor(calibration["offsets"]))
        linear.load_stacked(linear.stacked() / torch.tensor(calibration["slope"]))
        # A threshold, a correction and these sums are in the units of the log-odds.
        inputs.decision_, inputs._sample_sums = decision and Decision(decision.positive), None
    total, n_classes = estimator.encoder_.total or 1.0, len(estimator.classes_)
    by_class = estimator._row_summary and estimator._row_summary.class_totals
    by_class = np.full(n_classes, total / n_classes) if by_class is None else by_class
    rows = estimator.profile_.rows if estimator.profile_ else total
    return inputs, vars(inputs).pop("module_"), checkpoints.Totals(float(rows), by_class.tolist())
