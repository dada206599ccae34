"""Columns that give each row any number of levels."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from torchlin.columns.base import Column, SingleField
from torchlin.columns.categorical import Categorical
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.expressions import Bag, Call, Entries, Expressions, Input
from torchlin.encoding.features import LARGEST_UNSCALED
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_list, is_text
from torchlin.strings.buffers import TEXT

COMBINERS = ("sum", "mean", "sqrtn")


class _Entries(NamedTuple):
    #: A table with a row for each entry that is not missing; None if there are none.
    table: Table | None
    #: The row that each belongs to, ascending, and its weight.
    owners: np.ndarray
    weights: np.ndarray


class MultiValued(Column):
    """A column of lists, or of text with a separator. A row's score combines the weights of its levels.

    Missing and unknown entries are dropped first, and a row with no entries left adds nothing. But if
    every training row had an entry, a missing cell scores as the average row.

    Args:
        column: the input column's name; or a `Categorical`, `Hashed` or `Identity` column of that name,
            which then turns entries into levels.
        separator: what stands between the entries of a text. Padding around an entry is ignored.
        weights: another input column, of the same form, with a number for each entry.
        combiner: "sum"; "mean", which divides by the sum of the entries' weights; or "sqrtn", which divides
            by the root of the sum of their squares.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
            It is multiplied by that of the inner `column`.
    """

    role = Role.MULTI_VALUED
    works_on_gpu = False
    is_bag = True

    def __init__(
        self,
        column: str | int | Column,
        *,
        separator: str | None = None,
        weights: str | int | None = None,
        combiner: str = "sum",
        penalty: float = 1.0,
    ) -> None:
        inner = column if isinstance(column, Column) else Categorical(column)
        super().__init__(inner.name, penalty)
        if not isinstance(inner, SingleField):
            raise InputError(
                f"MultiValued takes a name, or a Categorical, Hashed or Identity; not {inner!r}."
            )
        if combiner not in COMBINERS:
            raise self._invalid("combiner", f"one of {COMBINERS}", combiner)
        if separator is not None and not (isinstance(separator, str) and separator):
            raise self._invalid("separator", "a text such as '|'", separator)
        self.column: SingleField = inner
        self.has_fixed_levels = inner.has_fixed_levels
        self.separator, self.combiner = separator, combiner
        self.weights = None if weights is None else str(weights)

    def inputs(self) -> list[tuple[str, Role]]:
        return [(name, self.role) for name in (self.name, self.weights) if name is not None]

    @property
    def penalty_factor(self) -> float:
        return self.penalty * self.column.penalty

    def paired_inputs(self) -> list[list[str]]:
        return [] if self.weights is None else [[self.name, self.weights]]

    def _flattened(self, table: Table, name: str) -> tuple[pa.Array, np.ndarray]:
        """All entries, with nulls for blank ones, and how many each row has."""
        cells = table.arrow(name)
        if is_text(cells.type) and self.separator is not None:
            texts = pc.utf8_trim_whitespace(cells.cast(TEXT))
            lists = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), self.separator)
            entries = pc.utf8_trim_whitespace(lists.flatten())
            entries = pc.if_else(pc.equal(entries, ""), None, entries)
        elif is_list(cells.type):
            lists, entries = cells, cells.flatten()
        elif is_text(cells.type):
            if pc.any(pc.not_equal(cells.cast(TEXT), "")).as_py():
                raise InputError(
                    f"Column {name!r} holds text, so MultiValued needs its separator, such as '|'."
                )
            return pa.array([], TEXT), np.zeros(len(cells), np.int64)
        else:  # Where no row has two entries, a reader may well have made plain numbers of them.
            return cells.drop_null(), cells.is_valid().to_numpy(zero_copy_only=False).astype(np.int64)
        return entries, pc.list_value_length(lists).fill_null(0).to_numpy()

    def _entries(self, table: Table) -> _Entries:
        entries, lengths = self._flattened(table, self.name)
        owners = np.repeat(np.arange(table.rows, dtype=np.int32), lengths)
        present = ~entries.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        weights = np.ones(len(entries))
        if self.weights is not None:
            weights = self._weights(table, self.weights, lengths, owners, present)
        if not present.all():
            entries, owners, weights = entries.filter(present), owners[present], weights[present]
        by_entry = table.of_entries(self.name, entries, owners) if len(entries) else None
        return _Entries(by_entry, owners, weights)

    def _weights(
        self, table: Table, name: str, lengths: np.ndarray, owners: np.ndarray, present: np.ndarray
    ) -> np.ndarray:
        numbers, counts = self._flattened(table, name)
        if (uneven := counts != lengths).any():
            row = int(uneven.argmax())
            problem = f"there are {counts[row]} weights for the {lengths[row]} entries of {self.name!r}."
            raise table.fault(name, row, problem)
        weights = table.of_entries(name, numbers, owners).numbers(name) if len(numbers) else np.empty(0)
        weights = np.asarray(weights, np.float64)
        if (bad := present & ~(np.abs(weights) <= LARGEST_UNSCALED)).any():
            problem = f"each entry needs a weight of at most {LARGEST_UNSCALED:g} in size."
            raise table.fault(name, owners[bad.argmax()], problem)
        return weights

    def _by_entry(self, sample: Sample) -> tuple[Sample, bool]:
        """A row for each entry, and whether every row of the sample has one."""
        table, owners, _ = self._entries(sample.table)
        full = bool(np.bincount(owners, minlength=sample.table.rows).all())
        if table is None:
            owners = np.zeros(1, np.int32)
            table = sample.table.of_entries(self.name, pa.nulls(1), owners)
        return sample.derived(table, owners), full

    def _learn(self, sample: Sample) -> None:
        entries, self.blanks_unseen = self._by_entry(sample)
        self.column = self.column.fit(entries)

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted, (entries, full) = copy(self), self._by_entry(sample)
        fitted.column, transition = self.column.extended(entries, totals)
        fitted.blanks_unseen &= full
        return fitted, transition

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted.column = self.column.decayed(decay)
        return fitted

    def noting_blanks(self, sample: Sample) -> Self:
        fitted = copy(self)
        fitted.blanks_unseen &= self._by_entry(sample)[1]
        return fitted

    def restricted_to(self, levels: np.ndarray) -> tuple[Self, Transition | None]:
        fitted = copy(self)
        fitted.column, transition = self.column.restricted_to(levels)
        return fitted, transition

    def blank_rows(self, table: Table) -> np.ndarray:
        cells = table.arrow(self.name)
        if is_text(cells.type):
            return np.asarray(pc.equal(pc.utf8_trim_whitespace(cells.cast(TEXT)), "").fill_null(True))
        return np.asarray(cells.is_null(nan_is_null=True))

    @property
    def n_categories(self) -> int:
        return self.column.n_categories

    def _levels(self, entries: _Entries) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's level, or -1; and which entries are not missing."""
        if entries.table is None:
            return np.empty(0, np.int32), np.empty(0, bool)
        field = self.column.field(entries.table)
        return field.levels(), np.asarray(field.indices >= 0)

    def bag(self, table: Table) -> sparse.csr_array:
        _, owners, weights = entries = self._entries(table)
        levels, present = self._levels(entries)
        if not (known := present & (levels >= 0)).all():
            levels, owners, weights = levels[known], owners[known], weights[known]
        if self.combiner != "sum":
            squares = self.combiner == "sqrtn"
            totals = np.bincount(owners, weights**2 if squares else weights, table.rows)
            totals = np.sqrt(totals) if squares else totals
            weights = weights / np.where(totals == 0, np.inf, totals)[owners]
        offsets = np.append(0, np.bincount(owners, minlength=table.rows).cumsum())
        matrix = sparse.csr_array((weights, levels, offsets), (table.rows, self.n_categories), np.float32)
        matrix.sum_duplicates()
        return matrix

    def unseen_share(self, table: Table) -> float:
        levels, present = self._levels(entries := self._entries(table))
        return len(np.unique(entries.owners[present & (levels < 0)])) / table.rows

    def level_names(self) -> pa.Array:
        return self.column.level_names()

    def expressions(self) -> Expressions:
        source, inner = Input(self.name, "list", self.separator), self.column.expressions()
        assert inner.blank is not None
        entry = Input(self.name, "number" if self.column.role == Role.NUMERIC else "text")
        weights = None if self.weights is None else Input(self.weights, "list", self.separator)
        level = Call("if_missing", (inner.blank, -1, *inner.levels))
        entries = Entries(source, entry, level, weights, self.combiner)
        return Expressions([], [], Call("if_no_list", (source, np.nan, 0.0)), Bag([entries], entries))
