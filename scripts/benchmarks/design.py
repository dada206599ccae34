"""The float64 one-hot design matrix that torchlin's documented objective is stated on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import cache
from benchmarks.linalg import Matrix

type Table = pd.DataFrame | np.ndarray | sparse.csr_array


class LinearModel(Protocol):
    """What the reference reads of a fitted model, in the input's units."""

    @property
    def coef_(self) -> np.ndarray: ...

    @property
    def intercept_(self) -> np.ndarray: ...

    @property
    def get_feature_names_out(self) -> Callable[[], Iterable[str]]: ...


@dataclass(frozen=True)
class Design:
    """Column 0 of `matrix` is the intercept; column `j + 1` is `(input[names[j]] - centre[j]) / spread[j]`.

    Numbers are centred even where they are not scaled: the free intercept makes that the same problem.
    """

    matrix: Matrix
    names: pd.Index
    centre: np.ndarray
    spread: np.ndarray

    @cached_property
    def digest(self) -> str:
        rest = self.matrix.rest
        return cache.digest(self.matrix.dense, rest.data, rest.indices, rest.indptr)

    def parameters(self, model: LinearModel) -> np.ndarray:
        """A fitted model's intercept and weights on `matrix`, of shape (columns, outputs).

        A feature that only the model has must weigh nothing; one that it lacks counts as zero.
        """
        names, coef = pd.Index(model.get_feature_names_out()), np.asarray(model.coef_, np.float64).T
        places = self.names.get_indexer(names)
        unknown = names[(places < 0) & coef.any(axis=1)]
        if len(unknown) or not names.is_unique:
            raise ValueError(f"The model's feature names repeat or are not in the data: {list(unknown[:5])}")
        weights = np.zeros((len(self.names), coef.shape[1]))
        weights[places[places >= 0]] = coef[places >= 0]
        return np.vstack([model.intercept_ + self.centre @ weights, weights * self.spread[:, None]])


def level_names(column: str, levels: pd.Index) -> list[str]:
    """One name for each level, without its padding, and last one for a missing value."""
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in levels.tolist())
    return [*(f"{column}={str(level).strip()}" for level in whole), f"{column} is missing"]


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def build(X: Table, scale: str | None = "standard", sample_weight: np.ndarray | None = None) -> Design:
    """Expand a frame, an array or a sparse matrix. Means and deviations are weighted by `sample_weight`."""
    if scale not in ("standard", None):
        raise ValueError(f"scale is {scale!r}; the reference knows 'standard' and None.")
    rows = X.shape[0]
    dense, dense_names, centre, spread = [np.ones(rows)], [], [], []
    slots: list[tuple[np.ndarray, int]] = []
    names: list[str] = []

    def add_indicators(codes: np.ndarray, labels: list[str]) -> None:
        slots.append((codes.astype(np.int32), len(names)))
        names.extend(labels)

    for label, column in () if sparse.issparse(X) else pd.DataFrame(X).items():
        if not is_number(column):
            levels = pd.Categorical(column)
            labels = level_names(label, levels.categories)
            add_indicators(levels.codes.astype(np.int32) % len(labels), labels)
            continue
        values = column.to_numpy(np.float64, na_value=np.nan)
        missing = np.isnan(values)
        present, weights = values[~missing], None if sample_weight is None else sample_weight[~missing]
        binary = ((present == 0) | (present == 1)).all()
        if missing.any():
            add_indicators(np.where(missing, 0, -1), [f"{label} is missing"])
        elif binary:
            add_indicators(values - 1, [str(label)])
            continue
        mean = np.average(present, weights=weights) if len(present) else 0.0
        counted = present if weights is None else present[weights > 0]
        scaled = scale and not binary and counted.min() < counted.max()
        dense_names.append(str(label))
        centre.append(mean)
        spread.append(np.sqrt(np.average((present - mean) ** 2, weights=weights)) if scaled else 1.0)
        dense.append(np.where(missing, 0, (values - mean) / spread[-1]))

    if sparse.issparse(X):
        rest, names = sparse.csr_array(X, dtype=np.float64), [str(j) for j in range(X.shape[1])]
    else:
        places = np.array([np.where(codes < 0, -1, codes + start) for codes, start in slots], np.int32)
        places = np.ascontiguousarray(places.reshape(-1, rows).T)
        hot = places >= 0
        starts = np.concatenate([[0], hot.sum(axis=1).cumsum()]).astype(np.int32)
        rest = sparse.csr_array((np.ones(starts[-1]), places[hot], starts), shape=(rows, len(names)))
    return Design(
        Matrix(np.array(dense).T, rest),
        pd.Index(dense_names + names),
        np.concatenate([centre, np.zeros(len(names))]),
        np.concatenate([spread, np.ones(len(names))]),
    )
