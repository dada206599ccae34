"""Fitting a set of columns, and encoding tables with them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any, Self, TypeVar

import numpy as np
import torch

from torchlin.batch import UNKNOWN, Batch, Ragged
from torchlin.columns.base import Column, Sample
from torchlin.columns.categorical import Categorical
from torchlin.columns.numeric import LARGEST_UNSCALED, SCALES, Numeric, check_lane
from torchlin.columns.packing import CodeLane, count_indices, pack_codes, pack_numbers
from torchlin.columns.table import Table
from torchlin.errors import InputError
from torchlin.jit import thread_count

MAX_LEVELS = 2**30
_IN_ORDER = np.empty(0, np.int32)

T = TypeVar("T")


def _each(action: Callable[[Column], T], columns: Sequence[Column], rows: int) -> list[T]:
    """Apply `action` to each column. Categorical ones go to threads, as Arrow lets go of the GIL."""
    slow = [column for column in columns if not column.numeric]
    threads = thread_count(rows * len(slow) // 10)
    if threads == 1:
        return list(map(action, columns))
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(action, slow)
        return [action(column) if column.numeric else next(done) for column in columns]


def _as_table(data: Any) -> Table:
    return data if isinstance(data, Table) else Table(data)


class Encoder:
    """Turns tables into `Batch`es, with scaling and vocabularies learned from the training rows.

    Args:
        columns: the features. By default every input column: text, boolean and category ones as
            `Categorical`, the rest as `Numeric`. A sparse matrix is taken as it is.
        scale: "standard", "minmax" or None.

    Attributes:
        columns_: the fitted columns; none if the input was sparse.
        numbers: the width of `Batch.numbers`.
        levels: how many levels the codes point to. They run from 1; 0 is an unknown level.
    """

    def __init__(self, columns: Sequence[Column] | None = None, scale: str | None = "standard") -> None:
        self.columns = columns
        self.scale = scale

    def fit(self, data: Any, sample_weight: Any = None) -> Self:
        """Learn from the training rows. A row of weight 2 counts as two rows."""
        table = _as_table(data)
        if self.scale not in SCALES:
            raise InputError(f"scale must be one of {SCALES}, not {self.scale!r}.")
        weights = None if sample_weight is None else np.array(sample_weight, np.float64)
        if weights is not None and weights.shape != (table.rows,):
            raise InputError(f"sample_weight has shape {weights.shape}, but X has {table.rows} rows.")
        if weights is not None and not weights.all():
            table, weights = table.take(np.flatnonzero(weights)), weights[weights != 0]
        columns = self._specified(table)
        sample = Sample(table, weights, self.scale, [column.name for column in columns if column.numeric])
        fitted = _each(lambda column: column.fit(sample), columns, table.rows)
        return self._settle(fitted, table.width, table.names if table.named else None)

    def _specified(self, table: Table) -> Sequence[Column]:
        if self.columns is None and table.matrix is not None:
            return []
        if self.columns is None:
            table.require(table.names)
            return [(Categorical if table.is_categorical(name) else Numeric)(name) for name in table.names]
        if not (
            isinstance(self.columns, Sequence)
            and self.columns
            and all(isinstance(c, Column) for c in self.columns)
        ):
            raise InputError(
                f"columns must be a list such as [Numeric('age'), Categorical('sex')], not {self.columns!r}."
            )
        table.require([column.name for column in self.columns])
        return self.columns

    def _settle(self, columns: list[Column], input_width: int, input_names: list[str] | None) -> Self:
        self.columns_, self.input_width, self.input_names = columns, input_width, input_names
        self._starts = list(accumulate((column.size for column in columns), initial=UNKNOWN + 1))
        self.numbers = sum(len(column.units()) for column in columns)
        self.levels = self._starts[-1] - self._starts[0] if columns else input_width
        if self.levels > MAX_LEVELS:
            raise InputError(f"The columns have {self.levels:,} levels in all; the limit is {MAX_LEVELS:,}.")
        return self

    @property
    def spans(self) -> list[range]:
        """The codes of each column of `Batch.codes`."""
        return [
            range(a, a + c.size) for a, c in zip(self._starts, self.columns_, strict=False) if not c.numeric
        ]

    def encode(
        self, data: Any, targets: Any = None, weights: Any = None, places: np.ndarray | None = None
    ) -> Batch:
        """Encode a table, finding the columns by name where both it and the training data have names.

        Args:
            targets: each row's class index.
            weights: each row's weight.
            places: a permutation; row `i` becomes row `places[i]` of the batch.
        """
        table = self._matched(_as_table(data))
        order = _IN_ORDER if places is None else places
        lanes = [(column.name, lane) for column in self.columns_ for lane in column.number_lanes(table)]
        numbers, finite = pack_numbers([lane for _, lane in lanes], table.rows, order)
        if not finite:
            for name, lane in lanes:
                check_lane(name, lane, table)
        codes = pack_codes(self._code_lanes(table), table.rows, order)

        def placed(values: Any, dtype: type, name: str) -> torch.Tensor | None:
            if values is None:
                return None
            if np.shape(values) != (table.rows,):
                raise InputError(f"{name} has shape {np.shape(values)}, but X has {table.rows} rows.")
            out: np.ndarray = np.empty(table.rows, dtype)
            out[slice(None) if places is None else places] = np.asarray(values)
            return torch.from_numpy(out)

        return Batch(
            torch.from_numpy(numbers),
            torch.from_numpy(codes),
            None if self.columns_ else _ragged(table, places),
            placed(targets, np.int32, "targets"),
            placed(weights, np.float32, "weights"),
        )

    def _code_lanes(self, table: Table) -> list[CodeLane]:
        found = _each(lambda column: column.code_lanes(table), self.columns_, table.rows)
        return [
            CodeLane(indices, np.where(lookup < 0, UNKNOWN, lookup + start))
            for start, lanes in zip(self._starts, found, strict=False)
            for indices, lookup in lanes
        ]

    def _matched(self, table: Table) -> Table:
        needed = [column.name for column in self.columns_]
        # A frame may carry an unnamed model's own names, "0", "1", ..., in any order.
        if table.named and (self.input_names is not None or (needed and set(needed) <= set(table.names))):
            table.require(needed)
            return table
        if table.width != self.input_width:
            raise InputError(
                f"X has {table.width} features, but the model is expecting {self.input_width} "
                "features as input."
            )
        return table.renamed(self.input_names)

    def unseen_shares(self, data: Any) -> dict[str, float]:
        """For each categorical column, the share of rows whose level the model does not know."""
        table = self._matched(_as_table(data))
        names = [column.name for column in self.columns_ if not column.numeric]
        return {
            name: float(count_indices(indices, len(lookup) - 1)[lookup == UNKNOWN].sum() / table.rows)
            for name, (indices, lookup) in zip(names, self._code_lanes(table), strict=True)
        }

    def feature_names(self) -> np.ndarray:
        """A name for each number, then for each level."""
        if not self.columns_:
            return np.arange(self.levels).astype(str).astype(object)
        numbers = [name for column in self.columns_ for name in column.number_names()]
        return np.concatenate(
            [np.array(numbers, object), *(column.level_names() for column in self.columns_)]
        )

    def units(self) -> np.ndarray:
        """(3, numbers): each number's shift, factor and peak; see `Unit`."""
        return np.array([unit for column in self.columns_ for unit in column.units()]).reshape(-1, 3).T

    def state(self) -> dict[str, Any]:
        """What `restore` needs, as JSON values and 1-D arrays."""
        columns = [{"kind": type(column).__name__, **column.state()} for column in self.columns_]
        return {"columns": columns, "input_width": self.input_width, "input_names": self.input_names}

    @classmethod
    def restore(cls, state: dict[str, Any], scale: str | None) -> Self:
        columns = [Column.kinds[column["kind"]].restore(column) for column in state["columns"]]
        return cls(columns or None, scale)._settle(columns, state["input_width"], state["input_names"])


def _ragged(table: Table, places: np.ndarray | None) -> Ragged:
    matrix = table.sparse_rows()
    unusable = ~(np.abs(matrix.data) <= LARGEST_UNSCALED)
    if unusable.any():
        entry = unusable.argmax()
        row = table.row_number(int(np.searchsorted(matrix.indptr, entry, side="right")) - 1)
        raise InputError(
            f"Column {matrix.indices[entry]} is {matrix.data[entry]} in row {row} (counting from 0). "
            f"A sparse matrix must not hold NaN, inf or numbers beyond {LARGEST_UNSCALED:g}."
        )
    if places is not None:
        order = np.empty_like(places)
        order[places] = np.arange(len(places), dtype=places.dtype)
        matrix = matrix[order]
    # A reordered matrix is our own, and can be changed in place.
    codes = matrix.indices.astype(np.int32, copy=places is None)
    codes += UNKNOWN + 1
    values = matrix.data.astype(np.float32, copy=places is None)
    return Ragged(*map(torch.from_numpy, (matrix.indptr.astype(np.int64), codes, values)))
