"""How near the optimum's coefficients a fit should come, beyond what `tol` asks of its objective.

An objective `g` above the optimum leaves no coefficient further off than `sqrt(2 * g)` standard errors. So a
relative `tol` alone allows more of them the more rows there are.
"""

import math

from torchlin.solvers.problem import Problem

#: From this many rows mini-batches are as fast as Newton steps.
LONG_TABLE = 200_000
# Multiply-adds of a Newton step that counts as cheap: about a tenth of a second's worth.
_CHEAP = 3e9
# In standard errors, with a margin for the estimate: the manual promises 0.01 and 1.
_EXACT, _NEAR = 0.007, 0.7
_DEFAULT_TOL = 1e-4
# Separation shows only once the separated rows' loss is this small, whatever `tol` is.
_SETTLED = 1e-3


def wants_exact_coefficients(problem: Problem) -> bool:
    """Whether a whole Newton step is cheap, or some weight has no penalty."""
    rows, outputs = len(problem.data) * problem.world.size, problem.outputs
    coupled = outputs if problem.loss.coupled else 1
    filled = problem.cells(problem.data) / len(problem.data)
    work = outputs * coupled * (rows * filled**2 + coupled * problem.features**3 / 3)
    cheap = rows <= LONG_TABLE and work <= _CHEAP
    return not problem.loss.nonsmooth and (problem.may_be_degenerate or cheap)


def allowed_excess(problem: Problem, tol: float, accurate: bool = True) -> float:
    """How far above the optimum the objective may end. A looser `tol` than the default loosens this too.

    Even where the coefficients need not be `accurate`, only such ones show whether the classes are separated.
    """
    if problem.loss.nonsmooth or not ((accurate and problem.has_coefficients) or problem.may_be_degenerate):
        return math.inf
    if wants_exact_coefficients(problem):
        errors = _EXACT
    else:
        # Where most levels have a few rows each, or share them with crosses, the penalty sets their weights.
        crowded = problem.is_wide_with(problem.levels * problem.overlap)
        errors = _NEAR if problem.is_likelihood and not crowded else math.inf
    allowed = errors**2 / 2 / max(problem.unit, 1) * max(tol / _DEFAULT_TOL, 1)
    return min(allowed, _SETTLED) if problem.may_be_degenerate else allowed
