"""Measuring a whole process."""

import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    #: The most resident memory that was not a mapped file, in GB.
    heap: float
    out: str


def python(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start, heap = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=out, stderr=err, env=env)
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                heap = max(heap, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(err.read())
        return Measured(seconds, heap / 1e9, out.read())


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Of a call in this process."""
    return min(timeit.repeat(work, number=1, repeat=repeats))
