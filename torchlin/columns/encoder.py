"""Fitting a set of columns, and encoding tables with them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.card import HOST, empty
from torchlin.columns.base import Column, Sample
from torchlin.columns.categorical import Categorical
from torchlin.columns.numeric import SCALES, Numeric, check_lane
from torchlin.columns.packing import CodeLane, count_indices, pack_codes, pack_numbers
from torchlin.columns.ragged import ragged_of
from torchlin.columns.table import Table, as_table
from torchlin.errors import InputError
from torchlin.jit import thread_count

MAX_LEVELS = 2**30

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


def _by_row(values: Any, name: str, table: Table, dtype: torch.dtype, device: torch.device) -> Tensor | None:
    if values is None:
        return None
    tensor = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float64))
    if tensor.shape != (table.rows,):
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, but X has {table.rows} rows.")
    return tensor.to(device, dtype).contiguous()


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
        table = as_table(data)
        if self.scale not in SCALES:
            raise InputError(f"scale must be one of {SCALES}, not {self.scale!r}.")
        weights = _by_row(sample_weight, "sample_weight", table, torch.float64, table.device)
        if weights is not None and not weights.all():
            table, weights = table.take(weights.nonzero()[:, 0]), weights[weights != 0]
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
        self,
        data: Any,
        targets: Any = None,
        weights: Any = None,
        places: Tensor | None = None,
        device: torch.device | str | None = None,
    ) -> Batch:
        """Encode a table, finding the columns by name where both it and the training data have names.

        Args:
            targets: each row's class index.
            weights: each row's weight.
            places: an int32 permutation; row `i` becomes row `places[i]` of the batch.
            device: where the batch is to be; by default, where the table is.
        """
        table = self._matched(as_table(data))
        target = table.device if device is None else torch.device(device)
        # Tensors are packed on their own card. The host packs for any.
        where = target if table.device == HOST else table.device
        places = None if places is None else places.to(where)
        lanes = [(column.name, lane) for column in self.columns_ for lane in column.number_lanes(table)]
        numbers = empty((table.rows, len(lanes)), torch.float32, where)
        if not pack_numbers([lane for _, lane in lanes], places, numbers):
            for name, lane in lanes:
                check_lane(name, lane, table)
        codes = empty((table.rows, len(self.spans)), torch.int32, where)
        pack_codes(self._code_lanes(table), places, codes)

        def placed(values: Any, name: str, dtype: torch.dtype) -> Tensor | None:
            tensor = _by_row(values, name, table, dtype, where)
            if tensor is None or places is None:
                return tensor
            return torch.empty_like(tensor).index_put_((places,), tensor)

        by_row = placed(targets, "targets", torch.int32), placed(weights, "weights", torch.float32)
        return Batch(numbers, codes, None if self.columns_ else ragged_of(table, places), *by_row).to(target)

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
        table = self._matched(as_table(data))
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
