"""The two products over a tile of rows: `X @ w` and `X.T @ values`.

A tile's values are a flat (rows, outputs) array. One output is vectorised along the columns, and
several along the outputs.
"""

from typing import NamedTuple

import numpy as np

from torchlin.jit import helper
from torchlin.kernels.cpu.simd import LANES, add, broadcast, load, multiply_add, prefetch, splat, store, total


class Rows(NamedTuple):
    """A `Batch` as arrays. Codes are unsigned, which spares a test for negative indices."""

    numbers: np.ndarray
    codes: np.ndarray
    offsets: np.ndarray  # Empty where there is no ragged part.
    ragged_codes: np.ndarray
    ragged_values: np.ndarray


@helper
def tile_rows(width: int, outputs: int) -> int:
    """How many rows to take at once, so that they are still in cache for the second product."""
    return min(max(6144 // (width + 6 * outputs), 16), 256) // 8 * 8


@helper
def _multiply(
    a: np.ndarray,
    at: int,
    down: int,
    across: int,
    b: np.ndarray,
    c: np.ndarray,
    m: int,
    n: int,
    depth: int,
    adding: bool,
) -> None:
    """Set the (m, n) `c[i, j]` to, or add to it, the sum over k of `a[at + i * down + k * across] * b[k, j]`."""
    for j in range(0, n, LANES):
        count = n - j
        kept = count if adding else 0
        for i in range(0, m, 8):
            # Eight independent sums hide the latency of the multiply-add. Past the last row they
            # repeat it, and store the same value again.
            last = m - 1
            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            i4, i5, i6, i7 = min(i + 4, last), min(i + 5, last), min(i + 6, last), min(i + 7, last)
            c0, c1 = load(c, i * n + j, kept), load(c, i1 * n + j, kept)
            c2, c3 = load(c, i2 * n + j, kept), load(c, i3 * n + j, kept)
            c4, c5 = load(c, i4 * n + j, kept), load(c, i5 * n + j, kept)
            c6, c7 = load(c, i6 * n + j, kept), load(c, i7 * n + j, kept)
            for k in range(depth):
                row, place = load(b, k * n + j, count), at + k * across
                c0 = multiply_add(broadcast(a, place + i * down), row, c0)
                c1 = multiply_add(broadcast(a, place + i1 * down), row, c1)
                c2 = multiply_add(broadcast(a, place + i2 * down), row, c2)
                c3 = multiply_add(broadcast(a, place + i3 * down), row, c3)
                c4 = multiply_add(broadcast(a, place + i4 * down), row, c4)
                c5 = multiply_add(broadcast(a, place + i5 * down), row, c5)
                c6 = multiply_add(broadcast(a, place + i6 * down), row, c6)
                c7 = multiply_add(broadcast(a, place + i7 * down), row, c7)
            for index, sums in (
                (i, c0),
                (i1, c1),
                (i2, c2),
                (i3, c3),
                (i4, c4),
                (i5, c5),
                (i6, c6),
                (i7, c7),
            ):
                store(c, index * n + j, count, sums)


@helper
def score_tile(rows: Rows, start: int, size: int, w: np.ndarray, scale: np.float32, out: np.ndarray) -> None:
    """`out = X[start : start + size] @ w`, with all weights but the intercept multiplied by `scale`."""
    numbers, codes, offsets, ragged_codes, ragged_values = rows
    width, columns, outputs = numbers.shape[1], codes.shape[1], w.shape[1]
    table = w[width + 1 :]
    if outputs == 1:
        flat = table.reshape(-1)
        for i in range(size):
            row = start + i
            sums = splat(0)
            for j in range(0, width, LANES):
                prefetch(numbers, row * width + j + 1024)
                sums = multiply_add(load(numbers, row * width + j, width - j), load(w, j, width - j), sums)
            score = total(sums)
            for j in range(0, columns - 1, 2):
                score += flat[codes[row, j]] + flat[codes[row, j + 1]]
            if columns % 2:
                score += flat[codes[row, columns - 1]]
            if len(offsets):
                for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    score += flat[ragged_codes[entry]] * ragged_values[entry]
            out[i] = score * scale + w[width, 0]
        return
    _multiply(numbers, start * width, width, 1, w.reshape(-1), out, size, outputs, width, False)
    for k in range(0, outputs, LANES):
        count = outputs - k
        intercepts = load(w, width * outputs + k, count)
        for i in range(size):
            row, sums = start + i, load(out, i * outputs + k, count)
            for j in range(columns):
                sums = add(sums, load(table, codes[row, j] * outputs + k, count))
            if len(offsets):
                for entry in range(offsets[row], offsets[row + 1]):
                    weights = load(table, ragged_codes[entry] * outputs + k, count)
                    sums = multiply_add(broadcast(ragged_values, entry), weights, sums)
            store(out, i * outputs + k, count, multiply_add(sums, splat(scale), intercepts))


@helper
def scatter_tile(rows: Rows, start: int, size: int, values: np.ndarray, out: np.ndarray) -> None:
    """`out += X[start : start + size].T @ values`."""
    numbers, codes, offsets, ragged_codes, ragged_values = rows
    width, columns, outputs = numbers.shape[1], codes.shape[1], out.shape[1]
    table = out[width + 1 :]
    if outputs == 1:
        ahead = size * width
        for j in range(0, width, LANES):
            count = width - j
            even, odd = splat(0), splat(0)
            for i in range(0, size - 1, 2):
                at = (start + i) * width + j
                prefetch(numbers, start * width + ahead + j * size + i * LANES)
                prefetch(numbers, start * width + ahead + j * size + (i + 1) * LANES)
                even = multiply_add(broadcast(values, i), load(numbers, at, count), even)
                odd = multiply_add(broadcast(values, i + 1), load(numbers, at + width, count), odd)
            if size % 2:
                at = (start + size - 1) * width + j
                even = multiply_add(broadcast(values, size - 1), load(numbers, at, count), even)
            store(out, j, count, add(load(out, j, count), add(even, odd)))
        flat = table.reshape(-1)
        overall = np.float32(0)
        for i in range(size):
            overall += values[i]
        out[width, 0] += overall
        if columns or len(offsets):
            for i in range(size):
                row, value = start + i, values[i]
                if value == 0:
                    continue
                for j in range(columns):
                    flat[codes[row, j]] += value
                if len(offsets):
                    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                        flat[ragged_codes[entry]] += value * ragged_values[entry]
        return
    _multiply(numbers, start * width, 1, width, values, out.reshape(-1), width, outputs, size, True)
    for k in range(0, outputs, LANES):
        count = outputs - k
        sums = splat(0)
        for i in range(size):
            row, lanes = start + i, load(values, i * outputs + k, count)
            sums = add(sums, lanes)
            for j in range(columns):
                at = codes[row, j] * outputs + k
                store(table, at, count, add(load(table, at, count), lanes))
            if len(offsets):
                for entry in range(offsets[row], offsets[row + 1]):
                    at = ragged_codes[entry] * outputs + k
                    grown = multiply_add(broadcast(ragged_values, entry), lanes, load(table, at, count))
                    store(table, at, count, grown)
        store(out, width * outputs + k, count, add(load(out, width * outputs + k, count), sums))


@helper
def add_column_sums(
    values: np.ndarray, weights: np.ndarray, size: int, spare: np.ndarray, out: np.ndarray
) -> None:
    """`out += weights @ values`, where `out` is float64."""
    outputs = len(out)
    if outputs == 1:
        overall = np.float32(0)
        for i in range(size):
            overall += weights[i] * values[i]
        out[0] += overall
        return
    for k in range(0, outputs, LANES):
        sums = splat(0)
        for i in range(size):
            sums = multiply_add(broadcast(weights, i), load(values, i * outputs + k, outputs - k), sums)
        store(spare, k, outputs - k, sums)
    for k in range(outputs):
        out[k] += spare[k]
