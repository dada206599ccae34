"""The two products over a tile of rows: `X @ w` and `X.T @ values`.

A tile's values are a flat (rows, outputs) array. One output is vectorised along the columns, and
several along the outputs. The last vector of a row is written whole, with zeros added past the row's end. So
whatever is written to must be `padded`, and belong to one thread.
"""

from typing import NamedTuple

import numpy as np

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
    store,
    store_totals,
    total,
)

# How far ahead to prefetch: in cells of the rows, and in rows or entries for the weights that they point to.
_AHEAD = 1024
_ROWS_AHEAD, _ENTRIES_AHEAD = 16, 12


class Rows(NamedTuple):
    """A `Batch` as arrays. Codes are unsigned, which spares a test for negative indices."""

    numbers: np.ndarray  # Flat; or empty, if their products are made elsewhere.
    width: int
    codes: np.ndarray
    offsets: np.ndarray  # Empty where there is no ragged part.
    ragged_codes: np.ndarray
    ragged_values: np.ndarray
    #: The columns of `codes` with too many levels to stay in cache. Their weights are prefetched.
    wide: np.ndarray


def tile_rows(width: int, outputs: int) -> int:
    """How many rows to take at once, so that they are still in cache for the second product."""
    return min(max(6144 // (width + 6 * outputs), 16), 256) // 16 * 16


@inlined
def _add_lanes(array: np.ndarray, at: int, factor: float, lanes: object) -> None:
    store(array, at, multiply_add(splat(factor), lanes, load(array, at, LANES)))


@inlined
def add_scaled(target: np.ndarray, to: int, factor: float, source: np.ndarray, at: int, count: int) -> None:
    """`target[to : to + count] += factor * source[at : at + count]`."""
    k = 0
    while k + LANES <= count:
        _add_lanes(target, to + k, factor, load(source, at + k, LANES))
        k += LANES
    if k < count:
        _add_lanes(target, to + k, factor, load(source, at + k, count - k))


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
                    _add_lanes(c, (i + index) * n + j, scale, sums)


@inlined
def sum_of_levels(table: np.ndarray, codes: np.ndarray, first: int, last: int) -> np.float32:
    """Scalar loads in two chains. The gather instruction that LLVM would choose is four times slower."""
    a, b = np.float32(0), np.float32(0)
    while first + 4 <= last:
        a += item(table, item(codes, first)) + item(table, item(codes, first + 1))
        b += item(table, item(codes, first + 2)) + item(table, item(codes, first + 3))
        first += 4
    while first < last:
        a += item(table, item(codes, first))
        first += 1
    return a + b


@inlined
def sum_of_entries(
    table: np.ndarray, codes: np.ndarray, values: np.ndarray, first: int, last: int
) -> np.float32:
    a, b = np.float32(0), np.float32(0)
    while first + 2 <= last:
        a += item(table, item(codes, first)) * item(values, first)
        b += item(table, item(codes, first + 1)) * item(values, first + 1)
        first += 2
    if first < last:
        a += item(table, item(codes, first)) * item(values, first)
    return a + b


@inlined
def four_codes(codes: np.ndarray, at: int) -> tuple:
    """To be read before any of them is written to. A sandbox or a virtual machine may forbid loads to pass a
    store whose address is still unknown, and taking one code at a time is then three times as slow."""
    return item(codes, at), item(codes, at + 1), item(codes, at + 2), item(codes, at + 3)


@inlined
def add_to_levels(table: np.ndarray, codes: np.ndarray, first: int, last: int, value: np.float32) -> None:
    while first + 8 <= last:
        for code in four_codes(codes, first) + four_codes(codes, first + 4):
            add_to(table, code, value)
        first += 8
    if first + 4 <= last:
        for code in four_codes(codes, first):
            add_to(table, code, value)
        first += 4
    for at in range(first, last):
        add_to(table, item(codes, at), value)


@inlined
def add_to_entries(
    table: np.ndarray, codes: np.ndarray, values: np.ndarray, first: int, last: int, factor: np.float32
) -> None:
    while first + 4 <= last:
        for code in four_codes(codes, first):
            add_to(table, code, factor * item(values, first))
            first += 1
    for at in range(first, last):
        add_to(table, item(codes, at), factor * item(values, at))


@inlined
def _add_lanes_to_entries(
    table: np.ndarray, codes: np.ndarray, values: np.ndarray, first: int, last: int, lanes: object
) -> None:
    """Each entry's value is 1 if there are no `values`."""
    outputs = table.shape[1]
    while first + 4 <= last:
        for code in four_codes(codes, first):
            _add_lanes(table, code * outputs, item(values, first) if len(values) else 1.0, lanes)
            first += 1
    for at in range(first, last):
        _add_lanes(table, item(codes, at) * outputs, item(values, at) if len(values) else 1.0, lanes)


@inlined
def entries_of(rows: Rows, row: int) -> tuple[int, int]:
    return (item(rows.offsets, row), item(rows.offsets, row + 1)) if len(rows.offsets) else (0, 0)


@inlined
def prefetch_levels(table: np.ndarray, rows: Rows, row: int, outputs: int) -> None:
    """Fetch the rare levels of a row that is still to come, so that many cache misses overlap."""
    at = min(row, len(rows.codes) - 1) * rows.codes.shape[1]
    for j in range(len(rows.wide)):
        prefetch(table, item(rows.codes, at + item(rows.wide, j)) * outputs)


@inlined
def _prefetch_entries(table: np.ndarray, rows: Rows, entry: int, outputs: int) -> None:
    at = item(rows.ragged_codes, min(entry + _ENTRIES_AHEAD, len(rows.ragged_codes) - 1)) * outputs
    prefetch(table, at)
    prefetch(table, at + outputs - 1)


@inlined
def _four_products(numbers: np.ndarray, at: int, rows: int, width: int, w: np.ndarray) -> tuple:
    """Of `w` with the rows that begin at `at`. If there are fewer than four, the last is repeated."""
    b, c, d = at + min(1, rows - 1) * width, at + min(2, rows - 1) * width, at + min(3, rows - 1) * width
    of_a = of_b = of_c = of_d = splat(0)
    j, ahead = 0, at + 4 * width + _AHEAD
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


@inlined
def _score_one_output(
    rows: Rows, start: int, size: int, w: np.ndarray, scale: float, out: np.ndarray
) -> None:
    numbers, width, codes, offsets, ragged_codes, ragged_values, _ = rows
    columns, table, intercept = codes.shape[1], w[width + 1 :], item(w, width)
    for i in range(0, size, 4):
        store_totals(out, i, *_four_products(numbers, (start + i) * width, size - i, width, w))
    for i in range(size if columns else 0):
        row = start + i
        prefetch_levels(table, rows, row + _ROWS_AHEAD, 1)
        for j in range(0, columns, 16):
            prefetch(codes, row * columns + j + _AHEAD)
        add_to(out, i, sum_of_levels(table, codes, row * columns, (row + 1) * columns))
    for i in range(size if len(offsets) else 0):
        first, last = item(offsets, start + i), item(offsets, start + i + 1)
        add_to(out, i, sum_of_entries(table, ragged_codes, ragged_values, first, last))
    for i in range(size):
        out[i] = out[i] * scale + intercept


@helper
def score_levels(
    rows: Rows, start: int, size: int, w: np.ndarray, scale: np.float32, out: np.ndarray
) -> None:
    """Add the intercept's and the table's part of `score_tile`, for several outputs."""
    _, width, codes, _, ragged_codes, ragged_values, _ = rows
    columns, outputs, table = codes.shape[1], w.shape[1], w[width + 1 :]
    for i in range(size):
        row = start + i
        prefetch_levels(table, rows, row + _ROWS_AHEAD, outputs)
        first, last = entries_of(rows, row)
        add_scaled(out, i * outputs, 1.0, w, width * outputs, outputs)
        if outputs > LANES:
            for j in range(row * columns, (row + 1) * columns):
                add_scaled(out, i * outputs, scale, table, item(codes, j) * outputs, outputs)
            for entry in range(first, last):
                _prefetch_entries(table, rows, entry, outputs)
                value = scale * item(ragged_values, entry)
                add_scaled(out, i * outputs, value, table, item(ragged_codes, entry) * outputs, outputs)
        elif columns or last > first:
            sums = splat(0)
            for j in range(row * columns, (row + 1) * columns):
                sums = add(sums, load(table, item(codes, j) * outputs, outputs))
            for entry in range(first, last):
                _prefetch_entries(table, rows, entry, outputs)
                weights = load(table, item(ragged_codes, entry) * outputs, outputs)
                sums = multiply_add(splat(item(ragged_values, entry)), weights, sums)
            _add_lanes(out, i * outputs, scale, sums)


@helper
def score_tile(rows: Rows, start: int, size: int, w: np.ndarray, scale: np.float32, out: np.ndarray) -> None:
    """`out = X[start : start + size] @ w`, with all weights but the intercept multiplied by `scale`."""
    width, outputs = rows.width, w.shape[1]
    if outputs == 1:
        _score_one_output(rows, start, size, w, scale, out)
        return
    for i in range(size * outputs):
        out[i] = 0
    _multiply(rows.numbers, start * width, width, 1, w, out, size, outputs, width, scale)
    score_levels(rows, start, size, w, scale, out)


@inlined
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
            _add_lanes(out, j + index * LANES, 1.0, sums)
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
        _add_lanes(out, j, 1.0, add(add(a, b), add(c, d)))
        j += LANES


@helper
def scatter_numbers(
    numbers: np.ndarray, at: int, width: int, size: int, values: np.ndarray, out: np.ndarray
) -> None:
    """The numbers' and the intercept's rows of `out += X.T @ values`; the tile's numbers begin at `at`."""
    outputs = out.shape[1]
    if outputs == 1:
        _scatter_one_output(numbers, at, width, size, values, out)
        overall = np.float32(0)
        for i in range(size):
            overall += values[i]
        add_to(out, width, overall)
        return
    if len(numbers):
        _multiply(numbers, at, 1, width, values, out, width, outputs, size, np.float32(1))
    for k in range(0, outputs, LANES):
        sums = splat(0)
        for i in range(size):
            sums = add(sums, load(values, i * outputs + k, outputs - k))
        _add_lanes(out, width * outputs + k, 1.0, sums)


@helper
def scatter_levels(rows: Rows, start: int, size: int, values: np.ndarray, table: np.ndarray) -> None:
    """The table's rows of `out += X[start : start + size].T @ values`."""
    _, _, codes, offsets, ragged_codes, ragged_values, _ = rows
    columns, outputs = codes.shape[1], table.shape[1]
    if not (columns or len(offsets)):
        return
    for i in range(size):
        row = start + i
        prefetch_levels(table, rows, row + _ROWS_AHEAD, outputs)
        first, last = entries_of(rows, row)
        if outputs == 1:
            value = values[i]
            if value != 0:
                add_to_levels(table, codes, row * columns, (row + 1) * columns, value)
                add_to_entries(table, ragged_codes, ragged_values, first, last, value)
        elif outputs <= LANES:
            lanes = load(values, i * outputs, outputs)
            _add_lanes_to_entries(table, codes, values[:0], row * columns, (row + 1) * columns, lanes)
            for entry in range(first, last):
                _prefetch_entries(table, rows, entry, outputs)
            _add_lanes_to_entries(table, ragged_codes, ragged_values, first, last, lanes)
        else:
            for j in range(row * columns, (row + 1) * columns):
                add_scaled(table, item(codes, j) * outputs, 1.0, values, i * outputs, outputs)
            for entry in range(first, last):
                _prefetch_entries(table, rows, entry, outputs)
                to = item(ragged_codes, entry) * outputs
                add_scaled(table, to, item(ragged_values, entry), values, i * outputs, outputs)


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
