"""Count how often 95% intervals hold the true coefficient, over data sets drawn from a known model."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

import torchlin
from benchmarks import markdown
from torchlin.columns import Categorical, Column

_NUMBERS, _LEVELS, _CLUSTER = 5, ["a", "b", "c", "d"], 5
_FEATURES = ["(intercept)", *(f"x{at}" for at in range(_NUMBERS)), *(f"level={name}" for name in _LEVELS[1:])]


class Study(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    #: (classes - 1, features)
    truth: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None


def independent(rng: Generator, rows: int, classes: int = 2, repeats: int = 1) -> Study:
    """Each row's features are in `repeats` rows."""
    numbers = (rng.normal(size=(rows // repeats, _NUMBERS)) + rng.normal(size=(rows // repeats, 1))).repeat(
        repeats, 0
    )
    levels = rng.choice(len(_LEVELS), rows // repeats, p=[0.4, 0.3, 0.2, 0.1]).repeat(repeats)
    truth = rng.normal(0, 0.3, (classes - 1, len(_FEATURES)))
    scores = np.column_stack([np.ones(len(levels)), numbers, np.eye(len(_LEVELS))[levels, 1:]]) @ truth.T
    X = pd.DataFrame(numbers).add_prefix("x").assign(level=np.array(_LEVELS)[levels])
    groups = np.arange(len(X)) // repeats
    # The rows of a group share half their luck, and each still follows the model.
    luck = special.ndtr((rng.normal(size=groups[-1] + 1)[groups] + rng.normal(size=len(X))) / np.sqrt(2))
    chances = special.softmax(np.pad(scores, ((0, 0), (1, 0))), 1)
    return Study(
        X, (luck[:, None] > chances.cumsum(1)[:, :-1]).sum(1), truth, groups=groups if repeats > 1 else None
    )


def sampled(rng: Generator, rows: int) -> Study:
    """A fifth of the negative rows are kept, and weighted up."""
    X, y, truth, *_ = independent(rng, 2 * rows)
    kept = (y == 1) | (rng.random(len(y)) < 0.2)
    return Study(X[kept], y[kept], truth, np.where(y[kept], 1.0, 5.0))


CASES: dict[str, tuple[Callable[[Generator, int], Study], float]] = {
    "independent": (independent, np.inf),
    "penalised": (independent, 1.0),
    "softmax": (lambda rng, rows: independent(rng, rows, classes=3), np.inf),
    "weighted": (sampled, np.inf),
    "clustered": (lambda rng, rows: independent(rng, rows, repeats=_CLUSTER), np.inf),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)


def run(options: argparse.Namespace) -> None:
    markdown.header("Data", "Errors", "Intervals", "Cover")
    columns: list[Column | str] = [
        *_FEATURES[1 : 1 + _NUMBERS],
        Categorical("level", _LEVELS, reference=_LEVELS[0]),
    ]
    for name in options.cases:
        (draw, C), covered = CASES[name], list[np.ndarray]()
        rng = np.random.default_rng([options.seed, list(CASES).index(name)])
        for _ in range(options.repeats):
            X, y, truth, weights, groups = draw(rng, options.rows)
            model = torchlin.LogisticRegression(C, columns=columns).fit(X, y, weights)
            summary = torchlin.reporting.summary(model, X, y, weights, groups=groups)
            table = summary.coefficients.query("not reference")
            covered.append((table["low"] < truth.ravel()) & (truth.ravel() < table["high"]))
        shares = np.mean(covered, 1)
        error = shares.std(ddof=1) / np.sqrt(len(shares))
        markdown.row(name, summary.cov, f"{np.size(covered):,}", f"{shares.mean():.1%} ± {error:.1%}")
