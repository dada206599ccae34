"""Short loops over flat (rows, outputs) arrays, vectorised along the outputs.

The last vector of a row is written whole, with zeros added past the row's end. So whatever is written to must
be `padded`, and belong to one thread.
"""

import numpy as np

from torchlin.runtime.jit import helper, inlined
from torchlin.runtime.simd import (
    LANES,
    add,
    item,
    load,
    multiply_add,
    splat,
    store,
    total,
)


@inlined
def add_lanes(array: np.ndarray, at: int, factor: float, lanes: object) -> None:
    store(array, at, multiply_add(splat(factor), lanes, load(array, at, LANES)))


@inlined
def add_scaled(target: np.ndarray, to: int, factor: float, source: np.ndarray, at: int, count: int) -> None:
    """`target[to : to + count] += factor * source[at : at + count]`."""
    k = 0
    while k + LANES <= count:
        add_lanes(target, to + k, factor, load(source, at + k, LANES))
        k += LANES
    if k < count:
        add_lanes(target, to + k, factor, load(source, at + k, count - k))


@helper
def spread(by_row: np.ndarray, size: int, outputs: int, out: np.ndarray) -> None:
    """Repeat each row's value for all its outputs."""
    for i in range(size):
        lanes, at = splat(item(by_row, i)), i * outputs
        while at < (i + 1) * outputs:
            store(out, at, lanes)
            at += LANES


@helper
def row_sums(values: np.ndarray, size: int, outputs: int, out: np.ndarray) -> None:
    for i in range(size):
        sums, k = splat(0), 0
        while k + LANES < outputs:
            sums, k = add(sums, load(values, i * outputs + k, LANES)), k + LANES
        out[i] = total(add(sums, load(values, i * outputs + k, outputs - k)))


@helper
def add_column_sums(
    values: np.ndarray, weights: np.ndarray, size: int, outputs: int, spare: np.ndarray, out: np.ndarray
) -> None:
    """`out += weights @ values`, where `out` is float64."""
    if outputs == 1:
        overall = np.float32(0)
        for i in range(size):
            overall += weights[i] * values[i]
        out[0] += overall
        return
    for k in range(0, outputs, LANES):
        sums = splat(0)
        for i in range(size):
            sums = multiply_add(splat(item(weights, i)), load(values, i * outputs + k, outputs - k), sums)
        store(spare, k, sums)
    for k in range(outputs):
        out[k] += spare[k]
