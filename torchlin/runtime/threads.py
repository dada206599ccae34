"""Running functions that release the GIL side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`work` of each item. No thread outlives the call, so a later fork is safe."""
    if min(threads, len(items)) <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
