"""Snap ML's coordinate solvers. They have no softmax."""

import os

import numpy as np
import snapml

from benchmarks.contestant import Fitted, Task
from benchmarks.design import Table
from benchmarks.peers.encoding import encode


def fit(
    X: Table,
    y: np.ndarray,
    task: Task,
    passes: int,
    dual: bool = True,
    threads: int = 0,
    intercept_scaling: float = 1.0,
) -> Fitted:
    model = snapml.LogisticRegression(dual=dual) if task.loss == "logistic" else snapml.SupportVectorMachine()
    model.set_params(regularizer=1 / task.C, max_iter=passes, tol=1e-12, n_jobs=threads or os.cpu_count())
    model.set_params(fit_intercept=True, intercept_scaling=intercept_scaling)
    model.set_params(
        **{"penalty": "l1"} if task.l1_ratio else {"loss": task.loss} if task.loss == "squared_hinge" else {}
    )
    encoded = encode(X, task)
    model.fit(encoded.by_rows(), y.astype(np.float32))
    return encoded.fitted(model.coef_, model.intercept_)
