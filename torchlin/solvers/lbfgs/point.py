"""Weights, with the objective and its gradient there."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.solvers.problem import Problem, column_major


class Point(NamedTuple):
    """Its matrices are `column_major`."""

    w: Tensor
    loss_gradient: Tensor
    #: For each independent problem: the loss, and the objective.
    losses: Tensor
    values: Tensor
    #: The objective's. Under L1 it is the subgradient that is nearest to zero.
    gradient: Tensor
    #: Under L1: 1 for each weight that is not held at zero.
    is_free: Tensor | None

    @classmethod
    def of(cls, problem: Problem, w: Tensor, loss_gradient: Tensor, losses: Tensor) -> "Point":
        """Under this problem's penalty."""
        ridge, thresholds = problem.strengths
        slopes, is_free = w * ridge, None
        gradient = loss_gradient + slopes
        if problem.penalty.nonsmooth:
            signs = w.sign()
            # Away from zero the L1 term has its whole slope. At zero it has as much as opposes the rest.
            of_l1 = torch.add(gradient.neg(), signs, alpha=1e30).clamp_(-thresholds, thresholds)
            is_free = signs.abs_().add_(gradient.add_(of_l1).abs()).sign_()
            slopes.add_(of_l1, alpha=2)
        values = losses + problem.merged(slopes.mul_(w).sum(0)) / 2
        return cls(w, loss_gradient, losses, values, gradient, is_free)

    @classmethod
    def evaluated(cls, problem: Problem, w: Tensor, derivatives: Tensor) -> "Point":
        """By a pass, which fills the (rows, outputs) `derivatives`."""
        gradient, sums = problem.backend.gradient(problem.data, w.contiguous(), problem.loss, out=derivatives)
        return cls.of(problem, column_major(w), column_major(gradient), problem.merged(sums.loss))

    def moved(self, problem: Problem, w: Tensor, outputs: Tensor) -> "Point":
        """By a pass for only these one-vs-rest outputs, which are at least two. The others are as here."""
        assert problem.data.targets is not None
        places = torch.full((problem.outputs,), len(outputs), dtype=torch.int32)
        places[outputs] = torch.arange(len(outputs), dtype=torch.int32)
        rows = replace(problem.data, targets=places.index_select(0, problem.data.targets))
        gradient, sums = problem.backend.gradient(rows, w[:, outputs].contiguous(), problem.loss)
        gradient = self.loss_gradient.T.index_copy(0, outputs, gradient.T).T
        return self.of(problem, w, gradient, self.losses.index_copy(0, outputs, sums.loss))

    def where(self, problem: Problem, chosen: Tensor, other: "Point") -> "Point":
        """This point in the chosen problems, and the other in the rest."""
        return self.of(problem, *(a.where(chosen, b) for a, b in zip(self[:3], other[:3], strict=True)))
