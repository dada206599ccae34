"""Combinations of the levels of several columns."""

import hashlib
import math
import pickle
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from torchlin.columns.base import MAX_BUCKETS, Column
from torchlin.columns.categorical import Categorical
from torchlin.columns.hashed import Hashed
from torchlin.columns.multi_valued import MultiValued
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.combinations import KeyIndex, keys_of, place_values, row_products
from torchlin.encoding.expressions import (
    Bag,
    Call,
    Expression,
    Expressions,
    Inexpressible,
    Lookup,
    by_level,
    may_be_error,
)
from torchlin.encoding.features import Field, prefixed
from torchlin.encoding.pooling import HashedCounts, split_pools
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Moves, Transition
from torchlin.encoding.vocabulary import commonest_first
from torchlin.errors import InputError
from torchlin.strings.buffers import TEXT
from torchlin.strings.hashing import murmur3_of_words

#: The most combinations that the multi-valued parts of a cross may give one row.
MAX_COMBINATIONS = 100_000


class _Combinations(NamedTuple):
    #: For each crossed field or bag, the level that it has in each combination, or -1.
    levels: list[np.ndarray]
    #: The row that each belongs to and its value; None if each row has one, of value 1.
    owners: np.ndarray | None
    values: np.ndarray | None
    #: Which have a blank in a part that had none in training; None if none has.
    blank: np.ndarray | None

    def known(self) -> np.ndarray:
        return np.logical_and.reduce([levels >= 0 for levels in self.levels])

    def without_blanks(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.blank is None else np.where(self.blank, -1, indices)


class _PartLevels(NamedTuple):
    by_field: list[np.ndarray]
    #: As in `_Combinations`.
    blank: np.ndarray | None

    @classmethod
    def of(cls, part: Column, table: Table) -> "_PartLevels":
        fields, dtype = part.fields(table)[: len(part.crossed_sizes)], np.min_scalar_type(-part.n_categories)
        has_blanks = part.blanks_unseen and fields[0].indices.min() < 0
        blank = np.asarray(fields[0].indices < 0) if has_blanks else None
        return cls([field.levels().astype(dtype) for field in fields], blank)


# Crosses often share parts, whose levels take longer to find than their combinations.
_PART_LEVELS = WeakKeyDictionary[Table, dict[bytes, _PartLevels]]()


class Crossed(Column):
    """One weight for each combination of levels: the product of its parts' one-hot expansions.

    A combination that training did not see, or with a part that is unknown, adds nothing to the score. A
    blank in a part that had none in training scores as the cross's average row.

    Args:
        parts: input columns by name, whose values are taken as levels, or columns of any kind but `Numeric`.
        buckets: if given, no combinations are kept, and they share this many weights by their hash.
        min_count: combinations with less weight in training share one weight, with the unseen ones.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
            The parts have no weights here, so their factors are not used.
    """

    works_on_gpu = False
    _known = KeyIndex(np.empty(0, np.int64))
    _pooled = HashedCounts()

    def __init__(
        self,
        parts: Sequence[str | int | Column],
        buckets: int | None = None,
        *,
        min_count: int = 1,
        penalty: float = 1.0,
    ) -> None:
        if isinstance(parts, str) or not isinstance(parts, Sequence) or not parts:
            raise InputError(f"Crossed takes a list such as ['education', 'occupation'], not {parts!r}.")
        names = [part.name if isinstance(part, Column) else str(part) for part in parts]
        super().__init__(" x ".join(names), penalty)
        self.buckets = None if buckets is None else self._whole("buckets", buckets, 1, MAX_BUCKETS)
        self.min_count = self._whole("min_count", min_count, 1, 2**31)
        if self.buckets and self.min_count > 1:
            raise InputError(f"{self.name!r} takes buckets or min_count, not both.")
        if constrained := [part for part in parts if isinstance(part, Column) and part.is_constrained]:
            raise InputError(f"A cross has no order, so it cannot keep the constraint of {constrained[0]!r}.")
        self._set_parts([part if isinstance(part, Column) else str(part) for part in parts])

    def _set_parts(self, parts: Sequence[str | Column]) -> Self:
        self.parts = list(parts)
        self._columns = [self._named(part) if isinstance(part, str) else part for part in parts]
        vars(self).pop("_digests", None)
        self.is_bag = any(part.is_bag for part in self._columns)
        self.blanks_unseen = any(part.blanks_unseen for part in self._columns)
        return self

    @cached_property
    def _digests(self) -> list[bytes]:
        """Fitted parts with the same one give the same levels."""
        return [hashlib.sha256(pickle.dumps(part.state())).digest() for part in self._columns]

    @property
    def fitted_parts(self) -> list[Column]:
        return self._columns

    def _named(self, name: str) -> Column:
        return Hashed(name, MAX_BUCKETS) if self.buckets else Categorical(name)

    def inputs(self) -> list[tuple[str, Role]]:
        return [pair for part in self._columns for pair in part.inputs()]

    def paired_inputs(self) -> list[list[str]]:
        return [names for part in self._columns for names in part.paired_inputs()]

    @property
    def _pools(self) -> bool:
        return self.min_count > 1

    @property
    def _sizes(self) -> list[int]:
        """Of each field or bag that is crossed. A key has a digit for each."""
        return [size for part in self._columns for size in part.crossed_sizes]

    def _levels_by_part(self, keys: np.ndarray) -> list[list[np.ndarray]]:
        """For each part, and each of its crossed fields, the part's level in these combinations."""
        sizes = self._sizes
        digits = (keys // value % size for value, size in zip(place_values(sizes), sizes, strict=True))
        return [[start + next(digits) for start, _ in _bounds(part)] for part in self._columns]

    def _learn(self, sample: Sample) -> None:
        parts = []
        for given, part in zip(self.parts, self._columns, strict=True):
            if isinstance(given, str) and sample.table.role(given) == Role.VECTOR:
                raise InputError(f"{given!r} holds vectors, which have no levels to cross.")
            if isinstance(given, str) and sample.table.role(given) == Role.MULTI_VALUED:
                part = MultiValued(part)
            parts.append(part := part.fit(sample))
            if not part.crossed_sizes:
                raise InputError(f"{part!r} has no levels to cross. For a number, use Bucketized.")
        self._set_parts(parts)
        if not self.buckets:
            self._add_combinations(self._known.keys, sample)
            self._forget_pooled_names()

    def _add_combinations(self, known: np.ndarray, sample: Sample) -> np.ndarray:
        """Follow the `known` keys with any others that are common enough. Returns their earlier weights."""
        if math.prod(self._sizes) >= 2**63:
            raise InputError(
                f"{self.name!r} has over 2**63 possible combinations. Give buckets, to hash them."
            )
        combinations = self._combinations(sample.table)
        indices, keys = self._distinct(combinations)
        rows = sample if combinations.owners is None else sample.derived(sample.table, combinations.owners)
        totals = rows.totals(indices, len(keys))[1:]
        unseen = (keys >= 0) & (totals > 0) & ~np.isin(keys, known)
        keys, totals = keys[unseen], totals[unseen]
        earlier = np.zeros(len(keys))
        if self._pools and sample.incremental:
            earlier = self._pooled.of(names := self._names(keys))
            totals = totals + earlier
            self._pooled = self._pooled.replaced(names, totals * (totals < self.min_count))
        common = totals >= (self.min_count if self._pools else 0)
        added = np.flatnonzero(common) if len(known) else commonest_first(totals * common)
        self._known = KeyIndex(np.append(known, keys[added]))
        return earlier[added]

    def _forget_pooled_names(self) -> None:
        """A part need not name a level that is only in pooled combinations."""
        if self._pools:
            before, used = copy(self), map(np.concatenate, self._levels_by_part(self._known.keys))
            restricted = (part.restricted_to(next(used)) for part in self._columns)
            parts, transitions = zip(*restricted, strict=True)
            self._known = KeyIndex(before._moved_to(self._set_parts(parts), transitions)[0])

    def _moved_to(
        self, fitted: Self, transitions: Sequence[Transition | None]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys of its combinations among the parts of `fitted`, with old levels and probabilities."""
        count, by_digit = len(self._known.keys), []
        by_part = zip(self._columns, self._levels_by_part(self._known.keys), transitions, strict=True)
        for new, (old, levels, transition) in zip(fitted._columns, by_part, strict=True):
            ones = np.column_stack([*levels, np.full(count, old.n_categories)])  # The last is the constant.
            offsets = np.arange(count + 1) * ones.shape[1]
            shape = (count, old.n_categories + 1)
            held = sparse.csr_array((np.ones(ones.size), ones.ravel(), offsets), shape)
            held = held if transition is None else (held @ transition.levels.T).tocsr()
            by_digit += [held[:, start:stop] for start, stop in _bounds(new)]
        olds, digits, probabilities = row_products(by_digit)
        return keys_of(digits, fitted._sizes), olds, probabilities

    def _extended_part(self, part: Column, sample: Sample) -> tuple[Column, Transition | None]:
        """A hash is of the parts' levels, so with buckets a part may grow only if those all stay."""
        if not part.has_fixed_levels:
            new, transition = part.extended(sample, np.empty(0))
            same_fields = len(new.field_sizes) == len(part.field_sizes)
            if not self.buckets or (same_fields and transition.only_appends):
                return new, transition
        return part.noting_blanks(sample), None

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        parts, transitions = zip(*(self._extended_part(part, sample) for part in self._columns), strict=True)
        fitted = copy(self)._set_parts(parts)
        if self.buckets:
            return fitted, Transition.identity(0, self.buckets)
        moved, olds, probabilities = self._moved_to(fitted, transitions)
        known = moved[np.sort(np.unique(moved, return_index=True)[1])]
        earlier = fitted._add_combinations(known, sample)
        moves = [Moves(fitted._known.find(moved), olds, probabilities)]
        if self._pools:
            new, old = (np.array([side.n_categories - 1]) for side in (fitted, self))
            added = len(known) + np.arange(len(earlier))
            moves += split_pools(new, old, totals, added, np.zeros_like(added), earlier)
        fitted._forget_pooled_names()
        return fitted, Transition.of_levels(fitted.n_categories, self.n_categories, *moves)

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)._set_parts([part.decayed(decay) for part in self._columns])
        fitted._pooled = self._pooled.decayed(decay)
        return fitted

    def noting_blanks(self, sample: Sample) -> Self:
        return copy(self)._set_parts([part.noting_blanks(sample) for part in self._columns])

    def blank_rows(self, table: Table) -> np.ndarray:
        return np.any([part.blank_rows(table) for part in self._columns if part.blanks_unseen], 0)

    @property
    def n_categories(self) -> int:
        return self.buckets or len(self._known.keys) + self._pools

    @property
    def field_sizes(self) -> list[int]:
        return [] if self.is_bag else [self.n_categories]

    @property
    def knows_every_level(self) -> bool:
        return all(part.knows_every_level for part in self._columns)

    def _combinations(self, table: Table) -> _Combinations:
        bags = [part.bag(table) for part in self._columns if part.is_bag]
        if len(bags) > 1:
            self._check_counts(table, bags)
        owners, entries, values = row_products(bags) if bags else (None, [], None)
        rows, levels, blank = slice(None) if owners is None else owners, [], None
        for part, digest in zip(self._columns, self._digests, strict=True):
            if part.is_bag:
                levels.append(entries.pop(0))
                continue
            found = _PART_LEVELS.setdefault(table, {})
            if digest not in found:
                found[digest] = _PartLevels.of(part, table)
            by_field, blank_rows = found[digest]
            levels += [field[rows] for field in by_field]
            if blank_rows is not None:
                blank = blank_rows[rows] | (False if blank is None else blank)
        return _Combinations(levels, owners, values, blank)

    def _check_counts(self, table: Table, bags: list[sparse.csr_array]) -> None:
        counts = np.prod([np.diff(bag.indptr) for bag in bags], axis=0, dtype=np.float64)
        if counts.max() > MAX_COMBINATIONS:
            problem = f"the lists make {counts.max():,.0f} combinations; the limit is {MAX_COMBINATIONS:,}."
            raise table.fault(self.name, int(counts.argmax()), problem)

    def _distinct(self, combinations: _Combinations) -> tuple[np.ndarray, np.ndarray]:
        """Each combination's position among distinct keys, and these. An unknown part makes the key -1."""
        count = math.prod(self._sizes)
        is_dense = count < min(len(combinations.levels[0]), 2**31)  # Listing all keys then beats hashing.
        keys = keys_of(combinations.levels, self._sizes, np.int32 if is_dense else np.int64)
        if min(levels.min(initial=0) for levels in combinations.levels) < 0:
            keys[~combinations.known()] = count if is_dense else -1
        if is_dense:
            return keys, np.append(np.arange(count), -1)
        encoded = pa.array(keys).dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary.to_numpy()

    @property
    def _unseen_level(self) -> int:
        return len(self._known.keys) if self._pools else -1

    def _field(self, combinations: _Combinations) -> Field:
        if self.buckets:
            words = np.stack(combinations.levels, 1, dtype=np.int32)
            buckets = (murmur3_of_words(words) % self.buckets).astype(np.int32)
            buckets[~combinations.known()] = self.buckets
            return Field.direct(combinations.without_blanks(buckets), self.buckets, -1)
        indices, keys = self._distinct(combinations)
        return Field.of(combinations.without_blanks(indices), self._known.find(keys, self._unseen_level), -1)

    def fields(self, table: Table) -> list[Field]:
        return [] if self.is_bag else [self._field(self._combinations(table))]

    def bag(self, table: Table) -> sparse.csr_array:
        _, owners, values, _ = combinations = self._combinations(table)
        assert owners is not None and values is not None
        levels = self._field(combinations).levels()
        known = levels >= 0
        shape = (table.rows, self.n_categories)
        return sparse.csr_array((values[known], (owners[known], levels[known])), shape)

    def unseen_share(self, table: Table) -> float:
        combinations = self._combinations(table)
        unseen = self._field(combinations).levels() < 0
        rows = unseen.sum() if combinations.owners is None else len(np.unique(combinations.owners[unseen]))
        return float(rows / table.rows)

    def grid_order(self) -> np.ndarray:
        """Its levels by those of its first part, then of its second, and so on. A pool comes last."""
        exact = np.argsort(np.empty(0) if self.buckets else self._known.keys)
        return np.append(exact, np.arange(len(exact), self.n_categories))

    def level_names(self) -> pa.Array:
        if self.buckets:
            return prefixed(f"{self.name}#", np.arange(self.buckets))
        return prefixed("", self._names(self._known.keys), *[f"{self.name} is other"] * self._pools)

    def _names(self, keys: np.ndarray) -> pa.Array:
        by_part = zip(self._columns, self._levels_by_part(keys), strict=True)
        names = [part.level_names().take(levels) for part, by_field in by_part for levels in by_field]
        return pc.binary_join_element_wise(*names, pa.scalar(" & ", TEXT))

    def _level_of(self, levels: list[Expression]) -> Expression:
        """From the level of each crossed field or bag."""
        if self.buckets:
            return Call("hash_levels", (self.buckets, *levels))
        sizes = self._sizes
        if math.prod(size + 1 for size in sizes) > 2**53:
            raise Inexpressible("a cross of over 2**53 possible combinations")
        # An unknown part makes the key negative.
        first, *digits = (
            by_level(level, np.arange(size) * value, -math.prod(sizes))
            for level, size, value in zip(levels, sizes, place_values(sizes), strict=True)
        )
        key, (keys, positions) = sum(digits, first), self._known.ascending
        level = Lookup(key, keys[:-1], positions[:-1], self._unseen_level)
        return Call("if_missing", (key, np.nan, level)) if any(map(may_be_error, levels)) else level

    def expressions(self) -> Expressions:
        levels, blanks, bags = list[Expression](), list[Expression](), list[Bag]()
        for part in self._columns:
            found = part.expressions()
            levels += [found.bag.level] if found.bag else found.levels[: len(part.crossed_sizes)]
            bags += [found.bag] if found.bag else []
            if part.blanks_unseen and found.blank:
                blanks.append(Call("if_missing", (found.blank, np.nan, 0.0)))
        level, blank = self._level_of(levels), sum(blanks[1:], blanks[0]) if blanks else None
        if self._pools:  # The pool takes unknown levels, but no blank, and no entry that a bag has dropped.
            drops = [Lookup(bag.level, np.array([-1]), np.array([np.nan]), 0.0) for bag in bags]
            for test in filter(None, [blank, *drops]):
                level = Call("if_missing", (test, -1, level))
        if bags:
            return Expressions([], [], blank, Bag([entries for bag in bags for entries in bag.lists], level))
        return Expressions([], [level], blank)

    def _state(self) -> dict[str, object]:
        pooled = self._pooled if len(self._pooled.hashes) else ()
        return {"keys": None if self.buckets else self._known.keys, "pooled": pooled}

    def _load(self, state: Mapping[str, Any]) -> None:
        self._known, self._pooled = KeyIndex(state["keys"]), HashedCounts(*state.get("pooled", ()))


def _bounds(part: Column) -> list[tuple[int, int]]:
    """Where each of a part's crossed fields starts and stops among its levels."""
    return list(pairwise(accumulate(part.crossed_sizes, initial=0)))
