"""Every metric of a classifier, with bootstrap confidence intervals.

The rows are sorted only once: a resample's ranking is a histogram of its scores.
"""

import warnings
from typing import NamedTuple

import numpy as np

from torchlin.metrics import TITLES
from torchlin.metrics.calibration import calibration
from torchlin.metrics.ranking import Ranking, ratio
from torchlin.metrics.resampling import Resamples
from torchlin.metrics.scored import ScoredRows

_BINS = 100
_CONFIDENCE = 0.95


class Estimates(NamedTuple):
    """By the metric's name. None is undefined.

    Attributes:
        by_class: for each class that is set against the rest, the metrics that are means over those.
    """

    metrics: dict[str, float | None]
    intervals: dict[str, list[float] | None]
    by_class: list[dict[str, float | None]]


def _bins(ranking: Ranking) -> np.ndarray:
    """Of each score. Bins hold equal shares of either side, and less at the top, where precision moves."""
    false, true = (np.nan_to_num(rates) for rates in ranking.rates())
    steps = (
        np.floor(false * _BINS) + np.floor(true * _BINS) + np.floor(4 * np.log(np.arange(1, len(true) + 1)))
    )
    return np.unique(steps, return_inverse=True)[1] if len(steps) > 3 * _BINS else np.arange(len(steps))


def _of_ranking(rows: ScoredRows, label: int, resamples: Resamples) -> dict[str, np.ndarray]:
    """(1 + resamples,) each."""
    is_positive, scores, weights = rows.against_rest(label)
    exact, ranks = Ranking.with_ranks(is_positive, scores, weights)
    metrics = {name: getattr(exact, name)()[None] for name in ("roc_auc", "average_precision", "ks")}
    if not resamples.count:
        return metrics
    bins = _bins(exact)
    totals = resamples.totals(2 * bins[ranks] + is_positive, 2 * bins[-1] + 2)
    coarse = Ranking(np.arange(bins[-1] + 1), totals[:, 1::2], totals[:, ::2])
    # The small error of binning is taken off every resample.
    return {name: (binned := getattr(coarse, name)()) - binned[0] + value for name, value in metrics.items()}


def _of_predictions(rows: ScoredRows, resamples: Resamples) -> dict[str, np.ndarray]:
    """(one-vs-rest classes, 1 + resamples) each."""
    size, targets, predicted = rows.n_classes, rows.targets.numpy(), rows.predicted.numpy()
    true_positives, actual, called = (
        resamples.totals(cells, size + 1).T[rows.one_vs_rest]
        for cells in (np.where(targets == predicted, targets, size), targets, predicted)
    )
    metrics = {
        "precision": ratio(true_positives, called),
        "recall": ratio(true_positives, actual),
        "f1": ratio(2 * true_positives, actual + called),
    }
    # In a mean over classes, one that is never predicted counts as zero, or ignoring it would pay.
    return {
        name: np.where(actual + called > 0, np.nan_to_num(values), np.nan) if size > 2 else values
        for name, values in metrics.items()
    }


def _of_rows(rows: ScoredRows) -> dict[str, np.ndarray]:
    """(rows,) each, for the metrics that are means over rows."""
    metrics = {"accuracy": rows.correct().numpy()}
    if not rows.probabilistic:
        return metrics
    losses = rows.losses().numpy()
    if rows.scores.dim() == 1:
        brier = np.expm1(-losses) ** 2
    else:
        brier = rows.scores.double().softmax(1).square_().sum(1).numpy() - 2 * np.exp(-losses) + 1
    return metrics | {"log_loss": losses, "brier": brier}


def _value(values: np.ndarray) -> float | None:
    return None if np.isnan(values[0]) else float(values[0])


def _interval(values: np.ndarray) -> list[float] | None:
    defined = values[1:][~np.isnan(values[1:])]
    if np.isnan(values[0]) or len(defined) < 20:
        return None
    return np.quantile(defined, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]).tolist()


def estimate(
    rows: ScoredRows,
    resamples: int = 0,
    seed: int = 0,
    groups: np.ndarray | None = None,
    frequencies: bool = False,
) -> Estimates:
    """The metrics in `TITLES` that apply, of rows on the CPU. See `Resamples` for the rest."""
    drawn = Resamples(rows, groups, resamples, seed, frequencies)
    ranked = [_of_ranking(rows, label, drawn) for label in rows.one_vs_rest]
    by_class = {name: np.array([metrics[name] for metrics in ranked]) for name in ranked[0]}
    by_class |= _of_predictions(rows, drawn)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = {name: np.nanmean(values, 0) for name, values in by_class.items()}
    found |= {name: drawn.mean(values) for name, values in _of_rows(rows).items()}
    found["gini"] = 2 * found["roc_auc"] - 1
    if rows.probabilistic and rows.n_classes == 2:
        found |= calibration(*rows.against_rest(rows.positive), drawn.mean)
    names = [name for name in TITLES if name in found]
    return Estimates(
        {name: _value(found[name]) for name in names},
        {name: _interval(found[name]) for name in names},
        [{name: _value(values[index]) for name, values in by_class.items()} for index in range(len(ranked))],
    )
