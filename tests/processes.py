"""Python in a new process, forked from a server that has paid for the imports once."""

import json
import multiprocessing
import os
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

_CAN_FORK = sys.platform == "linux"
_CONTEXT = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")
_CONTEXT.set_forkserver_preload(["warm_up"])


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def report(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        assert (self.status, self.out) == (2, ""), self.err
        return self.err


def _be_python(arguments, cold, environment, pipes):
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    if _CAN_FORK:  # With fewer cores than ranks, gloo's threads would interrupt each other and then spin.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if cold:
        os.execv(sys.executable, [sys.executable, *arguments])
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    match arguments:
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case _:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")


def _read(pipe):
    with pipe, open(pipe.fileno(), closefd=False) as text:
        return text.read()


class Running:
    def __init__(self, process, outputs):
        self._process, self._outputs, self.pid = process, outputs, process.pid

    def is_alive(self):
        return self._process.is_alive()

    def result(self, timeout=600):
        self._process.join(timeout)
        assert not self.is_alive(), f"still running after {timeout} s"
        return Result(self._process.exitcode, *(output.result(timeout) for output in self._outputs))


@contextmanager
def started(*arguments, cold=False, env=None):
    """Start `python arguments`, and at the end kill what is left of it. `env` is added to the environment.

    Unless it is `cold`, it has torchlin imported already, one thread and no GPU.
    """
    readers, writers = zip(_CONTEXT.Pipe(False), _CONTEXT.Pipe(False), strict=True)
    given = list(map(str, arguments)), cold, os.environ | (env or {}), writers
    (process := _CONTEXT.Process(target=_be_python, args=given)).start()
    for writer in writers:
        writer.close()
    with ThreadPoolExecutor(2) as threads:
        try:
            yield Running(process, [threads.submit(_read, reader) for reader in readers])
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(True) if process.is_alive() else ():
                    child.kill()
            process.kill()
            process.join()


def python(*arguments, **options):
    """Run `python arguments` to its end. The options are those of `started`."""
    with started(*arguments, **options) as process:
        return process.result()
