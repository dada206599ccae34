"""What the training rows were like. It serves to explain a model, and to tell how later rows differ."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlin.columns.encoder import Encoder
from torchlin.encoding.transition import Transition
from torchlin.model.outcomes import Outcomes
from torchlin.runtime.chunks import chunks_of

# The sample has 4,096 rows, or as few as 500 if they are wide: ten bins then show a drift of 0.02 by chance.
_MOST_ROWS, _FEWEST_ROWS, _CELLS = 4096, 500, 400_000
_QUANTILES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
_TOGETHER = 48


def sample_size(n_numeric: int) -> int:
    return int(np.clip(_CELLS // max(n_numeric, 1), _FEWEST_ROWS, _MOST_ROWS))


class Profile(NamedTuple):
    """Numbers are in the units of `Batch.numbers`. Their quantiles are known from a sample."""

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
    #: None if an old file does not say.
    outcomes: Outcomes | None = None

    @classmethod
    def of(cls, encoder: Encoder, count: int, numbers: np.ndarray, weights: np.ndarray) -> "Profile":
        """`numbers` and `weights` are a sample of `count` rows."""
        kept = slice(None) if weights.all() else weights > 0
        numbers, weights = numbers[kept], weights[kept] / weights.sum()
        edges, sampled = _with_floor(_quantiles(numbers)), float(1 / np.square(weights).sum())
        rows, shares = count * sampled / len(numbers), binned(numbers, weights, edges)
        means, deviations = spreads = encoder.spreads()
        if (unknown := np.isnan(means)).any():
            means[unknown] = weights @ numbers[:, unknown]
            spreads[1, unknown] = np.sqrt(weights @ np.square(numbers[:, unknown] - means[unknown]))
        return cls(encoder.total, encoder.level_totals, rows, sampled, means, deviations, edges, shares)

    def without_numbers(self, places: list[int]) -> "Profile":
        if (outcomes := self.outcomes) and len(outcomes.second_class):
            outcomes = outcomes._replace(second_class=np.delete(outcomes.second_class, places))
        parts = self.means, self.deviations, self.edges, self.shares
        means, deviations, edges, shares = (np.delete(part, places, -1) for part in parts)
        return self._replace(
            means=means, deviations=deviations, edges=edges, shares=shares, outcomes=outcomes
        )

    def extended(self, more: "Profile", encoder: Encoder, transition: Transition) -> "Profile":
        """With further rows. `more` is of those alone, but by the encoder that has learned from all."""
        terms, share = sparse.csr_array(transition.numeric), self.total / more.total
        means = terms @ np.append(self.means, 1)
        variances = (terms * terms) @ np.append(self.deviations**2, 0)
        pooled = share * means + (1 - share) * more.means
        variances = share * variances + (1 - share) * (more.deviations**2 + share * (means - more.means) ** 2)
        spreads = np.where(np.isnan(exact := encoder.spreads()), [pooled, np.sqrt(variances)], exact)
        edges, shares = np.empty_like(more.edges), np.empty_like(more.shares)
        for at, sources in enumerate(terms[:, :-1].tolil().rows):
            old, below = np.zeros(1), np.arange(2.0)  # An indicator that no earlier row set.
            if sources:
                old, below = self.edges[1:, sources[0]].astype(float), self.shares[:-1, sources[0]].cumsum()
                # Missing values sit at the mean, and move with it.
                filled = abs(old - self.means[sources[0]]) < 1e-5
                old = np.sort(np.where(filled, spreads[0, at], old * terms[at, sources[0]] + terms[at, -1]))
            new = more.edges[1:, at], more.shares[:-1, at].cumsum()
            edges[:, at], shares[:, at] = _mixed((old, below), new, share)
        sampled = 1 / (share**2 / self.sampled + (1 - share) ** 2 / more.sampled)
        # Quantiles are merged only roughly, so they never count as more than one full sample.
        sampled = min(sampled, sample_size(len(means)))
        rows, (means, deviations) = 1 / (share**2 / self.rows + (1 - share) ** 2 / more.rows), spreads
        return Profile(more.total, more.level_totals, rows, sampled, means, deviations, edges, shares)


def _quantiles(numbers: np.ndarray) -> np.ndarray:
    """(quantiles, numbers). A few columns at a time stay in the cache while they are transposed."""
    ranks = (_QUANTILES * len(numbers)).astype(int)
    found = np.empty((len(ranks), numbers.shape[1]), numbers.dtype)
    for columns in chunks_of(numbers.shape[1], _TOGETHER):
        found[:, columns] = np.sort(numbers[:, columns].copy().T.copy())[:, ranks].T
    return found


def _with_floor(edges: np.ndarray) -> np.ndarray:
    """One more just below the lowest, which nearly all rows may share."""
    return np.concatenate([edges[:1] - 1e-4 * (1 + np.abs(edges[:1])), edges])


def _cumulative(points: np.ndarray, edges: np.ndarray, below: np.ndarray) -> np.ndarray:
    """(2, points): the weight short of each point, and up to it. `below` begins with that of the floor.

    What an edge has beyond its quantile lies on the edge itself. A tail is as wide as the bin next to it.
    """
    before = np.append(below[0], np.clip(_QUANTILES[1 : len(edges)], below[1:-1], below[2:]))
    on_edges = below[1:] - np.where(np.diff(edges, prepend=-np.inf) > 0, before, below[:-1])
    widths = np.diff(edges, append=edges[-1])[[0, max(len(edges) - 2, 0)]] + 1e-9 * (1 + abs(edges).max())
    knots = np.concatenate([edges[:1] - widths[0], edges.repeat(2), edges[-1:] + widths[1]])
    up_to = np.interp(points, knots, np.concatenate([[0], np.column_stack([before, below[1:]]).ravel(), [1]]))
    return np.array([up_to - (points[:, None] == edges) @ on_edges, up_to])


def _mixed(
    old: tuple[np.ndarray, np.ndarray], new: tuple[np.ndarray, np.ndarray], share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The edges and shares of a mixture, from each part's edges and the weight up to them. `share` is old."""
    # Rescaling has rounded the old edges, and a value that many rows share must stay below its own.
    nearest = new[0][abs(old[0][:, None] - new[0]).argmin(1)]
    slack = 1e-6 * (1 + abs(old[0]))
    moved = np.sort(np.where(abs(old[0] - nearest) < 30 * slack, nearest, old[0] + slack))
    points = np.union1d(moved, new[0])
    short, below = share * _cumulative(points, moved, old[1]) + (1 - share) * _cumulative(points, *new)
    lower = np.searchsorted(below, _QUANTILES).clip(max=len(points) - 1)
    # Of the two points around a quantile, the nearer.
    chosen = lower - (
        (lower > 0) & (_QUANTILES - below[lower - 1] < np.minimum(below[lower] - _QUANTILES, 0.03))
    )
    shares = np.diff(np.concatenate([[0, short[chosen[0]]], below[chosen], [1]]))
    return _with_floor(points[chosen]), shares.clip(min=0)


def binned(numbers: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(edges + 1, numbers): the weight up to the first edge, from there to the next, and so on."""
    if numbers.shape[1] >= _TOGETHER and len(weights) and weights.min() == weights.max():
        # Wide rows are counted in a fraction of the time, as many at once as a byte can count.
        above = np.zeros((len(edges) + 1, numbers.shape[1]), np.int64)
        for rows in chunks_of(len(numbers), np.iinfo(np.uint8).max):
            for counts, edge in zip(above, edges, strict=False):
                counts += (numbers[rows] > edge).view(np.uint8).sum(0, np.uint8)
        return -np.diff(above, axis=0, prepend=len(numbers)) * weights[0]
    passed = np.zeros_like(numbers, np.uint8)
    for edge in edges:
        passed += (numbers > edge).view(np.uint8)
    bins = passed + np.arange(numbers.shape[1]) * (len(edges) + 1)
    totals = np.bincount(bins.ravel(), weights.repeat(numbers.shape[1]), numbers.shape[1] * (len(edges) + 1))
    return totals.reshape(-1, len(edges) + 1).T
