"""From checked parameters and labelled rows to a trained module."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.model_selection import train_test_split

from torchlin.batch import Batch
from torchlin.card import HOST
from torchlin.columns import Encoder
from torchlin.columns.labelled import Labelled
from torchlin.columns.packing import dealt_places
from torchlin.columns.table import Table
from torchlin.errors import CellError, InputError
from torchlin.estimators.features import Columns
from torchlin.estimators.parameters import checked_settings, class_factors
from torchlin.estimators.placement import Placement, first_that_fits, for_training
from torchlin.formulas.losses import loss_named
from torchlin.solvers import SOLVERS, Problem

# L2 and L1 beyond this leave every weight at zero in float32, and would only overflow.
_STRONGEST = 1e25
_MOST_WEIGHTS = 2**30

T = TypeVar("T")


class Posed:
    """Training rows as a solver's problem, with all that was learned on the way. The rows are not kept.

    Args:
        kind: what the model is linear in.

    Attributes:
        unit: what a weight of 1 in the problem stands for.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        loss: str,
        kind: type[Columns],
        placement: Placement,
        rows: Labelled,
    ) -> None:
        self.classes, self.placement, settings = rows.classes, placement, checked_settings(parameters)
        totals = rows.class_totals()
        factors = class_factors(parameters["class_weight"], rows.classes, totals)
        self._total = float(totals @ factors)
        # Weights are brought near 1, so that none overflows float32. A power of two changes no digit.
        self.unit = 2.0 ** round(math.log2(self._total / len(rows.targets)))
        self._factors = factors / self.unit

        self.encoder = encoder = Encoder(parameters["columns"], parameters["scale"], parameters["bins"])
        encoder.fit(rows.table, rows.weights)
        if len(totals) > 2 and (weights := (encoder.numbers + encoder.levels) * len(totals)) > _MOST_WEIGHTS:
            raise InputError(
                f"{len(totals):,} classes and these columns make {weights:,} weights; the limit is "
                f"{_MOST_WEIGHTS:,}. Use fewer buckets, or pool rare levels."
            )
        auto, home = settings.solver == "auto", placement.home
        places = dealt_places(len(rows.targets), np.random.default_rng(settings.seed), home) if auto else None
        data = rows.encode(encoder, self._factors, places, home)
        self.features = kind(parameters, placement, encoder, data, factors, settings.seed)
        l2, l1 = self.penalty(parameters)
        self.problem = Problem(
            **self.features.fields(data),
            class_totals=totals * self._factors,
            loss=loss_named(loss, 1 if len(totals) == 2 else len(totals)),
            l2=l2,
            l1=l1,
        )
        self.settings = (
            replace(settings, tol=self.features.default_tol()) if auto and settings.tol is None else settings
        )

    def penalty(self, parameters: Mapping[str, Any]) -> tuple[float, float]:
        """The problem's `l2` and `l1` for these values of `C`, `alpha` and `l1_ratio`."""
        alpha, l1_ratio = parameters["alpha"], float(parameters["l1_ratio"])
        strength = min(
            float(1 / parameters["C"] if alpha is None else alpha * self._total) / self.unit, _STRONGEST
        )
        return strength * (1 - l1_ratio), strength * l1_ratio

    def rows(self, other: Labelled) -> Batch:
        """Further rows, as the problem's back end takes them."""
        return self.features.rows(other.encode(self.encoder, self._factors, None, self.placement.home))

    def attributes(self) -> dict[str, Any]:
        """Those of a fitted estimator that do not depend on the solve."""
        where = {"backend_": self.problem.backend.name, "device_": str(self.placement.device)}
        return {
            "classes_": self.classes,
            "encoder_": self.encoder,
            "metadata_": {},
            "run_dir_": None,
            **where,
        }


