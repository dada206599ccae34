"""The Hessian of a set of rows, and a sketch of it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.base import Problem

# Numbers are nearly always correlated, so up to this many are all in the head.
_MOST_NUMBERS = 1024
# The heads of all outputs together hold at most this many entries (256 MB).
_MOST_ENTRIES = 2**25
# A Gram matrix of this many sampled rows for each head feature is within about 20% in every direction.
_ROWS_PER_FEATURE = 100
# Multiply-adds that a Gram matrix may always spend: about a millisecond.
_FREE_WORK = 3e7
# Beyond that it may spend about as long as a few passes take, though it always gets ten rows a feature.
_WORK_PER_CELL = 20


@dataclass(frozen=True)
class Hessian:
    """The loss's Hessian over `rows`, times `scale`, plus a diagonal."""

    problem: Problem
    rows: Batch
    slopes: Tensor
    sharpness: float
    scale: float
    ridge: Tensor

    def times(self, v: Tensor) -> Tensor:
        problem = self.problem
        product = problem.backend.hessian_product(self.rows, v, problem.loss, self.sharpness, self.slopes)
        return (product if self.scale == 1 else product.mul_(self.scale)).addcmul_(v, self.ridge)

    def row_curvatures(self, output: int | slice) -> Tensor:
        curvatures = self.problem.loss.curvature(self.slopes[:, output].abs(), self.sharpness)
        if self.rows.weights is None:
            return curvatures
        return curvatures * (self.rows.weights if curvatures.ndim == 1 else self.rows.weights[:, None])

    def without_flat_rows(self) -> "Hessian":
        """The same matrix from fewer rows, if most of them have no curvature."""
        curved = self.row_curvatures(slice(None)).any(1).nonzero()[:, 0]
        if not 0 < len(curved) < 0.4 * len(self.rows):
            return self
        return replace(self, rows=self.rows[curved], slopes=self.slopes.index_select(0, curved))


class Sketch:
    """For each output, a Hessian in full over the head and its diagonal over the tail.

    The head is the numbers, the intercept and the levels with the most curvature.

    Attributes:
        diagonal: (features, outputs), of the loss alone.
        head: the head's features, ascending.
        blocks: (outputs, head, head) float64, of the loss alone.
        row_curvature: (outputs,), that of a typical row among those that have any.
        means: (features, outputs), the tail's curvature-weighted means; None if there is no tail.
    """

    def __init__(self, hessian: Hessian, generator: np.random.Generator) -> None:
        problem, rows = hessian.problem, hessian.rows
        self.problem, self.ridge = problem, hessian.ridge.expand(-1, problem.outputs)
        at = (hessian.sharpness, hessian.slopes)
        self.diagonal = problem.backend.hessian_diagonal(rows, problem.features, problem.loss, *at)
        self.diagonal *= hessian.scale
        self.head = _choose_head(problem, self.diagonal, self.ridge)
        blocks, typical = [], []
        for output in range(problem.outputs):
            curvatures = hessian.row_curvatures(output)
            blocks.append(self._block(hessian, curvatures, self.diagonal[self.head, output], generator))
            typical.append(curvatures @ curvatures / curvatures.sum().clamp(min=1e-30))
        self.blocks, self.row_curvature = torch.stack(blocks), torch.stack(typical)
        self.means: Tensor | None = None
        if len(self.head) < problem.features - 1:
            sums = self.diagonal  # A code is its own square.
            if rows.ragged or int((self.head < problem.intercept).sum()) < problem.intercept:
                unit = problem.zeros()
                unit[problem.intercept] = hessian.scale
                sums = problem.backend.hessian_product(rows, unit, replace(problem.loss, coupled=False), *at)
            total = self.diagonal[problem.intercept] + self.ridge[problem.intercept]
            self.means = (sums / total).index_fill_(0, self.head, 0)

    def _block(
        self, hessian: Hessian, curvatures: Tensor, diagonal: Tensor, generator: np.random.Generator
    ) -> Tensor:
        """The head's Hessian, from rows drawn in proportion to their curvature."""
        problem, rows, size = self.problem, hessian.rows, len(self.head)
        per_row = min(rows.cells / len(rows) + 1, size)
        affordable = _WORK_PER_CELL * problem.data.cells / (problem.outputs * per_row**2)
        wanted = int(max(np.clip(affordable, 10 * size, T["rpf"] * size), _FREE_WORK / problem.outputs / per_row**2))
        weights = curvatures
        if wanted < len(rows):
            # Evenly spaced points on the running total pick a row as often as its share deserves.
            totals = curvatures.cumsum(0, dtype=torch.float64)
            spacing = totals[-1].clamp(min=1e-300) / wanted
            picks = totals.div_(spacing).add_(generator.random()).floor_()
            weights = picks.diff(prepend=picks.new_zeros(1)).mul_(spacing)
            weights = torch.where(curvatures > spacing, curvatures, weights)
        chosen = weights.nonzero()[:, 0]
        if len(chosen) < len(rows):
            rows, weights = rows[chosen], weights[chosen]
        gram = problem.backend.gram(rows, weights, self.head, problem.features).mul_(hessian.scale)
        # The sample may have missed the few rows that a feature lives on.
        sampled = gram.diagonal()
        sampled.copy_(torch.where(sampled < diagonal / 2, diagonal, sampled))
        return gram


def _choose_head(problem: Problem, diagonal: Tensor, ridge: Tensor) -> Tensor:
    # Factoring costs size**3, which should stay near the cost of a pass.
    size = max(T["hmin"], int((T["hc"] * problem.data.cells) ** (1 / 3)))
    size = max(size, min(problem.intercept, _MOST_NUMBERS) + size // 2)
    size = min(size, int((_MOST_ENTRIES / problem.outputs) ** 0.5))
    worth = (diagonal / ridge).sum(1)
    worth[: problem.intercept] += 1e20
    worth[problem.intercept] = torch.inf
    worth[problem.unknown] = -1
    # A feature with less curvature than its penalty is well served by the diagonal.
    head = (worth > (1 if problem.features > size else -1)).nonzero()[:, 0]
    return head if len(head) <= size else head[worth[head].topk(size).indices].sort().values


T = {"rpf": _ROWS_PER_FEATURE, "hmin": 256, "hc": 2}
