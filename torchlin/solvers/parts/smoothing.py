"""The objective with its nonsmooth terms smoothed, so that curvature can guide the steps.

Smoothing alone would shift the optimum. So each such term (a row's hinge, or a weight's L1 term) is smoothed
around its last derivative, a multiplier that is updated as training goes on. That is the augmented
Lagrangian method: it reaches the true optimum with the smoothing still wide.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.kernels import Smoothing
from torchlin.kernels.base import Sums
from torchlin.solvers.parts.centring import with_least_penalty
from torchlin.solvers.parts.degeneracy import Collinearity, collinearity_of
from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.problem import Problem
from torchlin.solvers.state import State, Stateful

# A margin's float32 error, times the sharpness, must stay well below the largest dual variable of 1.
_SHARPEST = 1e4
# The L1 term starts out smoothed over weights that add about this much to a score.
_L1_WIDTH = 0.1
_TRACE = 1e-10
# The most sharpness that is kept when the penalty changes.
_RESUMED = 4.0


class Point(NamedTuple):
    w: Tensor
    loss_gradient: Tensor
    gradient: Tensor
    #: The smoothed objective of each independent problem.
    values: np.ndarray
    #: The true objective, of `w` times the `score_scale`.
    objective: float
    #: What the smoothed objective is charged for derivatives that have left their multipliers.
    drift: float
    #: The penalty, plus the loss's tangent plane that has `loss_gradient`, at `w`.
    tangent: float
    sums: Sums

    @classmethod
    def restored(cls, fields: list | None) -> "Point | None":
        """From a saved state."""
        point = cls(*fields) if fields else None
        return point and point._replace(sums=Sums(*point.sums))


class Smoothed(Stateful):
    """Evaluates the smoothed objective.

    Attributes:
        problem: the one given, or the same in float64.
        derivatives: (rows, outputs), the loss's at the point last evaluated.
        ridge: (features, 1), the L2 term's curvature.
    """

    saved: ClassVar[tuple[str, ...]] = (
        "derivatives",
        "sharpness",
        "multipliers",
        "_l1_multipliers",
        "_l1_sharpness",
    )

    def __init__(self, problem: Problem, tol: float, scales: Scales, usual: RobustScales) -> None:
        self.problem, self.scales, data = problem, scales, problem.data
        # Outliers soon lose their curvature. A trace in proportion to them would then hold their column back.
        self._trace_squares = scales.mean_squares.minimum(usual.squares + usual.medians.square())
        self._collinearity: Collinearity | None = None
        self.derivatives = data.numbers.new_empty((len(data), problem.outputs), dtype=problem.dtype)
        self.sharpness = 1.0
        # On separable rows a margin short of 1 by a rounding error costs more than the whole
        # optimum. Scaling the answer up slightly lifts such margins clear, and costs little.
        self.score_scale = 1 + tol / 10 if problem.loss.nonsmooth and not problem.prior else 1.0
        self.multipliers = torch.zeros_like(self.derivatives) if problem.loss.nonsmooth else None
        self._l1_multipliers = (
            problem.zeros() if problem.penalty.nonsmooth else self.derivatives.new_zeros(())
        )
        self.penalise(problem)

    def penalise(self, problem: Problem) -> None:
        """Take up the same rows under a penalty of another strength. The multipliers stay."""
        self.sharpness, before = min(self.sharpness, _RESUMED), self.problem.penalty
        self._take_up(problem, self.problem.widened)
        self._l1_sharpness = self._thresholds
        if before.nonsmooth:
            self._l1_multipliers = self._l1_multipliers * (problem.penalty.l1 / before.l1)
            self._l1_sharpness = (
                self.scales.mean_squares.sqrt() * self._thresholds * (self.sharpness / _L1_WIDTH)
            )

    def _take_up(self, problem: Problem, widened: bool) -> None:
        self._given, self.problem = problem, problem.in_float64(self._collinearity) if widened else problem
        self.ridge, self._thresholds = self.problem.strengths
        self._answered: tuple[Tensor, Tensor, float] | None = None

    def widen(self) -> None:
        """Go on in float64."""
        if not self._given.prior:  # Earlier rows may tell apart what these cannot.
            self._collinearity = collinearity_of(self._given.in_float64())
        self._take_up(self._given, widened=True)
        self.scales, self.derivatives = (
            Scales(*(part.double() for part in self.scales)),
            self.derivatives.double(),
        )
        self.multipliers = None if self.multipliers is None else self.multipliers.double()
        self._l1_multipliers, self._l1_sharpness = self._l1_multipliers.double(), self._l1_sharpness.double()

    def state_dict(self) -> State:
        return {**super().state_dict(), "widened": self.problem.widened}

    def load_state_dict(self, state: State) -> None:
        if state["widened"] and not self.problem.widened:
            self.widen()
        super().load_state_dict(state)

    def minimum_norm(self, w: Tensor) -> Tensor:
        """The same scores from far smaller weights, if there are such. A weak penalty lets them drift."""
        smaller = self._collinearity.least_norm(w) if self._collinearity else w
        smaller = with_least_penalty(self.problem, smaller)
        return smaller if self.problem.number(w.abs().max() - 10 * smaller.abs().max()) > 1 else w

    def smoothing(self, rows: slice = slice(None)) -> Smoothing:
        return Smoothing(
            self.sharpness, None if self.multipliers is None else self.multipliers[rows], self.score_scale
        )

    def _l1_derivatives(self, w: Tensor) -> Tensor:
        derivatives = torch.addcmul(self._l1_multipliers, w, self._l1_sharpness)
        return derivatives.clamp_(-self._thresholds, self._thresholds)

    def _near_zero(self, w: Tensor) -> Tensor:
        """Which weights are where their L1 term is smoothed."""
        return self._l1_derivatives(w).abs() < self._thresholds

    def _lasso(self, w: Tensor) -> float:
        return self.problem.number((w.abs() * self._thresholds).sum())

    def add_l1_and_prior_gradient(self, gradient: Tensor, w: Tensor) -> Tensor:
        if self.problem.prior:
            gradient.add_(self.problem.prior.gradient(w))
        return gradient.add_(self._l1_derivatives(w)) if self.problem.penalty.nonsmooth else gradient

    def hessian(self, rows: slice, objective: float, w: Tensor | None = None) -> Hessian:
        """The Hessian at the stored derivatives, estimated from `rows`.

        The L1 term's curvature is taken at `w`, or without it as the most that it is anywhere.
        """
        problem, batch = self.problem, self.problem.data[rows]
        # Where nothing else gives curvature, a trace of it keeps the matrix invertible.
        trace = max(_TRACE * objective, 1e-25)
        ridge = torch.where(self.ridge > 0, self.ridge, self._trace_squares.to(self.ridge) * trace)
        if problem.penalty.nonsmooth:
            ridge = ridge + (self._l1_sharpness if w is None else self._l1_sharpness * self._near_zero(w))
        return Hessian(
            problem, batch, self.derivatives[rows], self.sharpness, len(problem.data) / len(batch), ridge
        )

    def evaluate(self, w: Tensor) -> Point:
        problem = self.problem
        problem.world.broadcast(w)
        loss_gradient, sums = problem.backend.gradient(
            problem.data, w, problem.loss, self.smoothing(), out=self.derivatives
        )
        return self.point_from(w, loss_gradient, sums)

    def point_from(self, w: Tensor, loss_gradient: Tensor, sums: Sums) -> Point:
        """The point at which a pass found these, under the present penalty."""
        problem = self.problem
        gradient = w * self.ridge
        if problem.prior:  # The two nearly cancel, so both are summed in float64.
            ridge = problem.by_problem((gradient.double() * w).sum(0) / 2 + problem.prior.value(w))
            gradient += problem.prior.gradient(w)
        else:
            ridge = problem.dot(gradient, w) / 2
        losses = problem.by_problem(sums.loss)
        tangents, drifts = (
            map(problem.by_problem, sums[1:]) if problem.loss.nonsmooth else (losses, 0 * losses)
        )
        values, drift, tangent = ridge + tangents - drifts, drifts.sum(), (ridge + tangents).sum()
        objective = losses.sum() + ridge.sum() * self.score_scale**2
        if problem.penalty.nonsmooth:
            derivatives = self._l1_derivatives(w)
            moved = derivatives - self._l1_multipliers
            drifts = problem.dot(moved, moved / self._l1_sharpness.clamp(min=1e-37)) / 2
            values, drift = values + problem.dot(derivatives, w) - drifts, drift + drifts.sum()
            lasso = self._lasso(w)
            objective, tangent = objective + lasso * self.score_scale, tangent + lasso
            gradient += derivatives
        return Point(w, loss_gradient, gradient.add_(loss_gradient), values, objective, drift, tangent, sums)

    def update_multipliers(self, w: Tensor, sharpen: float) -> None:
        """Set them to the derivatives at `w`, the point last evaluated, and narrow the smoothing."""
        if self.multipliers is not None:
            self.multipliers.copy_(self.derivatives)
        if self.problem.penalty.nonsmooth:
            self._l1_multipliers = self._l1_derivatives(w)
        sharpen = min(sharpen, _SHARPEST / self.sharpness)
        self.sharpness *= sharpen
        if self.problem.penalty.nonsmooth:
            self._l1_sharpness = self._l1_sharpness * sharpen

    def lower_bound(self, point: Point, excess: float) -> float:
        """A bound on the true optimum, if the smoothed objective is within `excess` of its own."""
        kept_drift = max(math.sqrt(point.drift) - math.sqrt(excess), 0) ** 2
        return float(point.values.sum()) - excess + kept_drift

    def answer(self, point: Point) -> tuple[Tensor, float]:
        """The weights to keep, in the rows' type and with exact zeros under L1; and their objective."""
        if self._answered is None or self._answered[0] is not point.w:
            self._answered = (point.w, *self._answer(point))
        return self._answered[1:]

    def _answer(self, point: Point) -> tuple[Tensor, float]:
        problem, w = self.problem, (point.w * self.score_scale).to(self._given.dtype)
        if problem.penalty.nonsmooth:
            sparse = problem.world.broadcast(w.masked_fill(self._near_zero(point.w), 0))
            objective = problem.objective(sparse.to(point.w))
            # Far from the optimum, or under a weak L1, the smoothing is wide and the zeros could cost much.
            if objective < point.objective + min(point.objective / 100, self._lasso(w)):
                return sparse, objective
        return w, problem.objective(w.to(point.w)) if problem.widened else point.objective
