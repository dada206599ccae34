"""The few numbers that sum up a classifier."""

from typing import Any

import numpy as np
from scipy.special import logsumexp
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchlin.metrics import quick
from torchlin.metrics.scored import ScoredRows, Values

_MANY_ROWS = 500_000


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
    if len(targets) > _MANY_ROWS and not (isinstance(scores, Tensor) and scores.is_cuda):  # type: ignore[arg-type]
        arrays = (None if own is None else np.asarray(own) for own in (targets, scores, weights))
        return _of_many(*arrays, probabilistic=probabilistic)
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


def _of_many(targets: Any, scores: Any, weights: Any, *, probabilistic: bool) -> dict[str, float | None]:
    """The same in a fifth of the memory, and a tenth of the time."""
    if weights is not None and not (counted := weights > 0).all():
        targets, scores, weights = targets[counted], scores[counted], weights[counted]
    weights = None if weights is None or weights.min() == weights.max() else weights
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] == 1:
        scores = scores[:, 0]
        areas = [quick.roc_auc(targets, scores, weights)]
    else:
        ranking = scores - logsumexp(scores.astype(np.float64), 1, keepdims=True) if probabilistic else scores
        areas = [quick.roc_auc(targets == label, own, weights) for label, own in enumerate(ranking.T)]
    areas = [area for area in areas if not np.isnan(area)]
    summary = {
        "accuracy": quick.accuracy(targets, scores, weights),
        "roc_auc": float(np.mean(areas)) if areas else None,
    }
    return summary | ({"log_loss": quick.log_loss(targets, scores, weights)} if probabilistic else {})


def _log_loss(rows: ScoredRows, log_odds: Tensor) -> float:
    if rows.binary:
        toward_truth = log_odds[:, 0] * (2 * rows.targets - 1)
    else:
        toward_truth = log_odds.gather(1, rows.targets[:, None])[:, 0]
    losses = -logsigmoid(toward_truth)
    return float(losses.mean() if rows.weights is None else losses @ rows.weights / rows.weights.sum())
