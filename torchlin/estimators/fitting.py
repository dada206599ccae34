"""From checked parameters and labelled rows to a trained module."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from torchlin.card import HOST
from torchlin.columns import Encoder
from torchlin.columns.labelled import Labelled
from torchlin.columns.packing import dealt_places
from torchlin.columns.table import Table, as_table
from torchlin.errors import CellError, InputError
from torchlin.estimators.features import Columns, KernelFeatures, component_count
from torchlin.estimators.parameters import checked_settings, class_factors
from torchlin.estimators.placement import Placement, first_that_fits, for_training
from torchlin.formulas.losses import loss_named
from torchlin.solvers import SOLVERS, Problem, Settings
from torchlin.training.driver import SolverModule, Steps
from torchlin.training.trainer import fit_quietly

# L2 and L1 beyond this leave every weight at zero in float32, and would only overflow.
_STRONGEST = 1e25
_MOST_WEIGHTS = 2**30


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


def _check_size(encoder: Encoder, classes: int) -> None:
    if classes > 2 and (weights := (encoder.numbers + encoder.levels) * classes) > _MOST_WEIGHTS:
        raise InputError(
            f"{classes:,} classes and these columns make {weights:,} weights; the limit is "
            f"{_MOST_WEIGHTS:,}. "
            "Use fewer buckets, or pool rare levels."
        )


def fit(
    parameters: Mapping[str, Any], loss: str, X: Any, y: Any, sample_weight: Any, validation: Any
) -> dict[str, Any]:
    """Train, and return the estimator's fitted attributes."""
    settings, table = checked_settings(parameters), as_table(X)
    cells = table.cells
    if "feature_map" in parameters:
        cells = max(
            cells, table.rows * min(component_count(parameters["n_components"], table.rows), table.rows)
        )
    placements = for_training(parameters["device"], parameters["backend"], table, cells, settings)

    def attempt(placement: Placement, table: Table) -> dict[str, Any]:
        # After a card has run out of memory, the CPU takes over with whatever back end it has.
        chosen = {**parameters, "backend": "auto"} if placement.device != placements[0].device else parameters
        return _fit_at(placement, chosen, settings, loss, (table, y, sample_weight), validation)

    return first_that_fits(placements, table, attempt)


def _fit_at(
    placement: Placement,
    parameters: Mapping[str, Any],
    settings: Settings,
    loss: str,
    labelled: tuple[Table, Any, Any],
    validation: Any,
) -> dict[str, Any]:
    home = placement.home
    rows = Labelled.of(labelled[0].fresh(), *labelled[1:])
    rows.require_two_classes()
    held_out = None if validation is None else Labelled.held_out(validation, rows.classes, home != HOST)
    if held_out is None and parameters["early_stopping"]:
        rows, held_out = _split(rows, parameters["validation_fraction"], settings.seed)
    totals = rows.class_totals()
    factors = class_factors(parameters["class_weight"], rows.classes, totals)
    # Weights are brought near 1, so that none overflows float32. A power of two changes no digit.
    unit = 2.0 ** round(math.log2(totals @ factors / len(rows.targets)))
    alpha, l1_ratio = parameters["alpha"], float(parameters["l1_ratio"])
    strength = min(
        float(1 / parameters["C"] if alpha is None else alpha * (totals @ factors)) / unit, _STRONGEST
    )

    with ExitStack() as stack:
        callbacks: list[Any] = []
        log = run_dir = None
        if parameters["log_dir"] is not None:
            from torchlin.training.run_log import RunLog, new_run_folder

            run_dir = new_run_folder(parameters["log_dir"])
            shown = {
                name: value
                for name, value in parameters.items()
                if name not in ("columns", "log_dir", "verbose")
            }
            log = RunLog(run_dir, {**shown, "loss": loss}, rows.classes.tolist())
            callbacks.append(stack.enter_context(log))
        if parameters["verbose"]:
            from torchlin.training.progress import ProgressBar

            callbacks.append(stack.enter_context(ProgressBar()))

        encoder = Encoder(parameters["columns"], parameters["scale"], parameters["bins"])
        encoder.fit(rows.table, rows.weights)
        _check_size(encoder, len(totals))
        auto = settings.solver == "auto"
        places = dealt_places(len(rows.targets), np.random.default_rng(settings.seed), home) if auto else None
        data = rows.encode(encoder, factors / unit, places, home)
        kind = KernelFeatures if "feature_map" in parameters else Columns
        features = kind(parameters, placement, encoder, data, factors, settings.seed)
        problem = Problem(
            **features.fields(data),
            class_totals=totals * factors / unit,
            loss=loss_named(loss, 1 if len(totals) == 2 else len(totals)),
            l2=strength * (1 - l1_ratio),
            l1=strength * l1_ratio,
        )
        try:
            watched = (
                None
                if held_out is None
                else features.rows(held_out.encode(encoder, factors / unit, None, home))
            )
        except CellError as error:
            error.held_out = validation is not None
            raise
        classes = rows.classes
        del rows, held_out, places, data  # Their copies of the input would otherwise last through training.

        if auto and settings.tol is None:
            settings = replace(settings, tol=features.default_tol())
        solver = SOLVERS[settings.solver](problem, settings)
        module = SolverModule(
            solver, loss, watched, settings.patience if parameters["early_stopping"] else None, unit
        )
        # Lightning's objects refer to each other, and would keep the rows until the next garbage collection.
        stack.callback(module.release)
        fit_quietly(module, Steps(module), solver.max_epochs, callbacks)
        module.settle()
        if log:
            log.finish(module)
    return {
        "classes_": classes,
        "encoder_": encoder,
        "module_": features.module(module.model),
        "objective_": module.final_objective,
        "converged_": solver.converged,
        "stop_reason_": module.stop_reason,
        "n_iter_": len(module.history),
        "history_": module.history,
        "backend_": problem.backend.name,
        "device_": str(placement.device),
        "metadata_": {},
        "run_dir_": run_dir,
    }
