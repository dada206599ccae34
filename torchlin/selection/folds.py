"""The rows of a search, and the folds that they are split into."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import model_selection
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, TimeSeriesSplit, check_cv
from sklearn.utils import _safe_indexing
from torch import Tensor

from torchlin.data.adapters import to_numpy
from torchlin.data.arguments import TableLike
from torchlin.data.dataset import Dataset
from torchlin.data.table import Table
from torchlin.errors import InputError

# StratifiedGroupKFold loops over the groups in Python, and with so many of them chance balances the classes.
_MOST_STRATIFIED_GROUPS = 2000

#: A number of folds, a scikit-learn splitter, or (train, test) pairs of indices.
type Splitter = int | model_selection.BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


class Rows:
    """The rows of a search, read once for all folds. `given` has the same rows in the caller's own type."""

    def __init__(self, dataset: Dataset, given: TableLike | None) -> None:
        dataset.require_two_classes()
        self.dataset, self._given = replace(dataset, table=dataset.table.sharing()), given
        self.targets = dataset.targets.cpu().numpy()
        self.weights = None if dataset.weights is None else dataset.weights.cpu().numpy()

    @cached_property
    def X(self) -> TableLike:
        """For scorers and other libraries' estimators."""
        if self._given is not None:
            return self._given
        if (table := self.dataset.table.on_host()).matrix is not None:
            return table.sparse_rows()
        return pa.table({name: table.arrow(name) for name in table.names}).to_pandas()

    def folds(self, cv: Splitter, within: np.ndarray | None = None) -> list[Fold]:
        """Split the rows, or those `within`. Rows of weight zero are then left out."""
        rows = np.arange(len(self.targets)) if within is None else within
        targets, (groups, times) = self.targets[rows], self.groups_and_times(rows)
        cv = 5 if cv is None else cv
        try:
            if isinstance(cv, int | np.integer) and times is not None:
                pairs = _by_time(int(cv), times, groups)
            else:
                # Only the caller's own splitter has a use for labels, and text is slow to sort.
                labels = targets if isinstance(cv, int | np.integer) else self.dataset.classes[targets]
                if isinstance(cv, int | np.integer) and groups is not None:
                    many = len(np.unique(groups)) > _MOST_STRATIFIED_GROUPS
                    cv = GroupKFold(int(cv)) if many else StratifiedGroupKFold(int(cv))
                splitter = check_cv(cv, targets, classifier=True)
                with warnings.catch_warnings():  # Of a small class: what matters about it is checked below.
                    warnings.filterwarnings("ignore", "The least populated class")
                    pairs = list(splitter.split(np.empty((len(rows), 0)), labels, groups))
        except ValueError as error:
            raise InputError(f"The rows cannot be split into these folds: {error}") from None
        folds = [Fold(self._weighted(rows[train]), self._weighted(rows[test])) for train, test in pairs]
        if not folds:
            raise InputError("cv gave no folds.")
        for number, fold in enumerate(folds):
            self._check(number, fold)
        return folds

    def _weighted(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.weights is None else rows[self.weights[rows] > 0]

    def groups_and_times(self, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        groups, times = self.dataset.groups, self.dataset.times
        return None if groups is None else groups[rows], None if times is None else times[rows]

    def _check(self, number: int, fold: Fold) -> None:
        if not len(fold.test):
            raise InputError(f"Fold {number} has no rows to score. Use fewer folds.")
        classes = self.dataset.classes
        if not (counts := np.bincount(self.targets[fold.train], minlength=len(classes))).all():
            absent = int(counts.argmin())
            raise InputError(
                f"Fold {number} has no training row of the class {classes.tolist()[absent]!r}, which has "
                f"{np.count_nonzero(self.targets == absent)} row(s) in all. Leave that class out, or use "
                "other folds."
            )


class Subset:
    """Some of the rows: as a `Dataset` for our estimators, and as they were given for all others."""

    def __init__(self, rows: Rows, indices: np.ndarray) -> None:
        self._rows, self._indices = rows, indices
        self.targets = rows.targets[indices]
        self.weights = None if rows.weights is None else rows.weights[indices]

    @cached_property
    def dataset(self) -> Dataset:
        whole = len(self._indices) == len(self._rows.targets) and (np.diff(self._indices) == 1).all()
        return self._rows.dataset if whole else self._rows.dataset.take(self._indices)

    @cached_property
    def X(self) -> TableLike:
        return _take(self._rows.X, self._indices)

    @cached_property
    def y(self) -> np.ndarray:
        return self._rows.dataset.classes[self.targets]


def _take(X: Any, rows: np.ndarray) -> Any:
    """Those rows of a table or a column, in its own type."""
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if isinstance(X, dict):
        return {name: _take(column, rows) for name, column in X.items()}
    if isinstance(X, Table | pa.Table | pa.RecordBatch):
        return X.take(rows)
    if isinstance(X, Tensor) and X.is_sparse_csr:
        return _take(to_numpy(X), rows)
    if isinstance(X, Tensor):
        return X.index_select(0, X.new_tensor(rows, dtype=torch.int64))
    return _safe_indexing(X, rows)


def _by_time(count: int, times: np.ndarray, groups: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each fold trains on all before it. Equal times stay together; so does a group, at its last time."""
    times = np.unique(times, return_inverse=True)[1]
    if groups is not None:
        last = np.zeros(groups.max() + 1, times.dtype)
        np.maximum.at(last, groups, times)
        times = np.argsort(np.lexsort((np.random.default_rng(0).permutation(len(last)), last)))[groups]
    ordered = np.sort(times)
    cuts = [*(ordered[test[0]] for _, test in TimeSeriesSplit(count).split(ordered)), ordered[-1] + 1]
    if (np.diff([ordered[0], *cuts]) == 0).any():  # Many rows share a time, so cut the times evenly instead.
        distinct = np.unique(ordered)
        cuts = [*(distinct[test[0]] for _, test in TimeSeriesSplit(count).split(distinct)), ordered[-1] + 1]
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < stop)))
        for start, stop in pairwise(cuts)
    ]
