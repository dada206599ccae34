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

from torchlin.objective.penalties import Penalty
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.problem import Problem

# Under L1 alone, no derivative of the loss may exceed it by more than this share.
_LOOSEST = 0.05


def duality_gap(
    w: Tensor,
    loss_gradient: Tensor,
    intercept: int,
    penalty: Penalty[Tensor],
    radii: Tensor | float = math.inf,
) -> Tensor:
    """Of float64 weights, if none is further from the optimum than its own size plus its radius."""
    reach = w.abs().add_(radii)
    ridge = penalty.curvature
    if penalty.nonsmooth:
        moves = (penalty.soft_threshold(-loss_gradient) / ridge.clamp(min=1e-300) - w).clamp_(-reach, reach)
        gains = penalty.terms(w) - penalty.terms(w + moves) - loss_gradient * moves
    else:  # The same, in far fewer operations.
        gradient = torch.addcmul(loss_gradient, w, ridge).abs_()
        moves = torch.minimum(gradient / ridge.clamp(min=1e-300), reach)
        gains = gradient.addcmul_(moves, ridge, value=-0.5).mul_(moves)
    gains[intercept] = loss_gradient[intercept].abs() * (w[intercept].abs() + 1)
    return gains.sum()


def left_in_box(
    problem: Problem, usual: RobustScales, w: Tensor, loss_gradient: Tensor, radius: float = 1.0
) -> float:
    """The duality gap, with each weight's radius moving a usual row's score by so much."""
    gradient, radii = usual.centred(loss_gradient.double(), problem.intercept), radius * usual.squares.rsqrt()
    return problem.number(duality_gap(w.double(), gradient, problem.intercept, problem.penalty, radii))


def left_to_gain(w: Tensor, loss_gradient: Tensor, intercept: int, penalty: Penalty[Tensor]) -> float:
    """The duality gap; in a box, once L1 all but balances the gradient."""
    balanced = False
    if penalty.nonsmooth:
        excess = loss_gradient.addcmul(w, penalty.curvature.to(w)).abs_()
        excess.sub_(penalty.thresholds.to(w), alpha=1 + _LOOSEST)[intercept] = 0
        balanced = bool(excess.max() <= 0)
    if not (penalty.strongly_convex or balanced):
        return math.inf
    # On adult, amazon, a9a and bank the box's gap was at least five times what was left.
    radius = 0.1 if balanced else math.inf
    return float(duality_gap(w.double(), loss_gradient.double(), intercept, penalty, radius))
