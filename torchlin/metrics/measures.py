"""Every measure of a classifier, with bootstrap intervals.

Rows are dealt into a thousand buckets, and the buckets are resampled. Each holds a histogram of its scores,
so all resamples together are one matrix product, and the rows are sorted only once.
"""

import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from torchlin.metrics.outcomes import Outcomes
from torchlin.metrics.ranking import Ranking, ratio

TITLES = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "ks": "KS",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
_BUCKETS, _BINS = 1000, 100
_LEVEL = 0.95
# Resampling fewer rows or groups would give an interval that is far too narrow.
_FEWEST_UNITS = 10


class Measure(NamedTuple):
    """None is undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None


class _Resamples:
    """Sums over rows. The first of each result is for the rows as they are."""

    def __init__(self, rows: Outcomes, count: int, seed: int) -> None:
        generator, self._weights = np.random.default_rng(seed), rows.weights
        units = (
            np.arange(len(rows)) if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
        )
        self.count = count = count * bool(units.max() + 1 >= _FEWEST_UNITS)
        self._size = size = min(int(units.max()) + 1, _BUCKETS) if count else 1
        buckets = np.arange(units.max() + 1, dtype=np.int32) % size
        self._buckets = (generator.permutation(buckets) if count else buckets)[units]
        drawn = generator.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
        self._times = np.vstack(
            [np.ones(size), np.bincount(drawn.ravel(), minlength=count * size).reshape(-1, size)]
        )

    def totals(self, cells: np.ndarray, size: int) -> np.ndarray:
        """(1 + resamples, size): the weight in each cell."""
        own = np.bincount(self._buckets.astype(np.int64) * size + cells, self._weights, self._size * size)
        return self._times @ own.reshape(-1, size)

    def mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(
            self._buckets, values if self._weights is None else values * self._weights, self._size
        )
        return ratio(self._times @ sums, self._times @ np.bincount(self._buckets, self._weights, self._size))


def _bins(ranking: Ranking) -> np.ndarray:
    """Of each score. Bins hold equal shares of either side, and less at the top, where precision moves."""
    false, true = (np.nan_to_num(rates) for rates in ranking.rates())
    steps = (
        np.floor(false * _BINS) + np.floor(true * _BINS) + np.floor(4 * np.log(np.arange(1, len(true) + 1)))
    )
    return np.unique(steps, return_inverse=True)[1] if len(steps) > 3 * _BINS else np.arange(len(steps))


def _of_ranking(rows: Outcomes, label: int, resamples: _Resamples) -> dict[str, np.ndarray]:
    chosen = rows.targets == label
    exact, places = Ranking.with_places(chosen, rows.toward(label), rows.weights)
    found = {name: getattr(exact, name)()[None] for name in ("roc_auc", "average_precision", "ks")}
    if not resamples.count:
        return found
    bins = _bins(exact)
    totals = resamples.totals(2 * bins[places] + chosen, 2 * bins[-1] + 2)
    coarse = Ranking(bins, totals[:, 1::2], totals[:, ::2])
    # The bins' own small error is taken off every resample.
    return {name: (own := getattr(coarse, name)()) - own[0] + value for name, value in found.items()}


def _of_decisions(rows: Outcomes, resamples: _Resamples) -> dict[str, np.ndarray]:
    """(1 + resamples, judged classes) each."""
    size, right = rows.n_classes, rows.targets == rows.predicted
    hits = resamples.totals(np.where(right, rows.targets, size), size + 1)[:, rows.judged]
    actual, called = (resamples.totals(own, size)[:, rows.judged] for own in (rows.targets, rows.predicted))
    found = {
        "precision": ratio(hits, called),
        "recall": ratio(hits, actual),
        "f1": ratio(2 * hits, actual + called),
    }
    # In a mean over classes, one that is never predicted counts as zero, or ignoring it would pay.
    return {
        name: np.where(actual + called > 0, np.nan_to_num(own), np.nan) if size > 2 else own
        for name, own in found.items()
    }


def _summed_up(values: np.ndarray) -> Measure:
    if np.isnan(values[0]):
        return Measure(None)
    defined = values[1:][~np.isnan(values[1:])]
    if len(defined) < 20:
        return Measure(float(values[0]))
    return Measure(float(values[0]), *np.quantile(defined, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2]).tolist())


def measures(
    rows: Outcomes, resamples: int = 0, seed: int = 0
) -> tuple[dict[str, Measure], dict[str, list[float | None]]]:
    """Those in `TITLES` that apply; and for the measures that are means over classes, each class's value."""
    drawn, by_class = _Resamples(rows, resamples, seed), defaultdict[str, list[Any]](list)
    for label in rows.judged:
        for name, values in _of_ranking(rows, label, drawn).items():
            by_class[name].append(values)
    by_class.update({name: list(values.T) for name, values in _of_decisions(rows, drawn).items()})
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = {name: np.nanmean(values, 0) for name, values in by_class.items()}
    found |= {
        name: drawn.mean(own)
        for name, own in {**rows.losses(), "accuracy": rows.targets == rows.predicted}.items()
    }
    return (
        {name: _summed_up(found[name]) for name in TITLES if name in found},
        {name: [_summed_up(own[:1]).value for own in values] for name, values in by_class.items()},
    )


def lift_table(rows: Outcomes) -> list[dict[str, Any]]:
    """Tenths of the weight, by falling score for the positive class; empty if no row has one."""
    if rows.n_classes > 2 or not (ranking := rows.ranking(rows.positive)).hits.any():
        return []
    weights = ranking.hits + ranking.misses
    hits, size = ranking.by_share(ranking.hits), weights.sum() / 10
    expected = ranking.by_share(weights * expit(ranking.scores.astype(np.float64))) / size
    return [
        {
            "decile": index + 1,
            "weight": float(size),
            "predicted": float(expected[index]) if rows.probabilistic else None,
            "rate": float(own / size),
            "lift": float(10 * own / hits.sum()),
            "captured": float(hits[: index + 1].sum() / hits.sum()),
        }
        for index, own in enumerate(hits)
    ]
