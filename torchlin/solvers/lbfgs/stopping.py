"""How much L-BFGS has left to gain."""

import math
from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from torchlin.solvers.base import Settings, tolerance_of
from torchlin.solvers.lbfgs.point import Point
from torchlin.solvers.parts.accuracy import allowed_excess
from torchlin.solvers.parts.duality_gap import left_in_box, left_to_gain
from torchlin.solvers.parts.outliers import OutlierGuard, RobustScales
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.parts.stopping import MARGIN
from torchlin.solvers.parts.whitening import Whitening
from torchlin.solvers.problem import Problem
from torchlin.solvers.specialised import Progress

# A duality gap may overstate the true one a thousandfold. It need only be within this many times `tol` if
# the preconditioner sees every direction and no more to gain, and the objective has all but stopped falling.
_OVERSTATED = 30
# The step toward the optimum is taken to be at most this many times too short.
_SHORT = 3
_SAMPLE_ROWS = 2000


def _centred_gap(whitening: Whitening, gradient: Tensor) -> float:
    """Under L2: the duality gap of the centred features, and a generous estimate of the intercept's gain.

    A proof must take that gain to be linear in the intercept's derivative, and so comes some passes later.
    """
    problem, at = whitening.problem, whitening.problem.intercept
    gains = whitening.centred(gradient).square_().div_(problem.strengths[0])
    gains[at] = _OVERSTATED * (gradient[at] * whitening.roots[at]).square_()
    return float(gains.sum()) / 2


class Stopping:
    """For these rows, under any penalty."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._tol, self._accurate = problem, tolerance_of(problem, settings), settings.accurate

    @cached_property
    def _scales(self) -> Scales:
        return Scales.of(self._problem, self._problem.data[:_SAMPLE_ROWS])

    @cached_property
    def usual(self) -> RobustScales:
        return RobustScales.of(self._problem, self._problem.data[:_SAMPLE_ROWS], self._scales)

    @cached_property
    def outliers(self) -> OutlierGuard:
        return OutlierGuard(self._problem, self._scales, self.usual)

    def judged(
        self,
        progress: Progress,
        point: Point,
        whitening: Whitening,
        objectives: Sequence[float],
        direction: Tensor,
        predicted: float,
    ) -> Progress:
        """With a lower bound: from the duality gap, or from the objective's fall if a looser gap agrees.

        The last step was along `direction`, and was `predicted` to gain so much.
        """
        problem, objective, lasso = whitening.problem, progress.objective, whitening.problem.penalty.nonsmooth
        window, enough = max(len(objectives) // 5, 2), self._tol * objective / (1 + self._tol)
        lately = max(objectives[max(-1 - window, -len(objectives))] - objective, MARGIN * predicted)
        # It takes long under L1, and is then met only after the objective has settled.
        worth_a_look = lately <= enough if lasso else predicted <= _OVERSTATED * enough
        left = left_to_gain(problem, point.w, point.loss_gradient) if worth_a_look else math.inf
        proved = left <= enough
        if worth_a_look and not (proved or lasso):
            # Outliers could have left the means far from where the curvature now is.
            centred = _centred_gap(whitening, point.gradient)
            left = centred if centred <= enough and not self.outliers else left
        if min(left, lately) > enough:
            return progress._replace(lower=objective - min(left, lately))
        allowed = allowed_excess(problem, self._tol, self._accurate)
        errors = (direction / whitening.roots).nan_to_num_(0, 0, 0).abs_().max() if left > allowed else 0
        accurate = float(_SHORT * errors) ** 2 / 2 <= allowed
        progress = progress._replace(lower=objective - left, proved=proved, accurate=accurate)
        if left <= enough or not whitening.sees_every_direction:
            return progress
        if left > _OVERSTATED * enough:
            left = left_in_box(problem, self.usual, point.w, point.loss_gradient)
        # A poor history can stall the steps, and outliers can, but neither hides the gradient.
        seen = float(whitening.squared_norms(point.gradient, whitening.roots_among(point.is_free)).sum()) / 2
        hidden = MARGIN * self.outliers.hidden(problem, point.gradient, objective)
        return progress._replace(lower=objective - max(lately, left / _OVERSTATED, seen, hidden))
