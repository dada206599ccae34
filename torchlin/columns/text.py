"""Free text, as TF-IDF features."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from torchlin.columns.base import Column
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.blocks import row_blocks
from torchlin.encoding.documents import Documents, Speller
from torchlin.encoding.expressions import Expressions, Inexpressible
from torchlin.encoding.features import prefixed
from torchlin.encoding.key_tables import Counts, Places, among_greatest, summed
from torchlin.encoding.sample import Sample, Totals
from torchlin.encoding.tfidf import Bags, Weighted, inverse_frequencies, stacked, weighted
from torchlin.encoding.transition import Moves, Transition
from torchlin.errors import InputError
from torchlin.runtime.decay import decayed
from torchlin.strings.buffers import TEXT, buffers_of, texts_from
from torchlin.strings.ngrams import Lengths, Terms

MAX_LEVELS = 2**18
_LONGEST_NGRAM, _MOST_BUCKETS = 10, 2**24
# Between the blocks of a table on disk, so many terms are remembered, or 16 for each level. Between updates,
# so many are beside the vocabulary.
_MOST_COUNTED, _MOST_POOLED = 2**23, 2**17

# Fitting has found the terms of the training rows, so encoding them need not. They go with their table.
_training_bags: WeakKeyDictionary[Table, dict["Text", sparse.csr_array]] = WeakKeyDictionary()


def _blocks(sample: Sample) -> Iterator[Sample]:
    if not sample.table.on_disk:
        return iter([sample])
    return (sample.derived(sample.table.take(rows), rows) for rows in row_blocks(sample.table))


class Text(Column):
    """Free text, with a weight for each term: a word, a run of words, or a part of a word.

    A row's features are the TF-IDF of its terms, scaled to length 1. Case and Unicode form do not matter.
    Unknown terms are dropped. An empty cell adds nothing; but if every training row had a term, it scores
    as the average row.

    Args:
        name: the input column.
        ngrams: the fewest and the most words in a term; None for only `chars`.
        chars: the same for characters within a word, such as `(3, 5)`. Its edges count as characters.
        buckets: if given, terms share so many weights by their hash, and no vocabulary is kept.
        min_count: a term in rows of less weight stays outside the vocabulary.
        max_levels: so do all but this many of the commonest, and any that tie with those; None for no limit.
        idf: whether to multiply by `1 + log((1 + rows) / (1 + rows with the term))`.
        sublinear_tf: whether a term that occurs `n` times in a cell counts as `1 + log(n)`.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    role = Role.TEXT
    works_on_gpu = False
    sums_over_ranks = True
    is_bag = True
    blanks_unseen = True

    #: The vocabulary, which is empty under `buckets`: each term, its key, and each key's level.
    _terms, _keys = pa.array([], TEXT), Counts().keys
    _places = Places(_keys)
    #: What updates have counted of other terms.
    _pooled = Counts()
    #: The weight of all rows.
    _total = 0.0
    #: What each level's count is multiplied by, and then a zero for unknown terms.
    _factors = np.zeros(1)

    def __init__(
        self,
        name: str | int,
        ngrams: Sequence[int] | None = (1, 2),
        chars: Sequence[int] | None = None,
        *,
        buckets: int | None = None,
        min_count: int = 1,
        max_levels: int | None = MAX_LEVELS,
        idf: bool = True,
        sublinear_tf: bool = True,
        penalty: float = 1.0,
    ) -> None:
        super().__init__(name, penalty)
        self.ngrams, self.chars = self._lengths("ngrams", ngrams), self._lengths("chars", chars)
        self.buckets = None if buckets is None else self._whole("buckets", buckets, 1, _MOST_BUCKETS)
        self.min_count = self._whole("min_count", min_count, 1, 2**31)
        self.max_levels = None if max_levels is None else self._whole("max_levels", max_levels, 1, 2**30)
        self.idf, self.sublinear_tf = self._flag("idf", idf), self._flag("sublinear_tf", sublinear_tf)
        if not (self.ngrams or self.chars):
            raise InputError(f"{self.name!r} needs ngrams or chars, or it has no terms.")
        if self.buckets and (self.min_count > 1 or self.max_levels not in (None, MAX_LEVELS)):
            raise InputError(f"{self.name!r} takes buckets, or min_count and max_levels; not both.")
        self.has_fixed_levels = self.buckets is not None
        self.row_totals: np.ndarray = np.zeros(self.buckets or 0)

    def _lengths(self, option: str, given: Sequence[int] | None) -> Lengths:
        if given is None:
            return None
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise self._invalid(option, "the shortest and the longest length, such as (1, 2)", given)
        least = self._whole(f"{option}[0]", given[0], 1, _LONGEST_NGRAM)
        return least, self._whole(f"{option}[1]", given[1], least, _LONGEST_NGRAM)

    def _documents(self, table: Table) -> Documents:
        return Documents(table, self.name, self.ngrams, self.chars, self.buckets)

    def _learn(self, sample: Sample) -> None:
        """In addition to any earlier rows. One pass counts the terms, and a second spells the chosen."""
        keys, totals = self._counted(sample)
        self._total += float(sum(sample.world.all_gather(sample.host_weights().sum())))
        if self.buckets:
            self._set_levels(self._keys, self.row_totals + np.bincount(keys, totals, self.buckets))
            return
        earlier, earlier_terms = self._places, self._terms
        self._choose_levels(keys, totals, sample.incremental)
        places = earlier.find(self._keys)
        known = np.flatnonzero(places >= 0)
        speller = Speller(len(self._keys), known, earlier_terms.take(places[known]))
        for block in _blocks(sample):
            bag = self._bag(block.table, speller)
        self._terms = speller.terms(sample.world)
        if sample.world.size == 1 and not sample.table.on_disk:
            _training_bags.setdefault(sample.table, {})[self] = bag

    def _counted(self, sample: Sample) -> Counts:
        """Of all ranks' rows."""
        counts, most = Counts(), self.max_levels and max(_MOST_COUNTED, 16 * self.max_levels)
        for block in _blocks(sample):
            # Most terms are in one row, and would fill the memory. So the rarest are forgotten on the way.
            counts = counts.heaviest(most) if most and not self.buckets else counts
            more, full = self._documents(block.table).counted(block.host_weights())
            counts, self.blanks_unseen = summed([counts, more]), self.blanks_unseen and full
        self.blanks_unseen = not sample.world.any(not self.blanks_unseen)
        return summed(sample.world.all_gather(counts))

    def _choose_levels(self, keys: np.ndarray, totals: np.ndarray, incremental: bool) -> None:
        """Earlier levels keep their order, and only `max_levels` can displace them."""
        keys, totals = summed([Counts(keys, totals), Counts(self._keys, self.row_totals), self._pooled])
        chosen = np.flatnonzero(among_greatest(totals, self.max_levels))
        places = self._places.find(keys[chosen])
        if self.min_count > 1:
            enough = (places >= 0) | (totals[chosen] >= self.min_count)
            chosen, places = chosen[enough], places[enough]
        # Common levels side by side share cache lines.
        chosen = chosen[np.lexsort((keys[chosen], np.where(places < 0, -totals[chosen], places), places < 0))]
        if incremental:
            self._pooled = Counts(np.delete(keys, chosen), np.delete(totals, chosen)).heaviest(_MOST_POOLED)
        self._set_levels(keys[chosen], totals[chosen])

    def _set_levels(self, keys: np.ndarray, row_totals: np.ndarray) -> None:
        self._keys, self._places, self.row_totals = keys, Places(keys), row_totals
        factors = inverse_frequencies(row_totals, self._total) if self.idf else np.sign(row_totals)
        self._factors = np.append(factors, 0)

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        """The earlier rows are taken to keep their values, though the IDF has moved a little."""
        fitted = copy(self)
        fitted._learn(sample)
        places = np.arange(self.buckets) if self.buckets else fitted._places.find(self._keys)
        moves = Moves(places[places >= 0], np.flatnonzero(places >= 0))
        return fitted, Transition.of_levels(fitted.n_categories, self.n_categories, moves)

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted.row_totals, fitted._total = decayed(self.row_totals, decay), self._total * decay
        fitted._pooled = Counts(self._pooled.keys, decayed(self._pooled.totals, decay))
        return fitted

    def level_totals(self, sample: Sample) -> Totals:
        totals = np.zeros(self.n_categories)
        for block in _blocks(sample):
            totals += block.host_weights() @ self.bag(block.table)
        return Totals(np.arange(self.n_categories), np.sum(sample.world.all_gather(totals), 0))

    @property
    def n_categories(self) -> int:
        return len(self.row_totals)

    def bag(self, table: Table) -> sparse.csr_array:
        if (bag := _training_bags.get(table, {}).get(self)) is not None:
            return bag
        return self._bag(table)

    def _bag(self, table: Table, speller: Speller | None = None) -> sparse.csr_array:
        def weigh(terms: Terms, rows: Bags) -> Weighted:
            levels = rows.keys.astype(np.int32) if self.buckets else self._places.find(rows.keys)
            if speller:
                speller.add(levels, rows.firsts, terms)
            return weighted(levels, rows, self._factors, self.sublinear_tf)

        return stacked(self._documents(table).map(weigh), self.n_categories)

    def blank_rows(self, table: Table) -> np.ndarray:
        pieces = self._documents(table).pieces
        return np.concatenate(
            [pc.equal(pc.utf8_trim_whitespace(piece), "").fill_null(True) for piece in pieces]
        )

    def unseen_share(self, table: Table) -> float:
        """Nearly every text has some new term, so this counts those that have no other."""
        return float(np.mean((np.diff(self.bag(table).indptr) == 0) & ~self.blank_rows(table)))

    def level_names(self) -> pa.Array:
        if self.buckets:
            return prefixed(f"{self.name}#", np.arange(self.buckets))
        return prefixed(f"{self.name}=", self._terms)

    def expressions(self) -> Expressions:
        raise Inexpressible("splitting words needs Unicode's normal forms and case folding")

    def _state(self) -> dict[str, object]:
        offsets, data = buffers_of(self._terms)
        return {
            "offsets": offsets,
            "utf8": data,
            "keys": self._keys,
            "row_totals": self.row_totals,
            "total": self._total,
            "pooled": self._pooled,
        }

    def _load(self, state: Mapping[str, Any]) -> None:
        self._terms, self._total = texts_from(state["offsets"], state["utf8"]), state["total"]
        self._pooled = Counts(*state["pooled"])
        self._set_levels(state["keys"], state["row_totals"])
