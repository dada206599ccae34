"""Multicore LIBLINEAR. It has no softmax, and its dual logistic solver has one thread."""

import os

import numpy as np
from liblinear import liblinearutil

from benchmarks.contestant import Fitted, Task
from benchmarks.design import Table
from benchmarks.peers.encoding import encode


def fit(
    X: Table, y: np.ndarray, task: Task, tolerance: float, dual: bool = False, intercept_scaling: float = 1.0
) -> Fitted:
    threads = f"-m {os.cpu_count()}"
    solver = {
        "hinge": 3,
        "squared_hinge": 5 if task.l1_ratio else 1 if dual else 2,
        "logistic": 6 if task.l1_ratio else 7 if dual else 0,
    }[task.loss]
    options = f"-s {solver} -c {task.C} -e {tolerance}" + f" {threads}" * (solver != 7) + " -R" * (not dual)
    bias = intercept_scaling if dual else 1
    encoded = encode(X, task)
    model = liblinearutil.train(y, encoded.csr(), f"{options} -B {bias} -q")
    labels, outputs = model.get_labels(), task.classes if task.classes > 2 else 1
    weights = np.ctypeslib.as_array(model.w, (encoded.width + 1, outputs)).T
    weights = weights[np.argsort(labels)] if outputs > 1 else weights * (1 if labels[0] else -1)
    return encoded.fitted(weights[:, :-1], weights[:, -1] * bias)
