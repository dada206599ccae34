"""Compiling loops with numba, and running them on several threads."""

import hashlib
import inspect
import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType

import numba
import torch
from numba import types
from numba.core import event
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing import Signature

from torchlin.runtime import forks
from torchlin.runtime.simd import address_of, call_address

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
_FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
# Reference counting is off: threads that count references to the same arrays fight over them, which
# doubled the time of a pass. So compiled code cannot allocate, and is handed its scratch memory.
_OPTIONS = {"fastmath": _FASTMATH, "error_model": "numpy", "_nrt": False}

# Below this many cells a second thread costs more to wake than it saves.
_CELLS_PER_THREAD = 50_000

#: Up to this many cells, array operations are about as quick as a compiled loop, and spare its compilation.
FEW_CELLS = 50_000

# numba's cache watches only the file that a function is written in, so it would miss an edit to a
# formula or a helper. Cached functions carry a digest of all such files in their names.
_SOURCES = (
    "runtime/jit.py",
    "runtime/simd.py",
    "batch.py",
    "objective/*.py",
    "kernels/cpu/*.py",
    "data/strided.py",
)
_SHARED_FILES = sorted(path for pattern in _SOURCES for path in Path(__file__).parents[1].glob(pattern))
_SHARED_CODE = hashlib.sha256(b"".join(path.read_bytes() for path in _SHARED_FILES)).digest()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


class _Announcer(event.Listener):
    """Logs the first compilation in a process."""

    said, later = False, "Later runs reuse them."

    def on_start(self, compiling: event.Event) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__module__.startswith("torchlin."):
            self.said = True
            logging.getLogger("torchlin").info("Compiling kernels, which takes some seconds. %s", self.later)

    def on_end(self, compiled: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())

# numba's fallback thread pool aborts the process when two threads enter it at once.
_pool_lock = threading.RLock()
forks.wait_for(global_compiler_lock)
forks.wait_for(_pool_lock)


def rebound(function: Callable[..., object], variant: str = "", **names: object) -> FunctionType:
    """A copy of `function` that sees `names` among its globals. Unlike a closure, it can be cached."""
    copy = FunctionType(function.__code__, {**function.__globals__, **names}, function.__name__)
    source = Path(inspect.getfile(function)).read_bytes() + _SHARED_CODE
    copy.__qualname__ = f"{function.__qualname__}_{variant}_{_digest(source)}"
    return copy


def _compile(
    compiler: Callable, signature: Signature | tuple, function: FunctionType, **options: object
) -> CPUDispatcher | CFunc:
    """Compile for one signature, or load from numba's cache, under a name that nothing else has.

    numba numbers the versions of one name in an index. Two processes that compile for different types or CPUs
    at once would both take the next number, and later runs would load the wrong machine code.
    """
    version = signature, cpu_target.target_context.codegen().magic_tuple(), numba.__version__
    named = rebound(function, _digest(repr(version).encode()))
    try:
        return compiler(signature, cache=True, **options)(named)
    except (OSError, RuntimeError):  # The disk is full, or the package's folder and the user's are read-only.
        _Announcer.later = "To keep them, set NUMBA_CACHE_DIR to a folder that can be written."
        return compiler(signature, **options)(named)


class _Kernel(CPUDispatcher):
    """Dispatches on types as any numba function does, but gets each version from `_compile`."""

    #: A dispatcher that is freed takes its version out of numba's tables.
    _versions: tuple[CPUDispatcher, ...] = ()

    @global_compiler_lock
    def compile(self, signature: tuple[types.Type, ...]) -> Callable[..., object]:
        if signature not in self.overloads:
            version = _compile(numba.jit, signature, self.py_func, **self.targetoptions)
            self._versions += (version,)
            self.add_overload(version.overloads[signature])
        return self.overloads[signature].entry_point


def kernel(function: Callable[..., object], **options: object) -> CPUDispatcher:
    """Compile a function that Python calls, and keep it on disk."""
    options = {"nopython": True, "nogil": True, "no_cfunc_wrapper": True, **_OPTIONS, **options}
    return _Kernel(rebound(function), targetoptions=options)


def callback(signature: Signature, function: FunctionType, **options: object) -> CFunc:
    """Compile a `rebound` function that is called by its address, and keep it on disk."""
    return _compile(numba.cfunc, signature, function, **_OPTIONS | options)


def helper(function: Callable[..., object], **options: object) -> CPUDispatcher:
    """Compile a function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS | options)(function)


def inlined(function: Callable[..., object]) -> CPUDispatcher:
    """A small helper whose sums keep their order. That also stops LLVM from vectorising them."""
    return helper(function, forceinline=True, fastmath=_FASTMATH - {"reassoc"})


def thread_count(cells: int) -> int:
    """How many threads to give a loop over this many cells. `torch.set_num_threads` sets the most."""
    if forks.inherited_numba:
        return 1
    return max(1, min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, cells // _CELLS_PER_THREAD))


@helper
def share(part: int, parts: int, size: int) -> tuple[int, int]:
    """The start and stop of the chunk of `range(size)` that falls to one of several threads."""
    return size * part // parts, size * (part + 1) // parts


@partial(kernel, parallel=True, _nrt=True)
def _on_each_thread(function: int, parts: int, job: int) -> None:
    for part in numba.prange(parts):
        call_address(function, part, parts, job)


def _launch(function: int, parts: int, job: tuple) -> None:
    if parts == 1:
        call_address(function, 0, 1, address_of(job))
    else:
        _on_each_thread(function, parts, address_of(job))


#: Bound to one loop by `Threaded`.
work: CPUDispatcher = None


def _entry(part: int, parts: int, job: types.CPointer) -> None:
    work(part, parts, job[0])


class Threaded[Job: tuple]:
    """Decorates `work(part, parts, job)`, so that `work(parts, job)` runs every part at once.

    `job` is a tuple, whose types must be the same in every call. The loop is called by its address:
    compiling it into a `prange` of its own would double the time of a first run.
    """

    def __init__(self, work: Callable[[int, int, Job], None]) -> None:
        self._entry = rebound(_entry, rebound(work).__qualname__, work=helper(work, inline="always"))
        self._compiled: tuple[CFunc, CPUDispatcher] | None = None

    def _compile(self, job: types.Type) -> tuple[CFunc, CPUDispatcher]:
        # Starting numba's pool resets the OpenMP thread count, which torch shares.
        allowed = torch.get_num_threads()
        numba.get_num_threads()
        if torch.get_num_threads() != allowed:
            torch.set_num_threads(allowed)
        launch = _compile(numba.njit, (types.int64, types.int64, job), rebound(_launch), nogil=True)
        return callback(types.void(types.int64, types.int64, types.CPointer(job)), self._entry), launch

    def _compiled_for(self, job: Job) -> tuple[CFunc, CPUDispatcher]:
        if self._compiled is None:
            with _pool_lock:
                self._compiled = self._compiled or self._compile(numba.typeof(job))
        return self._compiled

    def address(self, job: Job) -> int:
        """Of the loop, for compiled code to `call_address`."""
        return int(self._compiled_for(job)[0].address)

    def __call__(self, parts: int, job: Job) -> None:
        entry, launch = self._compiled_for(job)
        if parts == 1:
            launch(entry.address, 1, job)
            return
        with _pool_lock:
            numba.set_num_threads(parts)
            launch(entry.address, parts, job)
