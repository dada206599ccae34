"""`solver="auto"`: coordinate steps where they suit and while they pay, and otherwise `AutoSolver`."""

from torch import Tensor

from torchlin.solvers.auto import AutoSolver, default_tol
from torchlin.solvers.base import Problem, Report, Settings, Solver
from torchlin.solvers.coordinates import Coordinates


def default_solver(problem: Problem, settings: Settings) -> Solver:
    suited = settings.batch_size is None and Coordinates.suit(problem)
    return CoordinateSolver(problem, settings) if suited else AutoSolver(problem, settings)


class CoordinateSolver(Solver):
    """Its steps have no gradient, so nothing is clipped, and its gap is a duality gap."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.tol, self.max_epochs = default_tol(problem, settings), settings.max_epochs or 1000
        self.w, self.objective = problem.best_constant()
        self._coordinates, self._lower = Coordinates(problem, self.generator), 0.0
        self._successor: AutoSolver | None = None

    def begin_epoch(self) -> int:
        return self._successor.begin_epoch() if self._successor else 1

    def step(self, index: int) -> Report:
        if self._successor:
            report = self._successor.step(index)
            self.w = self._successor.w
            return report
        w, objective, lower, visited = self._coordinates.advance()
        self._lower = max(self._lower, lower)
        if objective < self.objective:
            self.w, self.objective = w, objective
        return Report(visited, 0, w.new_zeros(()), w.new_zeros(()))

    def end_epoch(self) -> None:
        if own := self._successor:
            own.end_epoch()
            self.w, self.objective, self.gap, self.converged, self.stop_reason = (
                own.w,
                own.objective,
                own.gap,
                own.converged,
                own.stop_reason,
            )
            return
        self.gap = max(self.objective / self._lower - 1, 0.0) if self._lower > 0 else None
        if self.objective <= (1 + self.tol) * self._lower:
            self.converged, self.stop_reason = True, f"the duality gap fell below {self.tol:g}"
        elif not self._coordinates.pays(self.tol):
            self._successor = AutoSolver(self.problem, self.settings)
            self._successor.start_at(self.w, self._coordinates.slopes())

    def result(self) -> tuple[Tensor, float]:
        return self._successor.result() if self._successor else super().result()
