"""The minimum of a dense quadratic under `Constraints`, by an active-set method.

A projected gradient step in the diagonal metric guesses a face, and a Cholesky solve finds the minimum on it.
A column's buckets share no row, so the guess is exact for one column, and a few rounds settle many columns.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from torchlin.objective.constraints import Constraints

# Whatever round it ends on, the result is feasible and no worse than the start.
_MOST_ROUNDS, _MOST_BLOCKED = 30, 100


@dataclass(frozen=True)
class QuadraticProgram:
    """Minimise `gradient @ d + d @ matrix @ d / 2` for `d = x - centre`, with `x` within the constraints."""

    matrix: np.ndarray
    gradient: np.ndarray
    centre: np.ndarray
    constraints: Constraints

    def value(self, x: np.ndarray) -> float:
        return float((x - self.centre) @ (self.gradient + self._derivatives(x)) / 2)

    def _derivatives(self, x: np.ndarray) -> np.ndarray:
        return self.gradient + self.matrix @ (x - self.centre)

    def minimum(self) -> np.ndarray:
        constraints, diagonal, face = self.constraints, self.matrix.diagonal(), None
        x = constraints.projected(self.centre, diagonal)
        for _ in range(_MOST_ROUNDS):
            guess = constraints.projected(x - self._derivatives(x) / diagonal, diagonal)
            active = constraints.active(guess)
            if face is not None and (active == face).all():
                break
            found = self._feasible_minimum(guess, active)
            if not self.value(found) < self.value(x):
                found = self._descended(x, guess)
            if not self.value(found) < self.value(x):
                break
            x, face = found, constraints.active(found)
        return x

    def _minimum_on(self, x: np.ndarray, active: np.ndarray) -> np.ndarray:
        """Over the whole plane of a face."""
        x, (starts, sizes, free) = self.constraints.on_face(x, active), self.constraints.pools(active)
        matrix = np.add.reduceat(np.add.reduceat(self.matrix, starts), starts, 1)[np.ix_(free, free)]
        step, factor = np.zeros(len(starts)), linalg.cho_factor(matrix, overwrite_a=True, check_finite=False)
        derivatives = np.add.reduceat(self._derivatives(x), starts)[free]
        step[free] = linalg.cho_solve(factor, derivatives, check_finite=False)
        return x - step.repeat(sizes)

    def _feasible_minimum(self, x: np.ndarray, active: np.ndarray) -> np.ndarray:
        """On this face, or on the smaller one that has all the constraints that would break."""
        constraints = self.constraints
        while (constraints.slacks(x := self._minimum_on(x, active)) < 0).any():
            active = active | constraints.active(constraints.projected(x, self.matrix.diagonal()))
            active |= constraints.active(x)
        return x

    def _descended(self, x: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """Slower, but sure to gain: toward the guess, and on a constraint at a time (Lawson and Hanson)."""
        constraints, step = self.constraints, guess - x
        slope, curvature = self._derivatives(x) @ step, step @ self.matrix @ step
        if not slope < 0 < curvature:
            return x
        x = x + min(-slope / curvature, 1) * step
        active = constraints.active(x)
        for _ in range(_MOST_BLOCKED):
            limits = constraints.step_limits(x, end := self._minimum_on(x, active))
            if limits.min() >= 1:
                return end
            active |= limits == limits.min()
            x = constraints.on_face(x + limits.min() * (end - x), active)
        return constraints.projected(x, self.matrix.diagonal())
