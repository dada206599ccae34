"""Multicore LIBLINEAR. It has no softmax, and its dual logistic solver has one thread."""

import os
from typing import Any

import numpy as np
from liblinear import liblinearutil

from benchmarks.contestant import Fitted, Task
from benchmarks.peers.encoding import Encoded


def fit(X: Any, y: np.ndarray, task: Task, tolerance: float, dual: bool = False) -> Fitted:
    threads = f"-m {os.cpu_count()}"
    solver = f"-s 3 {threads}" if task.loss == "hinge" else "-s 7" if dual else f"-s 0 -R {threads}"
    bias = task.intercept_scaling if dual else 1
    encoded = Encoded(X)
    model = liblinearutil.train(y, encoded.csr(), f"{solver} -c {task.C} -e {tolerance} -B {bias} -q")
    weights = np.ctypeslib.as_array(model.w, (encoded.width + 1,)) * (1 if model.get_labels()[0] else -1)
    return encoded.fitted(weights[:-1], weights[-1] * bias)
