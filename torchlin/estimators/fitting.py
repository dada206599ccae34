"""From checked parameters and labelled rows to a trained module."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import train_test_split

from torchlin.batch import UNKNOWN, Batch
from torchlin.card import HOST
from torchlin.columns import Encoder
from torchlin.columns.labelled import Labelled
from torchlin.columns.packing import dealt_places
from torchlin.columns.table import Table
from torchlin.errors import InputError
from torchlin.estimators.parameters import checked_settings, class_factors
from torchlin.estimators.placement import Placement, first_that_fits, for_training
from torchlin.formulas.losses import loss_named
from torchlin.kernels import Backend, Streamed, choose_backend
from torchlin.solvers import SOLVERS, Problem, Settings
from torchlin.training.driver import SolverModule, Steps
from torchlin.training.trainer import fit_quietly

# Up to this many cells times classes, a pass costs less than the Python around it. Such tables are
# solved by torch in float64, which is more exact and has nothing to compile.
_SMALL = 50_000
# L2 and L1 beyond this leave every weight at zero in float32, and would only overflow.
_STRONGEST = 1e25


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


def _complete_spans(encoder: Encoder, data: Batch) -> list[range]:
    """The codes of the columns in which no training row has an unknown level."""
    columns = [column for column in encoder.columns_ if not column.numeric]
    return [
        span
        for index, (column, span) in enumerate(zip(columns, encoder.spans, strict=True))
        if column.knows_every_level or not (data.codes[:, index] == UNKNOWN).any()
    ]


def fit(
    parameters: Mapping[str, Any], loss: str, X: Any, y: Any, sample_weight: Any, validation: Any
) -> dict[str, Any]:
    """Train, and return the estimator's fitted attributes."""
    settings, table = checked_settings(parameters), Table(X)
    placements = for_training(parameters["device"], parameters["backend"], table, settings)

    def attempt(placement: Placement, table: Table) -> dict[str, Any]:
        # After a card has run out of memory, the CPU takes over with whatever back end it has.
        chosen = {**parameters, "backend": "auto"} if placement.device != placements[0].device else parameters
        return _fit_at(placement, chosen, settings, loss, (table, y, sample_weight), validation)

    return first_that_fits(placements, table, attempt)


def _backend_at(placement: Placement, name: str, dtype: torch.dtype) -> Backend:
    backend = choose_backend(name, placement.device, dtype)
    return backend if placement.home == placement.device else Streamed(backend, placement.device)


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

        encoder = Encoder(parameters["columns"], parameters["scale"]).fit(rows.table, rows.weights)
        auto = settings.solver == "auto"
        places = dealt_places(len(rows.targets), np.random.default_rng(settings.seed), home) if auto else None
        data = rows.encode(encoder, factors / unit, places, home)
        backend = parameters["backend"] or "auto"
        small = (
            auto and backend in ("auto", "torch") and (data.cells + len(data)) * (len(totals) - 1) <= _SMALL
        )
        dtype = torch.float64 if small else torch.float32
        problem = Problem(
            data=data.to(home, dtype),
            class_totals=totals * factors / unit,
            peaks=encoder.units()[2],
            levels=encoder.levels,
            spans=_complete_spans(encoder, data),
            loss=loss_named(loss, 1 if len(totals) == 2 else len(totals)),
            l2=strength * (1 - l1_ratio),
            l1=strength * l1_ratio,
            backend=_backend_at(placement, backend, dtype),
        )
        watched = (
            None if held_out is None else held_out.encode(encoder, factors / unit, None, home).to(home, dtype)
        )
        classes = rows.classes
        del rows, held_out, places, data  # Their copies of the input would otherwise last through training.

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
        "module_": module.model,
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
