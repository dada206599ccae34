"""From separate columns to the row-major blocks of a `Batch`, scaled and reordered on the way."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchlin.batch import PILES
from torchlin.columns.lanes import adjacent, describe, read, read_tile
from torchlin.jit import Threaded, inlined, kernel, share, thread_count
from torchlin.simd import aligned, prefetch

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_CODE_TILE = 256


class NumberLane(NamedTuple):
    """A column of `Batch.numbers`: `(values - shift) * factor`, or `fill` where a value is NaN."""

    values: np.ndarray
    shift: float
    factor: float
    fill: float

    def first_unusable(self) -> int | None:
        """The first row whose result is infinite, or too large for float32."""
        with np.errstate(all="ignore"):
            values = self.values.astype(np.float64)
            rows = np.flatnonzero(
                np.isinf(values) | (np.abs((values - self.shift) * self.factor) > _FLOAT32_MAX)
            )
        return int(rows[0]) if len(rows) else None


class CodeLane(NamedTuple):
    """A column of `Batch.codes`: `lookup[indices + 1]`. An index of -1 is a missing value."""

    indices: np.ndarray
    lookup: np.ndarray


@inlined
def _place(out: np.ndarray, places: np.ndarray, row: int) -> int:
    """Where a row goes. The hardware cannot follow so many streams, so a later row's place is prefetched."""
    if not len(places):
        return row
    width = out.shape[1]
    ahead = places[min(row + 16, len(places) - 1)] * width
    for cell in range(0, width + 15, 16):
        prefetch(out, ahead + cell)
    return places[row]


@Threaded
def _pack_numbers(part: int, parts: int, job: Any) -> None:
    lanes, (shifts, factors, fills), places, tiles, results, out, faults = job
    width, by_row = len(lanes), adjacent(lanes)
    block = len(shifts) // width
    step = block if by_row else tiles.shape[1] // width
    tile, scaled = tiles[part], results[part]
    first, last = share(part, parts, len(out))
    unusable = 0
    for start in range(first, last, step):
        size = min(step, last - start)
        read_tile(lanes, by_row, start, size, tile)
        for row in range(0, size, block):
            count, values = min(block, size - row), tile[row * width :]
            for i in range(count * width):
                value, fill = values[i], fills[i]
                result = (value - shifts[i]) * factors[i]
                result = result if value == value else fill
                unusable += not abs(result) <= _FLOAT32_MAX
                scaled[i] = result
            for i in range(count):
                target = out[_place(out, places, start + row + i)]
                source = scaled[i * width :]
                for j in range(width):
                    target[j] = source[j]
    faults[part] = unusable


@Threaded
def _pack_codes(part: int, parts: int, job: Any) -> None:
    lanes, lookups, starts, places, all_indices, tiles, out = job
    width = len(lanes)
    indices, tile = all_indices[part], tiles[part]
    first, last = share(part, parts, len(out))
    for start in range(first, last, _CODE_TILE):
        size = min(_CODE_TILE, last - start)
        for j in range(width):
            read(lanes[j, 2], lanes[j, 0] + start * lanes[j, 1], lanes[j, 1], size, indices, 1)
            lookup = lookups[starts[j] :]
            for i in range(size):
                tile[i, j] = lookup[np.uint32(indices[i] + 1)]
        for i in range(size):
            target = out[_place(out, places, start + i)]
            for j in range(width):
                target[j] = tile[i, j]


def pack_numbers(lanes: Sequence[NumberLane], rows: int, places: np.ndarray) -> tuple[np.ndarray, bool]:
    """The (rows, lanes) block, and whether it is finite. Row `i` goes to `places[i]`, if that is given."""
    out = np.empty((rows, len(lanes)), np.float32)
    parts = thread_count(out.size)
    faults = np.zeros(parts, np.int64)
    if lanes:
        columns, *settings = zip(*lanes, strict=True)
        # Repeated for several rows, so that the loop over them is long enough to vectorise.
        cells = max(1, 440 // len(lanes)) * len(lanes)
        padded = -(-cells // 16) * 16
        repeated = aligned((3, padded))
        repeated[:, :cells] = np.tile(settings, cells // len(lanes))
        scratch = aligned((parts, 16 * padded)), aligned((parts, padded), np.float32)
        _pack_numbers(
            parts, (describe(columns), tuple(row[:cells] for row in repeated), places, *scratch, out, faults)
        )
    return out, not faults.any()


def pack_codes(lanes: Sequence[CodeLane], rows: int, places: np.ndarray) -> np.ndarray:
    """The (rows, lanes) block of codes."""
    out = np.empty((rows, len(lanes)), np.int32)
    if lanes:
        columns, lookups = zip(*lanes, strict=True)
        starts = np.cumsum([0, *map(len, lookups)])
        parts = thread_count(out.size)
        scratch = np.empty((parts, _CODE_TILE), np.int32), np.empty((parts, _CODE_TILE, len(lanes)), np.int32)
        job = (describe(columns), np.concatenate(lookups, dtype=np.int32), starts, places, *scratch, out)
        _pack_codes(parts, job)
    return out


@kernel
def _count(lane: np.ndarray, rows: int, indices: np.ndarray, counts: np.ndarray) -> None:
    for start in range(0, rows, _CODE_TILE):
        size = min(_CODE_TILE, rows - start)
        read(lane[2], lane[0] + start * lane[1], lane[1], size, indices, 1)
        for i in range(size):
            counts[np.uint32(indices[i] + 1)] += 1


def count_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """How often each of -1 to `size - 1` occurs."""
    counts = np.zeros(size + 1, np.uint32)
    _count(describe([indices])[0], len(indices), np.empty(_CODE_TILE, np.int32), counts)
    return counts


@kernel
def _deal(turns: np.ndarray, piles: int, places: np.ndarray) -> None:
    rows = len(places)
    rounds, spare = rows // piles, rows % piles
    for turn in range(len(turns)):
        pile = turns[turn] if turn < rounds else 0
        for row in range(turn * piles, min((turn + 1) * piles, rows)):
            places[row] = pile * rounds + min(pile, spare) + turn
            pile = pile + 1 if pile + 1 < piles else 0


def dealt_places(rows: int, generator: np.random.Generator) -> np.ndarray:
    """New places for the rows, which make each of `PILES` equal stretches a fair sample of them.

    Rows are dealt like cards onto piles, each round from a random pile on. Unlike a full shuffle
    this writes to few places at once, and so costs little more than a plain copy.
    """
    places = np.empty(rows, np.int32)
    _deal(generator.integers(PILES, size=rows // PILES + 1), PILES, places)
    return places
