"""The exact kernel machine, and the local one, as the training loop drives them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.losses import signs
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.threads import in_threads
from torchlin.solvers.base import Report, Settings, Solver
from torchlin.solvers.parts.stopping import fell_below
from torchlin.solvers.problem import Problem
from torchlin.solvers.smo.dual import Dual, DualProblem
from torchlin.solvers.smo.machine import KernelMachine
from torchlin.solvers.state import State

_NAME = "smo"
# An epoch of the exact machine has a step for each so many rows, and a step so many working sets.
_ROWS_PER_STEP, _SETS_PER_STEP = 4096, 4
# A step of the local machine solves up to so many cells for each thread, in at least so many steps.
_CELLS_PER_THREAD, _FEWEST_STEPS = 16, 4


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
        weights = torch.from_numpy(np.vstack(self._dual.weights))
        self.w[: len(weights)] = self.problem.world.broadcast(weights)

    def end_epoch(self) -> None:
        dual = self._dual
        bound, gap, is_open = self.problem.world.broadcast_object(
            (dual.bounds.sum(), dual.gaps.sum(), dual.is_open.any())
        )
        self.objective = float(bound + gap) * self.problem.penalty.l2
        self._note_gap(bound + gap, bound)
        if not is_open:
            self.stop_reason = "rounding errors hide any further gain"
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
        count, world = len(_machine(problem).cells), problem.world
        workers = sum(world.all_gather(torch.get_num_threads()))
        size = min(max(count // (_FEWEST_STEPS * workers), 1), _CELLS_PER_THREAD) * workers
        self._groups, self._sums, self._warm = chunks_of(count, size), np.zeros((count, 3)), False

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self._warm = True

    def begin_epoch(self) -> int:
        return len(self._groups)

    def _solved(self, cell: int, start: np.ndarray | None) -> _Solved:
        cells = _machine(self.problem).cells
        dual = Dual(cell_problem(self.problem, cell, self.tol), cache_for_each(self.problem), 1, start)
        solve_cell(dual, self.max_epochs)
        objective = dual.objective(cells.is_own[cells.span(cell)])
        return _Solved(*dual.weights, (objective, dual.bounds.sum(), dual.gaps.sum()))

    def step(self, index: int) -> Report:
        cells, world = _machine(self.problem).cells, self.problem.world
        group = range(len(cells))[self._groups[index]]
        starts = {
            cell: self.w[cells.span(cell)].T.double().cpu().numpy() if self._warm else None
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
