"""Shifting a column's levels against the intercept, which changes no training row's score."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchlin.objective.penalties import Penalty
from torchlin.solvers.problem import Problem

# Under L1 a smaller shift than this is not worth a column's exact zeros.
_LEAST_SHIFT = 1e-3


def centre_levels(problem: Problem, w: Tensor) -> Tensor:
    """Move the mean weight of each column with no L1 term into the intercept, in place. It minimises L2."""
    if problem.smooth_spans:
        w[problem.intercept] += _centred(problem, w[problem.intercept + 1 :]).sum(0)
    return w


def centred_gradient(problem: Problem, gradient: Tensor) -> Tensor:
    """The transpose of `centre_levels`: each column's levels share the intercept's derivative equally."""
    if problem.smooth_spans:
        gradient = gradient.clone()
        _centred(problem, gradient[problem.intercept + 1 :], gradient[problem.intercept])
    return gradient


def with_least_penalty(problem: Problem, w: Tensor) -> Tensor:
    """A copy, with each column's levels shifted to their mean under L2 and to their median under L1."""
    w = centre_levels(problem, w.clone())
    if not problem.penalty.nonsmooth:
        return w
    for span in [span for span in problem.spans if span not in problem.smooth_spans]:
        levels = w[problem.intercept + 1 :][span.start : span.stop]
        shift = _best_shift(levels, problem.penalty)
        levels -= shift
        w[problem.intercept] += shift
    if problem.loss.coupled and not problem.prior:  # Softmax ignores a shift of all classes.
        w -= _best_shift(w.T, problem.penalty)[:, None]
    return w


def settle_unseen_levels(problem: Problem, w: Tensor) -> None:
    """With no penalty, nothing decides the weight of a level that no row has. Give it zero, in place.

    The others are centred without it. That is the limit of a weak penalty, and within an order it gives a
    bucket the nearest weight to zero that its neighbours allow.
    """
    weights, first, constraints = problem.level_weights, problem.intercept + 1, problem.penalty.constraints
    if weights is None:
        return
    chains = (
        [constraints.features[start:stop] for start, stop, _ in constraints.chains] if constraints else []
    )
    for span in problem.free_spans:
        if (known := weights[span.start : span.stop] != 0).all():
            continue
        rows = slice(first + span.start, first + span.stop)
        levels = w[rows].cpu().double().numpy()
        shift = levels[known].mean(0)
        levels = np.where(known[:, None], levels - shift, 0)
        for buckets in (chain - rows.start for chain in chains if rows.start <= chain[0] < rows.stop):
            levels[buckets, 0] = _in_order(levels[buckets, 0], known[buckets])
        w[rows] = torch.from_numpy(levels).to(w)
        w[problem.intercept] += torch.from_numpy(shift).to(w)


def _in_order(weights: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The `known` ones rise or fall already. Each other is clipped to lie between its neighbours."""
    direction = -1 if (np.diff(weights[known]) < 0).any() else 1
    rising = direction * weights
    low = np.maximum.accumulate(np.where(known, rising, -np.inf))
    high = np.minimum.accumulate(np.where(known, rising, np.inf)[::-1])[::-1]
    return direction * rising.clip(low, high)


def _best_shift(levels: Tensor, penalty: Penalty[Tensor]) -> Tensor:
    """Each column's median of its weights, and of where the shift would lie with each number above it."""
    count, l2, l1, signs = len(levels), penalty.l2, penalty.l1, levels.sign()
    slopes = signs.sum(0).add_(levels.sum(0), alpha=min(l2 / l1, 1e30)).abs_()
    # Elsewhere the zeros hold the others in place, which spares a sort.
    moving = (slopes > count - signs.abs_().sum(0)).nonzero()[:, 0]
    shifts, levels = levels.new_zeros(levels.shape[1]), levels.index_select(1, moving)
    if not len(moving):
        return shifts
    surplus = torch.arange(-count, count + 1, 2, device=levels.device)[:, None] / count
    between = levels.mean(0) + surplus * (l1 / l2) if l2 else (surplus * 1e30).expand(-1, len(moving))
    shift = torch.cat([levels, between]).sort(0).values[count]
    return shifts.index_copy_(0, moving, shift * (shift.abs() > _LEAST_SHIFT))


def _centred(problem: Problem, table: Tensor, total: Tensor | float = 0.0) -> Tensor:
    """Shift each span's levels so that they add up to `total`, and return the (spans, outputs) shifts."""
    if not table.is_cuda:  # Several calls of torch for each column would take longer than the arithmetic.
        values, wanted = table.numpy(), np.asarray(total)
        columns = [values[span.start : span.stop] for span in problem.smooth_spans]
        shifts = np.array(
            [(levels.sum(0, np.float64) - wanted) / len(levels) for levels in columns], values.dtype
        )
        for levels, shift in zip(columns, shifts, strict=True):
            levels -= shift
        return torch.from_numpy(shifts)
    # Two launches for each column would take as long as a product with the Hessian.
    ends, owners = problem.span_layout
    running = table.T.flatten().cumsum(0, dtype=torch.float64).view(-1, len(table)).T
    means = ((running[ends].diff(dim=0)[0] - total) / ends.diff(dim=0).T).to(table.dtype)
    table.sub_(pad(means, (0, 0, 1, 0)).index_select(0, owners))
    return means
