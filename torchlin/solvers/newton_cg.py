"""Newton steps on all the rows, each by conjugate gradients and a line search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from torchlin.solvers.parts.conjugate_gradients import Newton, newton_direction
from torchlin.solvers.parts.damping import Damping
from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.line_search import line_search
from torchlin.solvers.parts.preconditioner import Preconditioner
from torchlin.solvers.parts.sketch import Sketcher
from torchlin.solvers.parts.smoothing import Point, Smoothed
from torchlin.solvers.parts.stopping import MARGIN, Estimate, Stopping
from torchlin.solvers.state import State, Stateful

# How much the smoothing narrows after an easy run of so many steps.
_SHARPENING, _EASY_STEPS = 2.0, 4
# The diagonal over very many numbers changes little, so it serves for so many more products.
_DIAGONAL_PRODUCTS = 20
# A step costs about so many passes, beside its solve and its preconditioner.
_STEP_PASSES = 6


class NewtonCG(Stateful):
    """Under one penalty.

    Args:
        spent: the passes of earlier solves.

    Attributes:
        spent: with those of this one's solves.
        effort: the passes that its steps have been worth in all.
    """

    saved = ("spent", "effort", "_iterations", "_damping", "_falls", "_solved", "_credit", "_sketched_at")

    def __init__(self, smoothed: Smoothed, sketcher: Sketcher, stopping: Stopping, spent: int) -> None:
        self._smoothed, self._stopping, self._iterations = smoothed, stopping, 0
        self._sketcher, self.spent, self.effort = sketcher, spent, 0.0
        self._damping = Damping(smoothed.problem, stopping.usual)
        # What each step has gained since the multipliers were updated, and whether to update them again.
        self._falls: list[float] = []
        self._solved = False
        self._reused: Preconditioner | None = None
        self._credit = self._sketched_at = 0.0

    def state_dict(self) -> State:
        return {**super().state_dict(), "preconditioner": self._reused and self._reused.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        parts = state["preconditioner"]
        self._reused = Preconditioner(self._smoothed.problem, **parts) if parts else None

    def begin(self, point: Point) -> Point:
        """The point to step from."""
        if not self._solved:
            return point
        self._smoothed.update_multipliers(point.w, _SHARPENING if len(self._falls) <= _EASY_STEPS else 1.0)
        self._falls = []
        lasso = self._smoothed.problem.penalty.nonsmooth
        return self._smoothed.evaluate(self._smoothed.minimum_norm(point.w) if lasso else point.w)

    def step(self, start: Point, first: float) -> tuple[Point, Estimate]:
        """`first` is the share of the Newton step to try first."""
        smoothed, stopping, problem = self._smoothed, self._stopping, self._smoothed.problem
        hessian = smoothed.hessian(slice(None), start.objective, start.w).without_flat_rows()
        if self._damping:
            hessian = replace(hessian, ridge=hessian.ridge + self._damping.ridge(start.gradient))
            self._credit = 0
        # Under the hinge the duality gap closes long after the true one, so the estimate must serve.
        suffices = problem.loss.nonsmooth and not stopping.needs_gap

        def would_stop(predicted: float, hidden: float) -> bool:
            return suffices and stopping.is_close(start.objective, start, predicted + 2 * hidden)

        newton, preconditioner = self._solve(hessian, start, would_stop)
        self._credit, self.spent = self._credit - newton.iterations, self.spent + newton.iterations
        self.effort, self._iterations = self.effort + newton.iterations + _STEP_PASSES, newton.iterations
        point, lengths = self._search(start, newton.direction, first)
        self._damping.adapt(problem, newton.direction, np.where(lengths == first, 1, lengths))
        self._falls.append(fell := float(start.values.sum() - point.values.sum()))
        if not fell > 0:  # A row that has lost its curvature may still pin a direction in the preconditioner.
            self._credit = 0
        # Rows that are about to lose their curvature make the model predict too little. That
        # shows as a long run of small steps, so their recent total counts as well.
        lately = min(sum(self._falls[len(self._falls) * 2 // 3 :]), 100 * newton.predicted)
        left = max(newton.predicted, fell, lately / MARGIN)
        # The smoothed problem need be solved only as well as its multipliers are known.
        enough = max(point.drift, stopping.tol * point.objective / 10)
        sure = stopping.is_close(point.objective, start, left + newton.hidden)
        self._solved = problem.nonsmooth and (MARGIN * left < enough or not fell > 0)
        if self._solved and (sure or stopping.needs_gap) and fell > 0 and not suffices:
            self._solved = not stopping.is_unsettled(point)
        excess = newton.predicted + newton.hidden
        if excess > stopping.allowed:
            seen = problem.dot(point.gradient, preconditioner.solve(point.gradient)).sum() / 2
            excess = min(excess, float(seen) * preconditioner.condition)
            if sure and excess > stopping.allowed and problem.penalty.coercive:
                # The worst coefficient's error is taken to have shrunk a tenth as much as all seem to.
                share = min(max(10 * float(seen) / newton.seen, 1e-12), 1)
                excess = min(
                    excess, share * preconditioner.worst_excess(newton.direction, stopping.allowed / share)
                )
        return point, Estimate(
            smoothed.lower_bound(start, MARGIN * left),
            sure,
            singular=problem.can_widen and preconditioner.is_singular(),
            suffices=sure and problem.loss.nonsmooth and not stopping.is_masked(point),
            excess=excess,
        )

    def _solve(
        self, hessian: Hessian, start: Point, would_stop: Callable[[float, float], bool]
    ) -> tuple[Newton, Preconditioner]:
        preconditioner = self._preconditioner_for(hessian, start.objective)
        return newton_direction(hessian, preconditioner, start.gradient, would_stop), preconditioner

    def _search(self, start: Point, direction: Tensor, first: float) -> tuple[Point, np.ndarray]:
        return line_search(self._smoothed, start, direction, first)

    def _preconditioner_for(self, hessian: Hessian, objective: float) -> Preconditioner:
        """The last one serves until its solves have cost as much as a new one, or the objective halves."""
        fresh = self._credit > 0 and objective > self._sketched_at / 2
        if self._reused is not None and fresh and not hessian.problem.nonsmooth:
            self._reused.age()
            return self._reused
        self._reused = None
        sketch = self._sketcher.sketch(hessian, spent=self.spent, products=self._iterations)
        self._reused, self._sketched_at = Preconditioner.of(hessian.problem, sketch), objective
        self._credit = sketch.cost - 4 + _DIAGONAL_PRODUCTS * (len(sketch.dense) < hessian.problem.intercept)
        self.effort += sketch.cost
        return self._reused
