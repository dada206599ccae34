"""From separate columns to the row-major blocks of a `Batch`, scaled and reordered on the way."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor

from torchlin.data.strided import adjacent, describe, read, read_tile
from torchlin.encoding.features import FLOAT32_MAX, Field, NumericFeature
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.cuda import BLOCK_CELLS, Uploads
from torchlin.runtime.jit import FEW_CELLS, Threaded, inlined, share, thread_count
from torchlin.runtime.simd import aligned, prefetch

_CODE_TILE, _CELLS, _FEW_COLUMNS = 256, 440, 64
_IN_ORDER = np.empty(0, np.int32)


@inlined
def _place(out: np.ndarray, places: np.ndarray, row: int, left: int, width: int) -> int:
    """Where a row goes. The hardware cannot follow so many streams, so a later row's place is prefetched."""
    if not len(places):
        return row
    ahead = places[min(row + 16, len(places) - 1)] * out.shape[1] + left
    for cell in range(0, width + 15, 16):
        prefetch(out, ahead + cell)
    return places[row]


@Threaded
def _pack_numbers(part: int, parts: int, job: tuple) -> None:
    columns, (shifts, factors, fills), places, tiles, results, out, left, faults = job
    width, by_row = len(columns), adjacent(columns)
    block = len(shifts) // width
    step = block if by_row else tiles.shape[1] // width
    tile, scaled = tiles[part], results[part]
    first, last = share(part, parts, len(places) or len(out))
    unusable = 0
    for start in range(first, last, step):
        size = min(step, last - start)
        read_tile(columns, by_row, start, size, tile)
        for row in range(0, size, block):
            count, values = min(block, size - row), tile[row * width :]
            for i in range(count * width):
                value, fill = values[i], fills[i]
                result = (value - shifts[i]) * factors[i]
                result = result if value == value else fill
                unusable += not abs(result) <= FLOAT32_MAX
                scaled[i] = result
            for i in range(count):
                target = out[_place(out, places, start + row + i, left, width), left:]
                source = scaled[i * width :]
                for j in range(width):
                    target[j] = source[j]
    faults[part] = unusable


@Threaded
def _pack_codes(part: int, parts: int, job: tuple) -> None:
    columns, lookups, starts, places, all_indices, tiles, out, missing = job
    width = len(columns)
    indices, tile = all_indices[part], tiles[part]
    first, last = share(part, parts, len(places) or len(out))
    for start in range(first, last, _CODE_TILE):
        size = min(_CODE_TILE, last - start)
        for j in range(width):
            read(columns[j, 2], columns[j, 0] + start * columns[j, 1], columns[j, 1], size, indices, 1)
            lookup, bits = lookups[starts[j] :], 0
            for i in range(size):
                index = indices[i]
                tile[i, j] = lookup[np.uint32(index + 1)]
                bits |= index
            if bits < 0 and not missing[j]:  # Written once, as the threads share it.
                missing[j] = True
        for i in range(size):
            target = out[_place(out, places, start + i, 0, width)]
            for j in range(width):
                target[j] = tile[i, j]


