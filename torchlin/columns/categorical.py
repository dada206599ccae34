"""Categories with a vocabulary."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.columns.base import MAX_BUCKETS, SingleField
from torchlin.data.categories import levels_of, to_arrow
from torchlin.data.table import Table
from torchlin.encoding.expressions import Call, Expressions, Input, Lookup, first_of, hashed, if_empty
from torchlin.encoding.features import Field, prefixed
from torchlin.encoding.pooling import HashedCounts, split_pools
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Moves, Transition
from torchlin.encoding.vocabulary import Vocabulary, commonest_first, hash_buckets
from torchlin.errors import InputError
from torchlin.io.source import listed
from torchlin.runtime.decay import decayed
from torchlin.strings.buffers import TEXT, buffers_of, texts_from
from torchlin.strings.normalize import commonest_spellings, meanings


class Categorical(SingleField):
    """A column with one weight for each level.

    Levels are compared as text, in which 7, 7.0 and "7" are one. If training had missing values
    (None, NaN, null or ""), they are one more level; if not, they score as the average row. An unseen
    spelling that differs from exactly one level only by case or padding is that level. Any other level adds
    nothing to the score, unless there are buckets for it.

    Args:
        name: the input column.
        vocabulary: the levels, in order. By default those seen in training, commonest first.
        oov_buckets: how many weights the levels outside the vocabulary share, by their hash.
        min_count: a level with less weight in training stays outside the vocabulary.
        max_levels: so do all but this many of the commonest. With either, there is at least one bucket.
        fold_case: whether spellings that differ only by case are one level in training too.
        reference: the level that `reporting` sets the others against; by default the commonest. It changes
            no prediction.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    _known = Vocabulary(pa.array([], TEXT))
    _has_missing = False
    #: With `max_levels`, the weight of each level in the vocabulary. None if an old file does not say.
    _totals: np.ndarray | None
    _pooled = HashedCounts()

    def __init__(
        self,
        name: str | int,
        vocabulary: Iterable[object] | None = None,
        *,
        oov_buckets: int = 0,
        min_count: int = 1,
        max_levels: int | None = None,
        fold_case: bool = False,
        reference: object = None,
        penalty: float = 1.0,
    ) -> None:
        super().__init__(name, penalty)
        if isinstance(vocabulary, str | bytes):
            raise InputError(f"The vocabulary of {self.name!r} must be a list of levels, not one string.")
        self.vocabulary = None if vocabulary is None else list(vocabulary)
        self.oov_buckets = self._whole("oov_buckets", oov_buckets, 0, MAX_BUCKETS)
        self.min_count = self._whole("min_count", min_count, 1, 2**31)
        self.max_levels = None if max_levels is None else self._whole("max_levels", max_levels, 1, 2**30)
        self.fold_case = self._flag("fold_case", fold_case)
        self._totals = np.empty(0) if self.max_levels else None
        if self.vocabulary is not None:
            self._known = Vocabulary(levels_of(to_arrow(self.vocabulary)).texts)
            if len(self._known) < max(len(self.vocabulary), 1):
                raise InputError(
                    f"The vocabulary of {self.name!r} must list distinct levels, and no missing value."
                )
            if self._pools:
                raise InputError(f"{self.name!r} takes a vocabulary, or min_count and max_levels; not both.")
        self.reference = None if reference is None else self._level_text(reference)

    def _level_text(self, level: object) -> str:
        texts = levels_of(to_arrow([level])).texts if pd.api.types.is_scalar(level) else []
        if not len(texts):
            raise self._invalid("reference", "one level that is not missing", level)
        return str(texts[0].as_py())

    def fit(self, sample: Sample) -> Self:
        fitted = super().fit(sample)
        # An update may yet bring the level.
        if self.reference is not None and fitted.reference_level is None and not sample.incremental:
            wanted = f"one of its levels ({listed(fitted._known.texts[:1000].to_pylist())})"
            raise self._invalid("reference", wanted, self.reference)
        return fitted

    @property
    def reference_level(self) -> int | None:
        level = -1 if self.reference is None else int(self._known.find(pa.array([self.reference], TEXT))[0])
        return level if level >= 0 else None

    @property
    def _pools(self) -> bool:
        return self.min_count > 1 or self.max_levels is not None

    @property
    def _buckets(self) -> int:
        return max(self.oov_buckets, self._pools)

    def _learn(self, sample: Sample) -> None:
        """In addition to any earlier rows."""
        levels, totals = sample.table.levels(self.name), sample.text_totals(self.name)
        self._has_missing |= bool(totals[0])
        self.blanks_unseen &= not totals[0]
        if self.vocabulary is not None:
            return
        if len(self._known) or self._pools or self.fold_case:
            self._choose_vocabulary(levels.texts, totals[1:], sample.incremental)
            return
        order = commonest_first(totals[1:])
        self._known = Vocabulary(levels.texts.take(order))
        positions = np.full(len(levels.texts), -1, np.int32)
        positions[order] = np.arange(len(order), dtype=np.int32)
        levels.learned.clear()
        levels.learned[self._known] = positions  # This saves hashing the texts again.

    def _choose_vocabulary(self, texts: pa.Array, weights: np.ndarray, incremental: bool) -> None:
        """From the present one, whose levels only `max_levels` can displace, and these further texts."""
        n_known, positions = len(self._known), self._known.find(texts)
        known = np.bincount(positions + 1, weights, n_known + 1)[1:]
        known = known + (np.inf if self._totals is None else self._totals)
        unseen = np.flatnonzero((positions < 0) & (weights > 0))
        texts, weights = texts.take(unseen), weights[unseen]
        keys = self._keys(texts)
        if self.fold_case and len(texts):  # The commonest spelling of each level has the weight of all.
            weights = np.bincount(commonest_spellings(keys, weights), weights, len(weights))
        texts = pa.concat_arrays([self._known.texts, texts])
        totals = np.append(known, weights + self._pooled.of(keys) * (weights > 0))
        common = np.flatnonzero(totals >= self.min_count if self.min_count > 1 else totals > 0)
        chosen = common[np.argsort(-totals[common], kind="stable")][: self.max_levels]
        chosen = np.sort(chosen) if n_known else chosen  # An update keeps the order of the levels.
        self._known = Vocabulary(texts.take(chosen))
        self._totals = None if self._totals is None else totals[chosen]
        if self._pools and incremental:
            totals[chosen] = 0
            changed = np.flatnonzero(np.append(totals[:n_known], weights))
            self._pooled = self._pooled.replaced(self._keys(texts.take(changed)), totals[changed])

    def _keys(self, texts: pa.Array) -> pa.Array:
        """What tells levels apart in training."""
        return meanings(texts) if self.fold_case else texts

    def _bucket_of(self, texts: pa.Array) -> np.ndarray:
        return hash_buckets(texts, max(self._buckets, 1), self.fold_case)

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted = copy(self)
        fitted._learn(sample)
        old, new = self._known, fitted._known
        old_pools, new_pools = (np.arange(-self._buckets, 0) + side.n_categories for side in (self, fitted))
        targets = new.find_exact(old.texts) if self.max_levels else np.arange(len(old))
        dropped = np.flatnonzero(targets < 0)
        targets[dropped] = new_pools[self._bucket_of(old.texts.take(dropped))]
        targets = np.append(targets, np.full(int(self._has_missing), len(new)))
        n_kept = len(old) - len(dropped)
        earlier = self._pooled.of(self._keys(new.texts[n_kept:]))
        leaving = n_kept + np.flatnonzero(earlier)
        pools = self._bucket_of(new.texts.take(leaving))
        moves = split_pools(new_pools, old_pools, totals, leaving, pools, earlier[earlier > 0])
        moves.append(Moves(targets, np.arange(len(targets))))
        return fitted, Transition.of_levels(fitted.n_categories, self.n_categories, *moves)

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted._totals = None if self._totals is None else decayed(self._totals, decay)
        fitted._pooled = self._pooled.decayed(decay)
        return fitted

    def restricted_to(self, levels: np.ndarray) -> tuple[Self, Transition | None]:
        if self.vocabulary is not None or self._pools or self.oov_buckets > 1:
            return self, None
        fitted, kept = copy(self), np.unique(levels[levels < len(self._known)])
        fitted._known, fitted.oov_buckets = Vocabulary(self._known.texts.take(kept)), 1
        kept = np.append(kept, np.full(int(self._has_missing), len(self._known)))
        moves = Moves(np.arange(len(kept)), kept)
        return fitted, Transition.of_levels(fitted.n_categories, self.n_categories, moves)

    @property
    def field_sizes(self) -> list[int]:
        return [len(self._known) + self._has_missing + self._buckets]

    @property
    def knows_every_level(self) -> bool:
        return self.vocabulary is None and not self.fold_case

    @property
    def _spaces_are_blank(self) -> bool:
        """Padding is ignored in an unseen spelling, so spaces alone are a blank.

        But where training pooled them and had no blank, its own rows would lose their level.
        """
        return self._has_missing or not self._buckets

    def field(self, table: Table) -> Field:
        levels, known = table.levels(self.name), self._known
        positions = known.find(levels.texts, levels.learned.get(known))
        if known not in levels.learned:  # Each block of a table on disk has the same texts.
            levels.learned.clear()
            levels.learned[known] = positions
        indices, unseen = levels.indices, np.flatnonzero(positions < 0)
        if len(unseen) and self._spaces_are_blank:
            spaces = unseen[pc.utf8_is_space(levels.texts.take(unseen)).to_numpy(zero_copy_only=False)]
            indices = np.where(np.isin(indices, spaces), -1, indices) if len(spaces) else indices
        if self._buckets and len(unseen):
            positions = positions.copy()
            positions[unseen] = len(known) + self._has_missing + self._bucket_of(levels.texts.take(unseen))
        return Field.of(indices, positions, len(known) if self._has_missing else -1)

    def level_names(self) -> pa.Array:
        names = prefixed(f"{self.name}=", self._known.texts, *[self.missing_name] * self._has_missing)
        suffixes = prefixed("#", np.arange(self._buckets)) if self._buckets != 1 else [""]
        return pa.concat_arrays([names, prefixed(f"{self.name} is other", suffixes)])

    def expressions(self) -> Expressions:
        known, first_bucket = self._known, len(self._known) + self._has_missing
        exact, folded = known.spellings()
        keys = pa.concat_arrays([exact[0], folded[0]])
        has_numbers = pc.any(pc.match_substring_regex(keys, r"^-?\d+$")).as_py()
        text: Input | Call = Input(self.name, "text")
        if has_numbers or self._buckets > 1:
            text = Call("drop_zero_fraction", (text,))
        other: Call | int = first_bucket if self._buckets else -1
        if self._buckets > 1:
            other = hashed(text, self._buckets, self.fold_case) + first_bucket
        trimmed, knows_spaces = Call("trim", (text,)), pc.any(pc.utf8_is_space(known.texts)).as_py()
        blank = trimmed if self._spaces_are_blank and not knows_spaces else text
        missing = if_empty(blank, len(known) if self._has_missing else -1, np.nan)
        plain = Call("drop_zero_fraction", (trimmed,)) if has_numbers else trimmed
        lookups = Lookup(text, *exact, np.nan), Lookup(Call("lower", (plain,)), *folded, np.nan)
        return Expressions([], [first_of(missing, *lookups, other)], if_empty(blank, np.nan, 0))

    def _state(self) -> dict[str, object]:
        offsets, data = buffers_of(self._known.texts)
        return {
            "vocabulary": None,  # It may be long, so it is saved once, as arrays.
            "given": self.vocabulary is not None,
            "has_missing": self._has_missing,
            "offsets": offsets,
            "utf8": data,
            "totals": self._totals,
            "pooled": self._pooled if len(self._pooled.hashes) else (),
        }

    def _load(self, state: Mapping[str, Any]) -> None:
        self._known = Vocabulary(texts_from(state["offsets"], state["utf8"]))
        self._has_missing = state["has_missing"]
        self._totals, self._pooled = state.get("totals"), HashedCounts(*state.get("pooled", ()))
        if state["given"]:
            self.vocabulary = self._known.texts.to_pylist()
