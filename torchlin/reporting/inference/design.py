"""Products with the design matrix in float64, a block of rows at a time. One-hot is never made dense."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from torchlin.batch import Batch
from torchlin.kernels import Backend
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.threads import product

#: A block of so many cells stays in cache as float64. Work that starts slowly takes large ones.
SMALL_BLOCK, LARGE_BLOCK = 1 << 19, 1 << 22


class Block(NamedTuple):
    """Some rows: which they are, their (rows, numbers) numbers, and their (rows, 1 + levels) levels."""

    rows: slice | np.ndarray
    numbers: np.ndarray
    levels: sparse.csr_array

    def premultiplied(self, left: sparse.sparray, basis: sparse.csr_array) -> np.ndarray:
        """`left @ X @ basis`, for a sparse `left` with a column for each row."""
        first = self.numbers.shape[1] + 1
        lead = np.column_stack([left @ self.numbers, left.sum(1)]) @ basis[:first]
        return lead + (left @ (self.levels @ basis[first:])).toarray()


def _levels(batch: Batch, size: int) -> sparse.csr_array:
    codes = batch.codes.numpy()
    offsets = np.arange(len(batch) + 1, dtype=np.int32) * codes.shape[1]
    matrix = sparse.csr_array((np.ones(codes.size), codes.ravel(), offsets), (len(batch), size))
    if not batch.ragged:
        return matrix
    offsets, codes, values = (part.numpy() for part in batch.ragged)
    return matrix + sparse.csr_array((values.astype(np.float64), codes, offsets), matrix.shape)


@dataclass(frozen=True)
class Design:
    """The matrix `X` of encoded rows, whose columns are the rows of `nn.Linear.stacked`."""

    batch: Batch
    features: int
    backend: Backend

    def rows_in(self, cells: int) -> int:
        """How many rows hold so many cells."""
        return cells * len(self.batch) // (self.batch.cells + len(self.batch))

    def _parts(self, size: int, chosen: np.ndarray | None) -> Iterator[tuple[slice | np.ndarray, Batch]]:
        for part in chunks_of(len(self.batch if chosen is None else chosen), size):
            rows = part if chosen is None else chosen[part]
            yield rows, self.batch[rows]

    def blocks(self, size: int, chosen: np.ndarray | None = None) -> Iterator[Block]:
        """Of `size` rows each: from all rows, or from those `chosen` in that order."""
        levels = self.features - self.batch.numbers.shape[1] - 1
        for rows, part in self._parts(size, chosen):
            yield Block(rows, part.numbers.double().numpy(), _levels(part, levels))

    def times(self, w: np.ndarray) -> np.ndarray:
        """(outputs, rows): the transpose of `X @ w`."""
        width, result = self.batch.numbers.shape[1], np.empty((w.shape[1], len(self.batch)))
        for rows, numbers, levels in self.blocks(self.rows_in(SMALL_BLOCK)):
            result[:, rows] = (product(numbers, w[:width]) + w[width] + levels @ w[width + 1 :]).T
        return result

    def transposed(self, values: np.ndarray) -> np.ndarray:
        """(features, outputs): `X.T @ values.T`, for (outputs, rows) values."""
        width, total = self.batch.numbers.shape[1], np.zeros((self.features, len(values)))
        total[width] = values.sum(1)
        for rows, numbers, levels in self.blocks(self.rows_in(max(SMALL_BLOCK, self.features))):
            total[:width] += product(values[:, rows], numbers).T
            total[width + 1 :] += levels.T @ values[:, rows].T
        return total

    def gram(self, weights: np.ndarray, basis: sparse.csr_array) -> np.ndarray:
        """`(X @ basis).T @ diag(weights) @ X @ basis`. It takes less time if most weights are zero."""
        subset, held = np.flatnonzero(np.diff(basis.indptr)), np.flatnonzero(weights)
        few = len(held) < len(weights) / 2
        parts = self._parts(self.rows_in(LARGE_BLOCK), held) if few else [(slice(None), self.batch)]
        total = np.zeros((len(subset), len(subset)))
        for rows, part in parts:
            given = torch.from_numpy(weights[rows]), torch.from_numpy(subset)
            total += self.backend.gram(part, *given, self.features).numpy()
        return basis[subset].T @ total @ basis[subset]
