"""Reading the rows, fitting, and saving and printing the results."""

import time
import warnings
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from torchlin.cli import console, results
from torchlin.cli.commands.train import choices
from torchlin.cli.commands.train.launcher import end_with_launcher
from torchlin.cli.commands.train.run_folder import record_config, run_folder
from torchlin.cli.commands.train.threshold import apply_threshold, check_threshold
from torchlin.cli.config import NOT_RECORDED
from torchlin.cli.estimator import defaults_used, load_estimator, make_estimator
from torchlin.cli.flags import ModelName, TrainFlags
from torchlin.cli.inputs import check_input
from torchlin.cli.loading import Loaded, describe, load, load_more
from torchlin.cli.outputs import check_output, save_model
from torchlin.data.dataset import Dataset
from torchlin.datasets.builtin import dataset_files
from torchlin.errors import InputError, RefusedByAnotherRank
from torchlin.runtime import distributed

if TYPE_CHECKING:
    from torchlin.estimators.base import Classifier
    from torchlin.reporting import Evaluation, Summary


def run(flags: TrainFlags) -> None:
    end_with_launcher()
    try:
        _train(flags)
    except RefusedByAnotherRank:
        raise SystemExit(2) from None


def _train(flags: TrainFlags) -> None:
    check_input(flags)
    if flags.model is None and not flags.init_from:
        flags = replace(flags, model=ModelName("logreg"))
    if flags.decay is not None and not flags.init_from:
        raise InputError("--decay needs --init-from: it multiplies the weights of that model's rows.")
    fraction, validation_file = _validation(flags)
    settings = {name: value for name, value in asdict(flags).items() if name not in NOT_RECORDED}
    settings["validation"] = validation_file or fraction
    with distributed.together() as ranks:
        inputs = [flags.data, flags.test, validation_file, flags.config, *dataset_files(flags.dataset)]
        if flags.out and ranks.rank == 0:
            check_output(flags.out, inputs)
        if flags.report and ranks.rank == 0:
            check_output(flags.report, [*inputs, flags.init_from], "--report")
            if flags.out and flags.out.resolve() == flags.report.resolve():
                raise InputError("--report and --out name the same file.")
        with run_folder(flags, settings | {"out": flags.out, "report": flags.report}) as folder:
            with console.recording() as notes:
                estimator, loaded = _set_up(flags, fraction, validation_file)
            seconds = _fit(estimator, loaded, flags, folder)
        # With this, `explain --intervals` finds the training rows among those of the file.
        split = {"share": fraction, "seed": flags.seed, "group": flags.group, "time": flags.time}
        estimator.metadata_.update(notes=notes, held_out=split if fraction and not flags.init_from else {})
        sampled = ["train"] if validation_file else ["train", "validation"]
        splits = apply_threshold(flags, estimator, loaded.splits, loaded.schema.positive, sampled)
        metrics = results.metrics_by_split(estimator, splits)
        evaluated = _evaluation(estimator, splits) if flags.report else None
    if ranks.rank == 0:
        path = save_model(estimator.save, flags.out, folder)
        if folder:
            record_config(settings | defaults_used(flags, estimator), folder)
        if flags.report and evaluated:
            from torchlin.reporting import write_report

            summary = _summary(estimator, loaded.train)
            write_report(estimator, evaluated[0], flags.report, data=evaluated[1], summary=summary)
        _show(estimator, loaded, flags, seconds, metrics, path)


def _summary(estimator: "Classifier", rows: Dataset) -> "Summary | None":
    """For the report's intervals. Without one it estimates them, or says why it cannot."""
    from torchlin.reporting import summary

    try:
        return summary(estimator, rows) if len(estimator.classes_) == 2 else None
    except InputError:
        return None


