"""Sparse matrices as the ragged part of a `Batch`. Row `i` becomes row `places[i]`."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.batch import UNKNOWN, Ragged
from torchlin.data.strided import Values
from torchlin.data.table import Table
from torchlin.encoding.features import LARGEST_UNSCALED
from torchlin.errors import InputError
from torchlin.runtime.jit import FEW_CELLS, Threaded, share, thread_count


def _sources(places: Tensor) -> Tensor:
    """The inverse permutation."""
    rows = torch.arange(len(places), dtype=places.dtype, device=places.device)
    return torch.empty_like(places).index_put_((places,), rows)


def _check(table: Table, offsets: Values, columns: Values, values: Values) -> None:
    if len(values) and not max(-float(values.min()), float(values.max())) <= LARGEST_UNSCALED:
        values = values.cpu().numpy() if isinstance(values, Tensor) else values
        entry = int((np.abs(values) <= LARGEST_UNSCALED).argmin())
        row = table.row_number(int((offsets <= entry).sum()) - 1)
        raise InputError(
            f"Column {int(columns[entry])} is {float(values[entry])} in row {row} (counting from 0). "
            f"A sparse matrix must not hold NaN, inf or numbers beyond {LARGEST_UNSCALED:g}."
        )


def ragged_of_table(table: Table, places: Tensor | None) -> Ragged:
    """Held where the table is."""
    matrix = table.sparse_rows()
    if isinstance(matrix, Tensor):
        (owners, columns), values = matrix.indices(), matrix.values().float()
        offsets = torch.searchsorted(owners, torch.arange(table.rows + 1, device=table.device))
        _check(table, offsets, columns, values)
        ragged = Ragged(offsets, columns.int() + (UNKNOWN + 1), values)
        return ragged if places is None else ragged.take(_sources(places))
    _check(table, matrix.indptr, matrix.indices, matrix.data)
    return _from_csr(matrix, places)


def ragged_of_bags(bags: Sequence[sparse.csr_array], spans: Sequence[range], places: Tensor | None) -> Ragged:
    """From (rows, levels) matrices, whose levels have these codes."""
    shape = (bags[0].shape[0], spans[-1].stop - UNKNOWN - 1)
    first, *others = (
        sparse.csr_array((bag.data, bag.indices + (span.start - UNKNOWN - 1), bag.indptr), shape)
        for bag, span in zip(bags, spans, strict=True)
    )
    return _from_csr(sum(others, first), places)


def _from_csr(matrix: sparse.csr_array, places: Tensor | None) -> Ragged:
    """From a (rows, levels) matrix on the host, which is left as it is."""
    sources = np.arange(matrix.shape[0], dtype=np.int32) if places is None else _sources(places).cpu().numpy()
    starts = matrix.indptr.astype(np.int64)
    offsets = np.append(0, np.diff(starts)[sources].cumsum())
    given = (matrix.indices.astype(np.int32, copy=False), matrix.data.astype(np.float32, copy=False))
    if offsets[-1] <= FEW_CELLS:
        in_order = Ragged(*map(torch.tensor, (starts, given[0] + (UNKNOWN + 1), given[1])))
        return in_order.take(torch.from_numpy(sources))
    made = tuple(np.empty(offsets[-1], part.dtype) for part in given)
    # Read-only arrays are of another type to numba, and a thread's job must keep its types.
    given = tuple(np.require(part, requirements=["C", "W"]) for part in given)
    _gather(thread_count(len(made[0])), (starts[sources], offsets, *given, *made))
    return Ragged(*map(torch.from_numpy, (offsets, *made)))


@Threaded
def _gather(part: int, parts: int, job: tuple) -> None:
    starts, offsets, columns, numbers, codes, values = job
    first, last = share(part, parts, len(starts))
    for row in range(first, last):
        source, target = np.uint64(starts[row]), np.uint64(offsets[row])
        for i in range(np.uint64(offsets[row + 1]) - target):
            codes[target + i], values[target + i] = columns[source + i] + (UNKNOWN + 1), numbers[source + i]
