"""From a fit's weights, which are within `tol` of the optimum, to the optimum itself in float64."""

import math
from typing import NamedTuple

import numpy as np

from torchlin.errors import InputError
from torchlin.reporting.inference.design import Design
from torchlin.reporting.inference.information import Covariance, Information
from torchlin.reporting.inference.likelihood import Fitted
from torchlin.reporting.inference.parameters import Parameters
from torchlin.reporting.inference.rows import WRONG_ROWS, Observations

# A fit may be one standard error from the optimum, or twice the default `tol`. Further off, the summary
# would describe another model.
_ONE_ERROR, _TOL = 0.5, 2e-4
# In standard errors. A step leaves at most its own length times the largest change that it makes in a score.
_EXACT = 1e-5
# A Newton step that moves no score further than this is sure to lower the objective.
_SAFE = 0.5
_MOST_STEPS = 100


class Optimum(NamedTuple):
    w: np.ndarray
    fitted: Fitted
    information: Information
    covariance: Covariance
    #: If weights were still growing at the last step: that step, and the covariance before it.
    last_step: np.ndarray
    earlier: Covariance | None


def _refuse_if_separated(rows: Observations, parameters: Parameters, fitted: Fitted) -> None:
    if not parameters.are_penalised and fitted.losses(rows.targets).max() < math.log(2) - 1e-6:
        raise InputError(
            "The columns separate the classes completely, so with no penalty no coefficient has a finite "
            "estimate. Fit with a finite C, or without the columns that give the label away."
        )


def optimum(design: Design, rows: Observations, parameters: Parameters, w: np.ndarray) -> Optimum:
    """Under separation, the weights that have a finite limit reach it."""

    def objective(w: np.ndarray, fitted: Fitted) -> float:
        penalty = (w * parameters.penalty_gradient(w)).sum() / 2
        return float((rows.weights * fitted.losses(rows.targets)).sum() + penalty)

    scores = design.times(w)
    _refuse_if_separated(rows, parameters, fitted := Fitted.at(scores))
    information = Information(design, rows.weights, parameters, scores)
    for number in range(_MOST_STEPS):
        gradient = design.transposed(rows.weights * fitted.residuals(rows.targets))
        gradient += parameters.penalty_gradient(w)
        step, before = information.newton_step(gradient, w), objective(w, fitted)
        decrement = abs(float((gradient * step).sum()))
        if number == 0 and decrement / 2 > _ONE_ERROR + _TOL * before:
            raise InputError(
                f"The model is {math.sqrt(decrement):,.1f} standard errors from the optimum on these rows. "
                f"{WRONG_ROWS}, and a converged fit: one `fit` with solver='auto' and the default tol."
            )
        changes = design.times(step)
        while True:
            reach, fitted = float(np.abs(changes).max()), Fitted.at(scores + changes)
            if reach <= _SAFE or objective(w + step, fitted) <= before * (1 + 1e-12):
                break
            step, changes = step / 2, changes / 2
        w, scores = w + step, scores + changes
        _refuse_if_separated(rows, parameters, fitted)
        done = math.sqrt(decrement) * min(reach, 1) < _EXACT
        earlier = information.covariance() if done and reach > _SAFE / 10 else None
        information.move_to(scores)
        if done:
            return Optimum(w, fitted, information, information.covariance(), step, earlier)
    raise InputError("The weights do not settle, as the classes are nearly separated. Fit with a smaller C.")
