"""Running work side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`work` of each item. No thread outlives the call, so a later fork is safe."""
    if min(threads, len(items)) <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` on torch's threads. NumPy's would go on spinning, and take the cores from later work."""
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
