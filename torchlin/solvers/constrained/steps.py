"""Projected Newton steps. The sketch chooses a face, and conjugate gradients solve on it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchlin.solvers.constrained.faces import FacePreconditioner, SketchModel
from torchlin.solvers.constrained.lagrangian import ConstrainedObjective
from torchlin.solvers.newton_cg import NewtonCG
from torchlin.solvers.parts.conjugate_gradients import Newton, newton_direction
from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.line_search import line_search
from torchlin.solvers.parts.preconditioner import Preconditioner
from torchlin.solvers.parts.smoothing import Point
from torchlin.solvers.parts.stopping import Estimate

# A Newton step's slope is twice the fall that it predicts. Projected, it must keep this share of that fall.
_LEAST_SLOPE = 0.1
_MOST_HALVINGS = 20


class ProjectedNewtonCG(NewtonCG):
    """Each step goes toward a point within the constraints. The set is convex, so all of the way is too."""

    _smoothed: ConstrainedObjective
    _model: SketchModel
    _end: Tensor

    def step(self, start: Point, first: float) -> tuple[Point, Estimate]:
        point, estimate = super().step(start, first)
        if estimate.excess > self._stopping.allowed or self._smoothed.problem.nonsmooth:
            return point, estimate
        # That estimate is for this face. Another may have more to give.
        constraints, (end, fall) = self._smoothed.constraints, self._model.minimum(point.w, point.gradient)
        here, there = (constraints.active(constraints.read(w)) for w in (point.w, end))
        return point, estimate if (here == there).all() else estimate._replace(excess=fall)

    def _solve(
        self, hessian: Hessian, start: Point, would_stop: Callable[[float, float], bool]
    ) -> tuple[Newton, Preconditioner]:
        objective, problem, w, gradient = self._smoothed, hessian.problem, start.w, start.gradient
        constraints = objective.constraints
        sketch = self._sketcher.sketch(hessian, spent=self.spent, products=self._iterations)
        self._model = model = SketchModel(problem, sketch, constraints)
        guess, fall = model.minimum(w, gradient)
        objective.active = active = constraints.active(constraints.read(guess))
        objective.metric = model.metric
        preconditioner = FacePreconditioner.on(problem, sketch, constraints, active)
        guess, base, residual, gained = preconditioner.centred(guess), w, gradient, 0.0
        if not (on_face := constraints.active(constraints.read(w))[active].all()):
            base, residual = guess, gradient + hessian.times(guess - w)
            gained = -float(problem.dot(gradient + residual, guess - w).sum()) / 2
        newton = newton_direction(
            hessian,
            preconditioner,
            preconditioner.pooled(residual),
            lambda predicted, hidden: would_stop(gained + predicted, hidden),
        )
        end, predicted = problem.world.broadcast(base + newton.direction), gained + newton.predicted
        end = constraints.written(end, constraints.on_face(constraints.read(end), active))
        if not (within := constraints.hold(constraints.read(end))):
            end = preconditioner.centred(model.minimum(end, torch.zeros_like(end))[0])
        if not (on_face and within):
            slope = float(problem.dot(gradient, end - w).sum())
            end = end if -slope > _LEAST_SLOPE * max(predicted, 0) else guess
            objective.active, predicted = constraints.active(constraints.read(end)), max(predicted, fall)
        self._end = end = problem.world.broadcast(self._in_orthant(start, end))
        return newton._replace(direction=end - w, predicted=predicted), preconditioner

    def _in_orthant(self, start: Point, end: Tensor) -> Tensor:
        """The step is halved until what is left of it within the orthant goes downhill."""
        objective, found = self._smoothed, end
        for _ in range(_MOST_HALVINGS * objective.has_orthants):
            found = objective.in_orthant(end)
            whole, kept = (objective.problem.dot(start.gradient, w - start.w).sum() for w in (end, found))
            if kept <= _LEAST_SLOPE * whole:
                break
            end = (start.w + end) / 2
        return found

    def _search(self, start: Point, direction: Tensor, first: float) -> tuple[Point, np.ndarray]:
        constraints = self._smoothed.constraints
        longest = constraints.step_limits(constraints.read(start.w), constraints.read(self._end)).min()
        longest = 1.0 if self._smoothed.has_orthants else max(longest, 1.0)
        point, lengths = line_search(self._smoothed, start, direction, first, longest)
        # Adding the step would leave ties a rounding error apart.
        return point._replace(w=self._end) if lengths[0] == 1 else point, lengths
