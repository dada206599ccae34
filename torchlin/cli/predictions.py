"""The columns of a file of predictions."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from torchlin.cli.report import is_probabilistic
from torchlin.data.labels import Label
from torchlin.data.source import listed
from torchlin.errors import InputError


def prediction_columns(estimator: Any, scores: np.ndarray, positive: Label | None) -> dict[str, Any]:
    """From the result of `decision_function`."""
    classes = estimator.classes_.tolist()
    columns = {"prediction": pa.array(estimator.labels_from_scores(scores), pa.array(classes).type)}
    if is_probabilistic(estimator):
        prefix, values = "p", estimator.probabilities_from_scores(scores)
    elif len(classes) > 2:
        prefix, values = "score", scores
    else:
        return columns | {"score": scores if positive == classes[1] else -scores}
    return columns | {f"{prefix}_{label}": column for label, column in zip(classes, values.T, strict=True)}


def check_kept(keep: Sequence[str], own: Collection[str]) -> None:
    if clashes := [name for name in keep if name in own]:
        raise InputError(f"Cannot keep {listed(clashes)}: the output has its own column of that name.")
