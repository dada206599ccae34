"""Columns whose values are levels, each with a weight of its own."""

from collections.abc import Iterable
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.columns.base import Column, Sample
from torchlin.columns.lanes import Values
from torchlin.columns.levels import TEXT, buffers_of, levels_of, texts_from, to_arrow
from torchlin.columns.murmur import murmur3
from torchlin.columns.packing import CodeLane
from torchlin.columns.table import Table
from torchlin.errors import InputError

MAX_BUCKETS = 2**27


def _prefixed(prefix: str, texts: pa.Array, last: str | None) -> np.ndarray:
    names = pc.binary_join_element_wise(pa.scalar(prefix, TEXT), texts.cast(TEXT), pa.scalar("", TEXT))
    return np.append(names.to_numpy(zero_copy_only=False), np.array([last] if last else [], object))


def _lane(indices: Values, positions: np.ndarray, missing: int) -> list[CodeLane]:
    return [CodeLane(indices, np.concatenate([[missing], positions], dtype=np.int32))]


class Categorical(Column):
    """A column with one weight for each level.

    Levels are compared as text, in which 7, 7.0 and "7" are one. If training had missing values
    (None, NaN, null or ""), they are one more level. Any other level adds nothing to the score.

    Args:
        name: the input column.
        vocabulary: the levels, in order. By default those seen in training, commonest first.
    """

    _texts: pa.Array
    _has_missing: bool

    def __init__(self, name: str | int, vocabulary: Iterable[Any] | None = None) -> None:
        super().__init__(name)
        if isinstance(vocabulary, str | bytes):
            raise InputError(f"The vocabulary of {self.name!r} must be a list of levels, not one string.")
        self.vocabulary = None if vocabulary is None else list(vocabulary)
        if self.vocabulary is not None:
            self._texts = levels_of(to_arrow(self.vocabulary)).texts
            if len(self._texts) < max(len(self.vocabulary), 1):
                raise InputError(
                    f"The vocabulary of {self.name!r} must list distinct levels, and no missing value."
                )

    def __repr__(self) -> str:
        given = "" if self.vocabulary is None else f", vocabulary={self.vocabulary!r}"
        return f"Categorical({self.name!r}{given})"

    @property
    def size(self) -> int:
        return len(self._texts) + self._has_missing

    @property
    def knows_every_level(self) -> bool:
        return self.vocabulary is None

    def fit(self, sample: Sample) -> Self:
        levels, fitted = sample.table.levels(self.name), copy(self)
        counts = levels.counts()
        fitted._has_missing = bool(counts[0])
        if self.vocabulary is None:
            # Common levels side by side share cache lines. 16-bit keys get NumPy's radix sort.
            rarity = ~np.minimum(counts[1:], 0xFFFF).astype(np.uint16)
            order = np.argsort(rarity, kind="stable")[: np.count_nonzero(counts[1:])]
            fitted._texts = levels.texts.take(order)
            positions = np.full(len(levels.texts), -1, np.int32)
            positions[order] = np.arange(len(order), dtype=np.int32)
            levels.learned = (fitted._texts, positions)
        return fitted

    def code_lanes(self, table: Table) -> list[CodeLane]:
        levels = table.levels(self.name)
        return _lane(
            levels.indices, levels.positions_in(self._texts), len(self._texts) if self._has_missing else -1
        )

    def level_names(self) -> np.ndarray:
        return _prefixed(f"{self.name}=", self._texts, self.missing_name if self._has_missing else None)

    def state(self) -> dict[str, Any]:
        offsets, data = buffers_of(self._texts)
        given = self.vocabulary is not None
        return {
            "name": self.name,
            "given": given,
            "has_missing": self._has_missing,
            "offsets": offsets,
            "utf8": data,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        column = cls(state["name"])
        column._texts, column._has_missing = texts_from(state["offsets"], state["utf8"]), state["has_missing"]
        if state["given"]:
            column.vocabulary = column._texts.to_pylist()
        return column


class Hashed(Column):
    """A categorical column that keeps no vocabulary: levels share a fixed number of weights.

    A level's bucket is the unsigned 32-bit MurmurHash3 (seed 0) of its UTF-8 text, modulo
    `buckets`. Missing values have one more weight to themselves.
    """

    def __init__(self, name: str | int, buckets: int) -> None:
        super().__init__(name)
        if not isinstance(buckets, Integral) or not 1 <= buckets <= MAX_BUCKETS:
            raise InputError(
                f"buckets of {self.name!r} must be a whole number from 1 to {MAX_BUCKETS:,}, not {buckets!r}."
            )
        self.buckets: int = int(buckets)

    def __repr__(self) -> str:
        return f"Hashed({self.name!r}, buckets={self.buckets})"

    @property
    def size(self) -> int:
        return self.buckets + 1

    def fit(self, sample: Sample) -> Self:
        return copy(self)

    def code_lanes(self, table: Table) -> list[CodeLane]:
        levels = table.levels(self.name)
        return _lane(levels.indices, (murmur3(levels.texts) % self.buckets).astype(np.int32), self.buckets)

    def level_names(self) -> np.ndarray:
        return _prefixed(f"{self.name}#", pa.array(np.arange(self.buckets)), self.missing_name)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "buckets": self.buckets}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        return cls(state["name"], state["buckets"])
