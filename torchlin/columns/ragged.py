"""A sparse matrix as the ragged part of a `Batch`."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.batch import UNKNOWN, Ragged
from torchlin.card import HOST
from torchlin.columns.lanes import Values
from torchlin.columns.numeric import LARGEST_UNSCALED
from torchlin.columns.table import Table
from torchlin.errors import InputError


def _sources(places: Tensor) -> Tensor:
    """The inverse permutation."""
    rows = torch.arange(len(places), dtype=places.dtype, device=places.device)
    return torch.empty_like(places).index_put_((places,), rows)


def _check(table: Table, offsets: Values, columns: Values, values: Values) -> None:
    usable = abs(values) <= LARGEST_UNSCALED
    if not usable.all():
        entry = int((usable * 1).argmin())
        row = table.row_number(int((offsets <= entry).sum()) - 1)
        raise InputError(
            f"Column {int(columns[entry])} is {float(values[entry])} in row {row} (counting from 0). "
            f"A sparse matrix must not hold NaN, inf or numbers beyond {LARGEST_UNSCALED:g}."
        )


def ragged_of(table: Table, places: Tensor | None) -> Ragged:
    """Held where the table is. Row `i` becomes row `places[i]`."""
    matrix = table.sparse_rows()
    if table.device != HOST:
        (owners, columns), values = matrix.indices(), matrix.values().float()
        offsets = torch.searchsorted(owners, torch.arange(table.rows + 1, device=table.device))
        _check(table, offsets, columns, values)
        ragged = Ragged(offsets, columns.int() + (UNKNOWN + 1), values)
        return ragged if places is None else ragged.take(_sources(places))
    _check(table, matrix.indptr, matrix.indices, matrix.data)
    return ragged_from(matrix, places)


def ragged_from(matrix: sparse.csr_array, places: Tensor | None) -> Ragged:
    """From a (rows, levels) matrix on the host, which is left as it is."""
    if places is not None:
        matrix = matrix[_sources(places).cpu().numpy()]
    # A reordered matrix is our own, and can be changed in place.
    codes = matrix.indices.astype(np.int32, copy=places is None)
    codes += UNKNOWN + 1
    values = matrix.data.astype(np.float32, copy=places is None)
    return Ragged(*map(torch.from_numpy, (matrix.indptr.astype(np.int64), codes, values)))
