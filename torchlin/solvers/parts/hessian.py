"""The Hessian of a set of rows, as an operator."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.problem import Problem


@dataclass(frozen=True)
class Hessian:
    """The loss's Hessian over `rows`, times `scale`, plus the diagonal `ridge` and any prior's Hessian."""

    problem: Problem
    rows: Batch
    derivatives: Tensor
    sharpness: float
    scale: float
    ridge: Tensor

    def times(self, v: Tensor) -> Tensor:
        problem = self.problem
        product = problem.backend.hessian_product(
            self.rows, v, problem.loss, self.sharpness, self.derivatives
        )
        (product if self.scale == 1 else product.mul_(self.scale)).addcmul_(v, self.ridge)
        return product.add_(problem.prior.times(v)) if problem.prior else product

    def diagonal(self) -> Tensor:
        """Of the loss alone."""
        problem, at = self.problem, (self.sharpness, self.derivatives)
        diagonal = problem.backend.hessian_diagonal(self.rows, problem.features, problem.loss, *at)
        return diagonal.mul_(self.scale)

    def row_curvatures(self) -> Tensor:
        """(outputs, rows), times their weights."""
        duals = self.derivatives.T.clone(memory_format=torch.contiguous_format).abs_()
        curvatures = self.problem.loss.curvature(duals, self.sharpness)
        return curvatures if self.rows.weights is None else curvatures.mul_(self.rows.weights)

    def without_flat_rows(self) -> "Hessian":
        """The same matrix from fewer rows, if most of them have no curvature."""

        def curved(rows: slice) -> Tensor:
            return self.problem.loss.curvature(self.derivatives[rows].abs(), self.sharpness).sum(1) > 0

        sample = slice(None, None, max(1, len(self.rows) // 1000))
        if not self.problem.may_drop_rows or curved(sample).float().mean() > 0.4:
            return self
        kept = curved(slice(None)).nonzero()[:, 0]
        if not len(kept):
            return self
        return replace(self, rows=self.rows[kept], derivatives=self.derivatives.index_select(0, kept))
