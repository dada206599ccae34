"""Update rules and when to stop them. They reach the rows only through a `Backend`."""

from torchlin.solvers.auto import AutoSolver
from torchlin.solvers.base import Problem, Report, Settings, Solver
from torchlin.solvers.textbook import TextbookSolver

__all__ = ["SOLVERS", "AutoSolver", "Problem", "Report", "Settings", "Solver", "TextbookSolver"]

SOLVERS: dict[str, type[Solver]] = {
    "auto": AutoSolver,
    "sgd": TextbookSolver,
    "adagrad": TextbookSolver,
    "pegasos": TextbookSolver,
}