def _on_host(
    fill: Callable[[list[np.ndarray], np.ndarray, np.ndarray], bool],
    columns: Sequence[np.ndarray],
    places: Tensor | None,
    out: Tensor,
) -> bool:
    """Run `fill(columns, places, out)`. For a GPU, it fills pinned blocks while the last ones are sent."""
    if not out.is_cuda:
        return fill(list(columns), _IN_ORDER if places is None else places.numpy(), out.numpy())
    uploads, size, finite = Uploads(out.device), max(1, BLOCK_CELLS // len(columns)), []

    def sent(rows: slice) -> tuple[slice, Tensor]:
        block = torch.empty(out[rows].shape, dtype=out.dtype, pin_memory=True)
        finite.append(fill([column[rows] for column in columns], _IN_ORDER, block.numpy()))
        return rows, uploads.send(block)

    for rows, block in uploads.ahead(map(sent, chunks_of(len(out), size))):
        out[rows if places is None else places[rows]] = block
    return all(finite)


def _groups(columns: np.ndarray) -> Iterator[slice]:
    """Wide rows are packed in parts: a row-major array's columns together, and others a few at a time."""
    if len(columns) <= _CELLS:
        yield slice(0, len(columns))
        return
    follows = np.diff(columns[:, 0]) == columns[1:, 3]
    ends, done = [0, *(np.flatnonzero(~follows) + 1).tolist(), len(columns)], 0
    for start, stop in pairwise(ends):
        if stop - start > _FEW_COLUMNS and start > done:
            yield slice(done, done := start)
        if stop - done >= _FEW_COLUMNS or stop == len(columns):
            yield slice(done, done := stop)


def _pack_group(
    columns: np.ndarray, settings: np.ndarray, group: slice, places: np.ndarray, out: np.ndarray
) -> int:
    """Returns how many of its results are not finite."""
    width = group.stop - group.start
    # Repeated for several rows, so that the loop over them is long enough to vectorise.
    cells = max(1, _CELLS // width) * width
    padded, parts = -(-cells // 16) * 16, thread_count(len(out) * width)
    repeated, faults = aligned((3, padded)), np.zeros(parts, np.int64)
    repeated[:, :cells] = np.tile(settings[group].T, cells // width)
    scratch = aligned((parts, 16 * padded)), aligned((parts, padded), np.float32)
    rows = tuple(row[:cells] for row in repeated)
    _pack_numbers(parts, (columns[group], rows, places, *scratch, out, group.start, faults))
    return int(faults.sum())


def pack_numbers(features: Sequence[NumericFeature], places: Tensor | None, out: Tensor) -> bool:
    """Fill the (rows, features) block, and say whether it is finite. Row `i` goes to any `places[i]`."""
    if not features:
        return True
    columns = [feature.values for feature in features]
    settings = np.array([feature[1:] for feature in features], np.float64)
    if isinstance(columns[0], Tensor):
        from torchlin.encoding import pack_cuda

        return pack_cuda.pack(cast(list[Tensor], columns), settings, None, places, out)

    def fill(columns: list[np.ndarray], places: np.ndarray, out: np.ndarray) -> bool:
        if out.size <= FEW_CELLS:
            values, (shifts, factors, fills) = np.array(columns, np.float64).T, settings.T
            with np.errstate(all="ignore"):
                scaled = np.where(values == values, (values - shifts) * factors, fills)
                out[places if len(places) else slice(None)] = scaled
            return bool((np.abs(scaled) <= FLOAT32_MAX).all())
        described = describe(columns)
        faults = [_pack_group(described, settings, group, places, out) for group in _groups(described)]
        return not any(faults)

    return _on_host(fill, cast(list[np.ndarray], columns), places, out)


def pack_codes(fields: Sequence[Field], places: Tensor | None, out: Tensor) -> np.ndarray:
    """Fill the (rows, fields) block of codes, and say for each one whether it has a missing value."""
    missing = np.zeros(len(fields), bool)
    if not fields:
        return missing
    columns, tables = zip(*fields, strict=True)
    starts, lookups = np.cumsum([0, *map(len, tables)]), np.concatenate(tables, dtype=np.int32)
    if isinstance(columns[0], Tensor):
        from torchlin.encoding import pack_cuda

        pack_cuda.pack(columns, starts, lookups, places, out)
        return torch.stack([column.amin() < 0 for column in columns]).cpu().numpy()

    def fill(columns: list[np.ndarray], places: np.ndarray, out: np.ndarray) -> bool:
        if out.size <= FEW_CELLS:
            found = np.array(columns, np.int64).T
            out[places if len(places) else slice(None)] = lookups[found + (starts[:-1] + 1)]
            missing[(found < 0).any(0)] = True
            return True
        parts = thread_count(out.size)
        indices = np.empty((parts, _CODE_TILE), np.int32)
        tiles = np.empty((parts, _CODE_TILE, len(fields)), np.int32)
        _pack_codes(parts, (describe(columns), lookups, starts, places, indices, tiles, out, missing))
        return True

    _on_host(fill, columns, places, out)
    return missing
