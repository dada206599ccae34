"""The Hessian of a set of rows, and a cheap inverse of something close to it."""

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
        return replace(self, rows=self.rows[curved], slopes=self.slopes[curved])


class Preconditioner:
    """Inverts, for each output, the Hessian of the head and the diagonal of the tail.

    The head is the numbers, the intercept and the levels with the most curvature. Tail features
    are centred first: otherwise each column's rare levels together would repeat the intercept.

    Args:
        peaks: (features, 1), each feature's largest square.
        lump: how many rows' worth one row may count for in a step. A feature gets at least the
            curvature that such a row would give it, so that rare ones take safe steps.
    """

    def __init__(self, hessian: Hessian, peaks: Tensor, lump: float, generator: np.random.Generator) -> None:
        problem = self._problem = hessian.problem
        rows, outputs = hessian.rows, problem.outputs
        facts = (hessian.sharpness, hessian.slopes)
        ridge = hessian.ridge.expand(-1, outputs)
        diagonal = problem.backend.hessian_diagonal(rows, problem.features, problem.loss, *facts).mul_(
            hessian.scale
        )
        self._head = head = _choose_head(problem, diagonal, ridge)
        blocks, floors = [], []
        for output in range(outputs):
            curvatures = hessian.row_curvatures(output)
            blocks.append(self._gram(hessian, curvatures, diagonal[head, output], generator))
            # The curvature of a typical row, among those that have any.
            floors.append(lump * curvatures.square().sum() / curvatures.sum().clamp(min=1e-30))
        whole = torch.maximum(diagonal, peaks * torch.stack(floors)) if lump else diagonal
        self._inverse = _invert(torch.stack(blocks), (whole - diagonal)[head] + ridge[head], diagonal.dtype)
        self._tail: Tensor | None = None
        if len(head) < problem.features - 1:
            self._tail = (whole + ridge).reciprocal_().index_fill_(0, head, 0)
            self._tail[problem.unknown] = 0
            sums = diagonal  # A code is its own square.
            if rows.ragged or problem.intercept > int((head < problem.intercept).sum()):
                unit = problem.zeros()
                unit[problem.intercept] = hessian.scale
                sums = problem.backend.hessian_product(
                    rows, unit, replace(problem.loss, coupled=False), *facts
                )
            self._means = (sums / (diagonal + ridge)[problem.intercept]).index_fill_(0, head, 0)

    def _gram(
        self, hessian: Hessian, curvatures: Tensor, diagonal: Tensor, generator: np.random.Generator
    ) -> Tensor:
        """The head's Hessian, from rows drawn in proportion to their curvature."""
        problem, rows, size = self._problem, hessian.rows, len(self._head)
        per_row = min(rows.cells / len(rows) + 1, size)
        wanted = int(max(T["rpf"] * size, _FREE_WORK / per_row**2))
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
        gram = problem.backend.gram(rows, weights, self._head, problem.features).mul_(hessian.scale)
        # The sample may have missed the few rows that a feature lives on.
        sampled = gram.diagonal()
        sampled.copy_(torch.where(sampled < diagonal / 2, diagonal, sampled))
        return gram

    def solve(self, gradient: Tensor) -> Tensor:
        problem = self._problem
        solved = torch.bmm(gradient[self._head].double().T[:, None], self._inverse)[:, 0].T
        if self._tail is None:
            result = torch.zeros_like(gradient)
        else:
            result = torch.addcmul(gradient, self._means, gradient[problem.intercept], value=-1).mul_(
                self._tail
            )
        result[self._head] = solved.to(result.dtype)
        if self._tail is not None:
            result[problem.intercept] -= torch.linalg.vecdot(self._means, result, dim=0)
        if problem.loss.coupled:
            # Adding the same to every class changes no probability, so only the penalty sees it.
            free = slice(problem.intercept, problem.intercept + 1) if problem.l1 else slice(None)
            result[free] -= result[free].mean(1, keepdim=True)
        return result

    def level(self, w: Tensor) -> Tensor:
        """Move each column's mean weight into the intercept, in place.

        That changes no score and minimises L2. Steps would do it only slowly for tail levels.
        """
        problem = self._problem
        if self._tail is not None and not problem.l1:
            table = w[problem.intercept + 1 :]
            for span in problem.spans:
                levels = table[span.start : span.stop]
                mean = levels.mean(0)
                levels -= mean
                w[problem.intercept] += mean
        return w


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


def _invert(blocks: Tensor, added: Tensor, dtype: torch.dtype) -> Tensor:
    """Invert each (head, head) block, with its column of `added` on the diagonal."""
    diagonals = blocks.diagonal(dim1=1, dim2=2)
    # Gradients are only as exact as their type, so flatter directions than this would be noise.
    diagonals.mul_(1 + max(torch.finfo(dtype).eps, 1e-12)).add_(added.T)
    return torch.cholesky_inverse(torch.linalg.cholesky(blocks)).mT


T = {"rpf": _ROWS_PER_FEATURE, "hmin": 256, "hc": 2}
