"""The regularisation path: one problem at several strengths of its penalty, each warm-started."""

from dataclasses import replace

from torchlin.solvers.base import Settings, Solver
from torchlin.solvers.outcome import Outcome, outcome_of
from torchlin.solvers.problem import Problem
from torchlin.solvers.select import solver_for


class Path:
    """Solves problems that differ in their penalty or gamma. A search needs accurate scores alone."""

    def __init__(self) -> None:
        self._solver: Solver | None = None

    def solve(self, problem: Problem, settings: Settings) -> tuple[Outcome, int]:
        """The outcome, and the epochs that it took. Unless it has a `machine`, penalties should fall."""
        settings, solver = replace(settings, accurate=False), self._solver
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
        epochs = solver.run()
        outcome = outcome_of(solver)
        return outcome._replace(w=outcome.w.clone()), epochs  # The solver goes on with its own.
