"""torchlin, with its defaults and its own stopping rule."""

from typing import Any

import torchlin
from benchmarks.contestant import Task


def estimator(loss: str, C: float, **options: Any) -> Any:
    if loss == "logistic":
        return torchlin.LogisticRegression(C=C, **options)
    return torchlin.LinearSVM(loss=loss, C=C, **options)


def fit(X: Any, y: Any, task: Task, setting: None) -> Any:
    return estimator(task.loss, task.C, l1_ratio=task.l1_ratio).fit(X, y)
