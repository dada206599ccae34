"""What the report warns of."""

import math
from collections.abc import Iterator
from typing import Literal

from torchlin.estimators.base import Classifier
from torchlin.reporting.drift import NOTABLE, effective_rows
from torchlin.reporting.evaluation import Evaluation

_MOST_NAMED = 8
_UNSEEN = 0.05
# Chance moves a rate by this many standard errors in one report of a hundred.
_ERRORS = 2.58
# A miscalibration must be both certain and this large.
_MISCALIBRATED = 0.1


def _rate_has_shifted(model: Classifier, evaluation: Evaluation) -> bool:
    before, after = evaluation.training_rate, evaluation.base_rate
    if before is None or after is None or not model.profile_:
        return False
    trained = model.profile_.total if evaluation.frequency_weights else model.profile_.rows
    rows = effective_rows(evaluation.outcomes, evaluation.frequency_weights)
    return abs(after - before) > _ERRORS * math.sqrt(before * (1 - before) * (1 / trained + 1 / rows))


def cautions(model: Classifier, evaluation: Evaluation) -> Iterator[str]:
    def named(key: Literal["drift", "unseen"], least: float) -> str:
        names = [name for name, column in evaluation.columns.items() if (column[key] or 0) >= least]
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more

    def is_not_one(name: str) -> bool:
        value, ends = metrics.get(name), evaluation.intervals.get(name)
        return bool(
            value is not None and ends and not ends[0] <= 1 <= ends[1] and abs(value - 1) > _MISCALIBRATED
        )

    area, metrics = evaluation.intervals["roc_auc"], evaluation.metrics
    yield from map(str, model._cautions())
    if area and area[0] <= 0.5:
        yield "On these rows the model cannot be told from guessing: its ROC AUC may be 0.5."
    if (metrics.get("log_loss") or 0) > (evaluation.baseline.get("log_loss") or math.inf):
        yield "Its probabilities have a worse log loss than the base rate has."
    if evaluation.positive is not None and metrics["precision"] is None:
        yield "No row is predicted to be positive. A lower threshold would change that."
    if _rate_has_shifted(model, evaluation):
        rates = f"{evaluation.training_rate:.2%} in training to {evaluation.base_rate:.2%}"
        yield f"The positive rate has shifted, from {rates} on these rows."
    if is_not_one("observed_over_expected"):
        yield f"These rows have {metrics['observed_over_expected']:.2f} times the positives that it expects."
    if is_not_one("calibration_slope"):
        slope = metrics["calibration_slope"] or 0
        fault = "extreme" if slope < 1 else "cautious"
        yield f"Its probabilities are too {fault}: the calibration slope is {slope:.2f}."
    if (evaluation.score_drift or 0) >= NOTABLE:
        yield f"The scores have drifted from the training rows': their PSI is {evaluation.score_drift:.2f}."
    if drifted := named("drift", NOTABLE):
        yield f"Drifted from the training rows: {drifted}."
    if unseen := named("unseen", _UNSEEN):
        yield f"At least {_UNSEEN:.0%} of the rows have a level unseen in training, in: {unseen}."
