"""`solver="auto"`: the method that is expected to be fastest, and a sturdier one if that gives up."""

import math
from collections.abc import Sequence

from torch import Tensor

from torchlin.kernels import Streamed
from torchlin.solvers.base import Report, Settings, Solver
from torchlin.solvers.dual_cd import OneVsRestDescent, SoftmaxDescent
from torchlin.solvers.interior_point import InteriorPoint
from torchlin.solvers.lbfgs import LBFGS
from torchlin.solvers.newton_cholesky import NewtonCholesky
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.kernel_sketch import KernelSketcher
from torchlin.solvers.parts.sketch import Sketcher
from torchlin.solvers.problem import Problem
from torchlin.solvers.prox_newton import ProximalNewton
from torchlin.solvers.specialised import SpecialisedSolver
from torchlin.solvers.state import State
from torchlin.solvers.svrg_newton import SVRGNewton

SPECIALISED: tuple[type[SpecialisedSolver], ...] = (
    NewtonCholesky,
    OneVsRestDescent,
    SoftmaxDescent,
    ProximalNewton,
    LBFGS,
)


def _cheapest(
    problem: Problem, settings: Settings, among: Sequence[type[SpecialisedSolver]]
) -> type[SpecialisedSolver] | None:
    """None stands for the general method."""
    on_gpu = problem.data.numbers.is_cuda or isinstance(problem.backend, Streamed)
    if not problem.is_plain or on_gpu or settings.batch_size is not None:
        return None
    costs = Costs(problem, settings.accurate)
    estimates = {method: method.cost(problem, costs) for method in among}
    best = min(estimates, key=estimates.__getitem__, default=None)
    return best if best and estimates[best] < costs.general else None


def suits_newton(problem: Problem, settings: Settings) -> bool:
    """Whether `NewtonCholesky` is expected to be the fastest."""
    ordinary = settings.solver == "auto" and not problem.penalty.constraints
    return ordinary and _cheapest(problem, settings, SPECIALISED) is NewtonCholesky


def _first_method(problem: Problem, settings: Settings) -> Solver:
    if method := _cheapest(problem, settings, SPECIALISED):
        return method(problem, settings)
    return SVRGNewton(problem, settings, KernelSketcher if problem.components else Sketcher)


class AutoSolver(Solver):
    """A method that gives up hands over to a later one of `LBFGS`, `SVRGNewton` and `InteriorPoint`."""

    def __init__(self, problem: Problem, settings: Settings, first: Solver | None = None) -> None:
        super().__init__(problem, settings)
        self._chain = [first or _first_method(problem, settings)]
        self._follow()

    def _follow(self) -> None:
        method = self._chain[-1]
        self.w, self.objective, self.gap = method.w, method.objective, method.gap
        self.converged, self.stop_reason = method.converged, method.stop_reason
        self._ran(*method.methods)

    def _add_successor(self) -> LBFGS | SVRGNewton | InteriorPoint:
        last = self._chain[-1]
        # Where Newton steps have failed, so would L-BFGS.
        among = [] if isinstance(last, LBFGS | NewtonCholesky) else [LBFGS]
        cheapest = LBFGS if _cheapest(self.problem, self.settings, among) else SVRGNewton
        kind = InteriorPoint if isinstance(last, SVRGNewton) else cheapest
        self._chain.append(successor := kind(self.problem, self.settings))
        return successor

    def begin_epoch(self) -> int:
        return self._chain[-1].begin_epoch()

    def step(self, index: int) -> Report:
        report = self._chain[-1].step(index)
        self.w = self._chain[-1].w
        return report

    def end_epoch(self) -> None:
        method = self._chain[-1]
        method.end_epoch()
        self._follow()
        if method.gave_up:
            self._add_successor().take_over(method)

    def result(self) -> tuple[Tensor, float]:
        return self._chain[-1].result()

    def warm_start(self, problem: Problem) -> None:
        """A specialised method that has given up is not tried again, as a weaker penalty is harder."""
        super().warm_start(problem)
        if isinstance(self._chain[-1], InteriorPoint):  # It cannot start from an earlier optimum.
            self._chain.pop()
        method = self._chain[-1]
        if isinstance(method, SpecialisedSolver) and method.cost(problem, method.costs) == math.inf:
            self._add_successor().take_over(method)
        else:
            method.warm_start(problem)

    def state_dict(self) -> State:
        return {**super().state_dict(), "chain": len(self._chain), "last": self._chain[-1].state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        while len(self._chain) < state["chain"]:
            self._add_successor()
        self._chain[-1].load_state_dict(state["last"])
