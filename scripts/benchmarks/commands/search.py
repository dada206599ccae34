"""Time cross-validated searches beside scikit-learn's, on all cores, and beside single fits."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import torchlin
from benchmarks import markdown
from benchmarks.click_file import click_frame
from benchmarks.datasets import REAL
from benchmarks.peers.pipeline import scaler_and_one_hot


def timed[T](fit: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = fit()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def row(table: str, work: str, seconds: float, ours: float, result: str) -> None:
    markdown.row(table, work, seconds, f"{seconds / ours:.3g}x", result)


def public_table(name: str) -> None:
    """10 folds x 15 values of C, from the frame to the refitted model."""
    (X, y), values = REAL[name](), np.logspace(-4, 4, 15)
    search = torchlin.SearchCV(torchlin.LogisticRegression(), {"C": values}, cv=10, scoring="neg_log_loss")
    ours, _ = timed(lambda: search.fit(X, y), 5)
    row(name.title(), "`SearchCV`", ours, ours, f"log loss {-search.best_score_:.4f}")
    svm = torchlin.SearchCV(torchlin.LinearSVM(), {"C": values}, cv=10, scoring="roc_auc")
    row(
        "",
        "`SearchCV` of `LinearSVM`",
        timed(lambda: svm.fit(X, y), 3)[0],
        ours,
        f"AUC {svm.best_score_:.4f}",
    )

    encoder = partial(scaler_and_one_hot, handle_unknown="ignore")

    def best_of(name: str, fits: dict[str, Callable[[], float]]) -> None:
        results = {setting: timed(fit, 3 if "Regression" in name else 1) for setting, fit in fits.items()}
        setting, (seconds, loss) = min(results.items(), key=lambda pair: pair[1][0])
        row("", f"{name}, {setting}", seconds, ours, f"log loss {loss:.4f}")

    def path(solver: str, dense: bool) -> float:
        peer = LogisticRegressionCV(
            Cs=values, cv=10, solver=solver, scoring="neg_log_loss", n_jobs=-1, max_iter=1000
        )
        encoded = encoder().fit_transform(X)
        scores = peer.fit(encoded.toarray() if dense else encoded, y).scores_
        scores = next(iter(scores.values())) if isinstance(scores, dict) else scores
        return float(-scores.mean(0).max())

    def grid(solver: str) -> float:
        pipeline = make_pipeline(encoder(), LogisticRegression(solver=solver, max_iter=1000))
        peer = GridSearchCV(
            pipeline, {"logisticregression__C": values}, cv=10, scoring="neg_log_loss", n_jobs=-1
        )
        return float(-peer.fit(X, y).best_score_)

    solvers = ("newton-cholesky", "lbfgs")
    forms = [(solver, dense) for solver in solvers for dense in (False, True)]
    best_of(
        "`LogisticRegressionCV`",
        {f"{s}, {'dense' if d else 'sparse'}": partial(path, s, d) for s, d in forms},
    )
    best_of("`GridSearchCV` on a pipeline", {solver: partial(grid, solver) for solver in solvers})


def click_log() -> None:
    """5 folds x 10 values of C and the refit, against one fit on all rows."""
    (X, y), values = click_frame(2_000_000), np.logspace(-3, 0, 10)
    singles = {C: timed(partial(torchlin.LogisticRegression(C=C).fit, X, y), 2)[0] for C in values}
    search = torchlin.SearchCV(torchlin.LogisticRegression(), {"C": values}, cv=5, scoring="roc_auc")
    ours, _ = timed(lambda: search.fit(X, y), 2)
    best = search.best_params_["C"]
    row("Clicks", "`SearchCV`", ours, ours, f"AUC {search.best_score_:.4f} at C={best:.3g}")
    for work, seconds in (
        ("mean of the ten values", np.mean(list(singles.values()))),
        ("best value", singles[best]),
    ):
        row("", f"One fit, {work}", float(seconds), ours, f"the search costs {ours / seconds:.1f} of them")


CASES: dict[str, Callable[[], None]] = {
    "adult": partial(public_table, "adult"),
    "bank": partial(public_table, "bank"),
    "clicks": click_log,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))


def run(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    markdown.header("Table", "Work", "Seconds", "Against torchlin", "Result")
    for name in options.cases:
        CASES[name]()
