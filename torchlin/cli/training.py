"""`torchlin train`."""

import time
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from torchlin.cli import report, terminal
from torchlin.cli.config import save_config
from torchlin.cli.flags import DatasetName, TrainFlags
from torchlin.cli.inputs import check_input, naming_lines
from torchlin.cli.loading import describe, load
from torchlin.cli.outputs import check_output, make_log_dir
from torchlin.cli.parameters import defaults_used, make_estimator
from torchlin.data.builtin import dataset_files
from torchlin.data.examples import Examples
from torchlin.data.labels import Label
from torchlin.errors import InputError

# Repeating a run should neither replace its model nor change how results are printed.
NOT_RECORDED = ("config", "out", "json", "verbose")


def run_train(flags: TrainFlags) -> None:
    check_input(flags)
    if flags.data is None and flags.dataset is None:
        flags = replace(flags, dataset=DatasetName("breast-cancer"))
    fraction, validation_file = _validation(flags)
    if flags.out:
        check_output(
            flags.out, [flags.data, flags.test, validation_file, flags.config, *dataset_files(flags.dataset)]
        )
    make_log_dir(flags.log_dir)

    loaded = load(flags, flags.seed, fraction, validation_file, flags.test)
    prepared, splits = loaded.prepared, loaded.splits
    for flag, given in (("--early-stopping", flags.early_stopping), ("--probability", flags.probability)):
        if given and "validation" not in splits and (flags.group or flags.time):
            raise InputError(f"With --group or --time, {flag} needs validation rows. See --validation.")
    terminal.note(f"Training on {describe(loaded)}.")
    estimator = make_estimator(flags, flags.model, prepared.classes, loaded.columns)
    estimator.set_params(log_dir=str(flags.log_dir), verbose=flags.verbose)
    seconds = _fit(estimator, splits, prepared.classes)
    estimator.metadata_.update(prepared.recipe.to_metadata())
    measured = report.measure(estimator, splits)
    path = _save(estimator, flags, validation_file or fraction)

    outcome = "Converged" if estimator.converged_ else "Not converged"
    report.show(
        {
            "model": str(path),
            "run_dir": str(estimator.run_dir_),
            "converged": bool(estimator.converged_),
            "stop_reason": estimator.stop_reason_,
            "epochs": int(estimator.n_iter_),
            "objective": float(estimator.objective_),
            "seconds": seconds,
            "backend": estimator.backend_,
            "device": str(estimator.device_),
            "rows": len(prepared.train),
            "features": prepared.inputs.roles,
            "classes": prepared.classes,
            "positive": prepared.recipe.positive,
            **measured,
        },
        f"{outcome} at pass {estimator.n_iter_}, in {seconds:.1f} s with {estimator.backend_} on "
        f"{estimator.device_}: {estimator.stop_reason_}",
        f"Model: {path}",
        f"Curves: tensorboard --logdir {flags.log_dir}",
        as_json=flags.json,
    )


def _validation(flags: TrainFlags) -> tuple[float, Path | None]:
    """`--validation` as a share of the rows, or else as a file."""
    try:
        fraction = float(flags.validation)
    except ValueError:
        return 0, Path(flags.validation)
    if not 0 <= fraction < 1:
        raise InputError(f"--validation takes a file, or a share from 0 to below 1, not {flags.validation}.")
    return fraction, None


def _fit(estimator: Any, splits: dict[str, Examples], classes: list[Label]) -> float:
    """Fit, and return the seconds that it took."""
    from sklearn.exceptions import ConvergenceWarning

    def arguments(examples: Examples) -> tuple[Any, ...]:
        rows = examples.features, np.array(classes)[examples.targets]
        return rows if examples.weights is None else (*rows, examples.weights)

    validation = arguments(splits["validation"]) if "validation" in splits else None
    start = time.perf_counter()
    places = [splits[split].place_of for split in ("train", "validation") if split in splits]
    with warnings.catch_warnings(), naming_lines(*places):
        warnings.simplefilter("always", ConvergenceWarning)
        estimator.fit(*arguments(splits["train"]), validation=validation)
    return time.perf_counter() - start


def _save(estimator: Any, flags: TrainFlags, validation: Path | float) -> Path:
    """Write the config and the model, and return the path to give the user."""
    settings = asdict(flags) | defaults_used(flags, estimator) | {"validation": validation}
    save_config(
        {name: value for name, value in settings.items() if name not in NOT_RECORDED},
        estimator.run_dir_ / "config.yaml",
    )
    path = estimator.run_dir_ / "model.safetensors"
    estimator.save(path)
    if flags.out:
        estimator.save(flags.out)
    return flags.out or path
