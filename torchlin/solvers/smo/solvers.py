"""The exact kernel machine, and the local one, as the training loop drives them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.losses import signs
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.threads import in_threads
from torchlin.solvers.base import Report, Settings, Solver
from torchlin.solvers.parts.stopping import fell_below, stalled
from torchlin.solvers.problem import Problem
from torchlin.solvers.smo.dual import Dual, DualProblem
from torchlin.solvers.smo.machine import KernelMachine
from torchlin.solvers.state import State

_NAME = "smo"
_LEAST_SHRINKAGE = 0.01
# An epoch of the exact machine is a pass over the rows, or a few.
_ROWS_PER_STEP, _SETS_PER_STEP = 4096, 4
# The local machine's steps do not depend on the threads, whose number may change when a fit is resumed.
_CELLS_PER_STEP, _FEWEST_STEPS = 64, 2


class _Solved(NamedTuple):
    """Of a cell."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    #: The objective of the rows that it scores; its dual objective; and its duality gap.
    sums: tuple[float, float, float]


def _machine(problem: Problem) -> KernelMachine:
    assert problem.machine is not None
    return problem.machine


def cell_problem(
    problem: Problem, cell: int, tol: float, kept: np.ndarray | slice = slice(None)
) -> DualProblem:
    """That of the `kept` members of a cell."""
    machine = _machine(problem)
    cells, span = machine.cells, machine.cells.span(cell)
    rows = cells.centred(cell, cells.members[span][kept])
    assert rows.targets is not None
    sides = signs(torch.empty((0, problem.outputs), dtype=torch.float64), rows.targets.cpu()).T.contiguous()
    costs = cells.weights[span][kept] / problem.penalty.l2
    return DualProblem(rows, sides.numpy(), costs, not problem.loss.nonsmooth, machine.rbf, tol)


def cache_for_each(problem: Problem) -> float:
    """The bytes of each thread that solves cells."""
    return _machine(problem).cache_size / torch.get_num_threads()


def solve_cell(dual: Dual, epochs: int) -> None:
    for _ in range(epochs * _SETS_PER_STEP * _steps_for(len(dual.problem.rows))):
        if not dual.is_open.any():
            break
        dual.step()
    dual.unshrink()


def _shrinkage(dual: Dual) -> float:
    """The least-squares factor from a cell's scores to its labels. It changes no prediction.

    The hinge scores a minority near -1 whether it is a third of the cell or a thousandth. Scores that
    estimate `2 * probability - 1`, as the squared hinge's do, can be compared between cells.
    """
    scores, costs = (dual.products + dual.intercepts[:, None]).clip(-1, 1), dual.problem.costs
    fitted, size = ((scores * other * costs).sum() for other in (dual.problem.signs, scores))
    return float(np.clip(fitted / size, _LEAST_SHRINKAGE, 1)) if size else 1.0


