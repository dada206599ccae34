"""One problem at several strengths of its penalty, each solve starting from the ones before."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from torchlin.solvers.auto import AutoSolver, default_tol
from torchlin.solvers.base import Problem, Settings
from torchlin.solvers.narrow import NarrowPath


class Solution(NamedTuple):
    w: Tensor
    objective: float
    converged: bool
    stop_reason: str
    epochs: int


class Path:
    """Solves `problem`, which says what share of the penalty is L1, at strengths that should fall."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._settings = problem, settings
        self._tol = default_tol(problem, settings)
        self._narrow = NarrowPath(problem, self._tol) if NarrowPath.suits(problem) else None
        self._solver: AutoSolver | None = None

    def solve(self, l2: float, l1: float) -> Solution:
        if self._narrow and l2 and (found := self._narrow.solve(l2)):
            return Solution(found[0], found[1], True, f"the estimated gap fell below {self._tol:g}", found[2])
        self._narrow = None
        if self._solver is None or not l1 + l2:
            self._solver = AutoSolver(replace(self._problem, l2=l2, l1=l1), self._settings)
        else:
            self._solver.resume(l2, l1)
        solver, epochs = self._solver, 0
        while solver.stop_reason is None and epochs < solver.max_epochs:
            for index in range(solver.begin_epoch()):
                solver.step(index)
            solver.end_epoch()
            epochs += 1
        return Solution(
            *solver.result(), solver.converged, solver.stop_reason or f"reached max_epochs={epochs}", epochs
        )
