"""The back end of tables too small to be worth compiling for: torch's, with the rows as a matrix.

In float64, torch's own look-ups are several times as slow. The levels are a SciPy matrix; or if that would be
mostly overhead, part of a dense one.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels.reference import TorchBackend, as_dense, weighted

# Rows are made dense if their Gram matrix then takes no more multiply-adds, which is about a millisecond.
_DENSE_WORK = 10_000_000


def _known(
    values: np.ndarray, codes: np.ndarray, starts: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """On copies, and tidied at once: SciPy would otherwise sort and merge the batch's own codes in place."""
    matrix = sparse.csr_array((values * (codes != UNKNOWN), codes.copy(), starts.copy()), shape)
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    return matrix


def _as_matrix(batch: Batch, size: int) -> sparse.csr_array:
    """(rows, size): the value of each row of the table in each row of the batch."""
    codes, shape = batch.codes.numpy().ravel(), (len(batch), size)
    starts = np.arange(len(batch) + 1, dtype=np.int32) * batch.codes.shape[1]
    matrix = _known(np.ones(len(codes)), codes, starts, shape)
    if batch.ragged:
        starts, codes, values = (part.numpy() for part in batch.ragged)
        bags = _known(values, codes, starts, shape)
        return matrix + bags if matrix.nnz else bags
    return matrix


def _has_same_rows(a: Batch, b: Batch) -> bool:
    return a.numbers is b.numbers and a.codes is b.codes and a.ragged is b.ragged


class SparseBackend(TorchBackend):
    """For float64 rows on the CPU. It keeps the matrices of the last rows that it was given."""

    def __init__(self) -> None:
        self._last: tuple[Batch, sparse.csr_array, sparse.csc_array] | None = None
        self._last_dense: tuple[Batch, Tensor] | None = None

    def _dense(self, batch: Batch, features: int) -> Tensor | None:
        """`X`, if it is small."""
        if len(batch) * features**2 > _DENSE_WORK:
            return None
        last = self._last_dense
        if not (last and _has_same_rows(last[0], batch) and last[1].shape[1] == features):
            self._last_dense = last = batch, as_dense(batch, torch.arange(features), features)
            last[1][:, batch.numbers.shape[1] + 1 + UNKNOWN] = 0
        return last[1]

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        dense = self._dense(batch, len(w))
        return super().scores(batch, w) if dense is None else dense @ w

    def _add_transposed(self, total: Tensor, batch: Batch, values: Tensor, squared: bool = False) -> None:
        if (dense := self._dense(batch, len(total))) is None:
            super()._add_transposed(total, batch, values, squared)
        else:
            total += (weighted(batch, values).T @ (dense.square() if squared else dense)).T

    def _levels(self, batch: Batch, size: int) -> tuple[sparse.csr_array, sparse.csc_array]:
        """`_as_matrix` and its transpose."""
        last = self._last
        if not (last and _has_same_rows(last[0], batch) and last[1].shape[1] == size):
            matrix = _as_matrix(batch, size)
            self._last = last = batch, matrix, matrix.T
        return last[1:]

    def _plus_levels(self, scores: Tensor, batch: Batch, table: Tensor) -> Tensor:
        return scores.add_(torch.from_numpy(self._levels(batch, len(table))[0] @ table.numpy()))

    def _add_to_levels(self, table: Tensor, batch: Batch, values: Tensor, squared: bool) -> None:
        transposed = self._levels(batch, len(table))[1]
        table += torch.from_numpy((transposed.power(2) if squared else transposed) @ values.numpy())

    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        if (whole := self._dense(batch, features)) is not None:
            product = whole.T @ (whole * weights[:, None])
            return product.index_select(0, subset).index_select(1, subset)
        width, chosen = batch.numbers.shape[1], subset.numpy()
        dense, gram = int(np.searchsorted(chosen, width, "right")), np.empty((len(chosen), len(chosen)))
        lead = np.column_stack([batch.numbers.numpy(), np.ones(len(batch))])[:, chosen[:dense]]
        scaled = lead * weights.numpy()[:, None]
        gram[:dense, :dense] = (torch.from_numpy(scaled).T @ torch.from_numpy(lead)).numpy()
        if dense < len(chosen):
            levels = self._levels(batch, features - width - 1)[0][:, chosen[dense:] - width - 1]
            transposed = levels.T.tocsr()
            gram[dense:, :dense] = transposed @ scaled
            gram[:dense, dense:] = gram[dense:, :dense].T
            transposed.data *= weights.numpy()[transposed.indices]
            gram[dense:, dense:] = (transposed @ levels).toarray()
        return torch.from_numpy(gram)
