"""What a column computes for one row, in terms that other systems can be given. NaN is a missing number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa


class Inexpressible(Exception):
    """Its message says what cannot be expressed, such as "a hash"."""


class Expression:
    def __add__(self, other: "Value") -> "Call":
        return Call("add", (self, other))

    def __sub__(self, other: "Value") -> "Call":
        return Call("subtract", (self, other))

    def __mul__(self, other: "Value") -> "Call":
        return Call("multiply", (self, other))

    def __truediv__(self, other: "Value") -> "Call":
        return Call("divide", (self, other))

    def __floordiv__(self, other: float) -> "Call":
        return Call("floor", (self / other,))

    def __mod__(self, other: float) -> "Call":
        return self - self // other * other


Value = Expression | float


@dataclass(frozen=True)
class Input(Expression):
    """A raw column: as a number, as the seconds since 1970, as text, which is empty if it is missing, or as
    a list, which only `Entries` and `if_no_list` take, or as a vector, for `Elements` and `if_no_vector`.
    """

    name: str
    form: Literal["number", "seconds", "text", "list", "vector"]
    #: How a cell of text is read: the arguments of `MultiValued`, and of `Date`.
    separator: str | None = None
    day_first: bool | None = None
    format: str | None = None
    #: The numbers that are rounded before a column of float32 is compared with them.
    rounded: tuple[float, ...] = ()
    #: How many elements a vector has.
    size: int | None = None


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """Arithmetic; `floor`; `signed_log`; `trim`, `lower` and `hash` of text; or one of these.

    `fill(...)` is its first argument that is not missing; `if_missing(x, a, b)` is `a` if `x` is, and else
    `b`; `clip(x, low, high)` is the nearest number to `x` in that range, and missing if `x` is;
    `drop_zero_fraction(text)` spells a whole number such as 7.0 as 7, as a table's levels do;
    `if_no_list(list, a, b)` is `a` for a missing cell, and `b` for a list, even an empty one;
    `if_no_vector(vector, a, b)` is the same for a vector;
    `hash_folded(text)` ignores case; and `hash_levels(buckets, ...)` is the bucket of a combination of
    levels, which is missing if one of them is, and else -1 if one is.
    """

    function: str
    arguments: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Lookup(Expression):
    """The value of the argument's key, or else the default. Keys are distinct texts or ascending numbers."""

    argument: Expression
    keys: pa.Array | np.ndarray
    values: np.ndarray
    default: float


@dataclass(frozen=True, eq=False)
class Ranges(Lookup):
    """`values[i]` from `keys[i - 1]` to below `keys[i]`, and the default for a missing argument."""


@dataclass(frozen=True, eq=False)
class Entries(Expression):
    """The level of each entry of a list in turn. Its value is its weight, scaled by the combiner."""

    source: Input
    #: In `level`, `entry` stands for one entry. One of level -1 is dropped before the others are combined.
    entry: Input
    level: Expression
    weights: Input | None
    combiner: str


class Bag(NamedTuple):
    """A level for each combination of one entry from each list, with the product of their values."""

    lists: Sequence[Entries]
    level: Expression


class Elements(NamedTuple):
    """A numeric feature for each element of a vector: `(element - shift) * factor`."""

    source: Input
    #: What stands in for a missing vector.
    means: np.ndarray
    shifts: np.ndarray
    factor: float


class Expressions(NamedTuple):
    """A column's numeric features, and its level in each field: -1 if unknown, and NaN if an error."""

    numeric: Sequence[Expression]
    levels: Sequence[Expression]
    #: Missing for the column's `blank_rows`. None if it has no levels.
    blank: Expression | None = None
    #: In place of `levels`, for a column that `is_bag`.
    bag: Bag | None = None
    #: Further numeric features, which come before the others.
    elements: Elements | None = None


def first_of(*choices: Value) -> Call:
    return Call("fill", choices)


def if_empty(text: Expression, value: float, otherwise: float) -> Lookup:
    return Lookup(text, pa.array([""]), np.array([value]), otherwise)


def hashed(text: Expression, buckets: int, fold_case: bool) -> Call:
    """The bucket that `hash_buckets` picks."""
    return Call("hash_folded" if fold_case else "hash", (text,)) % buckets


def counting(argument: Expression, size: int, default: float) -> Lookup:
    """The argument where it is a whole number from 0 to below `size`."""
    return Lookup(argument, numbers := np.arange(size), numbers, default)


def may_be_error(level: Value) -> bool:
    """Whether a level is NaN for some row."""
    if isinstance(level, Lookup):
        return math.isnan(level.default)
    if isinstance(level, Call):
        arguments = level.arguments[level.function == "if_missing" :]
        return (all if level.function == "fill" else any)(map(may_be_error, arguments))
    return isinstance(level, float) and math.isnan(level)


def by_level(level: Expression, values: np.ndarray, unknown: float) -> Expression:
    """`values[level]`. `unknown` must be a number.

    It takes no further lookup if the level is a `Lookup`, or a choice among such and constants.
    """

    def found(levels: np.ndarray | float) -> np.ndarray:
        return np.append(values, [np.nan, unknown])[np.nan_to_num(levels, nan=-2).astype(np.int64)]

    if isinstance(level, Lookup):
        return replace(level, values=found(level.values), default=float(found(level.default)))
    if not (isinstance(level, Call) and level.function in ("fill", "if_missing")):
        value = Lookup(level, np.arange(len(values)), values, unknown)
        return Call("if_missing", (level, np.nan, value)) if may_be_error(level) else value
    arguments = list(level.arguments)
    for at in range(level.function == "if_missing", len(arguments)):  # Its test is no level.
        one = arguments[at]
        arguments[at] = by_level(one, values, unknown) if isinstance(one, Expression) else float(found(one))
    return Call(level.function, tuple(arguments))
