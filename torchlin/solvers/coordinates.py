"""Dual coordinate ascent, for wide and sparse rows.

Such rows share few features, so each can be settled almost alone. The weights are always the sum of the rows
times their pulls, over `l2`. The free intercept asks that the pulls cancel, which an augmented Lagrangian
sees to.
"""

import math

import numpy as np
import torch
from torch import Tensor

from torchlin.formulas.losses import SQUARED_HINGE
from torchlin.solvers.base import Problem

# Wide is one level for so many rows, and no more numbers than this, for they tie all rows together.
_ROWS_PER_LEVEL, _MOST_NUMBERS = 10, 0
# Under the hinge few rows stay active, which pays on any table that has no more numbers than this and stays
# in cache.
_HINGE_NUMBERS, _HINGE_CELLS = 16, 4_000_000
# The intercept's squared feature, as a share of the mean row's square. From 0.1 to 1 it matters little.
_LEVER = 0.3
# For a kinked loss and a smooth one: the passes in an epoch, and the epochs that are as dear as the other
# way.
_PASSES, _PATIENCE = {True: 4, False: 2}, {True: 150, False: 25}


class Coordinates:
    @staticmethod
    def suit(problem: Problem) -> bool:
        rows = problem.data
        wide = problem.intercept <= _MOST_NUMBERS and problem.levels * _ROWS_PER_LEVEL >= len(rows)
        small = problem.loss.kinked and problem.intercept <= _HINGE_NUMBERS and rows.cells <= _HINGE_CELLS
        plain = problem.outputs == 1 and problem.l2 > 0 and not (problem.l1 or problem.prior)
        return problem.backend.has_coordinates and problem.in_memory and plain and (wide or small)

    def __init__(self, problem: Problem, generator: np.random.Generator) -> None:
        self._problem, self._generator, rows = problem, generator, problem.data
        assert rows.targets is not None
        self._w = problem.best_constant()[0]
        self._signs = rows.targets.float().mul_(2).sub_(1)
        self._weights = torch.ones_like(self._signs) if rows.weights is None else rows.weights
        self._reaches, self._pulls = self._weights / problem.l2, torch.zeros_like(self._signs)
        self._squares = problem.backend.squared_lengths(rows)
        self._order = torch.arange(len(rows), dtype=torch.int32)
        # With a curvature of 2 in every row, this product is twice the sum of the rows.
        unit, pulling = (
            problem.zeros().index_fill_(0, torch.tensor(problem.intercept), 1),
            torch.ones_like(self._signs)[:, None],
        )
        mean = problem.backend.hessian_product(rows, unit, SQUARED_HINGE, 1.0, pulling) / (
            2 * problem.total_weight
        )
        self._mean_square = max(float(mean.square().sum()) - 1, 1e-3 * float(self._squares.mean()), 1e-9)
        self._gaps: list[float] = []

    def advance(self) -> tuple[Tensor, float, float, int]:
        """An epoch of steps. Return its weights, their objective, a lower bound and the rows visited."""
        problem, loss, w, lever = self._problem, self._problem.loss, self._w, _LEVER * self._mean_square
        arrays = (self._signs, self._reaches, self._squares, self._pulls, self._order)
        visits, seed = _PASSES[loss.kinked] * len(self._order), int(self._generator.integers(2**62))
        visited = problem.backend.ascend(problem.data, w, loss, arrays, lever, visits, seed)
        margins = problem.backend.scores(problem.data, w)[:, 0].mul_(self._signs)
        intercept, imbalance = float(w[problem.intercept]), self._sum(self._pulls * self._signs)
        ridge = problem.l2 * (float(torch.linalg.vector_norm(w, dtype=torch.float64)) ** 2 - intercept**2) / 2
        objective = self._sum(loss.value(margins)) + ridge
        # The last term is the price of spreading what does not cancel over all rows.
        lower = (
            self._sum(loss.dual(self._pulls))
            - ridge
            - intercept * imbalance
            - self._mean_square * imbalance**2 / (2 * problem.l2)
        )
        self._gaps.append(min([1 - lower / objective, *self._gaps[-1:]]))
        self._w = w.clone()
        self._w[problem.intercept] += lever * imbalance / problem.l2
        return w, objective, lower, visited

    def pays(self, tol: float) -> bool:
        """Whether the gap, falling as it has over the later half of the epochs, will soon be within `tol`."""
        done, patience = len(self._gaps), _PATIENCE[self._problem.loss.kinked]
        if not tol < self._gaps[-1] < math.inf or not tol or done > 2 * patience:
            return False
        rate = math.log(self._gaps[(done - 1) // 2] / self._gaps[-1]) / max(done // 2, 1)
        return done < 4 or rate * patience > math.log(self._gaps[-1] / tol)

    def slopes(self) -> Tensor:
        """(rows, 1)."""
        return (-self._signs * self._pulls)[:, None]

    def _sum(self, values: Tensor) -> float:
        return float(values.mul_(self._weights).sum(dtype=torch.float64))
