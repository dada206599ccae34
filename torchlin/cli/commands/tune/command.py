"""Running the search, and printing its results."""

import warnings
from collections.abc import Callable, Mapping
from typing import TypedDict

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from torchlin.cli import console, results
from torchlin.cli.commands.tune.candidates import Candidate, candidates_of, plain, record_search, save_figure
from torchlin.cli.commands.tune.grid import grid_of
from torchlin.cli.estimator import make_estimator
from torchlin.cli.flags import TuneFlags
from torchlin.cli.folds import CrossValidation, load_folds, shown_name, shown_title, shown_value
from torchlin.cli.outputs import make_log_dir, runs_folder, save_model
from torchlin.errors import InputError
from torchlin.runtime.run_folder import BestEffort, new_run_folder
from torchlin.selection import SearchCV
from torchlin.selection.figures import search_figure
from torchlin.selection.folds import Fold
from torchlin.selection.results import on_the_edge, shown
from torchlin.selection.scoring import Scorers
from torchlin.selection.trials import TrialRunner

_ROWS_SHOWN = 20
_PLOT_FORMATS = (".png", ".svg", ".pdf")


class _Nested(TypedDict):
    score: float
    std: float
    folds: list[dict[str, object]]


def run(flags: TuneFlags) -> None:
    if flags.plot and flags.plot.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"--plot must end in one of {', '.join(_PLOT_FORMATS)}.")
    make_log_dir(runs := runs_folder(flags.log_dir, flags.run_name), flags.out)
    cv = load_folds(flags, [flags.out, flags.plot], flags.test)
    schema, metric = cv.loaded.schema, cv.metric
    estimator = make_estimator(flags, flags.model, schema.classes, cv.loaded.columns)
    search = SearchCV(
        estimator,
        grid_of(flags, estimator, cv),
        strategy=str(flags.strategy),
        scoring=cv.scoring(metric)[metric],
        n_iter=flags.n_iter,
        return_train_score=True,
        random_state=flags.seed,
    )
    inner = [cv.rows.folds(cv.cv, outer.train) for outer in cv.folds] if flags.nested else []
    total = sum(search.fit_count(folds, cv.rows) for folds in (cv.folds, *inner)) + len(inner)
    # Failed candidates are listed below the table.
    with cv.fitting(total) as advance, warnings.catch_warnings(action="ignore", category=FitFailedWarning):
        search.search(cv.rows, cv.folds, advance)
        nested = _nested(search, cv, inner, advance) if flags.nested else None

    best, candidates, folder = search.best_estimator_, candidates_of(search.cv_results_, metric), None
    test = cv.loaded.splits.get("test")
    tested = None if test is None else results.metrics_by_split(best, {"test": test})
    with BestEffort("the run's folder", runs):
        folder = new_run_folder(runs)
    path = save_model(best.save, flags.out, folder)
    figure = search_figure(search.cv_results_, shown_title(metric), loss=metric.startswith("neg_"))
    if flags.plot:
        save_figure(figure, flags.plot)
    if folder:
        with BestEffort("the results of the search", folder):
            record_search(flags, candidates, shown_name(metric), figure, folder)
    edges = on_the_edge(search.cv_results_["params"], search.best_params_)
    if flags.json:
        model = {"model": path, "run_dir": folder, "converged": bool(best.converged_), "solver": best.solver_}
        choice = {
            "best_params": candidates[0]["params"],
            "best_score": candidates[0]["score"],
            "on_the_edge": edges,
        }
        scores = {"scoring": shown_name(metric), "candidates": candidates, "nested": nested}
        return console.as_json({**model, **cv.about(), **choice, **scores, **(tested or {})})
    _show(candidates, shown_title(metric), edges, nested)
    if tested:
        results.show_metrics(tested)
    plot, board = (
        flags.plot or (folder and folder / "search.png"),
        folder and f"tensorboard --logdir {folder}",
    )
    console.labelled({"Solver": best.solver_, "Model": path, "Plot": plot, "Candidates": board})


def _nested(
    search: SearchCV, cv: CrossValidation, inner: list[list[Fold]], advance: Callable[[], None]
) -> _Nested:
    """The whole search again within each fold's training rows, with its choice scored on that fold."""
    runner = TrialRunner(search.estimator, cv.rows, Scorers(search.scoring), advance)
    search = clone(search).set_params(refit=False, return_train_score=False)
    folds, scores = list[dict[str, object]](), []
    for outer, inner_folds in zip(cv.folds, inner, strict=True):
        chosen = search.search(cv.rows, inner_folds, advance).best_params_
        ((trial,),) = runner.run([chosen], [outer], raising=True)
        scores.append(shown_value(trial.scores["test"]["score"], cv.metric))
        folds.append({"params": plain(chosen), "score": scores[-1]})
    defined = [score for score in scores if score is not None]
    return {"score": float(np.mean(defined)), "std": float(np.std(defined)), "folds": folds}


def _show(candidates: list[Candidate], title: str, edges: Mapping[str, str], nested: _Nested | None) -> None:
    ranked = [candidate for candidate in candidates if not candidate["error"]]
    best, halved = ranked[0], "rows" in ranked[0]
    lines = [
        [
            str(candidate["rank"]),
            *(shown(candidate["params"][name]) for name in best["params"]),
            *([f"{candidate['rows']:,}"] if halved else []),
            *map(console.number, (candidate["score"], candidate["std"], candidate["train_score"])),
            f"{candidate['seconds']:.2g}",
        ]
        for candidate in ranked[:_ROWS_SHOWN]
    ]
    console.table(["Rank", *best["params"], *["Rows"] * halved, title, "Std", "Train", "Seconds"], lines)
    if len(ranked) > _ROWS_SHOWN:
        console.result(f"{len(ranked) - _ROWS_SHOWN:,} more are in candidates.csv.")
    failed: dict[str | None, list[str]] = {}
    for candidate in candidates[len(ranked) :]:
        failed.setdefault(candidate["error"], []).append(_listed(candidate["params"]))
    for error, (first, *others) in failed.items():
        console.result(f"Failed: {first}{f' and {len(others)} more' * bool(others)}. {error}")
    console.result(f"Best: {_listed(best['params'])}, with {title} {console.number(best['score'])}.")
    for name, side in edges.items():
        console.result(
            f"The best {name} is the {side} that was tried, so a better one may lie beyond the grid's edge."
        )
    if nested:
        estimate = f"{nested['score']:.4f}, std {nested['std']:.4f}"
        console.result(f"Nested {title}, free of selection bias: {estimate}.")


def _listed(parameters: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in parameters.items())
