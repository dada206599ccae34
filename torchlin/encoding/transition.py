"""How the features of earlier rows change when columns learn from further ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from torchlin.batch import UNKNOWN

# Moving weights settles within so many rounds, even where a level has come to stand in two fields.
_ROUNDS = 20


class Moves(NamedTuple):
    """A row that had the level `old` has the level `new` with this probability. The three broadcast."""

    new: ArrayLike
    old: ArrayLike
    probability: ArrayLike = 1.0


class Transition(NamedTuple):
    """A linear map from an earlier row's old features to its new ones. Last columns are for a constant 1."""

    #: (new numeric features, old ones + 1)
    numeric: np.ndarray | sparse.csr_array
    #: (new levels, old levels + 1): the probability that a row with the old level has the new one.
    levels: sparse.csr_array

    @classmethod
    def of_levels(cls, n_new: int, n_old: int, *moves: Moves) -> "Transition":
        """For a column with no numeric features. The old level `n_old` stands for the constant."""
        parts = [np.broadcast_arrays(*map(np.atleast_1d, move)) for move in (Moves(0, 0, []), *moves)]
        new, old, probabilities = map(np.concatenate, zip(*parts, strict=True))
        levels = sparse.csr_array((probabilities, (new, old)), (n_new, n_old + 1), dtype=np.float64)
        levels.eliminate_zeros()
        return cls(np.empty((0, 1)), levels)

    @classmethod
    def identity(cls, n_numeric: int, n_categories: int) -> "Transition":
        levels = sparse.eye_array(n_categories, n_categories + 1, format="csr")
        return cls(np.eye(n_numeric, n_numeric + 1), levels)

    @classmethod
    def joined(cls, parts: Sequence["Transition"]) -> "Transition":
        """Of all these columns. Its levels are codes, so the first is `UNKNOWN`, which no row has."""
        unknown = sparse.csr_array((UNKNOWN + 1, UNKNOWN + 2))
        numeric, levels = [part.numeric for part in parts], [unknown, *(part.levels for part in parts)]
        return cls(_block_diagonal(numeric), _block_diagonal(levels))

    def with_new_levels(self, count: int) -> "Transition":
        """With so many further levels at the end, which no earlier row has."""
        further = sparse.csr_array((count, self.levels.shape[1]))
        return self._replace(levels=sparse.vstack([self.levels, further], "csr")) if count else self

    @property
    def only_appends(self) -> bool:
        """Whether every level keeps its number."""
        n_new, n_old = self.levels.shape[0], self.levels.shape[1] - 1
        same = sparse.eye_array(n_new, n_old, format="csr")
        return n_new >= n_old and self.levels.nnz == n_old and not (self.levels[:, :-1] != same).nnz

    def matrix(self) -> sparse.csr_array:
        """(new features, old features), in the order of the rows of `w`."""
        numeric, constant = sparse.csr_array(self.numeric), sparse.csr_array([[1.0]])
        blocks = [
            [numeric[:, :-1], numeric[:, -1:], None],
            [None, constant, None],
            [None, self.levels[:, -1:], self.levels[:, :-1]],
        ]
        return sparse.block_array(blocks, format="csr")

    def weights(self, w: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """New (features, outputs) weights that score the earlier rows as nearly as may be as `w` did.

        Args:
            totals: the weight of each old level, or nothing if that is not known.
        """
        numeric, n_old = sparse.csr_array(self.numeric), self.numeric.shape[1] - 1
        # Each old numeric feature that remains is the first term of a new one, so this system is triangular.
        new, old = map(np.unique, numeric[:, :-1].nonzero())
        slopes = np.zeros((numeric.shape[0], w.shape[1]))
        if len(new):
            from scipy.sparse.linalg import spsolve  # It is slow to import.

            slopes[new] = spsolve(numeric[new][:, old].T.tocsr(), w[old]).reshape(len(new), -1)
        probabilities = self.levels[:, :-1]
        weighted = probabilities.multiply(abs(totals) + 1e-9 if len(totals) else 1.0).tocsr()
        shares = 1 / np.maximum(weighted.sum(1), 1e-300)[:, None]
        n_fields = np.maximum(probabilities.sum(0), 1)[:, None]
        table = np.zeros((probabilities.shape[0], w.shape[1]))
        for _ in range(_ROUNDS if n_fields.max(initial=1) > 1.001 else 1):
            table += shares * (weighted @ ((w[n_old + 1 :] - probabilities.T @ table) / n_fields))
        intercept = w[n_old] - numeric[:, -1:].T @ slopes - self.levels[:, -1:].T @ table
        return np.vstack([slopes, intercept, table])


def _block_diagonal(blocks: Sequence[np.ndarray | sparse.csr_array]) -> sparse.csr_array:
    """But for the constant, whose column all share."""
    starts = np.cumsum([(0, 0), *((block.shape[0], block.shape[1] - 1) for block in blocks)], 0)
    found = [(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))]
    for block, (top, left) in zip(blocks, starts, strict=False):
        if block.shape[0]:
            rows, columns = block.nonzero()
            values = block[rows, columns] if isinstance(block, np.ndarray) else block.data[block.data != 0]
            places = np.where(columns == block.shape[1] - 1, starts[-1, 1], left + columns)
            found.append((values, top + rows, places))
    values, rows, columns = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((values, (rows, columns)), (starts[-1, 0], starts[-1, 1] + 1))