def placed(
    parameters: Mapping[str, Any],
    kind: type[Columns],
    table: Table,
    work: Callable[[Mapping[str, Any], Placement, Table], T],
) -> T:
    """Do the work at the best placement that has room for it."""
    settings, cells = checked_settings(parameters), kind.cells(parameters, table)
    placements = for_training(parameters["device"], parameters["backend"], table, cells, settings)

    def attempt(placement: Placement, table: Table) -> T:
        # After a card has run out of memory, the CPU takes over with whatever back end it has.
        moved = placement.device != placements[0].device
        return work({**parameters, "backend": "auto"} if moved else parameters, placement, table)

    return first_that_fits(placements, table, attempt)


def _split(rows: Labelled, fraction: float, seed: int) -> tuple[Labelled, Labelled]:
    try:
        parts = train_test_split(
            np.arange(len(rows.targets)),
            test_size=fraction,
            stratify=rows.targets.cpu().numpy(),
            random_state=seed,
        )
    except ValueError as error:
        raise InputError(
            f"early_stopping cannot hold out rows of every class; pass validation=(X, y). {error}"
        ) from None
    train, validation = (rows.take(np.sort(part)) for part in parts)
    if not train.class_totals().all():
        raise InputError(f"validation_fraction={fraction} leaves a class with no training rows.")
    return train, validation


def fit(
    parameters: Mapping[str, Any],
    loss: str,
    kind: type[Columns],
    table: Table,
    labels: tuple[Any, Any],
    validation: Any,
) -> dict[str, Any]:
    """Train on the table with its labels and weights, and return the estimator's fitted attributes."""
    from torchlin.training.driver import SolverModule, Steps  # Lightning is slow to import.
    from torchlin.training.trainer import fit_quietly

    def fit_at(parameters: Mapping[str, Any], placement: Placement, table: Table) -> dict[str, Any]:
        rows = Labelled.of(table.fresh(), *labels)
        rows.require_two_classes()
        held_out = (
            None
            if validation is None
            else Labelled.held_out(validation, rows.classes, placement.home != HOST)
        )
        if held_out is None and parameters["early_stopping"]:
            rows, held_out = _split(
                rows, parameters["validation_fraction"], checked_settings(parameters).seed
            )
        with ExitStack() as stack:
            log, run_dir, callbacks = _callbacks(stack, {**parameters, "loss": loss}, rows.classes)
            posed = Posed(parameters, loss, kind, placement, rows)
            try:
                watched = None if held_out is None else posed.rows(held_out)
            except CellError as error:
                error.held_out = validation is not None
                raise
            del rows, held_out  # Their copies of the input would otherwise last through training.

            solver = SOLVERS[posed.settings.solver](posed.problem, posed.settings)
            patience = posed.settings.patience if parameters["early_stopping"] else None
            module = SolverModule(solver, loss, watched, patience, posed.unit)
            # Lightning's objects refer to each other, and would keep the rows until the next garbage
            # collection.
            stack.callback(module.release)
            fit_quietly(module, Steps(module), solver.max_epochs, callbacks)
            module.settle()
            if log:
                log.finish(module)
        return {
            **posed.attributes(),
            "module_": posed.features.module(module.model),
            "objective_": module.final_objective,
            "converged_": solver.converged,
            "stop_reason_": module.stop_reason,
            "n_iter_": len(module.history),
            "history_": module.history,
            "run_dir_": run_dir,
        }

    return placed(parameters, kind, table, fit_at)


def _callbacks(
    stack: ExitStack, parameters: Mapping[str, Any], classes: np.ndarray
) -> tuple[Any, Any, list[Any]]:
    """The run's log and its folder, if there is to be one; and all callbacks, entered on the stack."""
    callbacks: list[Any] = []
    log = run_dir = None
    if parameters["log_dir"] is not None:
        from torchlin.training.run_log import RunLog, new_run_folder

        run_dir = new_run_folder(parameters["log_dir"])
        shown = {
            name: value for name, value in parameters.items() if name not in ("columns", "log_dir", "verbose")
        }
        log = RunLog(run_dir, shown, classes.tolist())
        callbacks.append(stack.enter_context(log))
    if parameters["verbose"]:
        from torchlin.training.progress import ProgressBar

        callbacks.append(stack.enter_context(ProgressBar()))
    return log, run_dir, callbacks
