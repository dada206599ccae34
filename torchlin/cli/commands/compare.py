"""`torchlin compare`."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from torchlin.cli import console
from torchlin.cli.estimator import make_estimator
from torchlin.cli.flags import CompareFlags, ModelName
from torchlin.cli.folds import CrossValidation, load_folds, shown_name, shown_title, shown_value
from torchlin.cli.lists import split_list
from torchlin.errors import InputError
from torchlin.selection.peers import tree_models
from torchlin.selection.results import cause, mean_and_std, score_table
from torchlin.selection.scoring import Scorers, needs_probabilities
from torchlin.selection.trials import Trial, TrialRunner

# Above this many rows a kernel model would take far longer than all the others, so it must be asked for.
_KERNEL_ROWS = 100_000


class _Result(NamedTuple):
    model: str
    score: float | None
    std: float | None
    folds: list[float | None]
    seconds: float
    converged: bool
    error: str | None


def run(flags: CompareFlags) -> None:
    cv = load_folds(flags)
    models, scorers = _models(flags, cv), Scorers(cv.scoring(cv.metric))
    with cv.fitting(len(models) * len(cv.folds)) as advance:
        ranked = [
            _result(name, TrialRunner(model, cv.rows, scorers, advance).run([{}], cv.folds)[0], cv.metric)
            for name, model in models.items()
        ]
    results = [result for _, result in sorted(ranked, key=lambda pair: -pair[0])]
    if results[0].error:
        raise InputError(f"Every model failed. {results[0].model}: {results[0].error}")
    if flags.json:
        records = [result._asdict() for result in results]
        return console.as_json({**cv.about(), "scoring": shown_name(cv.metric), "models": records})
    lines = [
        [result.model, console.number(result.score), console.number(result.std), f"{result.seconds:.3g}"]
        for result in results
        if not result.error
    ]
    console.table(["Model", shown_title(cv.metric), "Std", "Seconds a fit"], lines)
    for result in results:
        if result.error:
            console.result(f"{result.model} failed. {result.error}")
        elif not result.converged:
            console.result(f"{result.model} did not converge.")


def _models(flags: CompareFlags, cv: CrossValidation) -> dict[str, BaseEstimator]:
    classes, columns = cv.loaded.schema.classes, cv.loaded.columns
    flags = replace(flags, probability=True) if needs_probabilities(cv.metric) else flags
    models: dict[str, BaseEstimator] = {
        str(name): make_estimator(flags, name, classes, columns, strict=False) for name in ModelName
    }
    if not flags.auto:
        models["logreg-auto"] = make_estimator(replace(flags, auto=True), "logreg", classes, columns, False)
    if columns and not flags.auto and flags.bins is None and "numeric" in cv.loaded.schema.roles.values():
        models["logreg-bins"] = copy(models["logreg"]).set_params(bins="auto")
    models |= tree_models(columns, flags.seed, independent=not (flags.group or flags.time))
    if wanted := split_list(flags.models):
        if unknown := [name for name in wanted if name not in models]:
            raise InputError(f"--models has no {unknown[0]!r}. For this table it takes {', '.join(models)}.")
        return {name: models[name] for name in wanted}
    if len(cv.rows.targets) > _KERNEL_ROWS:
        console.note(f"Over {_KERNEL_ROWS:,} rows rbf-svm is slow, so it runs only if --models names it.")
        del models["rbf-svm"]
    return models


def _result(name: str, trials: list[Trial], metric: str) -> tuple[float, _Result]:
    """After the score to rank it by."""
    (mean,), (std,) = mean_and_std([trials], "test", metric)
    return np.nan_to_num(mean, nan=-np.inf), _Result(
        name,
        shown_value(mean, metric),
        shown_value(std),
        [shown_value(score, metric) for score in score_table([trials], "test", metric)[0]],
        # The first fit of a kind also pays for imports and compiling.
        float(np.median([trial.fit_time for trial in trials])),
        all(trial.converged for trial in trials),
        cause(trials, mean),
    )
