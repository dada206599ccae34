"""The columns of a table of predictions."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import torch

from torchlin.errors import InputError
from torchlin.io.source import listed
from torchlin.model.fitted import Model, probabilities


def output_names(model: Model) -> list[str]:
    classes, prefix = model.classes_.tolist(), "p" if model._gives_log_odds() else "score"
    if prefix == "score" and len(classes) == 2:
        return ["prediction", "score"]
    return ["prediction", *(f"{prefix}_{label}" for label in classes)]


def score_sign(model: Model) -> int:
    """What turns the result of `decision_function` toward the positive class."""
    return -1 if len(model.classes_) == 2 and model.positive_ == model.classes_.tolist()[0] else 1


def prediction_columns(model: Model, scores: np.ndarray) -> dict[str, pa.Array | np.ndarray]:
    """From the result of `decision_function`."""
    labels = pa.array(model.classes_.tolist()).take(model.indices_from_scores(scores))
    values = (
        probabilities(torch.from_numpy(scores)).numpy()
        if model._gives_log_odds()
        else score_sign(model) * scores
    )
    return dict(zip(output_names(model), [labels, *(values.T if values.ndim > 1 else [values])], strict=True))


def check_kept(keep: Sequence[str], outputs: Collection[str]) -> None:
    if clashes := [name for name in keep if name in outputs]:
        raise InputError(f"Cannot keep {listed(clashes)}: the output has its own column of that name.")
