"""The RBF kernel in numba. Inner products, exponentials and weights meet in a tile that stays in cache.

The columns of a tile are transposed into a table, in panels of three vectors. Each panel has a line for each
number, a line of zeros, and a line for each level that the tile holds. Four rows cross a panel at a time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels.cpu.primitives import f32
from torchlin.kernels.rbf.reference import RBF
from torchlin.runtime.cuda import empty
from torchlin.runtime.jit import Threaded, helper, inlined, kernel, share, thread_count
from torchlin.runtime.simd import EXP_LANES, LANES, aligned, exp2, item, load, multiply_add, splat, store

_PANEL = 3 * LANES
# A table of so many entries stays in the second-level cache, and a tile of so many columns in the first.
_TABLE_CELLS, _TILE_COLUMNS = 1 << 16, 768
# Sums move to float64 after so many rows.
_FLOAT32_ROWS = 256
# Stored rows are read in runs of this length.
_RUN = 4096

type Panel = tuple[object, object, object]


class _Rows(NamedTuple):
    numbers: np.ndarray
    codes: np.ndarray
    offsets: np.ndarray
    entries: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, batch: Batch) -> "_Rows":
        none = np.zeros(len(batch) + 1, np.int64), np.empty(0, np.int32), np.empty(0, f32)
        ragged = (part.contiguous().numpy() for part in batch.ragged) if batch.ragged else none
        return cls(batch.numbers.detach().contiguous().numpy(), batch.codes.contiguous().numpy(), *ragged)


class _Scratch(NamedTuple):
    #: (panels, lines, _PANEL), and the line of each code less that of the zeros.
    table: np.ndarray
    lines: np.ndarray
    #: (columns of a tile,): minus half of each one's squared length.
    halves: np.ndarray
    #: (4, columns of a tile and some to spare), and (outputs, columns of a tile).
    tile: np.ndarray
    sums: np.ndarray


@helper
def _half_square(rows: _Rows, row: int) -> np.float32:
    total = f32(0)
    for number in rows.numbers[row]:
        total += number * number
    for code in rows.codes[row]:
        total += f32(code != UNKNOWN)
    for entry in range(rows.offsets[row], rows.offsets[row + 1]):
        total += rows.values[entry] * rows.values[entry]
    return total * f32(-0.5)


@inlined
def _put(scratch: _Scratch, width: int, used: int, place: int, code: int, value: float, clear: bool) -> int:
    """Add a level's value to the table, or clear it. Return how many levels have a line."""
    if code != UNKNOWN:
        if scratch.lines[code] == 0:
            used += 1
            scratch.lines[code] = used
        cell = (place // _PANEL, width + scratch.lines[code], place % _PANEL)
        scratch.table[cell] = f32(0) if clear else scratch.table[cell] + f32(value)
    return used


@helper
def _put_levels(columns: _Rows, start: int, stop: int, scratch: _Scratch, clear: bool) -> None:
    width, used = columns.numbers.shape[1], 0
    for column in range(start, stop):
        for code in columns.codes[column]:
            used = _put(scratch, width, used, column - start, code, 1.0, clear)
        for at in range(columns.offsets[column], columns.offsets[column + 1]):
            used = _put(scratch, width, used, column - start, columns.entries[at], columns.values[at], clear)
    if clear:
        for code in columns.codes[start:stop].flat:
            scratch.lines[code] = 0
        for code in columns.entries[columns.offsets[start] : columns.offsets[stop]]:
            scratch.lines[code] = 0


@inlined
def _panel(array: np.ndarray, at: int) -> Panel:
    return load(array, at, LANES), load(array, at + LANES, LANES), load(array, at + 2 * LANES, LANES)


@inlined
def _store_panel(array: np.ndarray, at: int, panel: Panel) -> None:
    store(array, at, panel[0])
    store(array, at + LANES, panel[1])
    store(array, at + 2 * LANES, panel[2])


@inlined
def _plus(total: Panel, factor: float, line: Panel) -> Panel:
    x = splat(factor)
    return (
        multiply_add(x, line[0], total[0]),
        multiply_add(x, line[1], total[1]),
        multiply_add(x, line[2], total[2]),
    )


@inlined
def _four_rows(rows: _Rows, first: int, last: int, panels: int, scratch: _Scratch) -> None:
    """The inner products of the numbers. Rows past the last repeat it."""
    numbers, width, stride = rows.numbers, rows.numbers.shape[1], scratch.tile.shape[1]
    a, b = first * width, min(first + 1, last) * width
    c, d = min(first + 2, last) * width, min(first + 3, last) * width
    for panel in range(panels):
        at = panel * scratch.table.shape[1] * _PANEL
        of_a = of_b = of_c = of_d = _panel(scratch.halves, panel * _PANEL)
        for k in range(width):
            line = _panel(scratch.table, at + k * _PANEL)
            of_a = _plus(of_a, item(numbers, a + k), line)
            of_b = _plus(of_b, item(numbers, b + k), line)
            of_c = _plus(of_c, item(numbers, c + k), line)
            of_d = _plus(of_d, item(numbers, d + k), line)
        _store_panel(scratch.tile, panel * _PANEL, of_a)
        _store_panel(scratch.tile, panel * _PANEL + stride, of_b)
        _store_panel(scratch.tile, panel * _PANEL + 2 * stride, of_c)
        _store_panel(scratch.tile, panel * _PANEL + 3 * stride, of_d)


@inlined
def _add_levels(rows: _Rows, row: int, panels: int, scratch: _Scratch, products: np.ndarray) -> None:
    fields, table, lines = rows.codes.shape[1], scratch.table, scratch.lines
    start, stop = rows.offsets[row], rows.offsets[row + 1]
    for panel in range(panels if fields or stop > start else 0):
        zeros, total = panel * table.shape[1] + rows.numbers.shape[1], _panel(products, panel * _PANEL)
        for at in range(row * fields, (row + 1) * fields):
            total = _plus(total, 1.0, _panel(table, (zeros + item(lines, item(rows.codes, at))) * _PANEL))
        for at in range(start, stop):
            line = _panel(table, (zeros + item(lines, item(rows.entries, at))) * _PANEL)
            total = _plus(total, item(rows.values, at), line)
        _store_panel(products, panel * _PANEL, total)


@helper
def _weigh(weights: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for output in range(len(weights)):
        weight = weights[output]
        if weight != 0:
            line = sums[output]
            for i in range(len(values)):
                line[i] += weight * values[i]


@helper
def _flush(sums: np.ndarray, totals: np.ndarray, start: int, stop: int) -> None:
    for output in range(len(totals)):
        line, total = sums[output], totals[output, start:stop]
        for i in range(len(total)):
            total[i] += line[i]
            line[i] = 0


@inlined
def _columns_of(part: int, parts: int, count: int) -> tuple[int, int]:
    """A thread's share, in whole panels."""
    first, last = share(part, parts, (count + _PANEL - 1) // _PANEL)
    return first * _PANEL, min(last * _PANEL, count)


@Threaded
def _tiles(part: int, parts: int, job: tuple) -> None:
    """Write the values to `out` if there are `places`, and otherwise add their weighted sums to `totals`."""
    rows, columns, scale, shared, halves, out, places, weights, totals = job
    scratch = _Scratch(shared[0][part], shared[1][part], shared[2][part], shared[3][part], shared[4][part])
    count, size, halves = len(rows.numbers), len(scratch.halves), halves[part]
    for row in range(count):
        halves[row] = _half_square(rows, row)
    begin, end = _columns_of(part, parts, len(columns.numbers))
    for start in range(begin, end, size):
        stop = min(start + size, end)
        panels = (stop - start + _PANEL - 1) // _PANEL
        for place in range(stop - start):
            scratch.halves[place] = _half_square(columns, start + place)
            numbers, lines = columns.numbers[start + place], scratch.table[place // _PANEL]
            for k in range(len(numbers)):
                lines[k, place % _PANEL] = numbers[k]
        _put_levels(columns, start, stop, scratch, False)
        for row in range(count):
            if row % 4 == 0:
                _four_rows(rows, row, count - 1, panels, scratch)
            values, half = scratch.tile[row % 4], halves[row]
            _add_levels(rows, row, panels, scratch, values)
            for at in range(0, stop - start, EXP_LANES):
                exp2(values, at, half, scale)
            if len(places):
                target = out[places[row], start:stop]
                for i in range(len(target)):
                    target[i] = values[i]
                continue
            _weigh(weights[row], values[: stop - start], scratch.sums)
            if (row + 1) % _FLOAT32_ROWS == 0 or row + 1 == count:
                _flush(scratch.sums, totals, start, stop)
        _put_levels(columns, start, stop, scratch, True)


@Threaded
def _stored_product(part: int, parts: int, job: tuple) -> None:
    weights, stored, places, shared, totals = job
    sums, (begin, end) = shared[part], _columns_of(part, parts, stored.shape[1])
    for start in range(begin, end, sums.shape[1]):
        stop = min(start + sums.shape[1], end)
        for row in range(len(places)):
            _weigh(weights[row], stored[places[row], start:stop], sums)
            if (row + 1) % _FLOAT32_ROWS == 0 or row + 1 == len(places):
                _flush(sums, totals, start, stop)


@kernel
def _gather(stored: np.ndarray, places: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(places)):
        source, target = stored[places[row]], out[row]
        for i in range(len(columns)):
            target[i] = item(source, columns[i])


def _tile_shape(columns: _Rows, n_codes: int) -> tuple[int, int]:
    """The panels of a tile, and the lines of each."""
    count, width = columns.numbers.shape
    levels_each = columns.codes.shape[1] + len(columns.entries) / count
    panels = min(_TILE_COLUMNS, count + _PANEL - 1) // _PANEL
    while (
        panels > 1 and panels * _PANEL * (width + min(n_codes, panels * _PANEL * levels_each)) > _TABLE_CELLS
    ):
        panels = panels * 3 // 4
    size = min(panels * _PANEL, count)
    most = size * columns.codes.shape[1]
    if len(columns.entries):
        most += int((columns.offsets[size:] - columns.offsets[:-size]).max())
    return panels, width + 1 + min(n_codes, most)


@dataclass(frozen=True)
class NumbaRBF(RBF):
    name = "numba"

    def empty(self, rows: int, columns: int) -> Tensor:
        return empty((rows, columns), self.dtype, self.device)

    def _run(self, rows: Batch, columns: Batch, threads: int, *arrays: np.ndarray) -> None:
        if not (len(rows) and len(columns)):
            return
        sides = _Rows.of(rows), _Rows.of(columns)
        n_codes = 1 + max(int(codes.max(initial=0)) for side in sides for codes in (side.codes, side.entries))
        panels, lines = _tile_shape(sides[1], n_codes)
        parts, size = min(threads, thread_count(len(rows) * len(columns))), panels * _PANEL
        shapes = (panels, lines, _PANEL), (size,), (4, size + EXP_LANES), (len(arrays[-1]), size)
        table, *tiles = (aligned((parts, *shape), f32) for shape in shapes)
        scratch = (table, np.zeros((parts, n_codes), np.int32), *tiles)
        scale = f32(min(2 * self.gamma / np.log(2), 1e30))
        _tiles(parts, (*sides, scale, scratch, np.empty((parts, len(rows)), f32), *arrays))

    def write(self, rows: Batch, columns: Batch, out: Tensor, places: Tensor, threads: int) -> None:
        if columns.blanks:
            return super().write(rows, columns, out, places, threads)
        self._run(
            rows, columns, threads, out.numpy(), places.numpy(), np.empty((0, 0), f32), np.empty((0, 0))
        )

    def product(self, weights: Tensor, rows: Batch, columns: Batch, threads: int = 1) -> Tensor:
        if columns.blanks:
            return super().product(weights, rows, columns)
        totals, factors = (
            np.zeros((weights.shape[1], len(columns))),
            np.ascontiguousarray(weights.numpy(), f32),
        )
        self._run(rows, columns, threads, np.empty((0, 0), f32), np.empty(0, np.int64), factors, totals)
        return torch.from_numpy(totals)

    def stored_product(self, weights: Tensor, stored: Tensor, places: Tensor, threads: int) -> Tensor:
        totals, factors = (
            np.zeros((weights.shape[1], stored.shape[1])),
            np.ascontiguousarray(weights.numpy(), f32),
        )
        parts = min(threads, thread_count(len(places) * stored.shape[1]))
        sums = aligned((parts, len(totals), min(_RUN, stored.shape[1])), f32)
        _stored_product(parts, (factors, stored.numpy(), places.numpy(), sums, totals))
        return torch.from_numpy(totals)

    def gather(self, stored: Tensor, places: Tensor, columns: Tensor, out: Tensor) -> None:
        _gather(stored.numpy(), places.numpy(), columns.numpy(), out.numpy())
