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
from torchlin.cli.inputs import check_input, read_options
from torchlin.cli.lists import split_list
from torchlin.cli.outputs import check_output, make_log_dir
from torchlin.cli.parameters import defaults_used, make_estimator
from torchlin.data.builtin import Dataset, dataset_files, load_dataset
from torchlin.data.examples import Examples, Recipe
from torchlin.data.labels import Label
from torchlin.data.options import ReadOptions
from torchlin.data.preparation import Choices, Prepared, prepare
from torchlin.data.reading import read_file
from torchlin.errors import InputError

# Repeating a run should neither replace its model nor change how results are printed.
_NOT_RECORDED = ("config", "out", "json", "verbose")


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

    prepared, splits = _read_splits(flags, fraction, validation_file)
    for flag, given in (("--early-stopping", flags.early_stopping), ("--probability", flags.probability)):
        if given and "validation" not in splits and (flags.group or flags.time):
            raise InputError(f"With --group or --time, {flag} needs validation rows. See --validation.")
    n_numeric = sum(prepared.numeric.values())
    terminal.note(
        f"Training on {len(prepared.train):,} rows, with {n_numeric:,} numeric and "
        f"{len(prepared.numeric) - n_numeric:,} categorical columns."
    )
    estimator = make_estimator(flags, prepared.classes, prepared.numeric)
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
            "features": {
                name: "numeric" if kind else "categorical" for name, kind in prepared.numeric.items()
            },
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


def _read_splits(
    flags: TrainFlags, fraction: float, validation_file: Path | None
) -> tuple[Prepared, dict[str, Examples]]:
    """Read every file before training, so that a fault in the last costs no time. The raw text is let go."""
    if flags.data is None:
        dataset = load_dataset(str(flags.dataset), flags.rows, terminal.note)
    else:
        options = read_options(flags, ReadOptions())
        dataset = Dataset(Recipe(options), read_file(flags.data, options))
    recipe = replace(dataset.recipe, options=read_options(flags, dataset.recipe.options))
    prepared = prepare(dataset.train, recipe, _choices(flags, dataset), fraction, flags.seed, terminal.note)

    splits = {"train": prepared.train}
    if prepared.validation is not None:
        splits["validation"] = prepared.validation
    for split, path, built_in in (("validation", validation_file, None), ("test", flags.test, dataset.test)):
        if source := prepared.recipe.read(path, terminal.note) if path else built_in:
            splits[split] = prepared.recipe.examples(
                source, prepared.numeric, prepared.classes, terminal.note
            )
    return prepared, splits


def _choices(flags: TrainFlags, dataset: Dataset) -> Choices:
    target = flags.target or dataset.recipe.target
    if target is None:
        raise InputError(f"Name the column of labels with --target. {dataset.train.describe_columns()}")
    features = split_list(flags.features)
    usual_positive = dataset.recipe.positive if target == dataset.recipe.target else None
    return Choices(
        target=target,
        positive=flags.positive or (None if usual_positive is None else str(usual_positive)),
        features=features,
        drop=[*split_list(flags.drop), *(() if features else dataset.drop)],
        categorical=split_list(flags.categorical),
        numeric=split_list(flags.numeric),
        weight=flags.weight,
        group=flags.group,
        time=flags.time,
    )


def _fit(estimator: Any, splits: dict[str, Examples], classes: list[Label]) -> float:
    """Fit, and return the seconds that it took."""
    from sklearn.exceptions import ConvergenceWarning

    def arguments(examples: Examples) -> tuple[Any, ...]:
        rows = examples.features, np.array(classes)[examples.targets]
        return rows if examples.weights is None else (*rows, examples.weights)

    validation = arguments(splits["validation"]) if "validation" in splits else None
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        estimator.fit(*arguments(splits["train"]), validation=validation)
    return time.perf_counter() - start


def _save(estimator: Any, flags: TrainFlags, validation: Path | float) -> Path:
    """Write the config and the model, and return the path to give the user."""
    settings = asdict(flags) | defaults_used(flags, estimator) | {"validation": validation}
    save_config(
        {name: value for name, value in settings.items() if name not in _NOT_RECORDED},
        estimator.run_dir_ / "config.yaml",
    )
    path = estimator.run_dir_ / "model.safetensors"
    estimator.save(path)
    if flags.out:
        estimator.save(flags.out)
    return flags.out or path
