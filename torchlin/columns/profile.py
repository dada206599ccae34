"""What the training rows were like. It serves to explain a model, and to tell how later rows differ."""

from typing import NamedTuple

import numpy as np

# The sample has 4,096 rows, or as few as 500 if they are wide: ten bins then show a drift of 0.02 by chance.
_MOST_ROWS, _FEWEST_ROWS, _CELLS = 4096, 500, 400_000
_QUANTILES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])


def sample_size(numbers: int) -> int:
    return int(np.clip(_CELLS // max(numbers, 1), _FEWEST_ROWS, _MOST_ROWS))


class Profile(NamedTuple):
    """Numbers are in the units of `Batch.numbers`, and are known from a sample."""

    #: The weight of all rows, and (1 + levels,) that of each code; empty for a sparse matrix.
    total: float
    level_totals: np.ndarray
    #: How many rows of equal weight would tell as much as all rows do, and as the sample does.
    rows: float
    sampled: float
    #: (numbers,)
    means: np.ndarray
    deviations: np.ndarray
    #: (12, numbers) quantiles, and the (13, numbers) shares of the weight that they cut off.
    edges: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls, total: float, count: int, level_totals: np.ndarray, numbers: np.ndarray, weights: np.ndarray
    ) -> "Profile":
        """`numbers` and `weights` are a sample of `count` rows."""
        numbers, weights = numbers[weights > 0], weights[weights > 0] / weights.sum()
        edges = np.sort(np.ascontiguousarray(numbers.T))[:, (_QUANTILES * len(numbers)).astype(int)].T
        # One just below the lowest, which nearly all rows may share.
        edges = np.vstack([edges[0] - 1e-5 * (1 + np.abs(edges[0])), edges])
        means, sampled = np.einsum("i,ij->j", weights, numbers), float(1 / np.square(weights).sum())
        deviations = np.sqrt(np.einsum("i,ij->j", weights, np.square(numbers - means)))
        rows = count * sampled / len(numbers)
        return cls(
            total, level_totals, rows, sampled, means, deviations, edges, binned(numbers, weights, edges)
        )

    def extended(self, more: "Profile", moves: np.ndarray) -> "Profile":
        """With further rows, in whose codes each old one is `moves[code]`. The numbers stay as they were."""
        level_totals = more.level_totals.copy()
        if len(level_totals):
            level_totals[moves] += self.level_totals
        return self._replace(
            total=self.total + more.total, level_totals=level_totals, rows=self.rows + more.rows
        )


def binned(numbers: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(edges + 1, numbers): the weight up to the first edge, from there to the next, and so on."""
    passed = np.zeros_like(numbers, np.uint8)
    for edge in edges:
        passed += (numbers > edge).view(np.uint8)
    bins = passed + np.arange(numbers.shape[1]) * (len(edges) + 1)
    totals = np.bincount(bins.ravel(), weights.repeat(numbers.shape[1]), numbers.shape[1] * (len(edges) + 1))
    return totals.reshape(-1, len(edges) + 1).T
