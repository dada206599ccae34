"""Time a maximum-likelihood fit with its standard errors, beside statsmodels and glum.

At the default size statsmodels takes minutes for each table, and over 12 GB of memory.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

import torchlin
from benchmarks import markdown

_NUMBERS, _LEVELS = 20, 41


def labelled(
    X: pd.DataFrame, scores: np.ndarray, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    return X, (1.5 * (scores - scores.mean()) / scores.std() + rng.logistic(size=len(X)) > 1.5).astype(float)


def numeric(rows: int, features: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Numbers that share a few factors."""
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((rows, features))
    for block in np.array_split(numbers, 1 + rows // 10_000):
        block += rng.standard_normal((len(block), 5)) @ np.random.default_rng(1).normal(0, 0.4, (5, features))
    X = pd.DataFrame(numbers, columns=[f"x{place}" for place in range(features)], copy=False)
    return labelled(X, numbers @ rng.normal(size=features), rng)


def mixed(rows: int, features: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Twenty numbers, and categories whose first level is the commonest, so that all take it as reference."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, _LEVELS + 1)
    X = numeric(rows, _NUMBERS)[0]
    scores = X.to_numpy() @ rng.normal(size=_NUMBERS)
    for place in range((features - _NUMBERS) // (_LEVELS - 1)):
        codes = rng.choice(_LEVELS, rows, p=chances / chances.sum())
        X[f"c{place}"] = pd.Categorical.from_codes(
            codes, pd.Index([f"l{code:02}" for code in range(_LEVELS)])
        )
        scores += rng.normal(size=_LEVELS)[codes]
    return labelled(X, scores, rng)


def by_torchlin(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    model = torchlin.LogisticRegression(C=np.inf).fit(X, y)
    errors = torchlin.reporting.summary(model, X, y).coefficients["std_error"].dropna()
    return errors[["(intercept)", *sorted(errors.index[1:], key=lambda name: _place(X, name))]].to_numpy()


def _place(X: pd.DataFrame, feature: str) -> tuple[int, str]:
    column, _, level = feature.partition("=")
    return X.columns.get_loc(column), level


def by_statsmodels(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """Its fastest way: Newton's method in `Logit`, without the check of the rank."""
    from statsmodels.api import Logit

    design = pd.get_dummies(X, drop_first=True)
    design.insert(0, "const", 1.0)
    return np.asarray(Logit(y, design.to_numpy(float), check_rank=False).fit(disp=0).bse)


def by_glum(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True).fit(X, y)
    errors = np.asarray(model.std_errors(X, y, robust=False, expected_information=True, dispersion=1))
    return errors * np.sqrt(1 - len(errors) / len(X))  # Without its correction for the degrees of freedom.


TABLES = {"numeric": numeric, "mixed": mixed}
PEERS = {"glum": by_glum, "statsmodels": by_statsmodels}


def timed(errors: Callable[..., np.ndarray], X: pd.DataFrame, y: np.ndarray) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    found = errors(X, y)
    return time.perf_counter() - start, found


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=500)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))


def run(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    markdown.header(
        "Table", "Library", "Fit and errors, s", "Against torchlin", "Largest difference in an error"
    )
    for table in options.tables:
        # Imports and compilation are not timed.
        for errors in (by_torchlin, *(PEERS[peer] for peer in options.peers)):
            errors(*TABLES[table](20_000, 60))
        X, y = TABLES[table](options.rows, options.features)
        ours, wanted = min((timed(by_torchlin, X, y) for _ in range(2)), key=lambda run: run[0])
        markdown.row(f"{table}, {len(X):,} x {len(wanted) - 1}", "torchlin", ours, "", "")
        for peer in options.peers:
            seconds, found = timed(PEERS[peer], X, y)
            markdown.row(
                "", peer, seconds, f"{seconds / ours:.3g}x", f"{np.abs(found / wanted - 1).max():.0e}"
            )
