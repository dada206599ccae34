"""What the methods share that beat the general one on some problems, and may give up."""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from torchlin.objective.updates import clip_factor
from torchlin.solvers.base import Report, Settings, Solver
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.stopping import fell_below
from torchlin.solvers.problem import Problem


class Progress(NamedTuple):
    """What an iteration reached."""

    w: Tensor
    report: Report
    objective: float = math.inf
    #: A guess at the optimum, from below. If it is within `tol` of the objective, it must be sure.
    lower: float = 0.0
    #: Whether the coefficients are as near the optimum's as `accuracy` asks.
    accurate: bool = True
    #: Whether `lower` is a value of the dual objective.
    proved: bool = True


class SpecialisedSolver(Solver):
    """An epoch is one call of `step`, which makes a few iterations."""

    saved = (
        *Solver.saved,
        "iterations",
    )
    name: ClassVar[str]
    #: Lightning takes about as long over an epoch as a cheap iteration does.
    iterations_in_an_epoch = 1

    @staticmethod
    @abstractmethod
    def cost(problem: Problem, costs: Costs) -> float:
        """One of `costs`; or infinity, if it cannot solve the problem."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.w, self.objective = problem.best_constant()
        self.iterations, self._stuck = 0, False
        self.costs = Costs(problem, settings.accurate)

    @abstractmethod
    def _iterate(self) -> Progress:
        """One iteration. It sets `_stuck` if there can be no other."""

    @abstractmethod
    def _pays(self) -> bool:
        """Whether to go on."""

    def handover(self) -> tuple[Tensor | None, int]:
        """For the general method: any (rows, outputs) derivatives to centre the hinge's smoothing on; and the
        passes that a fuller preconditioner would have spared."""
        return None, 0

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        self.objective, self.iterations, self._stuck = math.inf, 0, False
        self.costs = Costs(problem, self.settings.accurate)

    def begin_epoch(self) -> int:
        return 1

    def step(self, index: int) -> Report:
        trail: list[tuple[Tensor, Report]] = []
        while True:
            self._last = last = self._iterate()
            self.iterations += 1
            close = last.objective <= (1 + self.tol) * last.lower
            ended = self.iterations > 0 and self.iterations % self.iterations_in_an_epoch == 0
            if self._stuck or ended or (close and last.accurate):
                break
            trail.append((last.w, last.report))
        self._note_gap(last.objective, last.lower)
        # The last steps mend the coefficients by less than the objective can show.
        if last.objective < self.objective or close:
            self.w, self.objective = last.w.contiguous(), last.objective
        return last.report._replace(earlier=trail)

    def end_epoch(self) -> None:
        self._ran(self.name)
        self.converged = self.gap is not None and self.gap < self.tol
        if self.converged and self._last.accurate:
            self.stop_reason = fell_below(self.tol, self._last.proved and not self.problem.penalty.nonsmooth)
        else:
            self.gave_up = self._stuck or not self._pays()

    def _clip(self, norm: float, rows: int) -> tuple[float, Report]:
        """The factor that clips a step, from the norm of so many rows' loss gradient in `clipping_units`."""
        mean = torch.tensor(
            norm * len(self.problem.data) / rows / self.problem.total_weight, dtype=torch.float64
        )
        factor = clip_factor(mean, self.settings.clip_norm)
        return float(factor), Report(rows, 1, factor < 1, mean)