def _evaluation(estimator: "Classifier", splits: dict[str, Dataset]) -> tuple["Evaluation", str]:
    """On the rows that have had the least part in making the model, and what they are."""
    from torchlin.reporting.evaluation import Evaluator

    (split, rows), evaluator = list(splits.items())[-1], Evaluator(estimator)
    if len(rows):
        evaluator.add(rows)
    validated = {
        "the threshold": estimator.decision_ and estimator.decision_.rule not in (None, "hand"),
        "the stopping point": estimator.early_stopping,
        "the calibration": getattr(estimator, "probability", False),
    }
    uses = {"train": "the model", "validation": " and ".join(filter(validated.get, validated))}.get(split)
    caution = f" They also settled {uses}, so the figures are optimistic." if uses else ""
    return evaluator.result(), f"The {split} rows.{caution}"


def _validation(flags: TrainFlags) -> tuple[float, str | None]:
    """`--validation` as a share of the rows, or else as a file."""
    try:
        fraction = float(flags.validation)
    except ValueError:
        return 0, flags.validation
    if not 0 <= fraction < 1:
        raise InputError(f"--validation takes a file, or a share from 0 to below 1, not {flags.validation}.")
    return fraction, None


def _set_up(flags: TrainFlags, fraction: float, validation_file: str | None) -> tuple["Classifier", Loaded]:
    if flags.init_from:
        estimator = load_estimator(flags, flags.init_from)
        loaded = load_more(flags, estimator, fraction, validation_file, flags.test)
    else:
        loaded = load(flags, fraction, validation_file, flags.test)
        estimator = make_estimator(flags, str(flags.model), loaded.schema.classes, loaded.columns)
    for flag, given in (("--early-stopping", flags.early_stopping), ("--probability", flags.probability)):
        if given and "validation" not in loaded.splits and (flags.group or flags.time):
            raise InputError(f"With --group or --time, {flag} needs validation rows. See --validation.")
    check_threshold(flags, estimator, loaded.schema.classes, loaded.splits, validation_file is None)
    console.note(f"Training on {describe(loaded)}.")
    return estimator.set_params(verbose=flags.verbose), loaded


def _fit(estimator: "Classifier", loaded: Loaded, flags: TrainFlags, folder: Path | None) -> float:
    """Fit, and return the seconds that it took."""
    from sklearn.exceptions import ConvergenceWarning

    estimator.set_params(log_dir=folder and str(flags.log_dir))
    decay, start = 1.0 if flags.decay is None else flags.decay, time.perf_counter()
    fit = partial(estimator.partial_fit, decay=decay) if flags.init_from else estimator.fit
    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        fit(loaded.train, None, validation=loaded.splits.get("validation"), resume=folder)
    return time.perf_counter() - start


def _show(
    estimator: "Classifier",
    loaded: Loaded,
    flags: TrainFlags,
    seconds: float,
    metrics: results.SplitMetrics,
    path: Path,
) -> None:
    from torchlin.reporting.tables import threshold_notes

    schema = loaded.schema
    if flags.json:
        report = {
            "model": path,
            "run_dir": estimator.run_dir_,
            "converged": bool(estimator.converged_),
            "stop_reason": estimator.stop_reason_,
            "epochs": int(estimator.n_iter_),
            "objective": float(estimator.objective_),
            "seconds": seconds,
            "solver": estimator.solver_,
            "backend": estimator.backend_,
            "device": str(estimator.device_),
            "rows": metrics["split_rows"]["train"],
            "features": schema.roles,
            "classes": schema.classes,
            "positive": schema.positive,
            **choices.as_json(estimator),
            "threshold": estimator.threshold_,
            "report": flags.report,
        }
        return console.as_json({**report, **metrics})
    outcome = "Converged" if estimator.converged_ else "Not converged"
    console.result(results.describe_classes(schema.classes, schema.positive))
    console.result(*choices.as_lines(estimator))
    results.show_metrics(metrics)
    console.result(
        *threshold_notes(estimator),
        f"{'Stopped early' if estimator.stopped_early_ else outcome} at epoch {estimator.n_iter_}, in "
        f"{seconds:.1f} s by {estimator.solver_} with {estimator.backend_} on {estimator.device_}: "
        f"{estimator.stop_reason_}",
    )
    curves = estimator.run_dir_ and f"tensorboard --logdir {flags.log_dir}"
    console.labelled({"Model": path, "Report": flags.report, "Curves": curves})
