"""What may be crossed: each input as levels, and for a number on a ladder of grids."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np

from torchlin.columns import Bucketized, Categorical, Column, Date, Numeric, OneHot, Spline
from torchlin.columns.base import SingleField
from torchlin.columns.one_hot import is_set
from torchlin.encoding.binning import quantile_places
from torchlin.encoding.sample import Sample

#: The most buckets of each grid. Each grid's edges are among those of the one before.
GRIDS = (32, 16, 8, 4, 2)
# While crosses are chosen, the levels beyond so many share their codes with others.
_MOST_LEVELS = 2**16


class Factor(NamedTuple):
    #: (rows,) uint16: each row's level on the finest grid.
    codes: np.ndarray
    #: For each grid: the part of a cross, and its level for each code.
    parts: Sequence[Column]
    levels: Sequence[np.ndarray]

    @classmethod
    def of_category(cls, column: Column, sample: Sample) -> "Factor":
        """From a fitted column with one field."""
        codes = (column.fields(sample.table)[0].levels() + 1) % _MOST_LEVELS
        part, levels = column.with_options(penalty=1.0), np.arange(codes.max() + 1)
        return cls(codes.astype(np.uint16), [part] * len(GRIDS), [levels] * len(GRIDS))

    @classmethod
    def of_number(cls, name: str, special: list[float] | None, sample: Sample) -> "Factor":
        values, weights = sample.distinct(name)
        ordinary = ~np.isin(values, special or ())
        values, weights = values[ordinary], weights[ordinary]
        if len(values) < 2:  # It may still differ by being blank or special.
            only = float(values.sum())
            values, weights = np.array([only, only + max(abs(only), 1)]), np.ones(2)
        starts, first = _bucket_starts(weights, GRIDS[0]), len(special or ())
        # To be short, an edge may move down through a tenth of the values of the bucket below.
        floors = values[starts[1:] - 1 - np.diff(starts) // 10]
        edges = np.array([-np.inf, *map(_rounded_down, values[starts[1:]].tolist(), floors.tolist())])
        weights, parts, levels = np.add.reduceat(weights, starts), [], list[np.ndarray]()
        for count in GRIDS:
            starts = _bucket_starts(weights, count)
            # Special values come before the buckets, and a missing one after them.
            kept = np.r_[:first, first + starts, first + len(edges)]
            levels.append(np.searchsorted(kept, levels[-1] if levels else kept, "right") - 1)
            edges, weights = edges[starts], np.add.reduceat(weights, starts)
            parts.append(Bucketized(name, edges[1:], special=special))
        codes = parts[0].fit(sample).fields(sample.table)[0].levels()
        return cls(codes.astype(np.uint16), parts, levels)

    def repeats(self, other: "Factor") -> bool:
        """Whether both are forms of one input, such as its buckets and its values. A date's parts are not."""
        return self.parts[0].name == other.parts[0].name and not isinstance(self.parts[0], Date)


def _bucket_starts(weights: np.ndarray, count: int) -> np.ndarray:
    """Quantiles in which no value counts for over one bucket, so that many zeros leave the rest theirs."""
    if len(weights) <= count:
        return np.arange(len(weights))
    return np.append(0, quantile_places(np.minimum(weights, weights.sum() / count), count))


def _rounded_down(value: float, floor: float) -> float:
    """To the fewest digits, from three, that stay above the floor."""
    rounded = (float(Context(digits, ROUND_FLOOR).create_decimal(repr(value))) for digits in range(3, 18))
    return next(number for number in rounded if number > floor)


def crossable(columns: Sequence[Column]) -> list[Column]:
    """A cross could undo a constraint, so no input that has one is among them."""
    bound = {name for column in columns if column.is_constrained for name, _ in column.inputs()}
    return [
        column
        for column in columns
        if isinstance(column, Numeric | Bucketized | Spline | SingleField | Date | OneHot)
        and bound.isdisjoint(name for name, _ in column.inputs())
    ]


def factors_of(columns: Sequence[Column], sample: Sample) -> list[Factor]:
    """From fitted columns that are `crossable`. A factor that does not vary is left out."""
    factors, grouped = list[Factor](), set[str]()
    for group in _one_hot_groups(columns, sample):
        factors.append(Factor.of_category(group, sample))
        grouped |= {name for name, _ in group.inputs()}
    special = {column.name: column.special for column in columns if isinstance(column, Bucketized)}
    # A number that has levels in place of buckets, as a code does, is crossed by those alone.
    done = {column.name for column in columns if isinstance(column, SingleField)} - special.keys()
    for column in columns:
        if column.name in grouped:
            continue
        if isinstance(column, Date):
            factors += [Factor.of_category(part.fit(sample), sample) for part in column.calendar_parts()]
        elif isinstance(column, SingleField | OneHot):
            factors.append(Factor.of_category(column, sample))
        elif column.name not in done:
            done.add(column.name)
            factors.append(Factor.of_number(column.name, special.get(column.name), sample))
    return [factor for factor in factors if np.ptp(factor.codes)]


def _flag(column: Column) -> str | Categorical | None:
    if isinstance(column, Numeric) and (moments := column.moments):
        return column.name if moments.has_two_values and (moments.low, moments.high) == (0, 1) else None
    if isinstance(column, Categorical) and column.n_categories == 2:
        names = {
            name.removeprefix(f"{column.name}=").lower(): name for name in column.level_names().to_pylist()
        }
        if names.keys() == {"true", "false"}:
            return Categorical(column.name, [names["true"].removeprefix(f"{column.name}=")])
    return None


def _one_hot_groups(columns: Sequence[Column], sample: Sample) -> Iterator[OneHot]:
    """Runs of flags of which no row has two. One-hot encoders write a category's flags side by side."""
    runs, taken = list[list[str | Categorical]](), None
    for flag in filter(None, map(_flag, columns)):
        rows = is_set(flag, sample.table)
        if taken is None or (taken & rows).any():
            runs.append([])
            taken = np.zeros_like(rows)
        runs[-1].append(flag)
        taken |= rows
    return (OneHot(run) for run in runs if len(run) > 1)
