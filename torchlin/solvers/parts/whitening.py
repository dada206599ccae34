"""A preconditioner that costs a few passes however many outputs there are.

Each output has its own means and diagonal. All share the correlations among the numbers, of which only the
main directions are kept.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from torchlin.solvers.parts.sketch import draw
from torchlin.solvers.problem import Problem
from torchlin.solvers.state import State

# The fewest directions to keep, and rows to draw for each; and how many times that work may grow.
_RANK, _ROWS_EACH, _MOST_GROWTH = 128, 8, 16
# A sample's flattest directions are flatter than the table's.
_FLATTEST = 1e-3
# No feature is taken to lose more of its curvature than this, by centring or by rows that leave the margin.
_LEAST_SHARE = 1e-4
# A force as large as the L1 term then moves a usual score by at most one over this.
_DAMPING = 0.3


def _rank_and_rows(problem: Problem) -> tuple[int, int]:
    """More than the least of each, as far as half a pass pays for. That spares a quarter of the passes."""
    rows = _ROWS_EACH * _RANK
    growth = min(max(len(problem.data) * problem.outputs / (3 * _RANK * rows), 1), _MOST_GROWTH)
    return min(int(_RANK * growth**0.25), problem.intercept), int(rows * growth**0.75)


def correlations_work(problem: Problem) -> float:
    """In multiply-adds."""
    rank, rows = _rank_and_rows(problem)
    return 3 * problem.intercept * rank * min(rows, len(problem.data))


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
    #: (numbers, rank), and what the inverse multiplies them and the rest by.
    axes: Tensor | None = None
    gains: Tensor | None = None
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
        means, diagonal = _moments(problem, problem.data.numbers.new_ones((len(problem.data), 1)))
        return cls(problem, means, diagonal, diagonal, sizes * _DAMPING)._with_diagonal(diagonal * curvatures)

    def _with_diagonal(self, diagonal: Tensor) -> "Whitening":
        penalty = self.problem.penalty
        roots = (
            diagonal.add((penalty.curvature + penalty.thresholds * self.damping).to(diagonal))
            .rsqrt_()
            .nan_to_num_(posinf=0)
        )
        roots[self.problem.unknown] = 0
        return replace(self, diagonal=diagonal, roots=roots)

    def under(self, problem: Problem) -> "Whitening":
        """For the same rows under another penalty."""
        return replace(self, problem=problem)._with_diagonal(self.diagonal)

    def at(self, derivatives: Tensor) -> "Whitening":
        """With the means and diagonal of the point that has these."""
        problem, loss = self.problem, self.problem.loss
        squares = problem.backend.hessian_diagonal(problem.data, problem.features, loss, 1.0, derivatives)
        means, diagonal = _moments(problem, loss.curvature(derivatives.abs(), 1.0), squares)
        return replace(self, means=means)._with_diagonal(torch.maximum(diagonal, self.diagonal / 100))

    def with_correlations(self, derivatives: Tensor, generator: np.random.Generator) -> "Whitening":
        problem, width = self.problem, self.problem.intercept
        weights = problem.loss.curvature(derivatives.abs(), 1.0).mean(1)
        weights = weights if problem.data.weights is None else weights.mul_(problem.data.weights)
        if width < 2 or not (total := float(weights.sum())) > 0:
            return self
        rank, count = _rank_and_rows(problem)
        chosen, weights = draw(weights, count / total, generator.random())
        rows = problem.backend.numbers(problem.data[chosen])
        rows = (rows - weights @ rows / weights.sum()).mul_(weights.sqrt()[:, None])
        ridge, squares = problem.penalty.curvature[:width, 0].to(rows), rows.square().sum(0)
        sizes = torch.maximum(squares, self.diagonal[:width].mean(1) / 2).add_(ridge).clamp_(min=1e-30)
        rows, ridge = rows.mul_(sizes.rsqrt()), 1 - squares / sizes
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
        return replace(self, axes=axes @ vectors, gains=gains, rest=rest, is_singular=is_singular)

    @property
    def sees_every_direction(self) -> bool:
        """Whether no features can be nearly collinear unnoticed. Levels are exactly so, or far from it."""
        width = self.problem.intercept
        measured = width < 2 or (width <= _RANK and self.axes is not None)
        return measured and not (self.is_singular or self.problem.data.ragged)

    def state_dict(self) -> State:
        """The constructor's arguments after `problem`."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def solve(self, gradient: Tensor, is_free: Tensor | None = None) -> Tensor:
        """Among the weights that are 1 in `is_free`."""
        at, roots = self.problem.intercept, self.roots if is_free is None else self.roots * is_free
        result = torch.addcmul(gradient, self.means, gradient[at], value=-1).mul_(roots)
        if self.axes is not None and self.gains is not None:
            result[:at].addmm_(self.axes, (self.axes.T @ result[:at]).mul_(self.gains), beta=self.rest)
        result.mul_(roots)
        result[at] -= (self.means * result).sum(0)
        if self.problem.loss.coupled and is_free is None:  # Adding the same to every class gains nothing.
            result -= result.mean(1, keepdim=True)
        return result


def _moments(problem: Problem, curvatures: Tensor, squares: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The means under these (rows, outputs) weights, and the centred diagonal."""
    rows, backend, at = problem.data, problem.backend, problem.intercept
    squares = backend.column_squares(rows, problem.features, problem.dtype) if squares is None else squares
    # A code is its own square.
    sums = backend.transposed(rows, curvatures, torch.zeros_like(squares)) if at or rows.ragged else squares
    means = sums / squares[at].clamp(min=1e-30)
    means[at] = 0
    return means, torch.maximum(torch.addcmul(squares, sums, means, value=-1), squares * _LEAST_SHARE)
