"""The regularisation path: one problem at several strengths of its penalty, each warm-started."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from torchlin.solvers.auto import AutoSolver, suits_newton
from torchlin.solvers.base import Settings, Solver
from torchlin.solvers.newton_cholesky import NewtonCholesky
from torchlin.solvers.newton_path import can_compile, newton_path
from torchlin.solvers.outcome import Outcome, outcome_of
from torchlin.solvers.problem import Problem
from torchlin.solvers.select import solver_for


class Solved(NamedTuple):
    outcome: Outcome
    epochs: int
    seconds: float


class Path:
    """Solves problems that differ in their penalty or gamma. A search needs accurate scores alone."""

    def __init__(self) -> None:
        self._solver: Solver | None = None

    def follow(self, problems: Sequence[Problem], settings: Settings) -> Iterator[Solved]:
        """`solve` each of these, which differ only in the strength of their penalty."""
        started, settings = time.perf_counter(), replace(settings, accurate=False)
        penalised = list(takewhile(lambda problem: problem.penalty.coercive, problems))
        # The first problem is the easiest. The other methods then slow down, while Newton steps get fewer.
        if len(penalised) > 1 and suits_newton(penalised[len(penalised) // 2], settings):
            first = problems[0]
            if can_compile(first):
                found = newton_path(first, [problem.penalty for problem in penalised], settings)
                each = (time.perf_counter() - started) / max(sum(1 + passes for _, passes in found), 1)
                for outcome, passes in found:
                    epochs = 1 + passes // NewtonCholesky.iterations_in_an_epoch
                    yield Solved(outcome, epochs, each * (1 + passes))
                problems = problems[len(found) :]
            else:
                self._solver = AutoSolver(first, settings, NewtonCholesky(first, settings))
                yield self._run(self._solver, started)
                problems = problems[1:]
        for problem in problems:
            yield self.solve(problem, settings)

    def solve(self, problem: Problem, settings: Settings) -> Solved:
        """From the last optimum, if it has any use. Unless there is a `machine`, penalties should fall."""
        started, settings, solver = time.perf_counter(), replace(settings, accurate=False), self._solver
        if (
            solver
            and solver.settings == settings
            and problem.penalty.strength
            and problem.has_rows_of(solver.problem)
        ):
            solver.warm_start(problem)
        else:
            self._solver = solver = None  # Its memory is free for the next.
            self._solver = solver = solver_for(problem, settings)
        return self._run(solver, started)

    def _run(self, solver: Solver, started: float) -> Solved:
        epochs = solver.run()
        outcome = outcome_of(solver)
        if not math.isfinite(outcome.objective):
            self._solver = None
        # The solver goes on with its own weights.
        return Solved(outcome._replace(w=outcome.w.clone()), epochs, time.perf_counter() - started)
