"""A solver, run by Lightning."""

import math
import time
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn import Module

from torchlin.batch import Batch
from torchlin.errors import TrainingError
from torchlin.metrics.scored import ScoredRows
from torchlin.solvers import Report, Solver
from torchlin.solvers.outcome import Outcome, centred, outcome_of
from torchlin.solvers.state import State, packed, unpacked
from torchlin.training.module import ClassifierModule

# Curves are measured on at most this many rows and cells.
_CURVE_ROWS, _CURVE_CELLS = 30_000, 1 << 25


class Steps:
    """The loader. The solver holds the rows, so a "batch" is only the number of a step."""

    def __init__(self, module: "SolverModule") -> None:
        self._module = module

    def __iter__(self) -> Iterator[int]:
        yield from self._module.steps()


class SolverModule(ClassifierModule):
    """Lets a solver make the updates. Its checkpoints load as those of a `ClassifierModule`.

    Args:
        validation: rows whose loss is recorded after each epoch.
        patience: if given, stop after this many epochs without a lower validation loss, and keep
            the weights that had the lowest.
        unit: what a weight of 1 in the solver's problem stands for.

    Attributes:
        report: of the latest step.
        history: one record for each epoch.
    """

    report: Report

    def __init__(
        self, solver: Solver, loss: str, validation: Batch | None, patience: int | None, unit: float
    ) -> None:
        problem = solver.problem
        strength, total = problem.penalty.strength, problem.total_weight
        sizes = (problem.intercept, problem.levels, problem.outputs)
        l1_ratio = problem.penalty.l1 / strength if strength else 0.0
        mean_weight = unit * total / len(problem.data)
        factors = None if problem.penalty.uniform else problem.penalty.factors[:, 0].cpu()
        super().__init__(*sizes, loss, strength / total, l1_ratio, mean_weight, penalty_factors=factors)
        self.automatic_optimization = False
        self.solver, self.loss, self.validation = solver, loss, validation
        self.history: list[dict[str, Any]] = []
        self._patience, self._unit = patience, unit
        self._best: tuple[float, int, Tensor, float] | None = None
        self._start = time.perf_counter()
        self._steps, self._pending = 0, range(0)

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning sets 20 attributes a step, and a `Module` is slow to find that they are not its parts."""
        (Module if isinstance(value, Module | Tensor) else object).__setattr__(self, name, value)

    def configure_optimizers(self) -> None:
        return None

    def steps(self) -> range:
        """Those of the next epoch, or the rest of the one that was interrupted."""
        steps, self._pending = self._pending or range(self.solver.begin_epoch()), range(0)
        self._steps = steps.stop
        return steps

    def state_at(self, step: int) -> object:
        """All that is needed to go on exactly from before that step, as `torch.load` reads it safely."""
        where = {"steps": [step, self._steps], "seconds": time.perf_counter() - self._start}
        return packed(
            {"solver": self.solver.state_dict(), "history": self.history, "best": self._best, **where}
        )

    def go_on_from(self, saved: object) -> None:
        state: State = unpacked(saved, self.solver.w.device)
        self.solver.load_state_dict(state["solver"])
        self.history, self._best, self._pending = state["history"], state["best"], range(*state["steps"])
        self._start -= state["seconds"]

    def scored(self, rows: Batch, w: Tensor | None = None) -> ScoredRows:
        """With those of the other ranks. `w` is by default the solver's."""
        problem, w = self.solver.problem, self.solver.w if w is None else w
        scores = problem.scores(rows, w)
        return ScoredRows.concat([ScoredRows.of_batch(rows, scores, self.objective.loss)], problem.world)

    def sample_of(self, rows: Batch) -> Batch:
        """As many of the rows as can be scored often."""
        problem = self.solver.problem
        cells = problem.cells(rows) if problem.machine else rows.cells
        return rows.sample(min(_CURVE_ROWS, max(1000, _CURVE_CELLS * len(rows) // max(cells, 1))))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.model.load_stacked(self.solver.w)
        super().on_save_checkpoint(checkpoint)

    def training_step(self, step: int, index: int) -> None:  # type: ignore[override]
        self.report = self.solver.step(step)

    def on_train_epoch_end(self) -> None:
        solver = self.solver
        solver.end_epoch()
        epoch = len(self.history) + 1
        record = {"epoch": epoch, "objective": solver.objective * self._unit, "gap": solver.gap}
        record["mean_objective"] = solver.objective / solver.problem.total_weight
        if self.validation is not None:
            loss = self.scored(self.validation).mean_loss(self.objective.loss)
            record["validation_loss"] = loss = solver.problem.world.broadcast_object(
                loss
            )  # Ranks may round differently.
            if self._patience:
                self._stop_early(epoch, loss, self._patience)
        self.history.append({**record, "seconds": time.perf_counter() - self._start})
        self.trainer.should_stop = solver.stop_reason is not None

    def _stop_early(self, epoch: int, loss: float, patience: int) -> None:
        if self._best is None or loss < self._best[0]:
            w, objective = self.solver.result()
            self._best = (loss, epoch, w.clone(), objective)
        elif epoch - self._best[1] >= patience and self.solver.stop_reason is None:
            self.solver.stop_reason = f"the validation loss did not improve for {patience} epochs"

    def release(self) -> None:
        """Let go of the rows."""
        del self.solver, self.validation

    def settle(self) -> Outcome:
        """Put the weights to keep into `model`, and set `final_objective`."""
        solver = self.solver
        if self._best is None or self._best[1] == len(self.history):
            outcome = outcome_of(solver)
        else:
            _, epoch, w, objective = self._best
            reason = (
                f"{solver.ending}; kept the weights of epoch {epoch}, which had the lowest validation loss"
            )
            outcome = Outcome(w, objective, False, reason, stopped_early=True, method=solver.method)
            outcome = centred(solver.problem, outcome)
        if not (math.isfinite(outcome.objective) and outcome.w.isfinite().all()):
            raise TrainingError(
                "Training ended with weights that are not finite. Try scale='standard' and a smaller C."
            )
        solver.w, self.final_objective = outcome.w, outcome.objective * self._unit
        return outcome
