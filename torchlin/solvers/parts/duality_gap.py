"""What is left to gain, from the gradient alone: the duality gap.

The loss is convex, so it lies above its tangent plane. The least value of that plane plus the penalty is
therefore a lower bound on the optimum, and is the dual objective at the rows' present derivatives. It needs
no curvature, so neither an outlier nor a failed solve can make it too high.

A weight with no L2 penalty, such as the intercept, would go to infinity on the plane. It is kept within a
radius of its present value, and the bound then holds for that box.
"""

import math

import torch
from torch import Tensor

from torchlin.objective.updates import shrink
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.problem import Problem

# Under L1 alone, no derivative of the loss may exceed it by more than this share.
_LOOSEST = 0.05
# Stands for an infinite radius, and leaves float32 room to multiply it.
_FARTHEST = 1e30


def duality_gap(
    problem: Problem, w: Tensor, loss_gradient: Tensor, radii: Tensor | float = _FARTHEST
) -> Tensor:
    """If no weight is further from the optimum than its own size plus its radius."""
    (ridge, thresholds), at, sizes = problem.strengths, problem.intercept, w.abs()
    if problem.penalty.nonsmooth:
        reach, best = sizes + radii, shrink(loss_gradient, thresholds).div_(-ridge).nan_to_num_()
        moves = best.sub_(w).clamp_(-reach, reach)
        slopes = torch.addcmul(loss_gradient, w.add(moves, alpha=0.5), ridge)
        gains = sizes.sub_((w + moves).abs_()).mul_(thresholds).addcmul_(moves, slopes, value=-1)
    else:  # The same, in far fewer operations.
        gradient = torch.addcmul(loss_gradient, w, ridge).abs_()
        moves = torch.minimum((gradient / ridge).nan_to_num_(), sizes.add_(radii))
        gains = gradient.addcmul_(moves, ridge, value=-0.5).mul_(moves)
    gains[at] = loss_gradient[at].abs() * (w[at].abs() + 1)
    return gains.sum()


def left_in_box(
    problem: Problem, usual: RobustScales, w: Tensor, loss_gradient: Tensor, radius: float = 1.0
) -> float:
    """The duality gap, with each weight's radius moving a usual row's score by so much."""
    radii = usual.squares.rsqrt().mul_(radius) if radius < math.inf else _FARTHEST
    return problem.number(duality_gap(problem, w, usual.centred(loss_gradient, problem.intercept), radii))


def left_to_gain(problem: Problem, w: Tensor, loss_gradient: Tensor) -> float:
    """The duality gap; in a box, once L1 all but balances the gradient."""
    balanced = False
    if problem.penalty.nonsmooth:
        ridge, thresholds = problem.strengths
        excess = loss_gradient.addcmul(w, ridge).abs_().sub_(thresholds, alpha=1 + _LOOSEST)
        excess[problem.intercept] = 0
        balanced = bool(excess.max() <= 0)
    if not (problem.penalty.strongly_convex or balanced):
        return math.inf
    # On adult, amazon, a9a and bank the box's gap was at least five times what was left.
    return float(duality_gap(problem, w, loss_gradient, 0.1 if balanced else _FARTHEST))
