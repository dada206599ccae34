"""A solver's run under the caller's own callbacks and loggers."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
from lightning.pytorch import Callback, callbacks
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.loggers import Logger

from torchlin.batch import Batch
from torchlin.errors import InputError
from torchlin.metrics.scored import ScoredRows
from torchlin.solvers.outcome import Outcome
from torchlin.solvers.state import State
from torchlin.training.driver import SolverModule

if TYPE_CHECKING:
    from torchlin.model.fitted import Model

# They change parameters, gradients or the optimiser, and a solver keeps all of those to itself.
_FOR_AUTOGRAD = (
    callbacks.BaseFinetuning,
    callbacks.BatchSizeFinder,
    callbacks.GradientAccumulationScheduler,
    callbacks.LearningRateFinder,
    callbacks.ModelPruning,
    callbacks.StochasticWeightAveraging,
    callbacks.WeightAveraging,
)


def _listed[T](given: T | Iterable[T] | None, kind: type[T], name: str) -> list[T]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    found = list(cast(Iterable[T], given)) if several else [cast(T, given)] if given else []
    for each in found:
        if not isinstance(each, kind):
            raise InputError(f"{name} takes instances of lightning.pytorch's {kind.__name__}, not {each!r}.")
    return found


def checked_callbacks(given: Callback | Iterable[Callback] | None) -> list[Callback]:
    found = _listed(given, Callback, "callbacks")
    for callback in found:
        if isinstance(callback, _FOR_AUTOGRAD):
            raise InputError(
                f"{type(callback).__name__} works on an optimiser or its parameters, and a solver has "
                "neither. Use it in your own Trainer, with a ClassifierModule."
            )
    return found


def checked_loggers(given: Logger | Iterable[Logger] | bool | None) -> list[Logger] | bool:
    """True stands for Lightning's default."""
    return given if isinstance(given, bool) else _listed(given, Logger, "logger")  # type: ignore[type-abstract]


class ObservedModule(SolverModule):
    """The `pl_module` that callbacks are given. It logs each epoch's metrics, and heeds `should_stop`."""

    def observe(self, given: list[Callback], parameters: Mapping[str, object]) -> None:
        """Call this before `go_on_from`. `parameters` are for the loggers."""
        self._callbacks, self._callback_states = given, cast(State, {})
        plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in parameters.items()}
        self.save_hyperparameters(
            {name: x if type(x) in (bool, int, float, str) else str(x) for name, x in plain.items()}
        )

    def current_model(self) -> "Model":
        """The weights as they stand, with `predict` and `decision_function`."""
        assert self._snapshots
        return self._snapshots.model(self.solver.w.clone())

    @cached_property
    def _sample(self) -> Batch:
        return self.sample_of(self.solver.problem.data)

    def _state(self) -> State:
        return super()._state() | {
            "callbacks": {each.state_key: each.state_dict() for each in self._callbacks}
        }

    def _load(self, state: State) -> None:
        super()._load(state)
        self._callback_states = state.get("callbacks", {})

    def setup(self, stage: str) -> None:
        """As in Lightning, callbacks take up their states after their own `setup`."""
        for callback in self._callbacks:
            if state := self._callback_states.get(callback.state_key):
                callback.load_state_dict(state)

    def on_fit_start(self) -> None:
        self.trainer.limit_val_batches = 0 if self.validation is None else 1.0
        self.on_train_epoch_start()

    def on_train_epoch_start(self) -> None:
        """Part of an epoch leaves no weights that the solver has checked, so a stop waits for its end."""
        self.trainer.fit_loop.min_epochs = self.current_epoch + 1

    def training_step(self, step: int, index: int) -> None:
        super().training_step(step, index)
        # Lightning counts `global_step` by its stand-in for an optimiser, and saves nothing until that moves.
        cast(LightningOptimizer, self.optimizers()).step()

    def _record_epoch(self, validation: ScoredRows | None) -> None:
        super()._record_epoch(validation)
        record = self.history[-1]
        metrics = self._metrics("train", self.scored(self._sample))
        metrics["train/objective"] = record["mean_objective"]
        if record["gap"] is not None and math.isfinite(record["gap"]):
            metrics["solver/estimated_gap"] = record["gap"]
        self.log_dict(metrics, on_step=False, on_epoch=True, batch_size=1)
        self._validated = {} if validation is None else self._metrics("validation", validation)

    def _metrics(self, split: str, rows: ScoredRows) -> dict[str, float]:
        metrics = self.solver.problem.world.broadcast_object(rows.logged_metrics(self.loss))
        return {f"{split}/{name}": value for name, value in metrics.items()}

    def val_dataloader(self) -> range:
        return range(1)

    def validation_step(self, step: int, index: int) -> None:
        self.log_dict(self._validated, batch_size=1, prog_bar=True)

    def on_train_epoch_end(self) -> None:
        stopping = self.trainer.should_stop or self.solver.stop_reason is not None
        self.trainer.should_stop = self.solver.problem.world.any(stopping)

    def settle(self) -> Outcome:
        solver = self.solver
        if solver.stop_reason is not None or not self.trainer.should_stop:
            return super().settle()
        solver.stop_reason = f"a callback stopped training after epoch {len(self.history)}"
        outcome = super().settle()
        return outcome._replace(stopped_early=not outcome.converged)

    def release(self) -> None:
        vars(self).pop("_sample", None)
        super().release()
