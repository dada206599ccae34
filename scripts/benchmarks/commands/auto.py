"""Compare `bins`, `crosses` and `C` at "auto" with default boosted trees, and with InterpretML's EBM.

Each table is as its file has it, less ids and columns that leak the target. A random quarter is held out.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_validate, train_test_split

import torchlin
from benchmarks import cache, markdown
from benchmarks.datasets import REAL, FrameAndLabels, data_path
from torchlin.columns import Crossed

_MOST_LEVELS = 255


def _amazon() -> FrameAndLabels:
    """Its codes stay integers."""
    frame = pd.read_csv(data_path("amazon_access/train.csv.gz"))
    return frame.drop(columns="ACTION"), frame["ACTION"].to_numpy()


TABLES: dict[str, Callable[[], FrameAndLabels]] = {
    "adult": REAL["adult"],
    "amazon": _amazon,
    "bank": REAL["bank"],
    "credit": REAL["credit"],
    "flights": REAL["flights"],
    "telco": REAL["telco"],
    "covertype": REAL["covertype-binary"],
}


class Result(NamedTuple):
    auc: float
    seconds: float


def automatic() -> torchlin.LogisticRegression:
    return torchlin.LogisticRegression(C="auto", bins="auto", crosses="auto")


def measured(model: BaseEstimator, X: pd.DataFrame, y: np.ndarray, seed: int, repeats: int = 1) -> Result:
    """The time is the best of so many fits."""
    train, test, labels, truth = train_test_split(X, y, test_size=0.25, random_state=seed, stratify=y)
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        model.fit(train, labels)
        seconds.append(time.perf_counter() - start)
    return Result(float(roc_auc_score(truth, model.predict_proba(test)[:, 1])), min(seconds))


def for_boosting(X: pd.DataFrame) -> pd.DataFrame:
    """It refuses a category of over 255 levels, so the rarer ones become missing."""
    many = [name for name in X.select_dtypes("category") if X[name].cat.categories.size > _MOST_LEVELS]
    return X.assign(
        **{
            name: X[name].cat.set_categories(X[name].value_counts().index[:_MOST_LEVELS].tolist())
            for name in many
        }
    )


def _fit_ebm(X: pd.DataFrame, y: np.ndarray, seed: int) -> Result:
    from interpret.glassbox import ExplainableBoostingClassifier

    # Its bags run in turn. Their CPU time is shared among the cores, as if they scaled perfectly.
    start = time.process_time()
    auc = measured(ExplainableBoostingClassifier(n_jobs=1), X, y, seed).auc
    return Result(auc, (time.process_time() - start) / (os.cpu_count() or 1))


def ebm(name: str, X: pd.DataFrame, y: np.ndarray, seed: int, limit: float) -> Result | None:
    """From the cache, or else fitted for at most `limit` seconds."""
    key = cache.digest("ebm", name, seed, X.shape, *X.columns)
    if (saved := cache.read(key)) or not limit:
        return saved and Result(*saved)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            result = pool.apply_async(_fit_ebm, (X, y, seed)).get(limit)
        except multiprocessing.TimeoutError:
            return None
    cache.write(key, result)
    return result


def n_crosses(model: torchlin.LogisticRegression) -> int:
    return sum(isinstance(column, Crossed) for column in model.columns_)


def compare(options: argparse.Namespace) -> None:
    peers = (f"{peer} {figure}" for peer in ("Boosting", "EBM") for figure in ("AUC", "seconds"))
    markdown.header("Table", "Rows", "Crosses", "AUC", "Seconds", *peers)
    for name in options.tables:
        (X, y), model, seed = TABLES[name](), automatic(), options.seed
        repeats = options.repeats if len(X) < 100_000 else 1
        clone(model).fit(X[:: -(-len(X) // 30_000)], y[:: -(-len(X) // 30_000)])  # This loads the kernels.
        results = [
            measured(model, X, y, seed, repeats),
            measured(HistGradientBoostingClassifier(random_state=0), for_boosting(X), y, seed, repeats),
            ebm(name, X, y, seed, options.ebm),
        ]
        cells = [(f"{result.auc:.4f}", result.seconds) if result else ("", "") for result in results]
        markdown.row(name, f"{len(X):,}", n_crosses(model), *(cell for pair in cells for cell in pair))


def noise(seed: int) -> None:
    """Labels that are drawn without a look at the columns, under five folds."""
    markdown.header("Noise: rows", "Share of positives", "Crosses in five fits", "AUC")
    generator = np.random.default_rng(seed)
    for rows, share in ((1_000, 0.5), (20_000, 0.5), (20_000, 0.02)):
        X = pd.DataFrame(generator.normal(size=(rows, 10))).add_prefix("x")
        for levels in (2, 5, 30, 1_000):
            X[f"c{levels}"] = pd.Categorical(generator.integers(levels, size=rows))
        y = generator.random(rows) < share
        folds = cross_validate(automatic(), X, y, scoring="roc_auc", return_estimator=True)
        chosen = sum(map(n_crosses, folds["estimator"]))
        markdown.row(f"{rows:,}", share, chosen, float(folds["test_score"].mean()))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", nargs="*", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--seed", type=int, default=0, help="of the split and of the noise")
    parser.add_argument("--repeats", type=int, default=3, help="of each fit to under 100,000 rows")
    parser.add_argument(
        "--ebm",
        type=float,
        default=0,
        metavar="SECONDS",
        help="give an EBM this long for each table. Later runs of the same seed show its results too",
    )


def run(options: argparse.Namespace) -> None:
    compare(options)
    print()
    noise(options.seed)
