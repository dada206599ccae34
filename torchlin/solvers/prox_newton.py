"""Proximal Newton, for L1 on sparse rows. Each step is by coordinate descent, which keeps the zeros exact."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.kernels.cpu.columnwise import settle_columns
from torchlin.solvers.base import Report, Settings
from torchlin.solvers.parts.backtracking import backtrack
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.duality_gap import left_to_gain
from torchlin.solvers.problem import Problem
from torchlin.solvers.specialised import Progress, SpecialisedSolver

# Numbers are correlated, which slows coordinates. The copy by columns takes 12 bytes a cell.
_MOST_NUMBERS, _MOST_CELLS = 16, 50_000_000
_PATIENCE, _MOST_SWEEPS = 60, 100


def _by_columns(problem: Problem) -> sparse.csc_array:
    """The rows, with nothing in the columns of the intercept and of unknown levels."""
    rows, width = problem.data, problem.intercept
    (count, fields), shape = rows.codes.shape, (len(rows), 1 + problem.levels)
    ones = np.ones(count * fields, np.float32)
    table = sparse.csr_array((ones, rows.codes.numpy().ravel(), np.arange(count + 1) * fields), shape).tocsc()
    if rows.ragged:
        table = table + sparse.csr_array(tuple(part.numpy() for part in rows.ragged[::-1]), shape).tocsc()
    numbers = sparse.csc_array(
        (
            problem.backend.numbers(rows).numpy().T.ravel(),
            np.tile(np.arange(count, dtype=np.int32), width),
            np.arange(width + 3).clip(max=width) * count,
        ),
        (count, width + 2),
    )
    matrix = sparse.hstack([numbers, table[:, 1:]], "csc")
    parts = (matrix.data.astype(np.float64), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
    return sparse.csc_array(parts, matrix.shape)


class ProximalNewton(SpecialisedSolver):
    name = "proximal-newton"
    saved = (*SpecialisedSolver.saved, "_point", "_margins", "_duals", "_derivatives", "_gradient")

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        sparse_rows = problem.intercept <= _MOST_NUMBERS and problem.wide
        able = problem.backend.has_coordinates and problem.data.cells <= _MOST_CELLS
        lasso = problem.penalty.nonsmooth and problem.penalty.coercive
        smooth = problem.outputs == 1 and not problem.loss.nonsmooth
        return costs.proximal_newton if able and sparse_rows and lasso and smooth else math.inf

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._matrix, rows = _by_columns(problem), problem.data
        assert rows.targets is not None
        self._signs = rows.targets.double().mul_(2).sub_(1)
        self._weights = torch.ones_like(self._signs) if rows.weights is None else rows.weights.double()
        w = self.w.double().numpy()[:, 0]
        self.objective = self._evaluate(w, self._signs * w[problem.intercept])
        self._differentiate()

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self.objective = self._evaluate(self._point, self._margins)

    def _evaluate(self, w: np.ndarray, margins: Tensor) -> float:
        self._point, self._margins = w, margins
        penalty = self.problem.penalty.in_numpy().terms(w).sum()
        return float(self.problem.loss.value(margins) @ self._weights) + float(penalty)

    def _differentiate(self) -> None:
        self._duals = self.problem.loss.dual(self._margins, 0.0, 1.0)
        self._derivatives = (self._duals * self._signs).mul_(self._weights).neg_().numpy()
        self._gradient = self._matrix.T @ self._derivatives
        self._gradient[self.problem.intercept] = self._derivatives.sum()

    def _iterate(self) -> Progress:
        problem, start, before, w = self.problem, self._point, self._margins, self._point.copy()
        penalty, matrix = problem.penalty.in_numpy(), self._matrix
        active = (w != 0) | (np.abs(self._gradient) > 0.8 * penalty.thresholds)
        active[problem.intercept] = False
        curvatures = problem.loss.curvature(self._duals, 1.0).clamp_(min=1e-12).mul_(self._weights).numpy()
        w[problem.intercept] += settle_columns(
            (matrix.indptr.view(np.uint32), matrix.indices.view(np.uint32), matrix.data),
            (self._derivatives, curvatures, w, np.flatnonzero(active), np.empty((4, len(w)))),
            (penalty.curvature, penalty.thresholds),
            _MOST_SWEEPS,
            int(self.generator.integers(2**62)),
        )
        margins = torch.from_numpy(matrix @ w + w[problem.intercept]).mul_(self._signs)
        objective = self.objective

        def objective_at(length: float) -> float:
            nonlocal objective
            objective = self._evaluate(w * length + start * (1 - length), before.lerp(margins, length))
            return objective

        self._stuck = not backtrack(objective_at, self.objective)
        self._differentiate()
        left = left_to_gain(self._point, self._gradient, problem.intercept, penalty)
        found = torch.from_numpy(self._point).float()[:, None]
        return Progress(found, Report.unclipped(len(margins)), objective, objective - left)

    def _pays(self) -> bool:
        return self.iterations < _PATIENCE
