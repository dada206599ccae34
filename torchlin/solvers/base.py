"""How the training loop drives a solver."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.runtime.threads import stop_if_abandoned
from torchlin.solvers.problem import Problem
from torchlin.solvers.state import State, Stateful


@dataclass(frozen=True)
class Settings:
    """The user's choices. None leaves a value to the solver."""

    solver: str
    tol: float | None
    max_epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    clip_norm: float
    project: bool
    shuffle: bool
    patience: int
    seed: int
    #: Whether the coefficients matter beyond what `tol` asks of the objective; see `parts.accuracy`.
    accurate: bool = True


def tolerance_of(problem: Problem, settings: Settings) -> float:
    return (1e-3 if problem.loss.nonsmooth else 1e-4) if settings.tol is None else settings.tol


class Report(NamedTuple):
    """What a call of `Solver.step` did."""

    rows: int
    #: How many updates it made, how many of them were clipped, and the sum of their gradients' norms.
    #: The last two are left where they were computed, so that the host need not wait for a GPU.
    updates: int
    clipped: Tensor
    norms: Tensor
    #: Steps that the call made before this one, each with the weights that it left.
    earlier: Sequence[tuple[Tensor, "Report"]] = ()

    @classmethod
    def unclipped(cls, rows: int) -> "Report":
        """Of steps that have no gradient to clip."""
        return cls(rows, 0, torch.zeros(()), torch.zeros(()))


class Solver(Stateful, ABC):
    """Each epoch is `begin_epoch`, as many calls of `step` as that asks for, and `end_epoch`.

    Its state may be saved before any call of `step`.

    Attributes:
        w: the current weights, laid out as the kernels take them.
        objective: its value at the end of the last epoch.
        gap: the estimate of `objective / optimum - 1`, if the solver has one.
        converged: whether that is within `tol`.
        separating: the features that it knows to separate the classes.
        stop_reason: set by `end_epoch` when there is no more to gain.
        gave_up: set by `end_epoch` when another method would finish sooner.
        methods: the standard names of those that have run.
    """

    saved: ClassVar[tuple[str, ...]] = ("w", "objective", "gap", "converged", "separating", "methods")
    w: Tensor
    objective: float
    #: If not, its result may be exchanged for other weights that give the training rows the same scores.
    keeps_its_weights = False

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        self.tol = tolerance_of(problem, settings)
        self.max_epochs = settings.max_epochs or 1000
        self.generator = np.random.default_rng(settings.seed)
        self.separating = np.empty(0, int)
        self.methods: list[str] = []
        self._reopen()

    def _reopen(self) -> None:
        self.gap: float | None = None
        self.stop_reason: str | None = None
        self.converged = self.gave_up = False

    def _ran(self, *methods: str) -> None:
        self.methods = list(dict.fromkeys([*self.methods, *methods]))

    def _note_gap(self, objective: float, lower: float) -> None:
        self.gap = max(objective / lower - 1, 0.0) if lower > 0 else None

    @abstractmethod
    def begin_epoch(self) -> int: ...

    @abstractmethod
    def step(self, index: int) -> Report: ...

    @abstractmethod
    def end_epoch(self) -> None: ...

    def result(self) -> tuple[Tensor, float]:
        """The weights to keep if training ends here, and their objective."""
        return self.w, self.objective

    def warm_start(self, problem: Problem) -> None:
        """Go on to the same rows under a penalty of another strength."""
        self.problem, self.methods = problem, []
        self._reopen()

    @property
    def method(self) -> str:
        return "+".join(self.methods)

    @property
    def ending(self) -> str:
        """Why training ended, once it has."""
        return self.stop_reason or f"reached max_epochs={self.max_epochs}"

    def run_epoch(self) -> None:
        for index in range(self.begin_epoch()):
            self.step(index)
        self.end_epoch()

    def run(self) -> int:
        """Train to the end, outside Lightning, and return the number of epochs."""
        epochs = 0
        while self.stop_reason is None and epochs < self.max_epochs:
            stop_if_abandoned()
            self.run_epoch()
            epochs += 1
        return epochs

    def state_dict(self) -> State:
        return {**super().state_dict(), "generator": json.dumps(self.generator.bit_generator.state)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.generator.bit_generator.state = json.loads(state["generator"])
