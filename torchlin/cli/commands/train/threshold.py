"""`--threshold` and `--negative-rate`, for a model that has just been fitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from torchlin.cli.flags import TrainFlags
from torchlin.data.dataset import Dataset
from torchlin.data.schema import Label
from torchlin.errors import InputError
from torchlin.runtime.distributed import current_group

if TYPE_CHECKING:
    from torchlin.estimators.base import Classifier


class _Rule(TypedDict, total=False):
    """The arguments of `choose_threshold`."""

    costs: tuple[float, float]
    capacity: float


def _parsed(text: str | None) -> _Rule | float | None:
    """A rule, or the threshold itself."""
    if text is None:
        return None
    name, _, values = text.lower().replace("=", ":").partition(":")
    try:
        items = filter(None, values.split(","))
        match name, [float(item.removesuffix("%")) / (100 if item.endswith("%") else 1) for item in items]:
            case "f1", []:
                return {}
            case "cost", [false_positive, false_negative]:
                return {"costs": (false_positive, false_negative)}
            case "capacity", [share]:
                return {"capacity": share}
        return float(text)
    except ValueError:
        raise InputError(
            f"--threshold takes f1, cost:FP,FN, capacity:SHARE or a number; not {text!r}."
        ) from None


def _totals(rows: Dataset) -> np.ndarray:
    return np.asarray(np.sum(current_group().all_gather(rows.class_totals()), 0))


def check_threshold(
    flags: TrainFlags,
    estimator: "Classifier",
    classes: Sequence[Label],
    splits: dict[str, Dataset],
    sampled_validation: bool,
) -> None:
    """Before training, so that a mistake costs no time."""
    from torchlin.model.threshold import check_rule, check_share

    rule, odds = _parsed(flags.threshold), hasattr(estimator, "predict_proba")
    if (rule is not None or flags.negative_rate is not None) and len(classes) != 2:
        raise InputError(
            f"--threshold and --negative-rate are for two classes, but there are {len(classes)}."
        )
    if flags.negative_rate is not None and check_share("--negative-rate", flags.negative_rate) and not odds:
        raise InputError("--negative-rate corrects probabilities, so an SVM needs --probability too.")
    if flags.negative_rate is not None and flags.probability and not sampled_validation:
        raise InputError(
            "--probability calibrates on the validation file, which sets the base rate. Drop --negative-rate."
        )
    if isinstance(rule, dict):
        check_rule(rule.get("costs"), rule.get("capacity"))
        if "validation" not in splits:
            raise InputError(
                f"--threshold {flags.threshold} is chosen on validation rows, and there are none."
            )
        if "capacity" not in rule and not _totals(splits["validation"]).all():
            raise InputError(
                f"--threshold {flags.threshold} needs validation rows of both classes. See --validation."
            )
    elif rule is not None and not (0 < rule < 1 if odds else np.isfinite(rule)):
        raise InputError(
            f"--threshold must be {'a probability between 0 and 1' if odds else 'finite'}, not {rule}."
        )


def apply_threshold(
    flags: TrainFlags,
    estimator: "Classifier",
    splits: dict[str, Dataset],
    positive: Label | None,
    sampled: list[str],
) -> dict[str, Dataset]:
    """Apply both flags. In the `sampled` splits, negatives come back weighted for those they stand for."""
    if flags.negative_rate is not None:
        estimator.correct_for_sampling(flags.negative_rate, positive=positive)
    if (decision := estimator.decision_) and decision.negative_rate != 1:
        kept = estimator._kept_negatives(_totals(splits["train"]))
        splits = dict(splits)
        for name in splits.keys() & sampled:
            rows = splits[name]
            weights = rows.by_class(np.where(np.arange(2) == decision.positive, 1, 1 / kept))
            splits[name] = replace(rows, weights=weights if rows.weights is None else weights * rows.weights)
    if isinstance(rule := _parsed(flags.threshold), dict):
        estimator.choose_threshold(splits["validation"], None, **rule, positive=positive)
    elif rule is not None:
        estimator.set_threshold(rule, positive=positive)
    return splits
