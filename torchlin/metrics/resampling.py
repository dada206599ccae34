"""Sums over bootstrap resamples of the rows.

Rows are assigned to a thousand buckets, and the buckets are resampled. Each holds the sums of its rows, so
all resamples together are one matrix product.
"""

import numpy as np

from torchlin.metrics.ranking import ratio
from torchlin.metrics.scored import ScoredRows

_BUCKETS = 1000
# Resampling fewer rows or groups would give an interval that is far too narrow.
_FEWEST_UNITS = 10
# A frequency is split into at most so many pieces, and fewer if there would be too many in all.
_PIECES, _MOST_PIECES = 16, 10_000_000


class Resamples:
    """The first of each result is for the rows as they are. The rows of a group are resampled together.

    Args:
        frequencies: whether a weight is a number of rows, each of which is resampled by itself.
    """

    def __init__(
        self, rows: ScoredRows, groups: np.ndarray | None, count: int, seed: int, frequencies: bool
    ) -> None:
        generator = np.random.default_rng(seed)
        self._weights = weights = None if rows.weights is None else rows.weights.numpy()
        #: The row of each entry of `_weights` and `_buckets`; and each row's weight that is in no bucket.
        self._rows: np.ndarray | slice = slice(None)
        self._fixed: np.ndarray | None = None
        if count and frequencies and groups is None and weights is not None:
            self.count = count = count * bool(weights.sum() >= _FEWEST_UNITS)
            self._split(weights.astype(np.float64), generator)
        else:
            units = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
            self.count = count = count * bool(units.max() + 1 >= _FEWEST_UNITS)
            self._size = min(int(units.max()) + 1, _BUCKETS) if count else 1
            buckets = np.arange(units.max() + 1, dtype=np.int32) % self._size
            self._buckets = (generator.permutation(buckets) if count else buckets)[units]
        size = self._size
        drawn = generator.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
        repeats = np.bincount(drawn.ravel(), minlength=count * size).reshape(-1, size)
        self._repeats = np.vstack([np.ones(size), repeats])
        self._total = self._sums(np.ones(len(rows)))

    def _split(self, counts: np.ndarray, generator: np.random.Generator) -> None:
        """A resampled count has itself for its variance. So do `k` pieces of `sqrt(count / k)` each.

        A small count is thus so many rows of weight 1. Pieces choose their buckets independently, as
        buckets of equal size would hold the sum of the pieces' weights too steady.
        """
        pieces = np.minimum(counts, np.clip(_MOST_PIECES // len(counts), 1, _PIECES)).astype(np.int64)
        self._rows, self._size = np.repeat(np.arange(len(counts)), pieces), _BUCKETS
        self._weights = np.sqrt(counts / np.maximum(pieces, 1))[self._rows]
        self._fixed = counts - np.sqrt(counts * pieces)
        self._buckets = generator.integers(_BUCKETS, size=len(self._weights), dtype=np.int32)

    def totals(self, cells: np.ndarray, size: int) -> np.ndarray:
        """(1 + resamples, size): the weight in each cell."""
        places = self._buckets.astype(np.int64) * size + cells[self._rows]
        totals = self._repeats @ np.bincount(places, self._weights, self._size * size).reshape(-1, size)
        return totals if self._fixed is None else totals + np.bincount(cells, self._fixed, size)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        weighted = values if self._weights is None else values[self._rows] * self._weights
        sums = self._repeats @ np.bincount(self._buckets, weighted, self._size)
        return sums if self._fixed is None else sums + self._fixed @ values

    def mean(self, values: np.ndarray) -> np.ndarray:
        """(1 + resamples,)"""
        return ratio(self._sums(values), self._total)
