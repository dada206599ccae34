"""The smoothed objective within constraints, and a stop that is judged by its Lagrangian."""

import numpy as np
from torch import Tensor

from torchlin.objective.constraints import Constraints
from torchlin.solvers.constrained.orthants import OrthantWise
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.parts.smoothing import Point
from torchlin.solvers.parts.stopping import Estimate, Stopping
from torchlin.solvers.problem import Problem


class ConstrainedObjective(OrthantWise):
    """The constraints are not smoothed: every point keeps them but for rounding, and the answer exactly.

    Attributes:
        constraints: the penalty's, with every direction decided.
        active, metric: the face that the last step made for, and the Hessian's diagonal there.
    """

    saved = (*OrthantWise.saved, "active", "metric")

    def __init__(
        self, problem: Problem, tol: float, scales: Scales, usual: RobustScales, constraints: Constraints
    ) -> None:
        super().__init__(problem, tol, scales, usual)
        self.constraints, self._tol = constraints, tol
        self.metric = np.ones(len(constraints.features))
        self.active = np.zeros(len(constraints.features), bool)
        if len(constraints.fixed):
            self.score_scale = 1.0

    def minimum_norm(self, w: Tensor) -> Tensor:
        smaller = self.problem.world.broadcast(super().minimum_norm(w))
        return smaller if self.constraints.hold(self.constraints.read(smaller)) else w

    def lagrangian(self, point: Point) -> Point:
        """The point with the terms of some multipliers. Within the constraints they only lower the objective.

        So whatever bounds the free minimum of the Lagrangian bounds the constrained optimum. The multipliers
        are what a projection takes off a gradient step, which always have the right signs.
        """
        constraints, metric = self.constraints, self.metric
        x, derivatives = constraints.read(point.w), constraints.read(point.gradient)
        step = constraints.projected(x - derivatives / metric, metric) - x
        normal = derivatives + metric * step
        loss_derivatives = constraints.read(point.loss_gradient) - normal
        return point._replace(
            gradient=constraints.written(point.gradient, -metric * step),
            loss_gradient=constraints.written(point.loss_gradient, loss_derivatives),
            tangent=point.tangent + self.problem.world.broadcast_object(float(normal @ step)),
        )

    def _answer(self, point: Point) -> tuple[Tensor, float]:
        """On the last face, with its exact ties and zeros, unless that is still too far off."""
        constraints, (w, objective) = self.constraints, super()._answer(point)
        x, slack = constraints.read(w), objective * self._tol / 10
        for active in (self.active, constraints.active(x)):
            found = constraints.written(w, self._within(x, active))
            if self.problem.number((found != w).any()) == 0:
                return w, objective
            if (reached := self.problem.objective(found.to(point.w))) <= objective + slack:
                break
        return self.problem.world.broadcast(found), reached

    def _within(self, x: np.ndarray, active: np.ndarray) -> np.ndarray:
        """A pool with one of the L1 term's zeros is zero, and the order gives way to those zeros."""
        constraints = self.constraints
        starts, sizes, _ = constraints.pools(active)
        zeros = np.logical_or.reduceat(x == 0, starts).repeat(sizes) & self.problem.penalty.nonsmooth
        x = constraints.on_face(x, active)
        for start, stop, direction in constraints.chains:
            if len(places := start + np.flatnonzero(zeros[start:stop])):
                before, after = slice(start, places[0]), slice(places[-1], stop)
                x[before] *= x[before] * direction < 0
                x[after] *= x[after] * direction > 0
                x[places[0] : places[-1] + 1] = 0
        return x if constraints.hold(x) else constraints.projected(x, self.metric)


class ConstrainedStopping(Stopping):
    """At a constrained optimum it is the Lagrangian's gradient that vanishes."""

    def __init__(
        self, objective: ConstrainedObjective, usual: RobustScales, tol: float, accurate: bool
    ) -> None:
        super().__init__(objective, usual, tol, accurate)
        self._lagrangian = objective.lagrangian

    def is_masked(self, point: Point) -> bool:
        return super().is_masked(self._lagrangian(point))

    def is_unsettled(self, point: Point) -> bool:
        return super().is_unsettled(self._lagrangian(point))

    def judge(self, point: Point, estimate: Estimate, stepped: bool) -> None:
        super().judge(self._lagrangian(point), estimate, stepped)
