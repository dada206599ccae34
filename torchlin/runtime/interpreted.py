"""Loops that run as plain Python until they have had enough work to be worth compiling."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from torchlin.runtime.jit import inlined, kernel, rebound

# Python takes about as long for so many steps as numba takes to load a loop from its cache.
INTERPRETED_STEPS = 200_000

#: Hashes have 62 bits. Saved models depend on them.
MASK, _MULTIPLIER = 2**62 - 1, 0x1E3779B97F4A7C15


@inlined
def scrambled(word: int) -> int:
    """The step of a multiplicative hash. It is unsigned, as the compiler assumes that no int64 overflows."""
    return int(np.int64(np.uint64(word) * np.uint64(_MULTIPLIER)) & MASK)


def _version(function: Callable[..., None]) -> str:
    """A digest of what numba's cache would not watch: this file, and the constants that a loop imports."""
    values = map(function.__globals__.get, function.__code__.co_names)
    constants = [value for value in values if isinstance(value, int | float)]
    return f"{zlib.crc32(Path(__file__).read_bytes() + repr(constants).encode()):08x}"


class Loop:
    """Decorates a function of 1-D arrays and numbers, so that `loop(steps, *arguments)` runs it.

    The function may index its arrays and call `prefetch` and `scrambled`. If its integers fit in 63 bits,
    both ways give the same result, bit for bit.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._plain = rebound(
            function, prefetch=lambda *_: None, scrambled=lambda word: word * _MULTIPLIER & MASK
        )
        self._compiled, self._steps = kernel(rebound(function, _version(function)), fastmath=False), 0

    def __call__(self, steps: int, *arguments: np.ndarray | int) -> None:
        self._steps += steps
        if self._steps > INTERPRETED_STEPS:
            self._compiled(*arguments)
        else:  # A memoryview's items are Python's numbers, which are quicker than NumPy's and never wrap.
            self._plain(*(value.data if isinstance(value, np.ndarray) else value for value in arguments))
