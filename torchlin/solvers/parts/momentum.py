"""A preconditioned step with Nesterov's momentum.

On many levels its array operations take half as long as a batch's rows, and every rank repeats them. So on
the CPU one compiled loop does them, and reads each array once.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchlin.runtime.jit import FEW_CELLS, Threaded, helper, share, thread_count
from torchlin.solvers.parts.preconditioner import Preconditioner


def descend(
    preconditioner: Preconditioner,
    w: Tensor,
    velocity: Tensor,
    gradient: Tensor,
    ridge: Tensor,
    momentum: float,
    rates: Tensor,
) -> None:
    """Update `w` and `velocity` in place.

    Args:
        gradient: of all but the L2 term. It is overwritten.
        ridge: (features, 1), the L2 term's curvature.
        rates: one for each output, or one for all.
    """
    problem, dense = preconditioner.problem, preconditioner.dense
    compiled = w.device.type == "cpu" and w.dtype == torch.float32 and w.numel() > FEW_CELLS
    if not (compiled and preconditioner.outside) or problem.loss.coupled:
        step = preconditioner.solve(gradient.addcmul_(w, ridge))
        if momentum:
            torch.add(step, velocity, alpha=momentum, out=velocity)
            step.add_(velocity, alpha=momentum)
        w.addcmul_(step, rates, value=-1)
        return
    block = gradient[dense].addcmul_(w[dense], ridge[dense])
    at_intercept, parts = dense == problem.intercept, thread_count(w.numel())
    # The padding keeps the threads' sums out of each other's cache lines.
    shifts = np.zeros((parts, problem.outputs + 16), np.float32)
    by_output = block[at_intercept], rates.to(w).expand(problem.outputs).contiguous()
    arrays = (w, velocity, gradient, ridge, *preconditioner.outside, *by_output)
    _outside_block(parts, (*(array.view(-1).numpy() for array in arrays), np.float32(momentum), shifts))
    # The update is linear in the step, so the block's part can be added afterwards.
    step = preconditioner.solve_block(block)
    step[at_intercept] -= torch.from_numpy(shifts.sum(0)[: problem.outputs])
    velocity.index_add_(0, dense, step)
    w.index_add_(0, dense, step.mul_(rates), alpha=-1 - momentum)


@partial(helper, inline="always")
def _moved(job: tuple, at: int, curvature: float, centre: float, rate: float) -> float:
    """Update one weight, and return what centring its feature takes from the intercept's step."""
    w, velocity, gradient, _, means, reciprocals, _, _, momentum, _ = job
    step = (gradient[at] + curvature * w[at] - means[at] * centre) * reciprocals[at]
    velocity[at] = step + momentum * velocity[at]
    w[at] -= rate * (step + momentum * velocity[at])
    return means[at] * step


@Threaded
def _outside_block(part: int, parts: int, job: tuple) -> None:
    _, _, _, ridge, _, _, centres, rates, _, shifts = job
    outputs, (first, last) = np.uint64(len(rates)), share(part, parts, len(ridge))
    if outputs == 1:  # So that the loop over features is the one that is vectorised.
        shift, centre, rate = np.float32(0), centres[0], rates[0]
        for feature in range(np.uint64(first), np.uint64(last)):
            shift += _moved(job, feature, ridge[feature], centre, rate)
        shifts[part, 0] = shift
        return
    for feature in range(np.uint64(first), np.uint64(last)):
        for output in range(outputs):
            at = feature * outputs + output
            shifts[part, output] += _moved(job, at, ridge[feature], centres[output], rates[output])
