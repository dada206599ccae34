"""Cutting a numeric column into buckets, and cutting it again as further rows come."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchlin.encoding.transition import Moves
from torchlin.runtime.decay import decayed

#: A number of buckets, "auto", or None for the default.
type BinCount = int | str | None

# "auto" makes this many buckets times the cube root of the rows. From 0.4 to 1, held-out loss on six public
# tables moved by under 1%; a seventh, of 300 rows, was harmed from 0.6 on.
_BINS_PER_ROOT, _MOST_AUTO_BINS = 0.5, 256
# A column is discrete if it has this few values, with this many rows for each on average.
_MOST_VALUES, _COMMON = 512, 30
# A value that has been through float32 must stay in its bucket.
_SLACK = 2.0**-23
# Each new cut blurs where the earlier rows lie. So it waits until the rows, or those of one bucket, have
# grown by this factor.
_GROWTH = 2.0
# A bucket's earlier values are taken to lie on so many even steps, which together count as two further rows.
_STEPS, _STEPS_WEIGHT = 9, 2.0


class Histogram(NamedTuple):
    #: The weight of each bucket, and of each value that has a level of its own.
    totals: np.ndarray
    exact_totals: np.ndarray
    #: The weight of each bucket when it was cut.
    first_totals: np.ndarray
    #: The least value and the greatest, or nothing if there was none.
    ends: np.ndarray

    @property
    def has_grown(self) -> bool:
        """Since it was cut: in all, or in one bucket by that much more than the others and than the mean."""
        now, then = self.totals.sum(), self.first_totals.sum()
        if now >= _GROWTH * then:
            return bool(now)
        usual = np.maximum(self.first_totals * (now / then), now / len(self.totals))
        return bool((self.totals > _GROWTH * usual).any())


@dataclass(frozen=True)
class Bins:
    """The first field has a level for each bucket and any missing value; a second, one for each of `exact`.

    The methods take distinct `values` in ascending order, and the weight of each.
    """

    #: Bucket `i` holds the numbers from `cuts[i - 1]` to below `cuts[i]`.
    cuts: np.ndarray
    #: The training value that each cut lies just below, or just above.
    edges: np.ndarray
    has_missing: bool
    #: Values with a weight of their own, and how far from each a number may be to count as that value.
    exact: np.ndarray = field(default_factory=lambda: np.empty(0))
    slack: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: None if the cuts were given, or an old file does not say. They then stay as they are.
    histogram: Histogram | None = None

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        weights: np.ndarray,
        count: BinCount,
        has_missing: bool,
        may_be_discrete: bool = True,
    ) -> "Bins":
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        slack = np.minimum(np.maximum(np.abs(values) * _SLACK, 1e-300), np.minimum(gaps[1:], gaps[:-1]) / 3)
        if isinstance(count, int):
            below, above, discrete = quantile_places(weights, count), np.empty(0, int), False
        else:
            below, above, discrete = _automatic(weights)
        cuts = np.append(values[below] - slack[below], np.nextafter(values[above] + slack[above], np.inf))
        cuts, order = np.unique(cuts, return_index=True)
        edges = values[np.append(below, above)][order]
        exact = slice(None if discrete and may_be_discrete else 0)
        totals = _bucket_totals(cuts, values, weights)
        histogram = Histogram(totals, weights[exact], totals, _ends(values))
        return cls(cuts, edges, has_missing, values[exact], slack[exact], histogram)

    @property
    def field_sizes(self) -> list[int]:
        return [len(self.cuts) + 1 + self.has_missing, len(self.exact)][: 1 + bool(len(self.exact))]

    @cached_property
    def lookups(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Cuts that serve both fields, and each field's lookup for the intervals between them."""
        lows, highs = self.exact - self.slack, np.nextafter(self.exact + self.slack, np.inf)
        around = np.column_stack([lows, highs]).ravel()
        merged = np.union1d(self.cuts, around)
        buckets = np.append(0, np.searchsorted(self.cuts, merged, "right"))
        spots = np.append(0, np.searchsorted(around, merged, "right"))
        lookups = [
            np.append(len(self.cuts) + 1 if self.has_missing else -1, buckets),
            np.append(-1, np.where(spots % 2, spots // 2, -1)),
        ]
        return merged, lookups[: len(self.field_sizes)]

    def extended(
        self, values: np.ndarray, weights: np.ndarray, count: BinCount, has_missing: bool
    ) -> tuple["Bins", list[Moves]]:
        """With further rows, which may call for new cuts; and where the old levels go."""
        has_missing, histogram = has_missing or self.has_missing, self.histogram
        if earlier := histogram:
            _, known, given = np.intersect1d(self.exact, values, return_indices=True)
            histogram = earlier._replace(
                totals=earlier.totals + _bucket_totals(self.cuts, values, weights),
                exact_totals=earlier.exact_totals + np.bincount(known, weights[given], len(self.exact)),
                ends=_ends(np.sort(np.append(earlier.ends, _ends(values)))),
            )
            if histogram.has_grown:
                return self._cut_again(earlier, values, weights, count, has_missing)
        old = np.arange(sum(self.field_sizes))
        new = old + (has_missing - self.has_missing) * (old > len(self.cuts))
        return replace(self, has_missing=has_missing, histogram=histogram), [Moves(new, old)]

    def decayed(self, decay: float) -> "Bins":
        if not (old := self.histogram):
            return self
        totals, exact_totals = decayed(old.totals, decay), decayed(old.exact_totals, decay)
        return replace(self, histogram=old._replace(totals=totals, exact_totals=exact_totals))

    def _cut_again(
        self, earlier: Histogram, values: np.ndarray, weights: np.ndarray, count: BinCount, has_missing: bool
    ) -> tuple["Bins", list[Moves]]:
        points, buckets, shares = self._stand_ins(earlier, values, weights)
        merged, places = np.unique(np.append(points, values), return_inverse=True)
        totals = np.bincount(places, np.append(shares * earlier.totals[buckets], weights))
        # Points that only stand in for earlier values are few too, and must not pass for a discrete column.
        whole, repeated = (merged == merged.round()).all(), 0 < len(values) <= weights.sum() / _COMMON
        new = Bins.of(merged, totals, count, has_missing, bool(len(self.exact) or whole or repeated))
        moves = [Moves(np.searchsorted(new.cuts, points, "right"), buckets, shares)]
        if self.has_missing:
            moves.append(Moves(len(new.cuts) + 1, len(self.cuts) + 1))
        if len(new.exact) and len(self.exact):
            _, now, then = np.intersect1d(new.exact, self.exact, return_indices=True)
            moves.append(Moves(new.field_sizes[0] + now, self.field_sizes[0] + then))
        elif len(new.exact):
            moves.append(Moves(new.field_sizes[0] + places[: len(points)], buckets, shares))
        return new, moves

    def _stand_ins(
        self, earlier: Histogram, values: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values that stand in for the earlier ones: each with its bucket, and its share of that bucket.

        Within a bucket they are taken to lie as these further values do.
        """
        totals, exact_totals, _, ends = earlier
        if not len(ends):
            return np.empty(0), np.empty(0, np.int64), np.empty(0)
        bounds = np.concatenate([ends[:1], self.edges, ends[1:]])
        points, odds = self.exact, exact_totals
        if not len(points):
            steps = np.linspace(bounds[:-1], bounds[1:], _STEPS)
            if (bounds == bounds.round()).all() and (values == values.round()).all():
                steps = steps.round()
            steps = steps[np.searchsorted(self.cuts, steps, "right") == np.arange(len(totals))]
            within = (values >= ends[0]) & (values <= ends[1])
            points = np.append(steps, values[within])
            odds = np.append(np.full(len(steps), _STEPS_WEIGHT / _STEPS), weights[within])
        buckets = np.searchsorted(self.cuts, points, "right")
        bare = np.setdiff1d(np.flatnonzero(totals), buckets)
        points, buckets = np.append(points, (bounds[bare] + bounds[bare + 1]) / 2), np.append(buckets, bare)
        odds, held = np.append(odds, np.ones(len(bare))), totals[buckets] > 0
        return points[held], buckets[held], (odds / np.bincount(buckets, odds)[buckets])[held]


def _ends(values: np.ndarray) -> np.ndarray:
    return np.append(values[:1], values[-1:])


def _bucket_totals(cuts: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(np.searchsorted(cuts, values, "right"), weights, len(cuts) + 1).astype(float)


def quantile_places(totals: np.ndarray, bins: int) -> np.ndarray:
    """The values that start a bucket other than the first: those that come nearest to equal shares."""
    if len(totals) < 2:
        return np.empty(0, int)
    below = np.cumsum(totals)
    wanted = below[-1] * np.arange(1, bins) / bins
    # The margin keeps rounding from deciding a tie.
    return np.unique(np.searchsorted((below[:-2] + below[1:-1]) / 2, wanted * (1 - 1e-12))) + 1


def _automatic(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The values to cut below, those to cut above, and whether each value gets a further weight."""
    weight = totals.sum()
    bins = int(np.clip(round(_BINS_PER_ROOT * weight ** (1 / 3)), 2, _MOST_AUTO_BINS))
    heavy = totals >= max(weight / bins, _COMMON)
    light, alone = np.flatnonzero(~heavy), np.flatnonzero(heavy)
    below = np.union1d(light[quantile_places(totals[light], bins)], alone[alone > 0])
    # No bucket is left empty, so a value between two training values goes with the lower one.
    above = alone[(alone < len(totals) - 1) & ~np.isin(alone + 1, alone)]
    below = np.setdiff1d(below, above + 1)
    discrete = len(below) + len(above) + 1 < len(totals) <= min(_MOST_VALUES, weight / _COMMON)
    return below, above, bool(discrete)
