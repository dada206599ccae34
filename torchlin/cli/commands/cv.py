"""`torchlin cv`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from torchlin.cli import console
from torchlin.cli.estimator import make_estimator
from torchlin.cli.flags import CvFlags
from torchlin.cli.folds import CrossValidation, load_folds, shown_name, shown_title, shown_value
from torchlin.cli.lists import split_list
from torchlin.cli.results import describe_classes
from torchlin.errors import InputError
from torchlin.io.writing import check_format, write_table
from torchlin.model.fitted import Model
from torchlin.model.predictions import check_kept, prediction_columns
from torchlin.selection.folds import Fold
from torchlin.selection.results import mean_and_std
from torchlin.selection.scoring import Scorers
from torchlin.selection.trials import Trial, TrialRunner

# Our names for the two sides of a fold, and scikit-learn's.
_SPLITS = {"train": "train", "validation": "test"}


def run(flags: CvFlags) -> None:
    if flags.out:
        check_format(flags.out)
    elif flags.keep:
        raise InputError("--keep copies columns to the file of predictions, so it needs --out.")
    keep = list(dict.fromkeys(split_list(flags.keep)))
    read = list(dict.fromkeys([*keep, *filter(None, [flags.time])]))
    cv = load_folds(flags, [flags.out], keep=read)
    kept = cv.loaded.train.kept
    schema = cv.loaded.schema
    estimator = make_estimator(flags, flags.model, schema.classes, cv.loaded.columns)
    binary, probabilistic = len(schema.classes) == 2, hasattr(estimator, "predict_proba")
    scoring = cv.scoring("accuracy", *["roc_auc"] * binary, *["neg_log_loss"] * probabilistic, cv.metric)
    with cv.fitting(len(cv.folds)) as advance:
        runner = TrialRunner(
            estimator, cv.rows, Scorers(scoring), advance, ("test", "train"), bool(flags.out)
        )
        (trials,) = runner.run([{}], cv.folds, raising=True)
    if not (converged := all(trial.converged for trial in trials)):
        console.warn("Training did not converge in every fold.")
    if flags.out:
        write_table(_out_of_fold(cv, trials, probabilistic, {name: kept[name] for name in keep}), flags.out)

    def by_split(value: Callable[[str, str], float | None]) -> dict[str, dict[str, float | None]]:
        return {
            shown: {shown_name(name): value(split, name) for name in scoring}
            for shown, split in _SPLITS.items()
        }

    def mean_of(some: list[Trial]) -> dict[str, dict[str, float | None]]:
        return by_split(lambda split, name: shown_value(mean_and_std([some], split, name)[0][0], name))

    sizes = [{"train": len(fold.train), "validation": len(fold.test)} for fold in cv.folds]
    folds, mean = [mean_of([trial]) for trial in trials], mean_of(trials)
    std = by_split(lambda split, name: shown_value(mean_and_std([trials], split, name)[1][0]))
    solver = ", ".join(dict.fromkeys(str(trial.solver) for trial in trials))  # Folds may differ.
    periods = [_periods(cv, fold, kept[flags.time]) if flags.time else {} for fold in cv.folds]
    if flags.json:
        records = [
            {"rows": rows, **({"period": period} if period else {}), **metrics}
            for rows, period, metrics in zip(sizes, periods, folds, strict=True)
        ]
        summary = {"folds": records, "metrics": mean, "std": std, "converged": converged, "solver": solver}
        return console.as_json({**cv.about(), **summary, "out": flags.out})
    console.result(describe_classes(schema.classes, schema.positive))
    cells = [(name, split) for name in scoring for split in _SPLITS]
    heads = ["Fold", *["From", "To"] * bool(flags.time), "Rows"]
    labels = [
        *(
            [str(number), *period.get("validation", ()), f"{rows['validation']:,}"]
            for number, (period, rows) in enumerate(zip(periods, sizes, strict=True))
        ),
        *([name, *[""] * len(heads[1:])] for name in ("mean", "std")),
    ]
    lines = [
        [*label, *(console.number(metrics[split][shown_name(name)]) for name, split in cells)]
        for label, metrics in zip(labels, [*folds, mean, std], strict=True)
    ]
    console.table([*heads, *(f"{shown_title(name)}\n{split}" for name, split in cells)], lines)
    console.labelled({"Solver": solver, "Out-of-fold predictions": flags.out})


def _periods(cv: CrossValidation, fold: Fold, column: pa.ChunkedArray) -> dict[str, list[str]]:
    """The first and the last time of each side, as the file spells them."""
    rows, periods = cv.loaded.train, {}
    assert rows.times is not None
    for split, side in zip(_SPLITS, fold, strict=True):
        ends = side[[rows.times[side].argmin(), rows.times[side].argmax()]]
        periods[split] = [str(time) for time in column.take(rows.table.row_numbers()[ends]).to_pylist()]
    return periods


def _out_of_fold(
    cv: CrossValidation, trials: list[Trial], probabilistic: bool, kept: dict[str, pa.ChunkedArray]
) -> pa.Table:
    """A row for each of the file's. One that no fold scored has only its kept columns."""
    schema, model = cv.loaded.schema, Model()  # Its columns need no weights.
    model.classes_, model.metadata_ = cv.rows.dataset.classes, schema.to_metadata()
    model._logistic = probabilistic
    tested = np.concatenate([fold.test for fold in cv.folds])
    scores = np.concatenate([np.asarray(trial.predictions, np.float64) for trial in trials])
    columns = {
        "fold": np.repeat(np.arange(len(trials)), [len(fold.test) for fold in cv.folds]),
        "label": pa.array(schema.classes).take(cv.rows.targets[tested]),
        **prediction_columns(model, scores),
    }
    check_kept(list(kept), columns)
    places = np.full(cv.loaded.source_rows, -1)
    places[cv.loaded.train.table.row_numbers()[tested]] = np.arange(len(tested))
    in_file_order = pa.table(columns).take(pa.array(places, mask=places < 0))
    return pa.table(kept | dict(zip(columns, in_file_order.columns, strict=True)))
