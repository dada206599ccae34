"""What is left to gain under a smooth loss, from the gradient alone, which outliers cannot mask."""

import math

import numpy as np

from torchlin.formulas.updates import penalty

# Under L1 alone, no weight may still be pulled by more than this share of it.
_LOOSEST = 0.05


def penalty_of(w: np.ndarray, intercept: int, l2: float, l1: float) -> float:
    return float(penalty(w, l2, l1).sum() - penalty(w[intercept], l2, l1))


def left_to_gain(w: np.ndarray, loss_gradient: np.ndarray, intercept: int, l2: float, l1: float) -> float:
    """L2 gives a bound. A weight without it is taken to be off by no more than its size."""
    pulls = loss_gradient + l2 * w
    if l1:
        pulls -= np.where(w == 0, pulls.clip(-l1, l1), -l1 * np.sign(w))
    pulls[intercept] = 0
    left = pulls @ pulls / (2 * l2) if l2 else math.inf
    if l1 and np.abs(pulls).max() <= _LOOSEST * l1:
        # On adult, amazon, a9a and bank this was at least five times what was left.
        left = min(left, np.abs(pulls) @ np.maximum(np.abs(w), 0.1))
    return float(left + abs(loss_gradient[intercept]) * max(abs(w[intercept]), 1))
