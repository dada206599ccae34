"""Newton's method with a Cholesky factor of the whole Hessian, for tables with few features."""

import math
from dataclasses import replace

import numpy as np

from torchlin.objective.losses import LOGISTIC
from torchlin.solvers.base import Report, Settings
from torchlin.solvers.parts.accuracy import allowed_excess
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.duality_gap import left_to_gain
from torchlin.solvers.parts.outliers import OutlierGuard, RobustScales
from torchlin.solvers.parts.quadratic_model import QuadraticModel
from torchlin.solvers.parts.scales import Scales, clipping_units
from torchlin.solvers.problem import Problem
from torchlin.solvers.specialised import Progress, SpecialisedSolver
from torchlin.solvers.state import State

PATIENCE = 26
# Above this many rows, the first steps take only a share of them.
_FEW_ROWS, _SHARE, _ROUGH_STEPS = 8192, 8, 3
# A last step that is not checked may predict only this share of the tolerance.
LAST_STEP = 0.4
# A weight that moves a score by more than this is in the loss's tail, where steps predict too little.
FAR, LAST_FAR_STEP = 0.5, 0.04
_SAMPLE_ROWS = 2000


def peaks_if_predictable(problem: Problem, settings: Settings) -> np.ndarray | None:
    """Each feature's largest size, if the decrease that a step predicts may stand in for the duality gap.

    Then a new strength on a path often costs no pass at all.
    """
    if settings.accurate or problem.loss is not LOGISTIC or problem.penalty.nonsmooth:
        return None
    sample = problem.data[:_SAMPLE_ROWS]
    scales = Scales.of(problem, sample)
    if OutlierGuard(problem, scales, RobustScales.of(problem, sample, scales)):
        return None
    return scales.peak_squares.sqrt().double().numpy()[:, 0]


class NewtonCholesky(SpecialisedSolver):
    """Newton steps, each halved until the objective falls.

    It stops on the duality gap; or, with `peaks_if_predictable`, once a step predicts so little that it can
    be taken unchecked. `parts/path_loops.py` compiles the same steps and stops for a path under L2.
    """

    name, iterations_in_an_epoch = "newton-cholesky", 4
    saved = (
        *SpecialisedSolver.saved,
        "_model",
    )

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        penalty = problem.penalty
        able = penalty.coercive and (problem.backend.has_coordinates or not penalty.nonsmooth)
        smooth = problem.outputs == 1 and not problem.loss.nonsmooth
        return (
            costs.newton_cholesky
            if able and smooth and problem.has_room_for(problem.features**2)
            else math.inf
        )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        peaks, count = peaks_if_predictable(problem, settings), len(problem.data)
        self._peaks = None if peaks is None else np.delete(peaks, problem.unknown)
        if count > _FEW_ROWS:
            # Under a weak penalty so few rows would fit their noise.
            penalty = problem.penalty.at(max(problem.penalty.strength / _SHARE, 1.0), 0.0)
            problem = replace(problem, data=problem.data[: count // _SHARE], penalty=penalty)
            self.iterations = -_ROUGH_STEPS
        self._model = QuadraticModel(problem, self.w)
        self._units = clipping_units(self._model.hessian.diagonal(), problem.intercept)

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self._model.penalise(problem.penalty)

    def _iterate(self) -> Progress:
        problem, model = self.problem, self._model
        step, predicted = model.newton_step()
        if self._peaks is not None and self.iterations >= 0:
            share = LAST_FAR_STEP if np.abs(step * self._peaks).max() > FAR else LAST_STEP
            if 0 <= predicted <= share * self.tol * model.objective:
                w, objective = model.stacked(model.w + step), model.objective - predicted
                return Progress(w, Report.unclipped(0), objective, objective - predicted, proved=False)
        factor, report = self._clip(float(np.linalg.norm(model.gradient * self._units)), model.rows)
        moved, w = predicted > 0 and model.move(step * factor), model.stacked(model.w)
        if self.iterations < 0:
            self._model = QuadraticModel(problem, w) if self.iterations == -1 else model
            return Progress(w, report)
        self._stuck, objective = not moved, model.objective
        if self._peaks is not None and moved:
            return Progress(w, report, objective)
        point, gradient = (model.stacked(part, np.float64) for part in (model.w, model.gradient))
        left = left_to_gain(problem, point, gradient)
        lower, allowed = objective - left, allowed_excess(problem, self.tol, self.settings.accurate)
        # The Hessian's rows are rounded, by a factor of under 2.
        accurate = left <= allowed or (
            objective <= (1 + self.tol) * lower and 2 * model.newton_step()[1] <= allowed
        )
        return Progress(w, report, objective, lower, accurate)

    def _pays(self) -> bool:
        return self.iterations < PATIENCE

    def load_state_dict(self, state: State) -> None:
        if state["iterations"] > 0:  # The rough steps are over.
            self._model = QuadraticModel(self.problem, self.w)
        super().load_state_dict(state)
