"""The table's part of `X @ w` and `X.T @ values`: looking weights up by their codes, and adding to them."""

import numpy as np

from torchlin.kernels.cpu.lanes import add_lanes, add_scaled
from torchlin.kernels.cpu.rows import AHEAD, Rows, entries_of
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
)

# How far ahead to prefetch the weights that codes point to.
_ROWS_AHEAD, _ENTRIES_AHEAD = 16, 12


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
            add_lanes(table, code * outputs, item(values, first) if len(values) else 1.0, lanes)
            first += 1
    for at in range(first, last):
        add_lanes(table, item(codes, at) * outputs, item(values, at) if len(values) else 1.0, lanes)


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
def score_levels_of_one(
    rows: Rows, start: int, size: int, w: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """For one output: add the table's part, multiply all by `scale`, and add the intercept."""
    _, width, codes, offsets, ragged_codes, ragged_values, _ = rows
    columns, table, intercept = codes.shape[1], w[width + 1 :], item(w, width)
    for i in range(size if columns else 0):
        row = start + i
        prefetch_levels(table, rows, row + _ROWS_AHEAD, 1)
        for j in range(0, columns, 16):
            prefetch(codes, row * columns + j + AHEAD)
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
    """Add the intercept's and the table's part, for several outputs. The table is multiplied by `scale`."""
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
            add_lanes(out, i * outputs, scale, sums)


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
