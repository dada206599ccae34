"""A working set's optimum by Mehrotra's interior-point method.

SMO's steps grow in number with `C` where the classes overlap. This takes a few dozen at any `C`.
"""

import numpy as np
from scipy import linalg

_MOST_STEPS, _TO_THE_BOUNDARY, _ENOUGH = 80, 0.995, 1e-12
# Covers the kernel's rounding, which could leave it indefinite.
_JITTER = 1e-13


def _reach(values: np.ndarray, changes: np.ndarray) -> float:
    """The longest step, up to 1, that keeps the values above zero."""
    return _TO_THE_BOUNDARY / max(float((-changes / values).max()), _TO_THE_BOUNDARY)


def interior_point(
    hessian: np.ndarray,
    beta: np.ndarray,
    gradient: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    bounded: bool,
) -> np.ndarray:
    """A better `beta` with the same sum, or else this one. `sign * beta` is at most `costs` if `bounded`."""
    # How a slack moves with its variable, in a row for each kind of bound.
    sides = np.stack([signs, -signs])[: 1 + bounded]
    slacks = np.broadcast_to(costs / 2, sides.shape).copy()
    x, multipliers, intercept = signs * slacks[0], np.ones(sides.shape), 0.0
    for _ in range(_MOST_STEPS):
        mean = float((slacks * multipliers).mean())
        if mean <= _ENOUGH * np.abs(x).mean():
            break
        system = hessian + np.diag((multipliers / slacks).sum(0) + _JITTER * len(x))
        try:
            factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            break
        residual = gradient - hessian @ (x - beta) - intercept
        spread, targets = linalg.cho_solve(factor, np.ones(len(x)), check_finite=False), np.zeros(sides.shape)
        for _ in ("predictor", "corrector"):
            step = linalg.cho_solve(factor, residual + (sides * targets / slacks).sum(0), check_finite=False)
            shift = (step.sum() + x.sum() - beta.sum()) / spread.sum()
            step -= shift * spread
            changes = sides * step, (targets - multipliers * sides * step) / slacks - multipliers
            length = min(_reach(slacks, changes[0]), _reach(multipliers, changes[1]))
            reached = slacks + length * changes[0], multipliers + length * changes[1]
            targets = (np.prod(reached, 0).mean() / mean) ** 3 * mean - np.prod(changes, 0)
        x, intercept, (slacks, multipliers) = x + length * step, intercept + length * shift, reached

    # A variable whose multiplier outweighs its slack is at that bound. The others make up the sum.
    at_bound = slacks < multipliers * np.abs(x).mean()
    x[at_bound[0]] = 0
    if bounded:
        x[at_bound[1]] = (signs * costs)[at_bound[1]]
    room = np.where(at_bound.any(0), 0, slacks.min(0))
    if abs(missing := beta.sum() - x.sum()) >= room.sum():
        return beta
    x += missing * room / room.sum()
    return x if (x - beta) @ (gradient - hessian @ (x - beta) / 2) > 0 else beta
