"""Which solver a problem gets."""

from torchlin.solvers.auto import AutoSolver
from torchlin.solvers.base import Settings, Solver
from torchlin.solvers.constrained.solver import ConstrainedSolver
from torchlin.solvers.problem import Problem
from torchlin.solvers.sequential import SequentialSolver
from torchlin.solvers.sgd import SGDSolver
from torchlin.solvers.smo.solvers import KERNEL_SOLVERS

#: By the value of `solver=`.
SOLVERS: dict[str, type[Solver]] = {
    "auto": AutoSolver,
    "sgd": SGDSolver,
    "adagrad": SGDSolver,
    "pegasos": SGDSolver,
}


def solver_for(problem: Problem, settings: Settings) -> Solver:
    if problem.machine:
        return KERNEL_SOLVERS[problem.machine.kind](problem, settings)
    if problem.penalty.constraints:
        return ConstrainedSolver(problem, settings)
    return (SequentialSolver if problem.prior else SOLVERS[settings.solver])(problem, settings)
