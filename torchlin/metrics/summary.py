"""The few numbers that sum up a classifier."""

import numpy as np
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchlin.metrics.scored import ScoredRows, Values


def summarise(
    targets: Values, scores: Values, weights: Values | None = None, *, probabilistic: bool
) -> dict[str, float | None]:
    """Return `accuracy`, `roc_auc` and, if `probabilistic`, `log_loss`; None where one is undefined.

    Args:
        targets: Class indices, (n,).
        scores: Raw decision values: (n, 1) for two classes, positive toward class 1, or else (n, K).
        weights: How many times each row counts, (n,).
        probabilistic: Whether the scores are logits. With more than two classes, `roc_auc` is the mean of
            the one-vs-rest areas of the classes present: on probabilities if so, and on scores if not.
    """
    rows = ScoredRows(targets, scores, weights)
    confusion = rows.confusion()
    total = confusion.sum()
    ranking = rows.log_odds() if probabilistic else rows.scores
    areas = [curve.area for curve in rows.roc_curves(ranking)]
    summary = {
        "accuracy": float(confusion.trace() / total) if total else None,
        "roc_auc": float(np.mean(areas)) if areas else None,
    }
    if probabilistic:
        summary["log_loss"] = _log_loss(rows, ranking) if total else None
    return summary


def _log_loss(rows: ScoredRows, log_odds: Tensor) -> float:
    if rows.binary:
        toward_truth = log_odds[:, 0] * (2 * rows.targets - 1)
    else:
        toward_truth = log_odds.gather(1, rows.targets[:, None])[:, 0]
    losses = -logsigmoid(toward_truth)
    return float(losses.mean() if rows.weights is None else losses @ rows.weights / rows.weights.sum())
