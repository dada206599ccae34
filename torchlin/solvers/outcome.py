"""From the weights at which a solver ended to those of the model, and what can be said of them."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchlin.solvers.base import Solver
from torchlin.solvers.parts.centring import settle_unseen_levels, with_least_penalty
from torchlin.solvers.parts.degeneracy import (
    Collinearity,
    collinearity_of,
    is_plainly_regular,
    separating_features,
)
from torchlin.solvers.problem import Problem


class Outcome(NamedTuple):
    w: Tensor
    objective: float
    #: Whether there is an optimum, and the objective is within `tol` of it.
    converged: bool
    stop_reason: str
    separating: np.ndarray = np.empty(0, int)
    collinearity: Collinearity | None = None
    #: Whether the validation loss chose these weights.
    stopped_early: bool = False
    #: The standard name of each method that ran, joined by "+".
    method: str = ""


def outcome_of(solver: Solver) -> Outcome:
    problem, (w, objective) = solver.problem, solver.result()
    outcome = Outcome(
        w, objective, bool(solver.converged), solver.ending, solver.separating, method=solver.method
    )
    if solver.keeps_its_weights or not math.isfinite(objective):
        return outcome
    if problem.may_be_degenerate:
        outcome = _diagnosed(problem, outcome, solver.tol)
    return centred(problem, outcome)


def _diagnosed(problem: Problem, outcome: Outcome, tol: float) -> Outcome:
    constraints = problem.penalty.constraints
    if outcome.objective < problem.zero and not (constraints and len(constraints.fixed)):
        # Any multiple is as good, and lifts margins clear of rounding errors.
        outcome = outcome._replace(w=outcome.w * 1.1)
    if is_plainly_regular(problem, outcome.w):
        return outcome
    exact = problem.in_float64()
    collinearity = collinearity_of(exact, only_free=True)
    w = collinearity.least_norm(outcome.w.double())
    objective = exact.objective(w.to(outcome.w).to(w))
    # Features that only an outlier makes alike are not collinear, and moving between them costs.
    if objective <= outcome.objective * (1 + tol / 10) + problem.zero:
        outcome = outcome._replace(collinearity=collinearity)
        if not constraints:  # The smallest weights might break them.
            outcome = outcome._replace(w=w.to(outcome.w), objective=objective)
    if problem.is_likelihood and len(separating := separating_features(exact, outcome.w.to(w))):
        return outcome._replace(converged=False, separating=separating)
    return outcome


def centred(problem: Problem, outcome: Outcome) -> Outcome:
    """Shift each column's levels, against the intercept, to where their penalty is least.

    No training row's score changes, and an unseen level, whose weight is zero, is then a typical one. A weak
    penalty would take a solver there only slowly, and none would not at all.
    """
    if not problem.spans:
        return outcome
    w = with_least_penalty(problem, outcome.w)
    settle_unseen_levels(problem, w)
    ridge, thresholds = problem.strengths
    change = (w - outcome.w).mul_(w + outcome.w).mul_(ridge / 2)
    if problem.penalty.nonsmooth:
        change.addcmul_(w.abs().sub_(outcome.w.abs()), thresholds)
    return outcome._replace(w=w, objective=outcome.objective + problem.number(change.sum()))
