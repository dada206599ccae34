"""Constraints on the weights of a two-class model: bounds, and chains whose weights must be in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Chain(NamedTuple):
    """Neighbouring weights that never fall (direction 1) or never rise (-1). 0 is still to be decided."""

    start: int
    stop: int
    direction: int


@dataclass(frozen=True, eq=False)
class Constraints:
    """A closed convex set. The methods take a float64 vector `x`, with the weights of `features`.

    An entry has one constraint at most: a sign, a fixed value, or its order with the entry before it. A mask
    of those that hold as equalities is an `active` set, and names a face of the set.
    """

    #: Rows of `w`, ascending, and the bounds of each, which may be infinite.
    features: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    #: By their places in `features`.
    chains: Sequence[Chain]

    @classmethod
    def of(cls, bounds: dict[int, tuple[float, float]], chains: Sequence[Chain]) -> Self:
        """Both are by rows of `w`."""
        rows = [np.arange(start, stop) for start, stop, _ in chains]
        features = np.sort(np.concatenate([np.array(list(bounds), np.int64), *rows]))
        lower, upper = np.array([bounds.get(row, (-np.inf, np.inf)) for row in features.tolist()]).T
        starts = np.searchsorted(features, [chain.start for chain in chains]).tolist()
        placed = [Chain(at, at + c.stop - c.start, c.direction) for at, c in zip(starts, chains, strict=True)]
        return cls(features, lower, upper, placed)

    def over(self, features: np.ndarray) -> Self:
        """For other features, which may be free. They must have all of a chain or none of it."""
        bounded = np.isin(self.features, features)
        places = np.searchsorted(features, self.features)
        lower, upper = np.full(len(features), -np.inf), np.full(len(features), np.inf)
        lower[places[bounded]], upper[places[bounded]] = self.lower[bounded], self.upper[bounded]
        kept = np.isin(self.features[[chain.start for chain in self.chains]], features)
        chains = [
            Chain(places[start], places[start] + stop - start, direction)
            for (start, stop, direction), is_kept in zip(self.chains, kept, strict=True)
            if is_kept
        ]
        return type(self)(features, lower, upper, chains)

    @cached_property
    def _links(self) -> np.ndarray:
        """The direction from the entry before each, or NaN if they are not in one chain."""
        links = np.full(len(self.features), np.nan)
        for start, stop, direction in self.chains:
            links[start + 1 : stop] = direction
        return links

    @property
    def fixed(self) -> np.ndarray:
        """The rows of `w` that can have one value only."""
        return self.features[self.lower == self.upper]

    @property
    def is_undecided(self) -> bool:
        return any(not chain.direction for chain in self.chains)

    def read(self, w: Tensor) -> np.ndarray:
        return w[torch.from_numpy(self.features).to(w.device), 0].cpu().double().numpy()

    def written(self, w: Tensor, x: np.ndarray) -> Tensor:
        """A copy of `w` that has `x`. Rounding keeps every constraint and every tie."""
        return w.index_copy(
            0, torch.from_numpy(self.features).to(w.device), torch.from_numpy(x).to(w)[:, None]
        )

    def slacks(self, x: np.ndarray) -> np.ndarray:
        """By how much each entry keeps its constraint; negative if it breaks it."""
        steps = np.diff(x, prepend=0.0)
        along = np.where(self._links == 0, np.abs(steps), self._links * steps)
        return np.where(np.isnan(along), np.minimum(x - self.lower, self.upper - x), along)

    def hold(self, x: np.ndarray) -> bool:
        return bool((self.slacks(x) >= 0).all())

    def active(self, x: np.ndarray) -> np.ndarray:
        return self.slacks(x) <= 0

    def step_limits(self, x: np.ndarray, end: np.ndarray) -> np.ndarray:
        """At what multiple of the step from `x` to `end` each constraint would begin to break."""
        before, after = self.slacks(x).clip(min=0), self.slacks(end)
        closing, limits = after < before, np.full(len(x), np.inf)
        limits[closing] = before[closing] / (before[closing] - after[closing])
        return limits

    def pools(self, active: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The runs of entries that move as one on this face: their starts and sizes, and whether they can."""
        starts = np.flatnonzero(~active | np.isnan(self._links))
        return starts, np.diff(starts, append=len(active)), ~active[starts]

    def on_face(self, x: np.ndarray, active: np.ndarray) -> np.ndarray:
        """The nearest vector for which these constraints are equalities."""
        starts, sizes, free = self.pools(active)
        bounds = np.where(np.isfinite(self.lower), self.lower, self.upper)[starts]
        return np.where(free, np.add.reduceat(x, starts) / sizes, bounds).repeat(sizes)

    def projected(self, x: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """The nearest vector of the set, in a diagonal metric. For a chain that is isotonic regression."""
        from scipy.optimize import isotonic_regression  # It is slow to import, and scoring does not need it.

        nearest = x.clip(self.lower, self.upper)
        for start, stop, direction in self.chains:
            part = slice(start, stop)
            nearest[part] = isotonic_regression(x[part], weights=metric[part], increasing=direction > 0).x
        return nearest

    def decided(self, x: np.ndarray, metric: np.ndarray) -> "Constraints":
        """With each open direction set to the one in which `x` is nearer to being in order."""

        def turned(directions: Sequence[int]) -> "Constraints":
            pairs = zip(self.chains, directions, strict=True)
            return replace(self, chains=[c._replace(direction=c.direction or new) for c, new in pairs])

        up, down = (turned([sign] * len(self.chains)).projected(x, metric) for sign in (1, -1))
        surplus = metric * (np.square(up - x) - np.square(down - x))
        return turned([-1 if surplus[start:stop].sum() > 0 else 1 for start, stop, _ in self.chains])

    def gram(self, active: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(features, features). Its null space is the moves of these features alone that keep to the face."""
        starts, sizes, free = self.pools(active)
        pools, gram = np.arange(len(starts)).repeat(sizes), np.zeros((len(features), len(features)))
        _, here, there = np.intersect1d(self.features, features, return_indices=True)
        together = pools[here, None] == pools[here]
        gram[np.ix_(there, there)] = np.eye(len(here)) - together * (free / sizes)[pools[here]]
        return gram
