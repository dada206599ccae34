"""The contestants of the RBF benchmark."""

import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.svm import SVC

from benchmarks.kernel_data import TEST_ROWS, Split
from torchlin import RBFSVM

C = 10.0
# A fit that takes less than this many seconds is repeated, and the best time counts.
_QUICK = 1.5


class Result(NamedTuple):
    model: BaseEstimator
    seconds: float
    predict_seconds: float
    accuracy: float


def ours(split: Split, **options: object) -> RBFSVM:
    return RBFSVM(C=C, gamma=split.gamma or "scale", scale=None, device="cpu").set_params(**options)


def svc(split: Split) -> SVC:
    return SVC(C=C, gamma=split.gamma or "scale", cache_size=8000)


def intelex(split: Split) -> SVC | None:
    if find_spec("sklearnex") is None:
        return None
    from sklearnex import svm

    return svm.SVC(**svc(split).get_params())


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(model: BaseEstimator, split: Split, test_rows: int = TEST_ROWS) -> Result:
    seconds = _seconds(lambda: model.fit(split.X, split.y))
    if seconds < _QUICK:
        seconds = min(seconds, _seconds(lambda: model.fit(split.X, split.y)))
    start, labels = time.perf_counter(), model.predict(split.test_X[:test_rows])
    return Result(
        model, seconds, time.perf_counter() - start, float(np.mean(labels == split.test_y[:test_rows]))
    )
