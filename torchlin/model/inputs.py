"""Reading rows for a fitted model, as its training rows were read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse
from torch import Tensor

from torchlin.data import loading
from torchlin.data.adapters import PLAIN_TYPES, texts_as_column
from torchlin.data.arguments import ColumnLike, Record, TableLike
from torchlin.data.dataset import Dataset
from torchlin.data.features import read_features
from torchlin.data.opening import Storage
from torchlin.data.roles import Role
from torchlin.data.schema import Schema
from torchlin.data.table import Table, as_table
from torchlin.io.readers import is_readable

if TYPE_CHECKING:
    from torchlin.model.fitted import Model


def schema_of(model: "Model") -> Schema:
    saved, encoder = Schema.from_metadata(model.metadata_), model.encoder_
    width = saved.width or (None if encoder.input_names else encoder.input_width)
    classes = model.classes_.tolist()
    return replace(saved, roles=encoder.roles, blank=encoder.blank_inputs, classes=classes, width=width)


def storage_of(model: object) -> Storage:
    """A model that can only score has no such parameters."""
    return Storage(getattr(model, "memory_limit", None), getattr(model, "cache_dir", None))


def _is_vector(cell: object) -> bool:
    """And not a column of them, which may start with missing ones."""
    if isinstance(cell, Tensor):
        return cell.dim() == 1
    if isinstance(cell, np.ndarray):
        return cell.ndim == 1 and cell.dtype != object and cell.dtype.kind != "U"
    return isinstance(cell, list | tuple) and any(isinstance(item, Real) and item == item for item in cell)


def as_records(model: "Model", X: TableLike) -> Sequence[Record] | None:
    """None unless `X` is a record, or a list of dicts.

    A dict with a single value is a record, unless it has a list for an input that takes none. Otherwise
    it is a dict of columns; a vector counts as a single value. A `Series` is a record for a model whose
    columns have names, unless it is the model's only column.
    """
    if isinstance(X, list | tuple):
        return X if X and all(isinstance(item, dict) for item in X) else None
    if isinstance(X, Mapping):
        if PLAIN_TYPES.issuperset(map(type, X.values())):
            return [X] if X and not sparse.issparse(X) else None  # A DOK matrix is a dict.
        roles, lists = model.encoder_.roles, [name for name, cell in X.items() if is_list_like(cell)]
        lists = [name for name in lists if not (roles.get(str(name)) == Role.VECTOR and _is_vector(X[name]))]
        fitting = all(roles.get(str(name), Role.MULTI_VALUED) == Role.MULTI_VALUED for name in lists)
        return [X] if fitting and len(lists) < len(X) and not sparse.issparse(X) else None
    if isinstance(X, pd.Series) and model.encoder_.input_names and X.index.is_unique:
        if len(roles := model.encoder_.roles) == 1 and next(iter(roles)) not in map(str, X.index):
            return None
        cells = X.to_numpy() if X.dtype == np.float32 else X.tolist()
        return [dict(zip(X.index.tolist(), cells, strict=True))]
    return None


def _as_only_input(model: "Model", X: TableLike) -> TableLike:
    """A matrix as the column of a model of one vector, and a list as that of a model of one text.

    Strings may also name files, so they are texts only for a model that had its labels as values.
    """
    if not isinstance(X, list | tuple | np.ndarray | Tensor) or len(roles := model.encoder_.roles) != 1:
        return X
    ((name, role),) = roles.items()
    if role == Role.TEXT and schema_of(model).target is None:
        return texts_as_column(X)
    if role != Role.VECTOR or getattr(X, "shape", None) == () or not len(X):
        return X
    return {name: X} if _is_vector(X[0]) and len(X[0]) > 1 else X


def feature_blocks(model: "Model", X: TableLike) -> Iterator[Table]:
    """Rows to score: those of a file or stream a block at a time, and any others at once."""
    if is_readable(X := _as_only_input(model, X)):
        return loading.feature_blocks(X, schema_of(model), storage_of(model))
    return iter([feature_table(model, X)])


def feature_table(model: "Model", X: TableLike) -> Table:
    """Rows to score, all at once."""
    if is_readable(X := _as_only_input(model, X)):
        return loading.feature_table(X, schema_of(model), storage_of(model))
    table = as_table(as_records(model, X) or X)
    needs_reading = "recipe" in model.metadata_ and table.schema is None
    return read_features(table, schema_of(model)) if needs_reading else table


def labelled_rows(
    model: "Model",
    X: TableLike | Dataset,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None = None,
    keep: Sequence[str] = (),
    recall_weights: bool = True,
) -> Dataset:
    """Rows to evaluate a model on, on the host and numbered by its classes. See `Dataset.kept` for `keep`."""
    schema = schema_of(model) if recall_weights else replace(schema_of(model), weight=None)
    X = X if isinstance(X, Dataset) else _as_only_input(model, X)
    rows = loading.read_dataset(X, y, sample_weight, storage=storage_of(model), schema=schema, keep=keep)
    return rows.on_host().numbered_by(model.classes_, "y has labels that are not among the model's classes")
