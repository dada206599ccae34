"""Numbers cut into ranges, each with a weight of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from torchlin.columns.base import Column
from torchlin.columns.numeric import Numeric
from torchlin.data.categories import as_text
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.binning import BinCount, Bins, Histogram
from torchlin.encoding.expressions import Expressions, Input, Ranges
from torchlin.encoding.features import Field, NumericFeature, prefixed
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError

MAX_BINS = 65_536


class Bucketized(Column):
    """A numeric column with one weight for each range of values. A bucket includes its left edge.

    If training had missing values, they are one more level; if not, they score as the average row.

    Args:
        boundaries: the edges, ascending.
        bins: or else how many buckets of about equal weight to make. With "auto", the default, the number
            grows with the rows, and a value that fills a bucket gets one to itself. In a column of few
            values, such as ages, each value then gets a further weight.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    role = Role.NUMERIC
    _fitted: Bins

    def __init__(
        self,
        name: str | int,
        boundaries: Iterable[float] | None = None,
        *,
        bins: BinCount = None,
        penalty: float = 1.0,
    ) -> None:
        super().__init__(name, penalty)
        if boundaries is not None and bins is not None:
            raise InputError(f"{self.name!r} takes boundaries or bins, not both.")
        self.boundaries = None if boundaries is None else self._ascending(boundaries)
        self.bins = bins if bins in (None, "auto") else self._whole("bins", bins, 2, MAX_BINS)

    def _ascending(self, boundaries: Iterable[float]) -> list[float]:
        try:
            edges = np.array(list(boundaries), np.float64)
        except (TypeError, ValueError):
            edges = np.empty(0)
        usable = edges.ndim == 1 and 0 < len(edges) < MAX_BINS and np.isfinite(edges).all()
        if isinstance(boundaries, str) or not (usable and (np.diff(edges) > 0).all()):
            raise InputError(
                f"boundaries of {self.name!r} must be a list of 1 to {MAX_BINS - 1:,} finite numbers, each "
                "above the last. For a number of buckets, give bins."
            )
        return edges.tolist()

    def _distinct(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The sorted float64 values that occur, and the weight of each."""
        given = sample.table.numbers(self.name)
        values = given.cpu().numpy() if isinstance(given, Tensor) else given
        values = values.astype(np.float64) if values.dtype == np.int64 else values  # Large ones may merge.
        totals: np.ndarray
        if sample.weights is None:
            found, totals = np.unique(values, return_counts=True)
        else:
            found, indices = np.unique(values, return_inverse=True)
            totals = np.bincount(indices, sample.weights.cpu().numpy())
        if np.isinf(found).any():
            NumericFeature(values).check_finite(self.name, sample.table)
        present = slice(len(found) - bool(np.isnan(found[-1])))
        return found[present].astype(np.float64), totals[present].astype(np.float64)

    def _learn(self, sample: Sample) -> None:
        has_missing = sample.has_nan(self.name)
        self.blanks_unseen = not has_missing
        if self.boundaries is None:
            self._fitted = Bins.of(*self._distinct(sample), self.bins, has_missing)
        else:
            self._fitted = Bins(np.array(self.boundaries), np.array(self.boundaries), has_missing)

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted, old = copy(self), self._fitted
        values, weights = self._distinct(sample) if old.histogram else (np.empty(0), np.empty(0))
        fitted._fitted, moves = old.extended(values, weights, self.bins, sample.has_nan(self.name))
        fitted.blanks_unseen &= not fitted._fitted.has_missing
        return fitted, Transition.of_levels(fitted.n_categories, self.n_categories, *moves)

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted._fitted = self._fitted.decayed(decay)
        return fitted

    @property
    def field_sizes(self) -> list[int]:
        return self._fitted.field_sizes

    @property
    def crossed_sizes(self) -> list[int]:
        return self.field_sizes[:1]

    @property
    def knows_every_level(self) -> bool:
        return not (len(self._fitted.exact) and self._fitted.has_missing)

    def fields(self, table: Table) -> list[Field]:
        values, (cuts, lookups) = table.numbers(self.name), self._fitted.lookups
        if on_gpu := isinstance(values, Tensor):
            wide, narrow = values.double().contiguous(), values.dtype == torch.float32
        else:
            wide, narrow = torch.from_numpy(np.array(values, np.float64)), values.dtype == np.float32
        # In float32, 0.7 is just below the boundary 0.7, unless that is rounded too.
        if narrow and self.boundaries is not None:
            with np.errstate(over="ignore"):
                cuts = cuts.astype(np.float32).astype(np.float64)
        indices = torch.bucketize(wide, torch.tensor(cuts, device=wide.device), right=True, out_int32=True)
        if not wide.sum().isfinite():
            NumericFeature(values).check_finite(self.name, table)
            indices.masked_fill_(wide.isnan(), -1)
        return [Field(indices if on_gpu else indices.numpy(), lookup) for lookup in lookups]

    def level_names(self) -> pa.Array:
        bins = self._fitted
        shown, above = _spelled(bins.edges).to_numpy(zero_copy_only=False), bins.cuts > bins.edges
        opening = np.append("(-inf", np.where(above, "(", "[").astype(object) + shown)
        closing = np.append(shown + np.where(above, "]", ")").astype(object), "inf)")
        missing = [self.missing_name] * bins.has_missing
        ranges = prefixed(f"{self.name} in ", opening + ", " + closing, *missing)
        return pa.concat_arrays([ranges, prefixed(f"{self.name}=", _spelled(bins.exact))])

    def expressions(self) -> Expressions:
        value, (cuts, lookups) = Input(self.name, "number"), self._fitted.lookups
        return Expressions([], [Ranges(value, cuts, lookup[1:], lookup[0]) for lookup in lookups], value)

    def _state(self) -> dict[str, object]:
        return {field.name: getattr(self._fitted, field.name) for field in fields(Bins)}

    def _load(self, state: Mapping[str, Any]) -> None:
        saved = {field.name: state[field.name] for field in fields(Bins) if field.name in state}
        saved["histogram"] = Histogram(*state["histogram"]) if state.get("histogram") else None
        self._fitted = Bins(**saved)


def _spelled(numbers: np.ndarray) -> pa.Array:
    """Without the false digits of a number that was float32."""
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    return as_text(pa.array(narrow if (narrow == numbers).all() else numbers))[0]


def _unbucketized(columns: Sequence[Column]) -> Iterator[tuple[int, Numeric]]:
    """The position of the first numeric column of each input that has no buckets yet, and that column."""
    done = {column.name for column in columns if isinstance(column, Bucketized)}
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
            yield Bucketized(column.name, bins=bins, penalty=column.penalty)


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
