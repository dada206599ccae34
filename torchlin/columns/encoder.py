"""Choosing a table's columns, fitting them and updating them."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from torchlin.columns.base import Column, roles_of
from torchlin.columns.bucketized import added_buckets, late_buckets
from torchlin.columns.categorical import Categorical
from torchlin.columns.date import Date
from torchlin.columns.layout import Layout, readable
from torchlin.columns.learning import learn_columns
from torchlin.columns.multi_valued import MultiValued
from torchlin.columns.numeric import SCALES, Numeric
from torchlin.columns.spline import Spline
from torchlin.columns.text import Text
from torchlin.columns.vector import Vector
from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.roles import Role
from torchlin.data.table import Table, as_table
from torchlin.encoding.assembly import by_row
from torchlin.encoding.binning import BinCount
from torchlin.encoding.compaction import lazy_zeros
from torchlin.encoding.sample import Sample, Totals
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError
from torchlin.runtime.decay import decayed
from torchlin.runtime.distributed import SINGLE_PROCESS, ProcessGroup

DEFAULT_KINDS = {kind.role: kind for kind in (Numeric, Categorical, Date, MultiValued, Text, Vector)}


def _joining(column: Column, earlier: Sample, replaced: int, sample: Sample) -> tuple[Column, Transition]:
    """Extend a column that joins in an update, after fitting it on rows that stand for the `earlier` ones.

    Every earlier row gets its average levels. Its numeric features stand in for the `replaced` old ones.
    """
    before = column.fit(earlier)
    totals = np.bincount(*before.level_totals(earlier), before.n_categories)
    fitted, transition = before.extended(sample, totals)
    average = transition.levels @ np.append(totals / earlier.host_weights().sum(), 1)
    numeric = transition.numeric if fitted.scalings() else np.empty((0, replaced + 1))
    return fitted, Transition(numeric, sparse.csr_array(average[:, None]))


def _is_blank(column: Column) -> bool:
    return isinstance(column, Numeric) and column.moments is not None and not column.moments.weight


class Encoder(Layout):
    """Turns tables into `Batch`es, with scaling and vocabularies learned from the training rows.

    Args:
        columns: the features. A mere name gets its usual kind, unless that is listed too. By default every
            input column: text, boolean and category ones as `Categorical`, dates as `Date`, lists of floats
            as `Vector`, other lists as `MultiValued` and the rest as `Numeric`. A sparse matrix is taken as
            it is.
        scale: "standard", "minmax" or None.
        bins: "auto" or a number, to add a `Bucketized` column for each `Numeric` one.

    Attributes:
        columns_: the fitted columns; none if the input was sparse.
        roles: how each input column that they need is read.
        numbers: the width of `Batch.numbers`.
        levels: how many levels the codes point to. They run from 1; 0 is an unknown level.
        total, level_totals: the weight of all the rows that it has learned from, and that of each code.
        crosses, chosen: an estimator's `crosses`, and the places in `columns_` of those that it has added
            and of the buckets whose penalty it has set.
    """

    crosses: int | str | None = None
    chosen: Sequence[int] = ()

    def __init__(
        self,
        columns: Sequence[Column | str | int] | None = None,
        scale: str | None = "standard",
        bins: BinCount = None,
    ) -> None:
        self.columns, self.scale, self.bins = columns, scale, bins

    def fit(
        self,
        data: TableLike,
        sample_weight: ColumnLike | None = None,
        world: ProcessGroup = SINGLE_PROCESS,
        incremental: bool = False,
    ) -> Self:
        """Learn from the training rows of all ranks in the `world`. A weight of 2 counts as two rows.

        If `incremental`, it counts pooled levels too, by their hashes, for `extended` to add to.
        """
        table = as_table(data)
        if self.scale not in SCALES:
            raise InputError(f"scale must be one of {SCALES}, not {self.scale!r}.")
        columns = self._specified(table)
        if world.size > 1 and len(set(world.all_gather(repr((columns, table.width))))) > 1:
            raise InputError("The ranks' tables have different columns, or columns of different types.")
        sample = replace(self._sample(table, columns, sample_weight, world), incremental=incremental)
        if self.bins is not None:
            if not columns:
                raise InputError("bins needs numeric columns, and a sparse matrix is taken as it is.")
            columns = [*columns, *added_buckets(columns, self.bins, sample)]
        self.input_width = table.width
        self.input_names = world.broadcast_object(table.names if table.named else None)
        learned = learn_columns(lambda column, rows: (column.fit(rows), None), columns, sample)
        return self._adopt(learned, sample)

    def extended(
        self, data: TableLike, sample_weight: ColumnLike | None = None, world: ProcessGroup = SINGLE_PROCESS
    ) -> tuple["Encoder", Transition]:
        """An encoder that has learned from further rows too, and the map from old features to new."""
        table, columns = self.matched(as_table(data)), []
        updates: dict[Column, Callable[[Sample], tuple[Column, Transition]]] = {}
        for column, numeric, _, codes in self._layout:
            if self.columns is None and world.size == 1 and (retyped := self._retyped(column, table)):
                column, earlier = retyped
                updates[column] = partial(_joining, column, earlier, len(numeric))
            else:
                updates[column] = partial(column.extended, totals=self.level_totals[codes.start : codes.stop])
            columns.append(column)
        sample = replace(self._sample(table, columns, sample_weight, world), incremental=True)
        learned = learn_columns(lambda column, rows: updates[column](rows), columns, sample)
        if self.bins is not None:
            late = dict(late_buckets(self.columns_, [column for column, *_ in learned], self.bins))
            learned += learn_columns(
                lambda column, rows: _joining(column, late[column], 0, rows), [*late], sample
            )
        encoder = copy(self)._adopt(learned, sample)
        transitions = [transition for *_, transition in learned] or [Transition.identity(0, self.levels)]
        transition = Transition.joined(transitions)
        if len(self.level_totals):
            encoder.level_totals += transition.levels @ np.append(self.level_totals, self.total)
        encoder.total += self.total
        return encoder, transition

    def appended(
        self,
        columns: Sequence[Column],
        data: TableLike,
        sample_weight: ColumnLike | None = None,
        world: ProcessGroup = SINGLE_PROCESS,
    ) -> Self:
        """A copy with these further columns at the end, fitted on these rows."""
        if not columns:
            return self
        sample = self._sample(self.matched(as_table(data)), columns, sample_weight, world)
        learned = learn_columns(lambda column, rows: (column.fit(rows), None), columns, sample)
        more = copy(self)._adopt(learned, sample)
        totals = np.append(self.level_totals, more.level_totals[1:])
        return self.with_columns([*self.columns_, *more.columns_], totals)

    def decayed(self, decay: float) -> Self:
        """A copy with the same features, to which its rows so far count for this share of their weight."""
        if decay == 1:
            return self
        encoder = copy(self)
        encoder._lay_out([column.decayed(decay) for column in self.columns_])
        encoder.total, encoder.level_totals = self.total * decay, decayed(self.level_totals, decay)
        return encoder

    @property
    def unchosen_columns(self) -> list[Column]:
        """Without those that were `chosen` for these rows, which another fit must choose anew."""
        return [column for place, column in enumerate(self.columns_) if place not in self.chosen]

    @cached_property
    def blank_inputs(self) -> list[str]:
        """The inputs that have had no value so far, and so may still turn out to be of any kind."""
        return [column.name for column in self.columns_ if self.columns is None and _is_blank(column)]

    def _specified(self, table: Table) -> Sequence[Column]:
        if self.columns is None and table.matrix is not None:
            return []
        if self.columns is None:
            table.require(table.feature_names)
            return [DEFAULT_KINDS[table.role(name)](name) for name in table.feature_names]
        listed = isinstance(self.columns, Sequence) and not isinstance(self.columns, str) and self.columns
        if not (listed and all(isinstance(c, Column | str | int) for c in self.columns)):
            raise InputError(
                f"columns must be a list such as [Numeric('age'), Categorical('sex')], not {self.columns!r}."
            )
        table.require([str(c) for c in self.columns if not isinstance(c, Column)])
        columns = [c if isinstance(c, Column) else DEFAULT_KINDS[table.role(str(c))](c) for c in self.columns]
        # So `[*X, Numeric("age", penalty=0)]` changes one column, and does not add a second.
        declared = {(type(c), c.name) for c in self.columns if isinstance(c, Column)}
        # Nor does a free slope come back beside an offset, a constraint or a spline.
        shaped = {c.name for c in columns if c.is_constrained or isinstance(c, Spline)}
        columns = [
            column
            for column, given in zip(columns, self.columns, strict=True)
            if column is given or not ((type(column), column.name) in declared or column.name in shaped)
        ]
        table.require(list(roles_of(columns)))
        return columns

    def _retyped(self, column: Column, table: Table) -> tuple[Column, Sample] | None:
        """Cells that were all blank were taken for numbers. If these are not: their kind, and a blank."""
        if not _is_blank(column):
            return None
        if (role := table.role(column.name)) == Role.NUMERIC:
            return None
        blank = Table(pa.table({column.name: pa.nulls(1, table.arrow(column.name).type)}))
        earlier = Sample(blank, torch.tensor([self.total], dtype=torch.float64), self.scale)
        return DEFAULT_KINDS[role](column.name, penalty=column.penalty), earlier

    def _sample(
        self, table: Table, columns: Sequence[Column], given: ColumnLike | None, world: ProcessGroup
    ) -> Sample:
        table = readable(table, columns) if world.size == 1 else table.on_host()
        weights = None
        if given is not None:
            weights = by_row(given, "sample_weight", table, torch.float64, table.device)
        if weights is not None and not weights.all():
            table, weights = table.take(weights.nonzero()[:, 0]), weights[weights != 0]
        numeric_names = [c.name for c in columns if c.learns_from_moments and c.role == Role.NUMERIC]
        return Sample(table, weights, self.scale, numeric_names=numeric_names, world=world)

    def _adopt(self, learned: Sequence[tuple[Column, Totals, object]], sample: Sample) -> Self:
        """Take these fitted columns, and the totals of this sample."""
        self._lay_out([column for column, *_ in learned])
        local = sample.table.rows if sample.weights is None else float(sample.weights.sum())
        self.total, self.level_totals = float(sum(sample.world.all_gather(local))), np.empty(0)
        if learned:
            self.level_totals = lazy_zeros([1 + self.levels], np.float64)
        for start, (_, (levels, weights), _) in zip(self._starts, learned, strict=False):
            if len(levels):
                np.add.at(self.level_totals, start + levels, np.asarray(weights, float))
        return self

    def state(self) -> dict[str, object]:
        """What `restore` needs, as JSON values and 1-D arrays."""
        return {
            "columns": [column.state() for column in self.columns_],
            "input_width": self.input_width,
            "input_names": self.input_names,
            "total": self.total,
            "level_totals": self.level_totals,
        } | ({} if self.crosses is None else {"crosses": self.crosses, "chosen": list(self.chosen)})

    @classmethod
    def restore(cls, state: Mapping[str, Any], scale: str | None, bins: BinCount = None) -> Self:
        columns = [Column.restore(column) for column in state["columns"]]
        encoder = cls(None, scale, bins)
        encoder.crosses, encoder.chosen = state.get("crosses"), state.get("chosen", ())
        encoder.input_width, encoder.input_names = state["input_width"], state["input_names"]
        encoder.total, encoder.level_totals = state["total"], state["level_totals"]
        encoder._lay_out(columns)
        encoder.columns = encoder.unchosen_columns or None
        return encoder
