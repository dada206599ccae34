"""The fitted half of an `Encoder`: where its columns' features lie in a `Batch`, and encoding tables."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from itertools import accumulate, chain, count, pairwise, starmap
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch, Blanks, Ragged
from torchlin.columns.base import Column, roles_of
from torchlin.columns.crossed import Crossed
from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.table import Table, as_table
from torchlin.encoding.assembly import by_row, packed, placed
from torchlin.encoding.features import Field
from torchlin.encoding.ragged import ragged_of_bags, ragged_of_table
from torchlin.errors import InputError
from torchlin.runtime.cuda import HOST
from torchlin.runtime.jit import thread_count
from torchlin.strings.buffers import TEXT

MAX_LEVELS = 2**30


class Placement(NamedTuple):
    """A column's places in `Batch.numbers` and in `Batch.codes`, and its codes."""

    column: Column
    numeric: range
    fields: range
    codes: range


def for_each[T](action: Callable[[Column], T], columns: Sequence[Column], rows: int) -> list[T]:
    """Apply `action` to each column. Those with levels go to threads, as Arrow lets go of the GIL."""
    slow = [column for column in columns if not column.learns_from_moments]
    threads = thread_count(rows * len(slow) // 10)
    if threads == 1:
        return list(map(action, columns))
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(action, slow)
        return [action(column) if column.learns_from_moments else next(done) for column in columns]


def readable(table: Table, columns: Sequence[Column]) -> Table:
    return table if all(column.works_on_gpu for column in columns) else table.on_host()


def _digest(value: object) -> str:
    """Of a part of a column's state that JSON cannot hold."""
    content = value.tobytes() if isinstance(value, np.ndarray) else str(value).encode()
    return hashlib.sha256(content).hexdigest()


def _level_names(columns: Sequence[Column]) -> Iterator[pa.Array]:
    """Two grids of one pair may share a cell. Its name in the second then ends in "(grid 2)"."""
    grids = defaultdict[str, list[pa.Array]](list)
    for column in columns:
        names = column.level_names()
        if isinstance(column, Crossed):
            (so_far := grids[column.name]).append(names)
            if len(so_far) > 1:
                suffix, space = pa.scalar(f"(grid {len(so_far)})", TEXT), pa.scalar(" ", TEXT)
                repeats = pc.is_in(names, pa.concat_arrays(so_far[:-1]))
                names = pc.if_else(repeats, pc.binary_join_element_wise(names, suffix, space), names)
        yield names


class Layout:
    """Fitted columns, side by side. `Encoder` lists the attributes."""

    input_width: int
    input_names: list[str] | None
    total: float
    level_totals: np.ndarray

    def _lay_out(self, columns: list[Column]) -> None:
        for cached in ("averages", "blank_inputs", "fingerprint"):
            vars(self).pop(cached, None)
        self.columns_, self.roles = columns, roles_of(columns)
        scalings = [column.scalings() for column in columns]
        self._scalings = np.array([scaling[1:] for scaling in chain(*scalings)]).reshape(-1, 5)
        self._starts = list(accumulate((column.n_categories for column in columns), initial=UNKNOWN + 1))
        widths = map(len, scalings), (len(column.field_sizes) for column in columns)
        bounds = [*(accumulate(counts, initial=0) for counts in widths), self._starts]
        self._layout = list(map(Placement, columns, *(starmap(range, pairwise(ends)) for ends in bounds)))
        self._fields = [
            (column, range(*ends))
            for start, column in zip(self._starts, columns, strict=False)
            for ends in pairwise(accumulate(column.field_sizes, initial=start))
        ]
        self.numbers = len(self._scalings)
        self.levels = self._starts[-1] - self._starts[0] if columns else self.input_width
        if self.levels > MAX_LEVELS:
            raise InputError(f"The columns have {self.levels:,} levels in all; the limit is {MAX_LEVELS:,}.")

    def layout(self) -> list[Placement]:
        return self._layout

    @property
    def spans(self) -> list[range]:
        """The codes of each column of `Batch.codes`."""
        return [span for _, span in self._fields]

    @property
    def bag_spans(self) -> list[range]:
        """The codes of each multi-valued column, or of a sparse matrix, in `Batch.ragged`."""
        if not self.columns_:
            return [range(UNKNOWN + 1, UNKNOWN + 1 + self.levels)]
        return [codes for column, *_, codes in self._layout if column.is_bag]

    @property
    def fields(self) -> list[Column]:
        """The column of each of `spans`, and then of each of `bag_spans`."""
        return [*(column for column, _ in self._fields), *(c for c in self.columns_ if c.is_bag)]

    def field_ranges(self) -> list[range]:
        """Each column's places among the `fields`."""
        bags = count(len(self._fields))
        return [range(at := next(bags), at + 1) if c.is_bag else fields for c, _, fields, _ in self._layout]

    @cached_property
    def averages(self) -> Ragged:
        """The average training row of each of the `fields` whose blanks are unseen; see `Blanks`."""
        held = [
            span.start
            + np.flatnonzero(self.level_totals[span.start : span.stop] if column.blanks_unseen else [])
            for column, span in zip(self.fields, [*self.spans, *self.bag_spans], strict=False)
        ]
        codes = np.concatenate([np.empty(0, np.int32), *held], dtype=np.int32)
        values = (self.level_totals[codes] / self.total).astype(np.float32)
        return Ragged(*map(torch.from_numpy, (np.cumsum([0, *map(len, held)]), codes, values)))

    def penalty_factors(self, codes: Tensor | None = None) -> np.ndarray | None:
        """The factor on the penalty of each row of `nn.Linear.stacked`; None if every column's is 1.

        The rows are the numbers, the intercept (0), the unknown level (1) and the levels. It is float64.

        Args:
            codes: the codes to give factors for, as for `stacked`; by default all, from the unknown level on.
        """
        factors = np.array([column.penalty_factor for column in self.columns_])
        merged = [place for place in self._layout if place.column.multiplicities is not None]
        if (factors == 1).all() and not merged:
            return None
        numeric = factors.repeat([len(placement.numeric) for placement in self._layout])
        by_column = np.append(1.0, factors)  # The unknown level comes before the first column's.
        if codes is None or merged:
            levels = by_column.repeat(np.diff(self._starts, prepend=0))
            for column, _, _, span in merged:
                levels[span.start : span.stop] *= column.multiplicities
            levels = levels if codes is None else levels[codes.cpu().numpy()]
        else:
            levels = by_column[np.searchsorted(self._starts, codes.cpu().numpy(), "right")]
        return np.concatenate([numeric, [0.0], levels])

    def with_columns(self, columns: list[Column], level_totals: np.ndarray) -> Self:
        """A copy that has these fitted columns of the same inputs."""
        other = copy(self)
        other._lay_out(columns)
        other.level_totals = level_totals
        return other

    def full_spans(self, batch: Batch) -> list[range]:
        """Those of `spans` in which every one of these rows, the training rows, has a level."""
        return [
            span
            for index, (column, span) in enumerate(self._fields)
            if column.knows_every_level or not (batch.codes[:, index] == UNKNOWN).any()
        ]

    @cached_property
    def fingerprint(self) -> str:
        """Two encoders with the same one encode rows alike."""
        states, seen = [column.state() for column in self.columns_], np.flatnonzero(self.level_totals)
        parts = [states, self._scalings, self.levels, seen, self.level_totals[seen]]
        return _digest(json.dumps(parts, default=_digest))

    def encode(
        self,
        data: TableLike,
        targets: ColumnLike | None = None,
        weights: ColumnLike | None = None,
        places: Tensor | None = None,
        device: torch.device | str | None = None,
    ) -> Batch:
        """Encode a table, finding the columns by name where both it and the training data have names.

        Args:
            targets: each row's class index.
            weights: each row's weight.
            places: an int32 permutation; row `i` becomes row `places[i]` of the batch. On the host, and with
                no bags, it may be longer than the table, and the further rows are zero.
            device: where the batch is to be; by default, where the table is.
        """
        batch = self.encode_unmarked(data, targets, weights, places, device)
        batch.fingerprint = self.fingerprint
        return batch

    def encode_unmarked(
        self,
        data: TableLike,
        targets: ColumnLike | None = None,
        weights: ColumnLike | None = None,
        places: Tensor | None = None,
        device: torch.device | str | None = None,
    ) -> Batch:
        """`encode` without the cost of a `fingerprint`, for rows that stay inside a fit or a prediction."""
        table = self.matched(as_table(data))
        target = table.device if device is None else torch.device(device)
        table = readable(table, self.columns_)
        # Tensors are packed on their own GPU. The host packs for any.
        where = target if table.device == HOST else table.device
        places = None if places is None else places.to(where)
        numeric = [(c.name, feature) for c in self.columns_ for feature in c.numeric_features(table)]
        found = chain(*for_each(lambda column: column.fields(table), self.columns_, table.rows))
        fields = [
            Field(indices, np.where(lookup < 0, UNKNOWN, lookup + span.start))
            for span, (indices, lookup) in zip(self.spans, found, strict=True)
        ]
        numbers, codes, missing = packed(table, numeric, fields, places, where)
        bags = for_each(lambda column: column.bag(table), [c for c in self.columns_ if c.is_bag], table.rows)
        mask = self._blank_mask(table, fields, missing, bags)
        blanks = None if mask is None else Blanks(placed(mask, places), self.averages)
        batch = Batch(numbers, codes, blanks=blanks)
        if targets is not None:
            batch.targets = placed(by_row(targets, "targets", table, torch.int32, where), places)
        if weights is not None:
            batch.weights = placed(by_row(weights, "weights", table, torch.float32, where), places)
        if not self.columns_:
            batch.ragged = ragged_of_table(table, places)
        elif bags:
            batch.ragged = ragged_of_bags(bags, self.bag_spans, places)
        return batch.to(target)

    def _blank_mask(
        self, table: Table, fields: list[Field], missing: np.ndarray, bags: list[sparse.csr_array]
    ) -> Tensor | None:
        """See `Blanks`. `missing` says which fields have a missing value."""
        unseen = [at for at in missing.nonzero()[0].tolist() if self._fields[at][0].blanks_unseen]
        found = {at: fields[at].indices < 0 for at in unseen}
        for at, bag in enumerate(bags, len(fields)):
            column = self.fields[at]
            if column.blanks_unseen and not np.diff(bag.indptr).all():
                found[at] = column.blank_rows(table)
        if not any(rows.any() for rows in found.values()):
            return None
        mask = torch.zeros((table.rows, len(fields) + len(bags)), dtype=torch.bool, device=table.device)
        for at, rows in found.items():
            mask[:, at] = torch.as_tensor(rows)
        return mask

    def matched(self, table: Table) -> Table:
        """The table under the names that the columns know."""
        needed = list(self.roles)
        # A frame may carry an unnamed model's own names, "0", "1", ..., in any order.
        if table.named and (self.input_names is not None or (needed and set(needed) <= set(table.names))):
            table.require(needed)
            return table
        if table.width != self.input_width:
            raise InputError(
                f"X has {table.width} features, but torchlin is expecting {self.input_width} "
                "features as input."
            )
        return table.renamed(self.input_names)

    def unseen_shares(self, data: TableLike) -> dict[str, float]:
        """For each categorical column, the share of rows whose level the model does not know."""
        table = readable(self.matched(as_table(data)), self.columns_)
        shares = for_each(
            lambda c: c.unseen_share(table.fresh() if table.on_disk else table), self.columns_, table.rows
        )
        return {c.name: share for c, share in zip(self.columns_, shares, strict=True) if share is not None}

    def feature_names(self) -> np.ndarray:
        """A name for each numeric feature, then for each level."""
        if not self.columns_:
            return np.arange(self.levels).astype(str).astype(object)
        numeric = [scaling.name for column in self.columns_ for scaling in column.scalings()]
        names = [pa.array(numeric, TEXT), *_level_names(self.columns_)]
        return pa.concat_arrays(names).to_numpy(zero_copy_only=False)

    def scalings(self) -> np.ndarray:
        """(3, numbers): each numeric feature's shift, factor and peak; see `Scaling`."""
        return self._scalings[:, :3].copy().T

    def spreads(self) -> np.ndarray:
        """(2, numbers): their means and deviations in training; NaN where an old file does not say."""
        return self._scalings[:, 3:].copy().T
