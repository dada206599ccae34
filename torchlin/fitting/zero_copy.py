"""Training on the caller's own array. Copying it takes as long as solving, and as much memory again."""

import numpy as np
import torch

from torchlin.batch import Batch
from torchlin.columns import Column, Encoder, Vector
from torchlin.data.dataset import Dataset
from torchlin.data.table import Table
from torchlin.data.vectors import read_vectors
from torchlin.runtime.cuda import HOST

FEWEST_CELLS = 1 << 22
# Centring after the sums, and not before, costs about this factor in rounding error.
_FARTHEST = 5.0
# Rows drawn from each part: the most, or for wide rows the fewest.
_PARTS, _ROWS_EACH, _FEWEST_EACH = 16, 256, 32


def _alike(means: np.ndarray, variances: np.ndarray, count: int) -> bool:
    """Whether the parts' (parts, columns) means of so many values differ by no more than chance."""
    return bool((np.abs(means - means.mean(0)) <= 6 * np.sqrt(variances / count) + 1e-6).all())


def _is_shuffled(rows: Dataset, array: np.ndarray, shifts: np.ndarray, factors: np.ndarray) -> bool:
    """The solver takes any slice of the rows for a fair sample. The shuffle sees to that only in a copy."""
    size, count = len(array) // _PARTS, min(max(30_000 // array.shape[1], _FEWEST_EACH), _ROWS_EACH)
    picks = np.arange(_PARTS)[:, None] * size + np.random.default_rng(0).integers(size, size=count)
    sample = array[picks]
    sample -= shifts.astype(np.float32)
    sample *= factors.astype(np.float32)
    squares = np.einsum("prc,prc->c", sample, sample) / picks.size
    signed, sizes = sample.mean(1), np.abs(sample, out=sample).mean(1)
    targets = rows.targets[: size * _PARTS].view(_PARTS, size)[:, :: max(1, size // 50_000)]
    counts = np.stack([np.bincount(part, minlength=len(rows.classes)) for part in targets.numpy()])
    shares = counts / targets.shape[1]
    return _alike(shares, shares.mean(0), targets.shape[1]) and all(
        _alike(means, np.maximum(squares - means.mean(0) ** 2, 1e-6 * squares), count)
        for means in (signed, sizes)
    )


def _matrix(table: Table, columns: list[Column]) -> np.ndarray | None:
    """The input, or its one column of vectors, if the columns are linear in just that."""
    match columns:
        case [Vector() as column] if table.device == HOST and not table.on_disk:
            return np.asarray(read_vectors(table, column.name))
    plain = all(column.is_linear for column in columns)
    return table.as_array() if plain and [column.name for column in columns] == table.names else None


def zero_copy_batch(rows: Dataset, encoder: Encoder, class_factors: np.ndarray) -> Batch | None:
    """The rows around their input, if that is a large float32 array in no order that needs only scaling."""
    if rows.weights is not None or len(rows) * encoder.numbers < FEWEST_CELLS or len(rows) < _PARTS:
        return None
    array = _matrix(rows.table, encoder.columns_)
    if (
        array is None
        or array.dtype != np.float32
        or not array.flags.carray
        or array.shape[1] != encoder.numbers
    ):
        return None
    shifts, factors, _ = encoder.scalings()
    if (
        np.abs(shifts * factors).max() > _FARTHEST
        or np.abs(np.log10(factors)).max() > 8
        or not _is_shuffled(rows, array, shifts, factors)
    ):
        return None
    weights = None if (class_factors == 1).all() else torch.from_numpy(class_factors).float()[rows.targets]
    return Batch(
        torch.from_numpy(array), torch.empty((len(array), 0), dtype=torch.int32), None, rows.targets, weights
    )
