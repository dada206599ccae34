"""A column of free text in pieces, whose terms threads find and count."""

from collections.abc import Callable, Iterator
from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow as pa

from torchlin.data.categories import as_text, single
from torchlin.data.table import Table
from torchlin.encoding.key_tables import Counts, KeyTable
from torchlin.encoding.tfidf import Bags, bags_of
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_scalar, is_text
from torchlin.runtime.distributed import ProcessGroup
from torchlin.runtime.jit import thread_count
from torchlin.runtime.threads import in_threads
from torchlin.strings.buffers import TEXT, views_of
from torchlin.strings.ngrams import Lengths, Terms, terms_of

# Large enough that threads seldom wait for the GIL, and small enough that their scratch memory is reused.
_PIECE_BYTES = 1 << 19


def _chunks(table: Table, name: str) -> Iterator[pa.Array]:
    column = table.column(name)
    if not (isinstance(column, pa.Array | pa.ChunkedArray) and is_text(column.type)):
        column = table.arrow(name)
    if not is_scalar(column.type):
        raise InputError(f"Column {name!r} holds {column.type}, not text. For lists, use MultiValued.")
    if not is_text(column.type):  # Where every cell is a number, a reader may have made numbers of them.
        column = as_text(single(column))[0]
    return (chunk.cast(TEXT) for chunk in getattr(column, "chunks", [column]))


class Documents:
    """The cells of one column. Their terms have these lengths, and with `buckets` a bucket for their key."""

    def __init__(
        self, table: Table, name: str, words: Lengths, characters: Lengths, buckets: int | None
    ) -> None:
        self._name, self._lengths, self._buckets = name, (words, characters), buckets
        self.pieces: list[pa.Array] = []
        size = 0
        for chunk in _chunks(table, name):
            ends = views_of(chunk)[0]
            ends = ends - ends[0] + np.arange(len(ends))
            cuts = {*np.searchsorted(ends, range(0, ends[-1], _PIECE_BYTES)).tolist(), len(chunk)}
            self.pieces += [chunk[start:stop] for start, stop in pairwise(sorted(cuts))]
            size += int(ends[-1])
        self._threads = min(thread_count(size), len(self.pieces))

    def _read(self, piece: pa.Array) -> tuple[Terms, Bags]:
        try:
            terms = terms_of(piece, *self._lengths)
        except pa.ArrowInvalid:
            raise InputError(f"Column {self._name!r} holds bytes that are not UTF-8 text.") from None
        return terms, bags_of(terms.keys % self._buckets if self._buckets else terms.keys, terms.offsets)

    def map[T](self, work: Callable[[Terms, Bags], T]) -> list[T]:
        """Of each piece."""
        return in_threads(lambda piece: work(*self._read(piece)), self.pieces, self._threads)

    def counted(self, weights: np.ndarray) -> tuple[Counts, bool]:
        """The weight of the rows that hold each key, and whether every row has one."""
        starts = list(accumulate(map(len, self.pieces), initial=0))

        def count(share: np.ndarray) -> tuple[KeyTable, bool]:
            table, full = KeyTable(), True
            for index in share:
                rows = self._read(self.pieces[index])[1]
                lengths = np.diff(rows.offsets)
                table.add(rows.keys, weights[starts[index] : starts[index + 1]].repeat(lengths))
                full = full and bool(lengths.all())
            return table, full

        shares = np.array_split(np.arange(len(self.pieces)), self._threads)
        (whole, *others), fulls = zip(*in_threads(count, shares, self._threads), strict=True)
        for table in others:
            whole.add(*table.counts())
        return whole.counts(), all(fulls)


class Speller:
    """Collects the text of each level, from whichever thread first meets it. Some may be `known` already."""

    def __init__(self, size: int, known: np.ndarray, texts: pa.Array) -> None:
        self._found = [(known, texts)]
        self._wanted = np.append(np.ones(size, bool), False)  # The last is for a level of -1.
        self._wanted[known] = False

    def add(self, levels: np.ndarray, places: np.ndarray, terms: Terms) -> None:
        """The terms at these `places` have these levels."""
        if len(wanted := np.flatnonzero(self._wanted.take(levels))):
            new, first = np.unique(levels[wanted], return_index=True)
            self._found.append((new, terms.spelled(places[wanted[first]])))
            self._wanted[new] = False

    def terms(self, group: ProcessGroup) -> pa.Array:
        """In the order of the levels, from what all ranks have found."""
        levels, texts = zip(*chain(*group.all_gather(self._found)), strict=True)
        places = np.zeros(len(self._wanted) - 1, np.int64)
        places[np.concatenate(levels)] = 1 + np.arange(sum(map(len, levels)))
        return pa.concat_arrays([pa.array([""], TEXT), *texts]).take(places)
