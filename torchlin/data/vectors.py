"""A column of vectors, such as embeddings, as one (rows, size) matrix. A missing vector is a row of NaN."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from torchlin.data.strided import Values, is_nan
from torchlin.data.table import Table
from torchlin.data.vector_text import parsed_vectors
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_list, is_number, is_text
from torchlin.runtime import memmap


def read_vectors(table: Table, name: str, size: int | None = None) -> Values:
    """Often a view of the input. If every vector is missing, and no `size` is given, it has no columns.

    Args:
        size: what each vector must have; by default the commonest.
    """
    column = table.column(name)
    if isinstance(column, Tensor):
        if column.dim() == 2 and size in (None, column.shape[1]):
            odd = (~column.sum(1).isfinite()).nonzero()[:, 0]
            _check_finite(table, name, odd.cpu().numpy(), column[odd].cpu().numpy())
            return column
        return read_vectors(table.on_host(), name, size)
    matrix = _matrix(table, name, lists_in(table, name), size)
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(~np.isfinite(np.einsum("ij->i", matrix)))
    for rows in np.array_split(suspects, 1 + len(suspects) // 4096):
        _check_finite(table, name, rows, matrix[rows])
    return matrix


def missing_vectors(matrix: Values) -> int:
    return int(is_nan(matrix[:, 0]).sum()) if matrix.shape[1] else len(matrix)


def _check_finite(table: Table, name: str, rows: np.ndarray, vectors: np.ndarray) -> None:
    unusable = ~np.isfinite(vectors) & ~np.isnan(vectors).all(1, keepdims=True)
    if unusable.any():
        at, element = np.unravel_index(unusable.argmax(), unusable.shape)
        what = "missing" if np.isnan(vectors[at, element]) else "infinite"
        problem = f"element {element} of the vector is {what}. Correct it, or leave the whole vector blank."
        raise table.fault(name, int(rows[at]), problem)


def lists_in(table: Table, name: str) -> pa.ChunkedArray:
    """The column as lists of numbers, of any lengths."""
    column = table.column(name)
    if not isinstance(column, pa.Array | pa.ChunkedArray) or pa.types.is_dictionary(column.type):
        column = table.arrow(name)
    cells = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if cells.null_count == len(cells):
        return pa.chunked_array([pa.nulls(len(cells), pa.large_list(pa.float64()))])
    if is_text(cells.type):
        return parsed_vectors(cells, lambda row, problem: table.fault(name, row, problem))
    if is_list(cells.type) and (is_number(item := cells.type.value_type) or pa.types.is_null(item)):
        return cells
    raise InputError(f"Column {name!r} holds {cells.type}, but a vector is a list of numbers.")


def lengths_of(lists: pa.ChunkedArray) -> tuple[np.ndarray, int]:
    """Each one's length, and the commonest. A missing one has 0, which is the commonest only if all are."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    return lengths, int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def _matrix(table: Table, name: str, lists: pa.ChunkedArray, size: int | None) -> np.ndarray:
    lengths, commonest = lengths_of(lists)
    filled, wanted = lengths > 0, size or commonest
    if (wrong := filled & (lengths != wanted)).any():
        row, others = int(wrong.argmax()), "the model's have" if size else "the others have"
        raise table.fault(name, row, f"the vector has {lengths[row]:,} elements, but {others} {wanted:,}.")
    item = lists.type.value_type
    is_narrow = item in (pa.float32(), pa.null()) or item.bit_width <= 16
    dtype = np.dtype(np.float32 if is_narrow else np.float64)
    if lists.num_chunks == 1 and filled.all() and item == pa.from_numpy_dtype(dtype):
        return _elements(lists.chunk(0)).reshape(-1, wanted)
    ends = np.cumsum([0, *map(len, lists.chunks)]).tolist()
    chunks = list(zip(lists.chunks, map(slice, ends, ends[1:]), strict=True))
    if table.source and table.source.folder:
        with memmap.scratch_file(table.source.folder) as file:
            for chunk, rows in chunks:
                memmap.write(file, _fill(np.empty((len(chunk), wanted), dtype), chunk, filled[rows]))
            return memmap.mapped(file, dtype).reshape(len(lists), wanted)
    matrix = np.empty((len(lists), wanted), dtype)
    for chunk, rows in chunks:
        _fill(matrix[rows], chunk, filled[rows])
    return matrix


def _elements(lists: pa.Array) -> np.ndarray:
    """Of all the lists, with NaN for a null."""
    values = lists.flatten()
    if not len(values) or values.null_count or not pa.types.is_floating(values.type):
        return np.asarray(values if pa.types.is_integer(values.type) else values.cast(pa.float64()))
    # Arrow's own view is always read-only, and torch takes none of those.
    dtype = np.dtype(values.type.to_pandas_dtype())
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)


def _fill(block: np.ndarray, lists: pa.Array, filled: np.ndarray) -> np.ndarray:
    block[~filled] = np.nan
    block[slice(None) if filled.all() else filled] = _elements(lists).reshape(filled.sum(), block.shape[1])
    return block
