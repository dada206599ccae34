"""Time fits under constraints beside free ones, and check their optimum against glum's."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import markdown
from benchmarks.ours import estimator
from benchmarks.processes import best_seconds
from torchlin.columns import Bucketized, Column, Numeric, Offset

# Rows, numeric columns, and the levels of a further column.
TABLES = [(500, 5, 0), (30_000, 20, 0), (500_000, 10, 0), (500_000, 10, 100_000)]


def table(rows: int, width: int, levels: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Correlated numbers whose effects rise in waves, so that many buckets break the order."""
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(rows, width)) * 0.8 + generator.normal(size=(rows, 1)) * 0.6
    slopes = generator.uniform(-0.3, 1, width) / width**0.5
    scores, frame = (numbers + np.sin(3 * numbers) / 2) @ slopes - 1, pd.DataFrame(numbers).add_prefix("x")
    if levels:
        codes = generator.integers(levels, size=rows)
        frame["user"], scores = pd.Categorical(codes), scores + generator.normal(size=levels)[codes] / 2
    return frame, (generator.random(rows) < expit(scores)).astype(int)


def variants(names: Sequence[str]) -> Iterator[tuple[str, list[Column], list[Column]]]:
    """Each with its free columns and its constrained ones."""
    buckets: list[Column] = [Bucketized(name) for name in names]
    numbers: list[Column] = [Numeric(name) for name in names]
    for way in ("increasing", "auto"):
        yield f"monotone={way}", buckets, [Bucketized(name, monotone=way) for name in names]
    yield "signs and an offset", numbers, [Offset(names[0]), *(Numeric(name, sign=1) for name in names[1:])]


def time_fits(options: argparse.Namespace) -> None:
    markdown.header("Rows", "Columns", "Levels", "Constraint", "Free, s", "Constrained, s", "Ratio", "Steps")
    for rows, width, levels in TABLES:
        X, y = table(rows, width, levels)
        for name, *both in variants(list(X)[:width]):
            others = list(X)[width:]
            models = [
                estimator(options.loss, 1.0, l1_ratio=options.l1_ratio, columns=[*columns, *others])
                for columns in both
            ]
            free, bound = (best_seconds(partial(model.fit, X, y), 2 if rows > 1e5 else 5) for model in models)
            markdown.row(
                f"{rows:,}", width, f"{levels:,}", name, free, bound, bound / free, models[1].n_iter_
            )


def compare_with_glum() -> None:
    """glum gets the steps between neighbouring buckets as its features, each with a lower bound of zero."""
    from glum import GeneralizedLinearRegressor

    (X, y), edges = table(20_000, 8, 0), np.linspace(-2, 2, 17)
    names = list(X)
    columns = [Offset("x0"), *(Numeric(name, sign=1) for name in names[1:5])]
    columns += [Bucketized(name, edges, monotone="increasing") for name in names[5:]]
    steps = np.hstack([X[names[1:5]], *(X[[name]].to_numpy() >= edges for name in names[5:])]).astype(float)
    sums = np.tri(len(edges) + 1)[:, 1:]
    ridge = np.eye(steps.shape[1])
    # The L2 penalty of a chain's weights, once they are centred against the intercept.
    ridge[4:, 4:] = np.kron(np.eye(3), (sums - sums.mean(0)).T @ (sums - sums.mean(0)))
    markdown.header("C", "torchlin's objective", "glum's", "Largest difference in a score")
    for C in (0.01, 1.0, np.inf):
        ours = estimator("logistic", C, columns=columns, scale=None).fit(X, y)
        theirs = GeneralizedLinearRegressor(
            family="binomial",
            alpha=1 / (C * len(y)),
            l1_ratio=0,
            P2=ridge,
            lower_bounds=np.zeros(steps.shape[1]),
            gradient_tol=1e-9,
        ).fit(steps, y, offset=X.x0.to_numpy())
        scores = theirs.linear_predictor(steps, offset=X.x0.to_numpy())
        objective = np.logaddexp(0, scores * (1 - 2 * y)).sum() + theirs.coef_ @ ridge @ theirs.coef_ / (
            2 * C
        )
        difference = float(np.abs(ours.decision_function(X) - scores).max())
        markdown.row(C, f"{ours.objective_:.4f}", f"{objective:.4f}", difference)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--loss", choices=["logistic", "squared_hinge", "hinge"], default="logistic")
    parser.add_argument("--l1-ratio", type=float, default=0.0)


def run(options: argparse.Namespace) -> None:
    compare_with_glum()
    print()
    time_fits(options)
