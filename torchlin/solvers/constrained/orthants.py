"""Orthant-wise steps for the L1 term of rare levels.

Smoothed, thousands of corners would each cut Newton's steps short. Within one orthant the term is linear, so
a step keeps each of these weights on its side of zero instead, and needs no smoothing.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from torchlin.solvers.parts.sketch import block_size
from torchlin.solvers.parts.smoothing import Point, Smoothed

# A level is rare if its threshold is this share of the noise in its derivative. Many such are then at zero,
# which keeps the others from drifting against the intercept.
_STRONG = 0.1
# A weight that is to stay at zero gets this many times its own curvature.
_STIFF = 1e4


class OrthantWise(Smoothed):
    """A rare level's multiplier is its L1 term's exact derivative, or at zero what balances the loss."""

    saved: ClassVar[tuple[str, ...]] = (*Smoothed.saved, "_rare")
    #: (features, 1): the curvature of each rare level, and zero for other features. None if there are none.
    _rare: Tensor | None = None

    @property
    def has_orthants(self) -> bool:
        return self._rare is not None

    def find_rare_levels(self, point: Point, excluded: np.ndarray) -> None:
        """`point` is the one last evaluated, and `excluded` are features to go on smoothing."""
        problem, self._rare = self.problem, None
        if (
            problem.penalty.nonsmooth
            and not problem.loss.nonsmooth
            and problem.features > block_size(problem)
        ):
            curvature = self.hessian(slice(None), point.objective).diagonal().clamp_(min=1e-3)
            curvature[: problem.intercept + 1].zero_()
            curvature.index_fill_(0, torch.from_numpy(excluded).to(curvature.device), 0)
            rare = curvature * (self._thresholds > _STRONG * curvature.sqrt())
            self._rare = rare if problem.number(problem.world.broadcast(rare).any()) else None

    def oriented(self, point: Point) -> Point:
        """The same point, in the orthant that the next step is to take."""
        if self._rare is None:
            return point
        w, thresholds, rare = point.w, self._thresholds, self._rare > 0
        balancing = self.problem.world.broadcast(-point.loss_gradient).clamp_(-thresholds, thresholds)
        derivatives = torch.where(w == 0, balancing, thresholds * w.sign())
        stiffness = self._rare * (derivatives.abs() < thresholds) * _STIFF
        self._l1_multipliers = torch.where(rare, derivatives, self._l1_multipliers)
        self._l1_sharpness = torch.where(rare, stiffness, self._l1_sharpness)
        return self.point_from(w, point.loss_gradient, point.sums)

    def in_orthant(self, w: Tensor) -> Tensor:
        """With a zero for each rare level that is to stay there, or has crossed it."""
        if self._rare is None:
            return w
        crossed = (w * self._l1_multipliers < 0) | (self._l1_multipliers.abs() < self._thresholds)
        return w.masked_fill((self._rare > 0) & crossed, 0)
