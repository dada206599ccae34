"""Numbers cut into ranges, each with a weight of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from torchlin.columns.base import Column
from torchlin.columns.code import Code
from torchlin.columns.numeric import Numeric
from torchlin.data.categories import as_text
from torchlin.data.roles import Role
from torchlin.data.strided import Values
from torchlin.data.table import Table
from torchlin.encoding.binning import BinCount, Bins, Histogram
from torchlin.encoding.expressions import Expression, Expressions, Input, Lookup, Ranges, first_of
from torchlin.encoding.features import Field, NumericFeature, prefixed
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Moves, Transition
from torchlin.errors import InputError

MAX_BINS = 65_536
#: By the value of `monotone`. Zero leaves it to the solver.
DIRECTIONS = {"increasing": 1, "decreasing": -1, "auto": 0}


class Bucketized(Column):
    """A numeric column with one weight for each range of values. A bucket includes its left edge.

    If training had missing values, they are one more level; if not, they score as the average row.

    Args:
        boundaries: the edges, ascending.
        bins: or else how many buckets of about equal weight to make. With "auto", the default, the number
            grows with the rows, and a value that fills a bucket gets one to itself. In a column of few
            values, such as ages, each value then gets a further weight.
        monotone: "increasing" or "decreasing", for weights that never fall, or never rise, from one bucket to
            the next, toward the positive class. "auto" takes the direction that is nearer to the free
            fit. No value gets a further weight.
        special: values such as -999 that are codes, not amounts. Each is a level of its own, outside the
            buckets and their order.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    role = Role.NUMERIC
    special: list[float] | None = None
    _fitted: Bins

    def __init__(
        self,
        name: str | int,
        boundaries: Iterable[float] | None = None,
        *,
        bins: BinCount = None,
        monotone: str | None = None,
        special: Iterable[float] | None = None,
        penalty: float = 1.0,
    ) -> None:
        super().__init__(name, penalty)
        if boundaries is not None and bins is not None:
            raise InputError(f"{self.name!r} takes boundaries or bins, not both.")
        hint = "For a number of buckets, give bins."
        self.boundaries = (
            None if boundaries is None else self._ascending("boundaries", boundaries, 1, MAX_BINS - 1, hint)
        )
        self.bins = bins if bins in (None, "auto") else self._whole("bins", bins, 2, MAX_BINS)
        if not (monotone is None or (isinstance(monotone, str) and monotone in DIRECTIONS)):
            raise self._invalid("monotone", "'increasing', 'decreasing', 'auto' or None", monotone)
        self.monotone = monotone
        self.special = None if special is None else self._distinct_numbers(special)

    def _distinct_numbers(self, special: Iterable[float]) -> list[float]:
        try:
            numbers = np.unique(np.array([special] if isinstance(special, Real) else list(special), float))
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if isinstance(special, str) or not np.isfinite(numbers).all():
            raise self._invalid("special", "a list of finite numbers, such as [-999]", special)
        return numbers.tolist()

    def _special_as_in(self, values: Values) -> np.ndarray:
        special = np.array(self.special or (), np.float64)
        return _as_float32(special) if _is_float32(values) else special

    def _distinct(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The values that occur and are not special, and the weight of each."""
        values, weights = sample.distinct(self.name)
        ordinary = ~np.isin(values, self._special_as_in(sample.table.numbers(self.name)))
        return values[ordinary], weights[ordinary]

    def _learn(self, sample: Sample) -> None:
        has_missing = sample.has_nan(self.name)
        self.blanks_unseen = not has_missing
        if self.boundaries is None:
            self._fitted = Bins.of(*self._distinct(sample), self.bins, has_missing, not self.monotone)
        else:
            self._fitted = Bins(np.array(self.boundaries), np.array(self.boundaries), has_missing)

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted, old = copy(self), self._fitted
        values, weights = self._distinct(sample) if old.histogram else (np.empty(0), np.empty(0))
        fitted._fitted, moves = old.extended(values, weights, self.bins, sample.has_nan(self.name))
        fitted.blanks_unseen &= not fitted._fitted.has_missing
        special = np.arange(first := self._n_special)
        moves = [Moves(np.add(new, first), np.add(was, first), share) for new, was, share in moves]
        moves.append(Moves(special, special))
        return fitted, Transition.of_levels(fitted.n_categories, self.n_categories, *moves)

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted._fitted = self._fitted.decayed(decay)
        return fitted

    @property
    def pools_integers(self) -> bool:
        """Whether its buckets are automatic and cut at whole numbers, and no value has a further weight."""
        return self.bins == "auto" and not len(self._fitted.exact) and not (self._fitted.edges % 1).any()

    def without_more_buckets(self) -> Self:
        """A copy that updates give neither further buckets nor a weight for each value."""
        fitted = copy(self)
        fitted.bins = max(len(self._fitted.cuts) + 1, 2)
        return fitted

    def merged(self, kept: np.ndarray) -> Self:
        """With only the edges that this mask keeps. It must have one field."""
        merged, bins, first = copy(self), self._fitted, self._n_special
        merged._fitted = Bins(bins.cuts[kept], bins.edges[kept], bins.has_missing)
        starts = np.r_[
            : first + 1, first + 1 + np.flatnonzero(kept), self.ordered_levels.stop : self.n_categories
        ]
        before = np.ones(self.n_categories) if self.multiplicities is None else self.multiplicities
        merged.multiplicities = np.add.reduceat(before, starts)
        return merged

    @property
    def _n_special(self) -> int:
        """Their levels come first."""
        return len(self.special or ())

    @property
    def ordered_levels(self) -> range:
        return range(self._n_special, self._n_special + len(self._fitted.cuts) + 1)

    @property
    def missing_level(self) -> int | None:
        return self.ordered_levels.stop if self._fitted.has_missing else None

    @property
    def field_sizes(self) -> list[int]:
        buckets, *exact = self._fitted.field_sizes
        return [self._n_special + buckets, *exact]

    @property
    def crossed_sizes(self) -> list[int]:
        return self.field_sizes[:1]

    @property
    def knows_every_level(self) -> bool:
        return not (len(self._fitted.exact) and (self._fitted.has_missing or self.special))

    def _lookups(self) -> list[np.ndarray]:
        """For each field, the level of a missing value, of each interval, and of each special value."""
        (buckets, *exact), special = self._fitted.lookups[1], np.arange(self._n_special)
        first = np.append(np.where(buckets < 0, -1, buckets + len(special)), special)
        return [first, *(np.append(lookup, np.full_like(special, -1)) for lookup in exact)]

    def fields(self, table: Table) -> list[Field]:
        values, cuts = table.numbers(self.name), self._fitted.lookups[0]
        if on_gpu := isinstance(values, Tensor):
            wide = values.double().contiguous()
        else:
            wide = torch.from_numpy(np.array(values, np.float64))
        # In float32, 0.7 is just below the boundary 0.7, unless that is rounded too.
        if _is_float32(values) and self.boundaries is not None:
            cuts = _as_float32(cuts)
        indices = torch.bucketize(wide, torch.tensor(cuts, device=wide.device), right=True, out_int32=True)
        for index, value in enumerate(self._special_as_in(values).tolist(), len(cuts) + 1):
            indices.masked_fill_(wide == value, index)
        if not wide.sum().isfinite():
            NumericFeature(values).check_finite(self.name, table)
            indices.masked_fill_(wide.isnan(), -1)
        return [Field(indices if on_gpu else indices.numpy(), lookup) for lookup in self._lookups()]

    def level_names(self) -> pa.Array:
        bins = self._fitted
        shown, above = _spelled(bins.edges).to_numpy(zero_copy_only=False), bins.cuts > bins.edges
        opening = np.append("(-inf", np.where(above, "(", "[").astype(object) + shown)
        closing = np.append(shown + np.where(above, "]", ")").astype(object), "inf)")
        missing = [self.missing_name] * bins.has_missing
        ranges = prefixed(f"{self.name} in ", opening + ", " + closing, *missing)
        special, exact = (
            prefixed(f"{self.name}=", _spelled(np.array(values, np.float64)))
            for values in (self.special or (), bins.exact)
        )
        return pa.concat_arrays([special, ranges, exact])

    def expressions(self) -> Expressions:
        value = Input(self.name, "number", rounded=(*(self.boundaries or ()), *(self.special or ())))
        cuts, levels = self._fitted.lookups[0], list[Expression]()
        for lookup in self._lookups():
            missing, ranges, special = np.split(lookup, [1, len(cuts) + 2])
            level: Expression = Ranges(value, cuts, ranges, missing[0])
            if self.special:
                level = first_of(Lookup(value, np.array(self.special), special, np.nan), level)
            levels.append(level)
        return Expressions([], levels, value)

    def _state(self) -> dict[str, object]:
        return {field.name: getattr(self._fitted, field.name) for field in fields(Bins)}

    def _load(self, state: Mapping[str, Any]) -> None:
        saved = {field.name: state[field.name] for field in fields(Bins) if field.name in state}
        saved["histogram"] = Histogram(*state["histogram"]) if state.get("histogram") else None
        self._fitted = Bins(**saved)


def _is_float32(values: Values) -> bool:
    return values.dtype == (torch.float32 if isinstance(values, Tensor) else np.float32)


def _as_float32(numbers: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32).astype(np.float64)


def _spelled(numbers: np.ndarray) -> pa.Array:
    """Without the false digits of a number that was float32."""
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    return as_text(pa.array(narrow if (narrow == numbers).all() else numbers))[0]


def _unbucketized(columns: Sequence[Column]) -> Iterator[tuple[int, Numeric]]:
    """The position of the first numeric column of each input with no buckets or `Code`, and that column."""
    done = {column.name for column in columns if isinstance(column, Bucketized | Code)}
    for position, column in enumerate(columns):
        if isinstance(column, Numeric) and column.name not in done:
            done.add(column.name)
            yield position, column


def added_buckets(columns: Sequence[Column], bins: BinCount, sample: Sample) -> Iterator[Column]:
    """What an estimator's `bins` adds: buckets for each numeric column that has over two values."""
    for _, column in _unbucketized(columns):
        rows = sample.for_one_column()
        values, (_, _, low, high, *_) = rows.table.numbers(column.name), rows.moments(column.name)
        if sample.world.any(bool(((values > low) & (values < high)).any())):
            monotone = column.sign and ("increasing" if column.sign > 0 else "decreasing")
            yield Bucketized(column.name, bins=bins, monotone=monotone or None, penalty=column.penalty)


def late_buckets(
    before: Sequence[Column], after: Sequence[Column], bins: BinCount
) -> Iterator[tuple[Column, Sample]]:
    """The same for each that an update has given its third value, with stand-ins for its earlier rows."""
    for position, old in _unbucketized(before):
        new = after[position]
        if not (isinstance(new, Numeric) and old.moments and new.moments):
            continue
        if old.moments.has_two_values and not new.moments.has_two_values:
            mean, _, low, high, absent, weight = old.moments
            upper = weight * (mean - low) / ((high - low) or 1)
            values, weights = np.array([low, high, np.nan]), np.array([weight - upper, upper, absent])
            values = np.copysign(np.expm1(abs(values)), values) if old.log else values
            table = Table(pa.table({old.name: values[weights > 0]}))
            earlier = Sample(table, torch.from_numpy(weights[weights > 0]))
            yield Bucketized(old.name, bins=bins, penalty=old.penalty), earlier
