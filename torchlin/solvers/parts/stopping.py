"""When the general method has converged, and when it can do no more."""

import math
from typing import NamedTuple

import torch

from torchlin.solvers.parts.accuracy import allowed_excess
from torchlin.solvers.parts.duality_gap import left_in_box
from torchlin.solvers.parts.outliers import OutlierGuard, RobustScales
from torchlin.solvers.parts.smoothing import Point, Smoothed
from torchlin.solvers.state import Stateful

# The quadratic model's prediction is multiplied by this: a logistic tail holds twice what it predicts.
MARGIN = 2.0
# Epochs without progress, after which rounding errors are taken to rule: for a smooth objective and for a
# nonsmooth one, whose true value need not fall at every step.
_IDLE = {False: 5, True: 50}

REACHED_ZERO = "the loss reached zero"


def fell_below(tol: float, proved: bool) -> str:
    return f"the {'duality' if proved else 'estimated'} gap fell below {tol:g}"


def stalled(tol: float) -> str:
    return f"rounding errors stopped all progress before the gap fell below {tol:g}"


class Estimate(NamedTuple):
    """What a quadratic model says of a point."""

    #: The optimum, from below.
    lower: float = 0.0
    #: Whether a Newton solve has vouched for that.
    sure: bool = False
    #: Whether rounding errors hid a direction from that solve.
    singular: bool = False
    #: Whether it may stop training while the duality gap is still open, if that is under half the objective.
    suffices: bool = False
    #: The square of the worst coefficient's error in standard errors, over 2.
    excess: float = math.inf


class Stopping(Stateful):
    """A duality gap within `tol` is a proof. Without one, the gap within a box around the weights must be
    that small, and a Newton solve must agree: the one cannot be misled by curvature, and the other sees far.

    Args:
        accurate: whether to go on until the coefficients are accurate too.

    Attributes:
        reason: why to stop, if training should.
        wants_float64: whether rounding errors are in the way, and float64 would help.
        needs_gap: whether the duality gap has overruled a Newton solve of the hinge. Steps must close it.
    """

    saved = ("_proved", "_vouched", "_objective", "_gap", "_idle", "needs_gap")

    def __init__(self, smoothed: Smoothed, usual: RobustScales, tol: float, accurate: bool) -> None:
        self._smoothed, self.usual, self.tol = smoothed, usual, tol
        self.allowed = (
            math.inf if smoothed.problem.nonsmooth else allowed_excess(smoothed.problem, tol, accurate)
        )
        self.converged = self.wants_float64 = self.needs_gap = False
        self.reason: str | None = None
        # Bounds on the optimum: the one to report, the best one proved, and the last one vouched for.
        self.lower = self._proved = self._vouched = 0.0
        # The objective and the gap when each last fell by enough, and the epochs since.
        self._objective = self._gap = math.inf
        self._idle = 0

    def is_close(self, objective: float, point: Point, left: float) -> bool:
        """Whether `objective` is within `tol`, if the quadratic model at `point` has `left` to give."""
        return objective <= (1 + self.tol) * self._smoothed.lower_bound(point, MARGIN * left)

    def is_masked(self, point: Point) -> bool:
        """Whether outliers could hide more than `tol` from that model."""
        problem = self._smoothed.problem
        guard = OutlierGuard(problem, self._smoothed.scales, self.usual)
        # Unless rows are separable, their curvatures sum to within a few times the objective.
        return MARGIN * guard.hidden(problem, point.gradient, point.objective) > self.tol * point.objective

    def is_unsettled(self, point: Point) -> bool:
        """Whether the smoothed objective's own gradient would keep the duality gap open."""
        problem = self._smoothed.problem
        derivatives = self.usual.centred(point.gradient, problem.intercept).abs_()
        left = problem.dot(derivatives, point.w.abs().add_(self.usual.squares.rsqrt())).sum()
        return bool(left > self.tol * point.objective / 2)

    def _left(self, point: Point, radius: float) -> float:
        problem, gradient = self._smoothed.problem, point.loss_gradient
        gradient = gradient + problem.prior.gradient(point.w) if problem.prior else gradient
        left = left_in_box(problem, self.usual, point.w, gradient, radius)
        return left + torch.finfo(problem.dtype).eps / 2 * point.objective

    def _is_near(self, point: Point, lower: float) -> bool:
        limit = (1 + self.tol) * lower
        return point.objective <= limit * (1 + self.tol) and self._smoothed.answer(point)[1] <= limit

    def judge(self, point: Point, estimate: Estimate, stepped: bool) -> None:
        """After an epoch, which was a Newton step or else a pass."""
        problem, tol = self._smoothed.problem, self.tol
        if point.objective < problem.zero and not problem.penalty.coercive:
            self.converged, self.reason = True, REACHED_ZERO
            return
        gap, boxed = math.inf, 0.0
        if stepped:
            boxed = point.tangent - self._left(point, 1.0)
            gap = point.objective - boxed
            if problem.penalty.strongly_convex and gap <= tol * point.objective:
                self._proved = max(self._proved, point.tangent - self._left(point, math.inf))
        if estimate.sure and not estimate.singular:
            suffices = estimate.suffices and not (stepped and gap > point.objective / 2)
            self.needs_gap |= stepped and problem.loss.nonsmooth and not suffices
            lower = estimate.lower if suffices else min(estimate.lower, boxed)
            self._vouched = lower if self._is_near(point, lower) else self._vouched
        if point.objective < self._vouched * (1 - tol / 10):
            self._vouched = 0.0
        proved = self._is_near(point, self._proved)
        self.converged = proved or self._is_near(point, self._vouched)
        self.lower = self._proved if proved else self._vouched if self.converged else estimate.lower
        excess = min(estimate.excess, point.objective - self._proved)
        if stepped:
            self._note_progress(point.objective, excess if self.converged else gap)
        patience = _IDLE[problem.nonsmooth]
        # Steps that go on in float32 between such features would pile up weights that cancel.
        hindered = self._idle > patience // 2 or (estimate.singular and stepped)
        finished = self.converged and (excess <= self.allowed)
        # The coefficients are worth float64 only where they have no penalty to hold them.
        self.wants_float64 = (
            hindered and problem.can_widen and not (finished or (self.converged and problem.penalty.coercive))
        )
        if self.wants_float64:
            return
        if finished or (self.converged and self._idle > patience // 2):
            self.reason = fell_below(tol, proved)
        elif self._idle >= patience * 2:
            self.reason = stalled(tol)

    def _note_progress(self, objective: float, gap: float) -> None:
        noise = 4 * torch.finfo(self._smoothed.problem.dtype).eps
        fell, narrowed = objective < self._objective * (1 - max(noise, self.tol / 1000)), gap < self._gap / 2
        self._objective, self._gap = objective if fell else self._objective, gap if narrowed else self._gap
        self._idle = 0 if fell or narrowed else self._idle + 1
