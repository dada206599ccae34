"""A preconditioner that costs a few passes however many outputs there are.

Each output has its own means and diagonal. All share the correlations among the numbers and the commonest
levels, of which only the main directions are kept.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.objective.losses import SQUARED_HINGE, Loss
from torchlin.solvers.parts.sketch import draw
from torchlin.solvers.problem import Problem, column_dots, column_major
from torchlin.solvers.state import State

# The fewest directions to keep, and rows to draw for each; and how many times that work may grow.
_RANK, _ROWS_EACH, _MOST_GROWTH = 128, 8, 16
# A sample's flattest directions are flatter than the table's.
_FLATTEST = 1e-3
# No feature is taken to lose more of its curvature than this, by centring or by rows that leave the margin.
_LEAST_SHARE = 1e-4
# A force as large as the L1 term then moves a usual score by at most one over this.
_DAMPING = 0.3
# What is added to the variance of a level, as a share. A sample holds few rows of each.
_LEVEL_RIDGE = 0.05
_NOTHING = torch.empty(0, dtype=torch.int64)


def _level_count(problem: Problem) -> int:
    """How many levels may join the numbers."""
    held = 0 if problem.penalty.nonsmooth or problem.data.ragged else problem.levels
    return max(min(_RANK - problem.intercept, held), 0)


def _rank_and_rows(problem: Problem, width: int) -> tuple[int, int]:
    """More than the least of each, as far as half a pass pays for. That spares a quarter of the passes."""
    rows = _ROWS_EACH * _RANK
    growth = min(max(len(problem.data) * problem.outputs / (3 * _RANK * rows), 1), _MOST_GROWTH)
    return min(int(_RANK * growth**0.25), width), int(rows * growth**0.75)


def correlations_work(problem: Problem) -> float:
    """In multiply-adds."""
    rank, rows = _rank_and_rows(problem, width := problem.intercept + _level_count(problem))
    return 3 * width * rank * min(rows, len(problem.data))


@dataclass(frozen=True)
class Whitening:
    problem: Problem
    #: (features, outputs) or (features, 1): the curvature-weighted means, with none for the intercept.
    means: Tensor
    #: (features, outputs): the centred diagonal of the loss's Hessian, and the whole one's inverse root.
    diagonal: Tensor
    roots: Tensor
    #: (features, 1): the curvature that a unit of L1 stands for. It shortens the steps of rare levels.
    damping: Tensor
    #: The features whose correlations are known; (those, rank); and what the inverse multiplies these axes
    #: and the rest by.
    block: Tensor = _NOTHING
    axes: Tensor = _NOTHING
    gains: Tensor = _NOTHING
    rest: float = 1.0
    #: Whether some direction among the numbers is flatter than it can allow for.
    is_singular: bool = False

    @classmethod
    def at_start(cls, problem: Problem, sizes: Tensor) -> "Whitening":
        """Where each output has one curvature in all rows, so that sums for one output serve all.

        `sizes` are the features' usual ones.
        """
        shares = torch.from_numpy(problem.class_totals / problem.total_weight).to(problem.dtype)[
            -problem.outputs :
        ]
        curvatures = problem.loss.curvature(torch.minimum(shares, 1 - shares).clamp_(min=1e-10), 1.0)
        # Inside the margin, the squared hinge has a curvature of 2 in every row.
        means, diagonal = _moments(
            problem, SQUARED_HINGE, problem.data.numbers.new_ones((len(problem.data), 1))
        )
        return cls(problem, means, diagonal, diagonal, sizes * _DAMPING)._with_diagonal(
            (curvatures[:, None] / 2 * diagonal.T).T
        )

    def _with_diagonal(self, diagonal: Tensor) -> "Whitening":
        ridge, thresholds = self.problem.strengths
        roots = diagonal.add(ridge + thresholds * self.damping).rsqrt_().nan_to_num_(posinf=0)
        roots[self.problem.unknown] = 0
        return replace(self, diagonal=diagonal, roots=roots)

    def under(self, problem: Problem) -> "Whitening":
        """For the same rows under another penalty."""
        return replace(self, problem=problem)._with_diagonal(self.diagonal)

    def at(self, derivatives: Tensor) -> "Whitening":
        """With the means and diagonal of the point that has these."""
        means, diagonal = _moments(self.problem, self.problem.loss, derivatives)
        return replace(self, means=means)._with_diagonal(torch.maximum(diagonal, self.diagonal / 100))

    def _block(self) -> Tensor:
        """The numbers; and if there is room, the levels whose curvature most exceeds their penalty's.

        Under L1 the steps keep to some of the levels, among which the inverse would be quite another.
        """
        problem, numbers = self.problem, torch.arange(self.problem.intercept)
        room = _level_count(problem)
        if not room:
            return numbers
        worth = (self.diagonal.mean(1) / problem.strengths[0][:, 0])[problem.unknown + 1 :]
        levels = (worth > 1).nonzero()[:, 0]
        levels = levels[worth[levels].topk(min(room, len(levels))).indices]
        return torch.cat([numbers, levels + problem.unknown + 1])

    def _columns(self, rows: Batch, block: Tensor) -> Tensor:
        """Those of `X`."""
        numbers, at = self.problem.backend.numbers(rows), self.problem.intercept
        if len(block) == at:
            return numbers
        places = torch.zeros(1 + self.problem.levels, dtype=torch.int64)
        places[block[at:] - at - 1] = torch.arange(1, 1 + len(block) - at)
        levels = numbers.new_zeros((len(rows), 1 + len(block) - at)).scatter_(1, places[rows.codes], 1)
        return torch.cat([numbers, levels[:, 1:]], 1)

    def with_correlations(self, derivatives: Tensor, generator: np.random.Generator) -> "Whitening":
        problem, width = self.problem, len(block := self._block())
        weights = problem.loss.curvature(derivatives.abs(), 1.0).mean(1)
        weights = weights if problem.data.weights is None else weights.mul_(problem.data.weights)
        if width < 2 or not (total := float(weights.sum())) > 0:
            return self
        rank, count = _rank_and_rows(problem, width)
        chosen, weights = draw(weights, count / total, generator.random())
        rows = self._columns(problem.data[chosen], block)
        rows = (rows - weights @ rows / weights.sum()).mul_(weights.sqrt()[:, None])
        ridge, squares = problem.strengths[0][block, 0], rows.square().sum(0)
        sizes = torch.maximum(squares, self.diagonal[block].mean(1) / 2).add_(ridge).clamp_(min=1e-30)
        rows, ridge = rows.mul_(sizes.rsqrt()), 1 - squares / sizes
        ridge[problem.intercept :] += _LEVEL_RIDGE
        if width == rank:
            axes = torch.eye(width, dtype=rows.dtype)
        else:  # One step of subspace iteration, from some of the rows.
            axes = torch.linalg.qr((rows[:: -(-len(rows) // rank)] @ rows.T).mm(rows).T).Q
        projected = rows @ axes
        values, vectors = torch.linalg.eigh(projected.T @ projected + (axes.T * ridge) @ axes)
        left = width - len(values)
        mean_left = (width - float(values.sum())) / left if left else 1.0
        rest, is_singular = 1 / max(mean_left, _FLATTEST), min(mean_left, float(values[0])) < _FLATTEST
        gains = 1 / values.clamp(min=_FLATTEST)[:, None] - rest
        return replace(
            self, block=block, axes=axes @ vectors, gains=gains, rest=rest, is_singular=is_singular
        )

    @property
    def sees_every_direction(self) -> bool:
        """Whether no features can be nearly collinear unnoticed. Levels are exactly so, or far from it."""
        width = self.problem.intercept
        measured = width < 2 or (width <= _RANK and len(self.block) > 0)
        return measured and not (self.is_singular or self.problem.data.ragged)

    def state_dict(self) -> State:
        """The constructor's arguments after `problem`."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def centred(self, gradient: Tensor) -> Tensor:
        """What it would be if the features were."""
        return torch.addcmul(gradient, self.means, gradient[self.problem.intercept], value=-1)

    def _correlated(self, rows: Tensor) -> Tensor:
        """The block's rows of a scaled gradient, times the inverse of its correlations."""
        return torch.addmm(rows, self.axes, (self.axes.T @ rows).mul_(self.gains), beta=self.rest)

    def roots_among(self, is_free: Tensor | None) -> Tensor:
        """For steps among the weights that are 1 in `is_free`."""
        return self.roots if is_free is None else self.roots * is_free

    def solve(self, gradient: Tensor, roots: Tensor) -> Tensor:
        result = self.centred(gradient).mul_(roots)
        if len(self.block):
            result.index_copy_(0, self.block, self._correlated(result.index_select(0, self.block)))
        result.mul_(roots)
        result[self.problem.intercept] -= column_dots(result, self.means)
        return result

    def squared_norms(self, gradient: Tensor, roots: Tensor) -> Tensor:
        """(outputs,): the gradient times its `solve`, in half the time."""
        scaled = self.centred(gradient).mul_(roots)
        squares, rows = column_dots(scaled, scaled), scaled.index_select(0, self.block)
        return squares + column_dots(rows, self._correlated(rows).sub_(rows)) if len(rows) else squares


def _moments(problem: Problem, loss: Loss, derivatives: Tensor) -> tuple[Tensor, Tensor]:
    """The means under the rows' curvatures, and the Hessian's centred diagonal."""
    sums, squares = problem.backend.hessian_moments(problem.data, problem.features, loss, 1.0, derivatives)
    sums, squares, at = column_major(sums), column_major(squares), problem.intercept
    means = sums / squares[at].clamp(min=1e-30)
    means[at] = 0
    return means, torch.maximum(torch.addcmul(squares, sums, means, value=-1), squares * _LEAST_SHARE)
