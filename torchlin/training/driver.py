"""A solver, run by Lightning."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import Module

from torchlin.batch import Batch
from torchlin.errors import TrainingError
from torchlin.metrics.scored import ScoredRows
from torchlin.solvers import Report, Solver
from torchlin.solvers.outcome import Outcome, centred, outcome_of
from torchlin.solvers.state import State, packed, unpacked

if TYPE_CHECKING:
    from torchlin.fitting.snapshots import Snapshots

# Curves are measured on at most this many rows and cells.
_CURVE_ROWS, _CURVE_CELLS = 30_000, 1 << 25


class Steps:
    """The loader. The solver holds the rows, so a "batch" is only the number of a step."""

    def __init__(self, module: "SolverModule") -> None:
        self._module = module

    def __iter__(self) -> Iterator[int]:
        yield from self._module.steps()


class SolverModule(LightningModule):
    """Lets a solver make the updates. Its checkpoints load as those of a `ClassifierModule`.

    Args:
        validation: rows whose loss is recorded after each epoch.
        patience: if given, stop after this many epochs without a lower validation loss, and keep
            the weights that had the lowest.
        snapshots: what makes a model of the solver's weights, if a checkpoint may be written.

    Attributes:
        report: of the latest step.
        history: one record for each epoch.
    """

    report: Report

    def __init__(
        self,
        solver: Solver,
        loss: str,
        validation: Batch | None,
        patience: int | None,
        snapshots: "Snapshots | None",
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.solver, self.loss, self.validation = solver, loss, validation
        self.history: list[dict[str, Any]] = []
        self._patience, self._snapshots = patience, snapshots
        self._best: tuple[float, int, Tensor, float] | None = None
        self._start = time.perf_counter()
        self._pending, self._whole_epochs = range(0), False

    def __setattr__(self, name: str, value: object) -> None:
        """Lightning sets 20 attributes a step, and a `Module` is slow to find that they are not its parts."""
        if isinstance(value, Module | Tensor):
            Module.__setattr__(self, name, value)
        else:
            object.__setattr__(self, name, value)

    def configure_optimizers(self) -> None:
        return None

    def loader(self, whole_epochs: bool) -> Iterable[int]:
        """With `whole_epochs`, each of Lightning's steps is one of the solver's epochs. That costs least."""
        self._whole_epochs = whole_epochs
        return range(self.solver.max_epochs) if whole_epochs else Steps(self)

    def steps(self) -> range:
        """Those of the epoch at hand, or the rest of the one that was interrupted."""
        self._pending = self._pending or range(self.solver.begin_epoch())
        return self._pending

    def state_at(self, step: int) -> object:
        """All that is needed to go on exactly from before that step, as `torch.load` reads it safely."""
        where = {"steps": [step, self._pending.stop], "seconds": time.perf_counter() - self._start}
        return packed(self._state() | where)

    def _state(self) -> State:
        return {"solver": self.solver.state_dict(), "history": self.history, "best": self._best}

    def go_on_from(self, saved: object) -> None:
        self._load(unpacked(saved, self.solver.w.device))

    def _load(self, state: State) -> None:
        self.solver.load_state_dict(state["solver"])
        self.history, self._best, self._pending = state["history"], state["best"], range(*state["steps"])
        self._start -= state["seconds"]

    def scored(self, rows: Batch, w: Tensor | None = None) -> ScoredRows:
        """With those of the other ranks. `w` is by default the solver's."""
        problem, w = self.solver.problem, self.solver.w if w is None else w
        scores = problem.scores(rows, w)
        return ScoredRows.concat([ScoredRows.of_batch(rows, scores, self.loss)], problem.world)

    def sample_of(self, rows: Batch) -> Batch:
        """As many of the rows as can be scored often."""
        problem = self.solver.problem
        cells = problem.cells(rows) if problem.machine else rows.cells
        return rows.sample(min(_CURVE_ROWS, max(1000, _CURVE_CELLS * len(rows) // max(cells, 1))))

    def on_save_checkpoint(self, checkpoint: dict[str, object]) -> None:
        assert self._snapshots
        checkpoint.update(self._snapshots.checkpoint(self.solver.w, len(self.history)))

    def training_step(self, step: int, index: int) -> None:
        for number in self.steps() if self._whole_epochs else [step]:
            self.report = self.solver.step(number)

    def on_train_batch_end(self, outputs: object, step: int, index: int) -> None:
        """An epoch ends here, so that every callback's `on_train_epoch_end` finds it done."""
        if self._whole_epochs or step == self._pending[-1]:
            self._pending = range(0)
            self.solver.end_epoch()
            self._record_epoch(None if self.validation is None else self.scored(self.validation))
            self.trainer.should_stop |= self.solver.stop_reason is not None

    def _record_epoch(self, validation: ScoredRows | None) -> None:
        solver, problem, epoch = self.solver, self.solver.problem, len(self.history) + 1
        record = {"epoch": epoch, "objective": solver.objective * problem.unit, "gap": solver.gap}
        record["mean_objective"] = solver.objective / problem.total_weight
        if validation is not None:  # Ranks may round differently.
            record["validation_loss"] = loss = problem.world.broadcast_object(validation.mean_loss(self.loss))
            if self._patience:
                self._stop_early(epoch, loss, self._patience)
        self.history.append({**record, "seconds": time.perf_counter() - self._start})

    def _stop_early(self, epoch: int, loss: float, patience: int) -> None:
        if self._best is None or loss < self._best[0]:
            w, objective = self.solver.result()
            self._best = (loss, epoch, w.clone(), objective)
        elif epoch - self._best[1] >= patience and self.solver.stop_reason is None:
            self.solver.stop_reason = f"the validation loss did not improve for {patience} epochs"

    def release(self) -> None:
        """Let go of the rows."""
        del self.solver, self.validation, self._snapshots

    def settle(self) -> Outcome:
        """Give the solver the weights to keep, and set `final_objective`."""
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
        solver.w, self.final_objective = outcome.w, outcome.objective * solver.problem.unit
        return outcome
