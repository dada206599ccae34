"""The encoding that peers pay for: straight from category codes, with no OneHotEncoder."""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.contestant import Fitted, Task
from benchmarks.design import Table, is_number, level_names


class _Sparse:
    """A sparse matrix is taken as it is."""

    def __init__(self, X: sparse.csr_array, dtype: str) -> None:
        self._matrix, self.width = X.astype(dtype, copy=False), X.shape[1]

    def dense(self) -> np.ndarray:
        return np.asarray(self._matrix.toarray())

    def csr(self) -> sparse.csr_matrix:
        parts = (self._matrix.indices, self._matrix.indptr)
        return sparse.csr_matrix(
            (self._matrix.data, *(part.astype(np.int32, copy=False) for part in parts)), self._matrix.shape
        )

    by_rows = csr

    def fitted(self, coef: np.ndarray, intercept: np.ndarray | float) -> Fitted:
        return Fitted(
            np.array(coef, np.float64).reshape(-1, self.width),
            np.ravel(intercept),
            lambda: list(map(str, range(self.width))),
        )


class Encoded:
    """Standardised `numbers` and category `codes`, from an array or a frame with no missing numbers."""

    def __init__(
        self, X: pd.DataFrame | np.ndarray, dtype: str = "float32", scale: str | None = "standard"
    ) -> None:
        frame = pd.DataFrame(X, copy=False)
        others = () if isinstance(X, np.ndarray) else [name for name in frame if not is_number(frame[name])]
        self._levels = {name: frame[name].cat.categories for name in others}
        self._numeric = [name for name in frame if name not in self._levels]
        raw = X if isinstance(X, np.ndarray) else frame[self._numeric].to_numpy(dtype)
        self._flags = np.all(np.isin(raw[:100], (0, 1)), axis=0).ravel()
        for j in np.flatnonzero(self._flags):
            self._flags[j] = ((raw[:, j] == 0) | (raw[:, j] == 1)).all()
        self._centre = np.where(self._flags, 0, np.ones(len(raw), dtype) @ raw / len(raw))
        for j in np.flatnonzero((raw[:100] == raw[0]).all(axis=0) & ~self._flags):
            if (raw[:, j] == raw[0, j]).all():  # The rounding of its mean would pass for a spread.
                self._centre[j] = raw[0, j]
        # Centring changes no score, and spares every peer iterations.
        self.numbers, self._spread = raw - self._centre, np.ones_like(self._centre)
        if scale:
            deviation = np.sqrt(np.einsum("ij,ij->j", self.numbers, self.numbers) / len(raw))
            self._spread = np.where(self._flags | (deviation == 0), 1, deviation)
            self.numbers /= self._spread

        # A missing value is each column's last level.
        self.sizes = [len(levels) + 1 for levels in self._levels.values()]
        self.codes = np.empty((len(self.sizes), len(raw)), np.int32)
        for codes, name, size in zip(self.codes, self._levels, self.sizes, strict=True):
            codes[:] = frame[name].array.codes
            codes[codes < 0] = size - 1
        self.width = len(self._numeric) + sum(self.sizes)

    def places(self) -> np.ndarray:
        """The column of each row's levels, of shape (rows, categorical columns)."""
        return self.codes.T + np.cumsum([len(self._numeric), *self.sizes], dtype=np.int32)[:-1]

    def dense(self) -> np.ndarray:
        if not self.sizes:
            return self.numbers
        matrix = np.zeros((len(self.numbers), self.width), self.numbers.dtype)
        matrix[:, : len(self._numeric)] = self.numbers
        np.put_along_axis(matrix, self.places(), 1, axis=1)
        return matrix

    def csr(self) -> sparse.csr_matrix:
        rows, split = self.numbers.shape
        data = np.empty((rows, split + len(self.sizes)), self.numbers.dtype)
        indices = np.empty(data.shape, np.int32)
        data[:, :split], data[:, split:] = self.numbers, 1
        indices[:, :split], indices[:, split:] = np.arange(split), self.places()
        starts = np.arange(rows + 1, dtype=np.int32) * data.shape[1]
        matrix = sparse.csr_matrix((data.ravel(), indices.ravel(), starts), (rows, self.width))
        matrix.has_canonical_format = True
        if self._flags.any():
            matrix.eliminate_zeros()
        return matrix

    def by_rows(self) -> sparse.csr_matrix | np.ndarray:
        """The faster layout for a solver that visits one row at a time."""
        return self.csr() if self.sizes or self._flags.any() else np.ascontiguousarray(self.numbers)

    def fitted(self, coef: np.ndarray, intercept: np.ndarray | float) -> Fitted:
        """Take weights on the encoded columns back to the input's units."""
        coef, split = np.array(coef, np.float64).reshape(-1, self.width), len(self._numeric)
        coef[:, :split] /= self._spread
        return Fitted(coef, np.ravel(intercept) - coef[:, :split] @ self._centre, self._names)

    def _names(self) -> list[str]:
        levels = (level_names(name, levels) for name, levels in self._levels.items())
        return [*map(str, self._numeric), *(name for names in levels for name in names)]


def encode(X: Table, task: Task, dtype: str = "float32") -> Encoded | _Sparse:
    return _Sparse(X, dtype) if sparse.issparse(X) else Encoded(X, dtype, task.scale)
