"""Backtracking line search."""

from collections.abc import Callable

#: The share of an objective that rounding errors in a pass over float32 rows may add to it.
NOISE = 1e-6
MOST_TRIALS = 20


def backtrack(objective_at: Callable[[float], float], start: float) -> bool:
    """Halve the step from a length of 1, and return whether the objective then fell below `start`."""
    return any(objective_at(0.5**trial) < start for trial in range(MOST_TRIALS))
