"""The formulas' primitives on single numbers.

The C library's `exp` and `log1p` are calls, which stop a loop from vectorising. These are plain
arithmetic, accurate to float32.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from torchlin.objective.primitives import Value
from torchlin.runtime.jit import inlined, rebound

f32 = np.float32


@inlined
def where(condition: bool, yes: Value, no: Value) -> Value:
    return yes if condition else no


@inlined
def clip(value: Value, low: Value, high: Value) -> Value:
    return low if value < low else high if value > high else value


@inlined
def exp(value: Value) -> Value:
    """For values up to 80. Below -60 it gives 0, which keeps slow subnormal numbers out of the sums."""
    x = f32(value)
    twos = np.floor(x * f32(1.442695041) + f32(0.5))
    # ln 2 in two parts, the first short enough for the product to be exact.
    r = x - twos * f32(0.693359375) + twos * f32(2.12194440e-4)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    power = np.int32((np.int32(twos) + 127) << 23).view(np.float32)
    return f32(0) if x < f32(-60) else series * power


@inlined
def log1p(value: Value) -> Value:
    """For values from 0 to 1, by the series of 2 artanh(s)."""
    x = f32(value)
    s = x / (f32(2) + x)
    q = s * s if s > f32(1e-9) else f32(0)
    tail = f32(2 / 7) + q * (f32(2 / 9) + q * (f32(2 / 11) + q * f32(2 / 13)))
    return s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * tail)))


@inlined
def log(value: Value) -> Value:
    """For values of 1 or more."""
    bits = f32(value).view(np.int32)
    fraction = np.int32((bits & 0x7FFFFF) | 0x3F800000).view(np.float32)
    return f32(np.int32((bits >> 23) - 127)) * f32(0.6931471806) + log1p(fraction - f32(1))


@inlined
def shuffle(values: np.ndarray, count: int, state: int) -> int:
    """Shuffle the first `count` values by Knuth's congruential generator, and return its next state."""
    for i in range(count):
        state = state * 6364136223846793005 + 1442695040888963407
        other = i + (((state >> 32) & 0xFFFFFFFF) * (count - i) >> 32)
        values[i], values[other] = values[other], values[i]
    return state


def compiled(formula: Callable[..., Value]) -> Any:
    """A formula, for compiled loops to call."""
    return inlined(rebound(formula, where=where, clip=clip, exp=exp, log1p=log1p, sqrt=math.sqrt))
