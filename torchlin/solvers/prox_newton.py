"""Proximal Newton, for L1 on sparse rows. Each step is by coordinate descent, which keeps the zeros exact."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.kernels.cpu.columnwise import settle_columns
from torchlin.runtime.cuda import HOST, empty
from torchlin.runtime.jit import thread_count
from torchlin.solvers.base import Report, Settings
from torchlin.solvers.parts.backtracking import MOST_TRIALS, NOISE
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.duality_gap import left_to_gain
from torchlin.solvers.problem import Problem
from torchlin.solvers.specialised import Progress, SpecialisedSolver

# Numbers are correlated, which slows coordinates. The copy by columns takes 8 bytes a cell.
_MOST_NUMBERS, _MOST_CELLS = 16, 50_000_000
_PATIENCE = 60
# A step's sweeps may take this share of the estimate for L-BFGS.
_STEP_SHARE = 0.2


def _by_columns(problem: Problem) -> tuple[np.ndarray, ...]:
    """The CSC arrays of the rows, with nothing in the columns of the intercept and of unknown levels."""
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
    indices = (part.astype(np.uint32) for part in (matrix.indptr, matrix.indices))
    return (*indices, matrix.data.astype(np.float32, copy=False))


class ProximalNewton(SpecialisedSolver):
    """Outputs step side by side, in threads. Softmax's curvature between classes is left to a line search."""

    name = "proximal-newton"
    saved = (*SpecialisedSolver.saved, "_point", "_values", "_derivatives", "_gradient", "_spent")

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        sparse_rows = problem.intercept <= _MOST_NUMBERS and problem.wide
        able = problem.backend.has_coordinates and problem.data.cells <= _MOST_CELLS
        lasso = problem.penalty.nonsmooth and problem.penalty.coercive and not problem.loss.nonsmooth
        return costs.proximal_newton if able and sparse_rows and lasso else math.inf

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._matrix, self._spent = _by_columns(problem), 0.0
        self._derivatives = empty((len(problem.data), problem.outputs), problem.dtype, HOST)
        self._evaluate(self.w)

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self._spent = 0.0
        self._evaluate(self._point)

    def _evaluate(self, w: Tensor) -> None:
        problem = self.problem
        self._gradient, sums = problem.backend.gradient(problem.data, w, problem.loss, out=self._derivatives)
        self._point, self._values = w, problem.by_problem(sums.loss + problem.penalty.terms(w).sum(0))
        self._spent += self.costs.lbfgs_iteration

    def _target(self) -> Tensor:
        """Near the optimum of each output's quadratic model."""
        problem, costs, penalty = self.problem, self.costs, self.problem.penalty.in_numpy()
        curvatures = problem.loss.curvature(self._derivatives.abs(), 1.0).clamp_(min=1e-12)
        weights = 1 if problem.data.weights is None else problem.data.weights[:, None]
        arrays = self._derivatives * weights, curvatures.mul_(weights), self._gradient, self._point.clone()
        lines = tuple(array.T.contiguous().numpy() for array in arrays)
        parts = min(thread_count(problem.data.cells * problem.outputs), problem.outputs)
        scratch = np.empty((parts, problem.features), np.int64), np.empty((parts, 4, problem.features))
        most = float(_STEP_SHARE * costs.lbfgs / costs.column_entry / problem.outputs)
        budget, work = (most, int(self.generator.integers(2**62))), np.zeros(problem.outputs, np.int64)
        strengths = penalty.curvature, penalty.thresholds
        settle_columns(parts, (self._matrix, problem.intercept, lines, strengths, budget, scratch, work))
        self._spent += costs.column_entry * int(work.sum())
        return torch.from_numpy(lines[-1]).T.contiguous()

    def _iterate(self) -> Progress:
        problem, start, before, target = self.problem, self._point, self._values, self._target()
        lengths = np.ones(len(before), np.float32)
        for _ in range(MOST_TRIALS):
            self._evaluate(start.lerp(target, torch.from_numpy(lengths)))
            if (fell := self._values <= before * (1 + NOISE)).all():
                break
            lengths[~fell] /= 2
        objective, self._stuck = float(self._values.sum()), not fell.all()
        left = left_to_gain(problem, self._point, self._gradient)
        return Progress(self._point, Report.unclipped(len(problem.data)), objective, objective - left)

    def _pays(self) -> bool:
        return self._spent < 2 * self.costs.lbfgs and self.iterations < _PATIENCE