def _steps_for(rows: int) -> int:
    return -(-rows // _ROWS_PER_STEP)


class _KernelSolver(Solver):
    keeps_its_weights = True

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.w, self.objective = problem.zeros(), problem.total_weight * problem.outputs
        self._ran(_NAME)

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self._ran(_NAME)

    def _note(self, bound: float, gap: float) -> None:
        self._note_gap(bound + gap, bound)
        self.converged = gap <= self.tol * bound
        if self.converged:
            self.stop_reason = fell_below(self.tol, proved=True)


class ExactSolver(_KernelSolver):
    """With several ranks, each solves the whole problem."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        cache_size = _machine(problem).cache_size
        self._dual = Dual(cell_problem(problem, 0, self.tol), cache_size, torch.get_num_threads(), None)

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self._dual.change_to(cell_problem(problem, 0, self.tol))

    def begin_epoch(self) -> int:
        return _steps_for(len(_machine(self.problem).cells.members))

    def step(self, index: int) -> Report:
        dual, before = self._dual, self._dual.visits
        for _ in range(_SETS_PER_STEP):
            if dual.is_open.any():
                dual.step()
        self._take_weights()
        return Report.unclipped(self.problem.world.broadcast_object(dual.visits - before))

    def _take_weights(self) -> None:
        weights = torch.from_numpy(np.vstack(self._dual.weights)).double()  # Ranks may differ in its type.
        self.w[: len(weights)] = self.problem.world.broadcast(weights)

    def end_epoch(self) -> None:
        dual = self._dual
        bound, gap, is_open = self.problem.world.broadcast_object(
            (dual.bounds.sum(), dual.gaps.sum(), dual.is_open.any())
        )
        self.objective = float(bound + gap) * self.problem.penalty.l2
        self._note_gap(bound + gap, bound)
        if not is_open:
            self.stop_reason = stalled(self.tol)
            self._note(bound, gap)

    def result(self) -> tuple[Tensor, float]:
        self._dual.unshrink()
        self._take_weights()
        objective = self._dual.objective(np.ones(len(self._dual.problem.rows), bool))
        return self.w, self.problem.world.broadcast_object(objective * self.problem.penalty.l2)

    def state_dict(self) -> State:
        return {**super().state_dict(), "dual": self._dual.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._dual.load_state_dict(state["dual"])


class LocalSolver(_KernelSolver):
    """Its one epoch solves every cell. Ranks and threads share them out."""

    saved = (*Solver.saved, "_sums")

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        count = len(_machine(problem).cells)
        size = min(max(count // _FEWEST_STEPS, 1), _CELLS_PER_STEP * problem.world.size)
        self._groups, self._sums, self._warm = chunks_of(count, size), np.zeros((count, 3)), False

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self._warm = True

    def begin_epoch(self) -> int:
        return len(self._groups)

    def _solved(self, cell: int, start: np.ndarray | None) -> _Solved:
        cells = _machine(self.problem).cells
        if not len(cells.members[cells.span(cell)]):  # No plane could part the rows above it.
            return _Solved(np.zeros((0, self.problem.outputs)), np.zeros(self.problem.outputs), (0, 0, 0))
        dual = Dual(cell_problem(self.problem, cell, self.tol), cache_for_each(self.problem), 1, start)
        solve_cell(dual, self.max_epochs)
        objective = dual.objective(cells.is_own[cells.span(cell)])
        factor = 1.0 if dual.problem.squared or len(cells) == 1 else _shrinkage(dual)
        coefficients, intercepts = (factor * part for part in dual.weights)
        return _Solved(coefficients, intercepts, (objective, dual.bounds.sum(), dual.gaps.sum()))

    def step(self, index: int) -> Report:
        cells, world = _machine(self.problem).cells, self.problem.world
        group = range(len(cells))[self._groups[index]]
        starts = {
            cell: self.w[cells.span(cell)].T.cpu().numpy() if self._warm else None
            for cell in group[world.rank :: world.size]
        }
        solved = in_threads(
            lambda cell: self._solved(cell, starts[cell]), list(starts), torch.get_num_threads()
        )
        for of_rank in world.all_gather(dict(zip(starts, solved, strict=True))):
            for cell, (coefficients, intercepts, sums) in of_rank.items():
                self.w[cells.span(cell)] = torch.from_numpy(coefficients)
                self.w[len(cells.members) + cell] = torch.from_numpy(intercepts)
                self._sums[cell] = sums
        return Report.unclipped(len(self.problem.data) * len(group) // len(cells))

    def end_epoch(self) -> None:
        objective, bound, gap = self._sums.sum(0)
        self.objective = float(objective) * self.problem.penalty.l2
        self.stop_reason = f"some cells reached max_epochs={self.max_epochs}, or the limit of rounding"
        self._note(bound, gap)


#: By `KernelMachine.kind`.
KERNEL_SOLVERS: dict[str, type[Solver]] = {"exact": ExactSolver, "local": LocalSolver}
