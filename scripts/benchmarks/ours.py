"""torchlin, with its defaults and its own stopping rule."""

import numpy as np

import torchlin
from benchmarks.contestant import Task
from benchmarks.design import Table
from torchlin.runtime import forks

type Estimator = torchlin.LogisticRegression | torchlin.LinearSVM


def estimator(loss: str, C: float, **options: object) -> Estimator:
    if loss == "logistic":
        return torchlin.LogisticRegression(C=C).set_params(**options)
    return torchlin.LinearSVM(loss=loss, C=C).set_params(**options)


def fit(X: Table, y: np.ndarray, task: Task, setting: float | None) -> Estimator:
    if forks.inherited_numba:
        raise RuntimeError("This process was forked after numba was imported, so it would use one thread.")
    return estimator(task.loss, task.C, l1_ratio=task.l1_ratio, scale=task.scale).fit(X, y)
