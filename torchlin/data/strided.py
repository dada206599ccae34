"""Reading many columns of any numeric type in one compiled loop.

Columns are handed over by address, so that one compilation serves every mix of types and nothing
is copied first. The caller must keep the arrays alive.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from torchlin.runtime.jit import FEW_CELLS, helper, kernel
from torchlin.runtime.simd import peek, prefetch_address

#: A column: a NumPy array, or a tensor if the input is on a GPU.
type Values = np.ndarray | Tensor

_TYPES = [np.dtype(name) for name in ("float32", "float64", "int8", "uint8", "int16", "int32", "int64")]
_COUNT_TILE = 256


def readable(values: np.ndarray) -> np.ndarray:
    """The array itself if the loops can read its type, and otherwise a float64 copy."""
    if values.dtype == bool:
        return values.view(np.uint8)
    return values if values.dtype in _TYPES else values.astype(np.float64)


def is_nan(values: Values) -> Values:
    return values.isnan() if isinstance(values, Tensor) else np.isnan(values)


def describe(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The address, stride, type and item size of each 1-D array."""
    facts = [(c.ctypes.data, c.strides[0], _TYPES.index(c.dtype), c.itemsize) for c in columns]
    return np.array(facts, np.int64).reshape(-1, 4)


@helper
def _copy(kind: type, address: int, stride: int, count: int, out: np.ndarray, step: int) -> None:
    for i in range(count):
        out[np.uint64(i * step)] = peek(address, i * stride, kind)


@helper
def read(code: int, address: int, stride: int, count: int, out: np.ndarray, step: int) -> None:
    """Write `count` values of the type `_TYPES[code]` to `out[::step]`."""
    if code == 0:
        _copy(np.float32, address, stride, count, out, step)
    elif code == 1:
        _copy(np.float64, address, stride, count, out, step)
    elif code == 2:
        _copy(np.int8, address, stride, count, out, step)
    elif code == 3:
        _copy(np.uint8, address, stride, count, out, step)
    elif code == 4:
        _copy(np.int16, address, stride, count, out, step)
    elif code == 5:
        _copy(np.int32, address, stride, count, out, step)
    else:
        _copy(np.int64, address, stride, count, out, step)


@helper
def adjacent(columns: np.ndarray) -> bool:
    """Whether these are neighbouring columns of one row-major float array."""
    address, stride, code, size = columns[0, 0], columns[0, 1], columns[0, 2], columns[0, 3]
    for j in range(len(columns)):
        if columns[j, 0] != address + j * size or columns[j, 1] != stride or columns[j, 2] != code:
            return False
    return code <= 1 and len(columns) >= 8


@helper
def read_tile(columns: np.ndarray, by_row: bool, start: int, size: int, out: np.ndarray) -> None:
    """Write rows `start` to `start + size` to the flat, row-major `out`. `by_row` is `adjacent(columns)`."""
    width = len(columns)
    if not by_row:
        for j in range(width):
            read(columns[j, 2], columns[j, 0] + start * columns[j, 1], columns[j, 1], size, out[j:], width)
        return
    for i in range(size):
        address, row = columns[0, 0] + (start + i) * columns[0, 1], out[i * width :]
        for line in range(0, width * columns[0, 3], 64):
            prefetch_address(address + 16 * columns[0, 1] + line)
        if columns[0, 2] == 0:
            for j in range(width):
                row[j] = peek(address, 4 * j, np.float32)
        else:
            for j in range(width):
                row[j] = peek(address, 8 * j, np.float64)


@kernel
def _count(column: np.ndarray, rows: int, indices: np.ndarray, counts: np.ndarray) -> None:
    for start in range(0, rows, _COUNT_TILE):
        size = min(_COUNT_TILE, rows - start)
        read(column[2], column[0] + start * column[1], column[1], size, indices, 1)
        for i in range(size):
            counts[np.uint32(indices[i] + 1)] += 1


def count_indices(indices: Values, size: int) -> np.ndarray:
    """How often each of -1 to `size - 1` occurs."""
    counts = np.zeros(size + 1, np.uint32)
    if isinstance(indices, Tensor) and indices.is_cuda:
        # A sort, because `bincount` took five times as long where most rows share a few values.
        found, repeats = (part.cpu().numpy() for part in indices.unique(return_counts=True))
        counts[found + 1] = repeats
        return counts
    indices = indices.numpy() if isinstance(indices, Tensor) else indices
    if len(indices) <= FEW_CELLS:
        return np.bincount(indices.astype(np.intp) + 1, minlength=size + 1).astype(np.uint32)
    _count(describe([indices])[0], len(indices), np.empty(_COUNT_TILE, np.int32), counts)
    return counts
