"""The elastic-net penalty, with a factor for each feature and any constraints on the weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.constraints import Constraints
from torchlin.objective.updates import penalty

# A strength beyond this leaves its weight at zero in float32, and would only overflow.
MAX_STRENGTH = 1e25


@dataclass(frozen=True, eq=False)
class Penalty[Array: (Tensor, np.ndarray)]:
    """`sum(factors * (l2 * w**2 / 2 + l1 * abs(w)))`. All that it returns is in float64."""

    l2: float
    l1: float
    #: (features, 1). A factor of 0, such as the intercept's, leaves a feature free.
    factors: Array
    #: The smallest factor but the intercept's, and whether all of those are 1.
    least_factor: float = 1.0
    uniform: bool = True
    #: Outside these it is infinite. The methods here leave that to `solvers/constrained/`.
    constraints: Constraints | None = None

    @staticmethod
    def of(
        l2: float,
        l1: float,
        intercept: int,
        levels: int,
        device: torch.device,
        factors: np.ndarray | None = None,
    ) -> "Penalty[Tensor]":
        """For weights laid out as the kernels take them. `factors` has one for each, or all are 1."""
        if factors is None:
            ones = torch.ones((intercept + 2 + levels, 1), dtype=torch.float64, device=device)
            ones[intercept].zero_()
            return Penalty(l2, l1, ones)
        least = float(np.delete(factors, intercept).min())
        return Penalty(
            l2, l1, torch.tensor(factors[:, None], dtype=torch.float64, device=device), least, False
        )

    def at(self, l2: float, l1: float) -> Self:
        return replace(self, l2=l2, l1=l1)

    def under(self, constraints: Constraints | None) -> Self:
        """With these constraints. A weight that they fix is not penalised."""
        return self._with(constraints, constraints.fixed, 0.0) if constraints else self

    def unconstrained(self) -> Self:
        """A fixed weight becomes an ordinary one."""
        return self._with(None, self.constraints.fixed, 1.0) if self.constraints else self

    def _with(self, constraints: Constraints | None, features: np.ndarray, factor: float) -> Self:
        factors = self.factors * 1
        factors[features] = factor
        return replace(self, factors=factors, uniform=int((factors != 1).sum()) == 1, constraints=constraints)

    def in_numpy(self, features: np.ndarray | slice = slice(None)) -> "Penalty[np.ndarray]":
        """For a vector of these features' weights."""
        return Penalty(
            self.l2, self.l1, np.asarray(self.factors)[features, 0], self.least_factor, self.uniform
        )

    @property
    def strength(self) -> float:
        return self.l2 + self.l1

    @property
    def nonsmooth(self) -> bool:
        return self.l1 > 0

    @property
    def coercive(self) -> bool:
        """Whether it keeps every weight but the intercept finite, so that there is an optimum."""
        return self.strength > 0 and self.least_factor > 0

    @property
    def strongly_convex(self) -> bool:
        """Whether it gives every weight but the intercept some curvature."""
        return self.l2 > 0 and self.least_factor > 0

    @cached_property
    def free(self) -> Array:
        """Which features it leaves alone."""
        free = self.factors * self.strength == 0
        if self.constraints:
            free[self.constraints.fixed] = False
        return free

    @property
    def curvature(self) -> Array:
        """The diagonal of the L2 term's Hessian."""
        return (self.factors * self.l2).clip(max=MAX_STRENGTH)

    @property
    def thresholds(self) -> Array:
        """The size of the L1 term's derivative."""
        return (self.factors * self.l1).clip(max=MAX_STRENGTH)

    def terms(self, w: Array) -> Array:
        """Each weight's part of the value."""
        return penalty(w, self.curvature, self.thresholds)

    def gradient(self, w: Array) -> Array:
        """Of the L2 term."""
        return self.curvature * w
