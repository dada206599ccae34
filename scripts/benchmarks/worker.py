"""One contestant in a process of its own, so that it can be measured and stopped."""

import multiprocessing
import os
import pickle
import time
import warnings
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil

from benchmarks.contestant import Contestant, Fitted, Task

_WARM_UP_CELLS = 100_000
_START_LIMIT = 600


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    model: Fitted


class WorkerError(Exception):
    """The contestant raised an error, or its process died."""


class Worker:
    """Loads the pickled (X, y) at `data` and warms up on a sample, which takes `first_fit_seconds`."""

    def __init__(self, contestant: Contestant, task: Task, data: Path, environment: dict[str, str]) -> None:
        # A server that has imported the libraries starts workers sooner, but they read the environment once.
        context = (
            multiprocessing.get_context("spawn") if environment else multiprocessing.get_context("forkserver")
        )
        self._pipe, other = context.Pipe()
        arguments = (
            other,
            contestant.module,
            contestant.options,
            contestant.ladder[0],
            task,
            data,
            environment,
        )
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        other.close()

    def __enter__(self) -> Self:
        try:
            self.first_fit_seconds: float = self._receive(_START_LIMIT)[0]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def fit(self, setting: float | None, limit: float) -> Run:
        """Raises TimeoutError after `limit` seconds; the worker is then of no more use."""
        self._pipe.send(setting)
        seconds, peak_bytes = self._receive(limit)
        (coef, intercept, names), _ = self._receive(_START_LIMIT)
        return Run(seconds, peak_bytes, Fitted(coef, intercept, lambda: names))

    def _receive(self, limit: float) -> tuple[Any, int]:
        """The next message, and how far the process grew while it was awaited."""
        deadline = time.monotonic() + limit
        try:
            process = psutil.Process(self._process.pid)
            before = peak = process.memory_info().rss
            while not self._pipe.poll(0.02):
                peak = max(peak, process.memory_info().rss)
                if time.monotonic() > deadline:
                    raise TimeoutError
            message = self._pipe.recv()
        except (EOFError, psutil.NoSuchProcess):
            raise WorkerError("its process died") from None
        if isinstance(message, WorkerError):
            raise message
        return message, peak - before


def _serve(
    pipe: Connection,
    module: str,
    options: dict[str, object],
    cheapest: float,
    task: Task,
    data: Path,
    environment: dict[str, str],
) -> None:
    os.environ.update(environment)
    # Peers are stopped early on purpose, and some say so from C, where standard output holds the table.
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        fit = partial(import_module(f"benchmarks.{module}").fit, **options)
        with data.open("rb") as file:
            X, y = pickle.load(file)
        rows = np.arange(0, len(y), max(2, len(y) * min(X.shape[1], 100) // _WARM_UP_CELLS))
        rows = np.union1d(rows, np.unique(y, return_index=True)[1])
        start = time.perf_counter()
        fit(X.take(rows, axis=0) if hasattr(X, "take") else X[rows], y[rows], task, cheapest)
        pipe.send(time.perf_counter() - start)
        while True:
            setting = pipe.recv()
            start = time.perf_counter()
            model = fit(X, y, task, setting)
            pipe.send(time.perf_counter() - start)
            pipe.send((model.coef_, model.intercept_, pd.Index(model.get_feature_names_out())))
            del model
    except Exception as error:
        pipe.send(WorkerError(f"{type(error).__name__}: {error}"))
