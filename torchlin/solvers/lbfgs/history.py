"""The last steps, and the estimate of the inverse Hessian that they give."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.solvers.parts.whitening import Whitening
from torchlin.solvers.problem import Problem, column_dots


def dot(problem: Problem, a: Tensor, b: Tensor) -> Tensor:
    """Of `column_major` matrices, for each independent problem."""
    return a.T.ravel().dot(b.T.ravel())[None] if problem.loss.coupled else column_dots(a, b)


class Pair(NamedTuple):
    step: Tensor
    #: What the step added to the gradient.
    change: Tensor
    #: One over their product, for each independent problem. It is zero where they show no curvature.
    inverse: Tensor

    @classmethod
    def of(cls, problem: Problem, step: Tensor, change: Tensor) -> "Pair":
        product = dot(problem, step, change)
        return cls(step, change.nan_to_num_(0, 0, 0), torch.where(product > 1e-30, 1 / product, 0))

    def where(self, chosen: Tensor, other: "Pair") -> "Pair":
        return Pair(*(a.where(chosen, b) for a, b in zip(self, other, strict=True)))


def two_loop(pairs: Sequence[Pair], whitening: Whitening, gradient: Tensor, is_free: Tensor | None) -> Tensor:
    """The direction of descent, among the weights that are 1 in any `is_free`. The oldest pair is first."""
    problem, direction, roots, shares = whitening.problem, -gradient, whitening.roots_among(is_free), []
    for step, change, inverse in reversed(pairs):
        shares.append(dot(problem, step, direction) * inverse)
        direction.addcmul_(change, shares[-1], value=-1)
    direction = whitening.solve(direction, roots)
    for _, change, inverse in pairs[-1:]:
        excess = problem.merged(whitening.squared_norms(change, roots)) * inverse
        direction.mul_(torch.where(excess > 0, 1 / excess, 1))
    for (step, change, inverse), share in zip(pairs, reversed(shares), strict=True):
        direction.addcmul_(step, share - dot(problem, change, direction) * inverse)
    return direction if is_free is None else direction.mul_(is_free)
