"""Time a fit of embeddings in a Parquet file, reading included, beside scikit-learn at the same objective.

scikit-learn is given the quickest reading, in float32, and the same centring and scale. Each of its solvers
is stopped at the first iteration within `--gap` of torchlin's objective, or else at `--patience` times
torchlin's time. Computing the objective is not timed.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import logsumexp
from sklearn import linear_model
from sklearn.callback import FitCallback

import torchlin
from benchmarks import markdown
from benchmarks.workloads import unit_vectors


def write(path: Path, rows: int, size: int, classes: int, seed: int) -> None:
    """As pandas does by default."""
    X, y = unit_vectors(np.random.default_rng(seed), rows, size, classes)
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), size).cast(pa.list_(pa.float32()))
    pq.write_table(pa.table({"embedding": vectors, "label": y}), path)


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pq.read_table(path)
    X = np.concatenate([chunk.flatten().to_numpy() for chunk in table["embedding"].chunks])
    X = X.reshape(len(table), -1)
    X -= X.mean(0, np.float64).astype(np.float32)
    X /= np.float32(np.sqrt(np.einsum("ij,ij->i", X, X).mean(dtype=np.float64) / X.shape[1]))
    return X, table["label"].to_numpy()


def objective(scores: np.ndarray, y: np.ndarray, weights: np.ndarray, C: float) -> float:
    scores = scores.astype(np.float64)
    scores = np.column_stack([np.zeros(len(y)), scores]) if scores.ndim == 1 else scores
    losses = logsumexp(scores, 1) - scores[np.arange(len(y)), y]
    return float(losses.sum() + np.square(weights, dtype=np.float64).sum() / (2 * C))


class Referee(FitCallback):
    """Times a fit between its looks at the objective."""

    def __init__(self, X: np.ndarray, y: np.ndarray, C: float, goal: float, limit: float) -> None:
        self._problem, self._goal, self._limit = (X, y, C), goal, limit
        self.seconds, self.found, self._since = 0.0, np.inf, time.perf_counter()

    def has_ended(self, model: linear_model.LogisticRegression) -> bool:
        self.seconds += time.perf_counter() - self._since
        X, y, C = self._problem
        self.found = objective(model.decision_function(X), y, model.coef_, C)
        self._since = time.perf_counter()
        return self.found <= self._goal or self.seconds > self._limit

    def on_fit_task_end(
        self, estimator: object, context: object, *, fitted_estimator: linear_model.LogisticRegression
    ) -> bool:
        return fitted_estimator is not None and self.has_ended(fitted_estimator)


def race(
    solver: str, X: np.ndarray, y: np.ndarray, C: float, goal: float, limit: float
) -> tuple[float, float]:
    """The seconds and objective at the end."""
    referee = Referee(X, y, C, goal, limit)
    peer = linear_model.LogisticRegression(C=C, solver=solver, tol=0, max_iter=10_000)
    with warnings.catch_warnings(action="ignore"):
        if solver == "lbfgs":
            peer.set_callbacks(referee).fit(X, y)
        else:  # It takes no callback, but a Newton step has no history to lose.
            peer.set_params(max_iter=1, warm_start=True)
            while not referee.has_ended(peer.fit(X, y)):
                pass
    return referee.seconds, referee.found


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--size", type=int, default=768)
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--C", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gap", type=float, default=1e-4)
    parser.add_argument("--patience", type=float, default=5.0)
    parser.add_argument("--solvers", nargs="*", default=["lbfgs", "newton-cg"])


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, C = Path(folder, "vectors.parquet"), options.C
        write(path, options.rows, options.size, options.classes, options.seed)
        with warnings.catch_warnings(action="ignore"):  # It compiles the kernels, or loads them.
            torchlin.LogisticRegression(C, max_epochs=1).fit(path, "label")
        start = time.perf_counter()
        model = torchlin.LogisticRegression(C, tol=options.gap).fit(path, "label")
        ours, start = time.perf_counter() - start, time.perf_counter()
        X, y = read(path)
        reading = time.perf_counter() - start
        weights = model.coef_ / model.encoder_.scalings()[1]
        reached = objective(model.decision_function(path), y, weights, C)
    markdown.header("Method", "Seconds", "Objective", "Against torchlin")
    markdown.row(f"torchlin {model.solver_}", ours, f"{reached:.7g}", "")
    for solver in options.solvers:
        seconds, found = race(solver, X, y, C, reached * (1 + options.gap), options.patience * ours)
        lead = "over " * (found > reached * (1 + options.gap)) + f"{(reading + seconds) / ours:.1f}x"
        markdown.row(f"scikit-learn {solver}", reading + seconds, f"{found:.7g}", lead)
