"""Running work side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from threading import Event

import numpy as np
import torch

_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`work` of each item. No thread outlives the call, so a later fork is safe."""
    if min(threads, len(items)) <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def one_core_each[T](work: Callable[[T], None], items: Sequence[T], threads: int) -> None:
    """Do whole fits side by side, each on one core. They see the caller's context variables.

    If one fails or the caller is interrupted, the others end at their next `stop_if_abandoned`.
    """
    if min(threads, len(items)) <= 1:
        for item in items:
            work(item)
        return
    allowed, context, abandoned = torch.get_num_threads(), copy_context(), Event()
    context.run(_abandoned.set, abandoned)
    pool = ThreadPoolExecutor(threads, initializer=_keep_to_one_core)
    try:
        list(pool.map(lambda item: context.copy().run(work, item), items))
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(allowed)  # The last count that was set is every new thread's.


def _keep_to_one_core() -> None:
    torch.get_num_threads()  # A thread's first call gives it the last count that any has set.
    torch.set_num_threads(1)


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, so long work in `one_core_each` calls this now and then."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` on torch's threads. NumPy's would go on spinning, and take the cores from later work."""
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
