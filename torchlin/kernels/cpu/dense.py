"""The numbers' part of `X @ w` and `X.T @ values`, over a tile of rows.

One output is vectorised along the numbers, and many along the outputs. A few outputs would leave most lanes
empty, so on wide rows they are taken one at a time, with their weights copied to a line each.
"""

import numpy as np

from torchlin.kernels.cpu.lanes import add_lanes
from torchlin.kernels.cpu.rows import AHEAD
from torchlin.runtime.jit import helper, inlined
from torchlin.runtime.simd import (
    LANES,
    add,
    add_to,
    item,
    load,
    multiply_add,
    prefetch,
    splat,
    store_totals,
)


def tile_rows(width: int, outputs: int) -> int:
    """How many rows to take at once, so that they are still in cache for the second product."""
    return min(max(6144 // (width + 6 * outputs), 16), 256) // 16 * 16


def suits_lines(width: int, outputs: int) -> bool:
    """Whether several outputs take fewer instructions one at a time. Each also sums its lanes in each row."""
    return outputs > 1 and outputs * (width / LANES + 4) < width * -(-outputs // LANES)


@helper
def fill_lines(w: np.ndarray, width: int, lines: np.ndarray) -> None:
    for output in range(len(lines)):
        for j in range(width):
            lines[output, j] = w[j, output]


@helper
def add_lines(lines: np.ndarray, width: int, out: np.ndarray) -> None:
    for output in range(len(lines)):
        for j in range(width):
            out[j, output] += lines[output, j]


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
    scale: float,
) -> None:
    """`c += scale * A @ b`, where `c` is (m, n) and `A[i, k] = a[at + i * down + k * across]`."""
    last = m - 1
    for j in range(0, n, LANES):
        count = min(n - j, LANES)
        for i in range(0, m, 6):
            # Six independent sums hide the latency of the multiply-add. Past the last row they repeat it.
            a0, a1, a2 = at + i * down, at + min(i + 1, last) * down, at + min(i + 2, last) * down
            a3, a4 = at + min(i + 3, last) * down, at + min(i + 4, last) * down
            a5 = at + min(i + 5, last) * down
            c0 = c1 = c2 = c3 = c4 = c5 = splat(0)
            for line in range(0, 6 * depth if down == 1 and j == 0 else 0, 16):  # The next tile.
                prefetch(a, at + (m + i) * depth + line)
            for k in range(depth):
                row, place = load(b, k * n + j, count), k * across
                c0 = multiply_add(splat(item(a, a0 + place)), row, c0)
                c1 = multiply_add(splat(item(a, a1 + place)), row, c1)
                c2 = multiply_add(splat(item(a, a2 + place)), row, c2)
                c3 = multiply_add(splat(item(a, a3 + place)), row, c3)
                c4 = multiply_add(splat(item(a, a4 + place)), row, c4)
                c5 = multiply_add(splat(item(a, a5 + place)), row, c5)
            for index, sums in enumerate((c0, c1, c2, c3, c4, c5)):
                if i + index < m:
                    add_lanes(c, (i + index) * n + j, scale, sums)


@inlined
def _four_products(numbers: np.ndarray, at: int, rows: int, width: int, w: np.ndarray) -> tuple:
    """Of `w` with the rows that begin at `at`. If there are fewer than four, the last is repeated."""
    b, c, d = at + min(1, rows - 1) * width, at + min(2, rows - 1) * width, at + min(3, rows - 1) * width
    of_a = of_b = of_c = of_d = splat(0)
    j, ahead = 0, at + 4 * width + AHEAD
    while j + LANES <= width:
        for line in range(0, 4 * LANES, 16):
            prefetch(numbers, ahead + 4 * j + line)
        weights = load(w, j, LANES)
        of_a = multiply_add(load(numbers, at + j, LANES), weights, of_a)
        of_b = multiply_add(load(numbers, b + j, LANES), weights, of_b)
        of_c = multiply_add(load(numbers, c + j, LANES), weights, of_c)
        of_d = multiply_add(load(numbers, d + j, LANES), weights, of_d)
        j += LANES
    if j < width:
        for line in range(0, 4 * LANES, 16):
            prefetch(numbers, ahead + 4 * j + line)
        weights = load(w, j, width - j)
        of_a = multiply_add(load(numbers, at + j, width - j), weights, of_a)
        of_b = multiply_add(load(numbers, b + j, width - j), weights, of_b)
        of_c = multiply_add(load(numbers, c + j, width - j), weights, of_c)
        of_d = multiply_add(load(numbers, d + j, width - j), weights, of_d)
    return of_a, of_b, of_c, of_d


@helper
def score_one_output(
    numbers: np.ndarray, at: int, width: int, size: int, w: np.ndarray, out: np.ndarray
) -> None:
    """`out = X @ w`, for the rows whose numbers begin at `at`."""
    for i in range(0, size, 4):
        store_totals(out, i, *_four_products(numbers, at + i * width, size - i, width, w))


@helper
def score_numbers(
    numbers: np.ndarray,
    at: int,
    width: int,
    size: int,
    w: np.ndarray,
    scale: np.float32,
    lines: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    """The same times `scale`, for several outputs. If there are `lines`, they hold the weights."""
    outputs = w.shape[1]
    for output in range(len(lines)):
        score_one_output(numbers, at, width, size, lines[output:], spare)
        for i in range(size):
            out[np.uint64(i * outputs + output)] = spare[i] * scale
    if not len(lines):
        for i in range(size * outputs):
            out[i] = 0
        _multiply(numbers, at, width, 1, w, out, size, outputs, width, scale)


@helper
def _scatter_one_output(
    numbers: np.ndarray, at: int, width: int, size: int, values: np.ndarray, out: np.ndarray
) -> None:
    j, ahead = 0, at + size * width
    while j + 4 * LANES <= width:
        a = b = c = d = splat(0)
        for i in range(size):
            for line in range(0, 4 * LANES, 16):
                prefetch(numbers, ahead + line)
            value, place, ahead = splat(item(values, i)), at + i * width + j, ahead + 4 * LANES
            a = multiply_add(value, load(numbers, place, LANES), a)
            b = multiply_add(value, load(numbers, place + LANES, LANES), b)
            c = multiply_add(value, load(numbers, place + 2 * LANES, LANES), c)
            d = multiply_add(value, load(numbers, place + 3 * LANES, LANES), d)
        for index, sums in enumerate((a, b, c, d)):
            add_lanes(out, j + index * LANES, 1.0, sums)
        j += 4 * LANES
    while j < width:
        a = b = c = d = splat(0)
        count, place, i = width - j, at + j, 0
        while i + 4 <= size:
            for line in range(0, 4 * LANES, 16):
                prefetch(numbers, ahead + line)
            a = multiply_add(splat(item(values, i)), load(numbers, place, count), a)
            b = multiply_add(splat(item(values, i + 1)), load(numbers, place + width, count), b)
            c = multiply_add(splat(item(values, i + 2)), load(numbers, place + 2 * width, count), c)
            d = multiply_add(splat(item(values, i + 3)), load(numbers, place + 3 * width, count), d)
            place, ahead, i = place + 4 * width, ahead + 4 * min(count, LANES), i + 4
        while i < size:
            a, place, i = (
                multiply_add(splat(item(values, i)), load(numbers, place, count), a),
                place + width,
                i + 1,
            )
        add_lanes(out, j, 1.0, add(add(a, b), add(c, d)))
        j += LANES


@helper
def scatter_numbers(
    numbers: np.ndarray,
    at: int,
    width: int,
    size: int,
    values: np.ndarray,
    lines: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    """The numbers' and the intercept's rows of `out += X.T @ values`. Any `lines` take the former."""
    outputs = out.shape[1]
    if outputs == 1:
        _scatter_one_output(numbers, at, width, size, values, out)
        overall = np.float32(0)
        for i in range(size):
            overall += values[i]
        add_to(out, width, overall)
        return
    for output in range(len(lines)):
        for i in range(size):
            spare[i] = item(values, i * outputs + output)
        _scatter_one_output(numbers, at, width, size, spare, lines[output])
    if len(numbers) and not len(lines):
        _multiply(numbers, at, 1, width, values, out, width, outputs, size, np.float32(1))
    for k in range(0, outputs, LANES):
        sums = splat(0)
        for i in range(size):
            sums = add(sums, load(values, i * outputs + k, outputs - k))
        add_lanes(out, width * outputs + k, 1.0, sums)
