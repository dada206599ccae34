"""Splitting texts into folded tokens, on Arrow's buffers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.runtime.interpreted import MASK, Loop, scrambled
from torchlin.strings.buffers import TEXT, views_of
from torchlin.strings.characters import (
    CHARACTERS,
    CONTEXTUAL,
    LETTER,
    MARK,
    PAGE_BITS,
    SEPARATOR,
    UNKNOWN,
    describe_page,
    fold,
)


class Tokens(NamedTuple):
    #: UTF-8, with a space before each token and after the last. So a run of tokens is a run of bytes.
    letters: np.ndarray
    #: Token `i` is `letters[starts[i] : starts[i + 1] - 1]`, and has the hash `hashes[i + 1]`.
    starts: np.ndarray
    hashes: np.ndarray
    #: Text `i` has the tokens from `firsts[i]` up to `firsts[i + 1]`.
    firsts: np.ndarray


@Loop
def _scan(
    offsets: np.ndarray,
    data: np.ndarray,
    characters: np.ndarray,
    letters: np.ndarray,
    starts: np.ndarray,
    hashes: np.ndarray,
    firsts: np.ndarray,
    contextual: np.ndarray,
    unknown_pages: np.ndarray,
) -> None:
    # Masking an index changes nothing, but spares numba's test for a negative one.
    size = count = state = 0
    for row in range(len(offsets) - 1):
        at, stop, previous, met = offsets[row] & MASK, offsets[row + 1], SEPARATOR, 0
        while at < stop:
            point = data[at] & 0xFF
            at += 1
            if point >= 0x80:
                further = 3 if point >= 0xF0 else 2 if point >= 0xE0 else 1
                point &= 0x3F >> further
                for _ in range(further):
                    point = point << 6 | data[at] & 0x3F
                    at += 1
            entry = characters[point & MASK]
            kind, written, met = entry & 7, entry >> 8, met | entry
            if kind != LETTER or previous != LETTER:
                if kind == SEPARATOR:
                    previous = kind
                    continue
                if kind >= LETTER:  # Or a `SINGLE`.
                    letters[size & MASK], starts[count & MASK], hashes[count & MASK] = 32, size + 1, state
                    size, count, previous, state = size + 1, count + 1, kind, 0
                elif kind != MARK or previous == SEPARATOR:
                    unknown_pages[point >> PAGE_BITS] |= kind == UNKNOWN
                    continue
            state = scrambled(state ^ written)
            letters[size & MASK] = written & 0xFF
            size += 1
            while written > 0xFF:
                written >>= 8
                letters[size & MASK] = written & 0xFF
                size += 1
        firsts[row + 1], contextual[row] = count, met & CONTEXTUAL != 0
    letters[size], starts[count], hashes[count] = 32, size + 1, state


def _scanned(texts: pa.Array) -> tuple[Tokens, np.ndarray]:
    """With each character folded on its own; and the texts for which that is not enough."""
    offsets, data = views_of(texts)
    size = int(offsets[-1] - offsets[0]) + 1
    # With its space, a character at most doubles in size.
    letters, starts, hashes = np.empty(2 * size, np.uint8), np.empty(size, np.int64), np.empty(size, np.int64)
    firsts, contextual = np.zeros(len(offsets), np.int64), np.empty(len(texts), bool)
    while True:
        pages = np.zeros(len(CHARACTERS) >> PAGE_BITS, bool)
        _scan(
            size + len(texts), offsets, data, CHARACTERS, letters, starts, hashes, firsts, contextual, pages
        )
        if not pages.any():
            return Tokens(letters[: starts[firsts[-1]]], starts[: firsts[-1] + 1], hashes, firsts), contextual
        for page in np.flatnonzero(pages).tolist():
            describe_page(page)


def tokenised(texts: pa.Array) -> Tokens:
    """The tokens of each text after `fold`. A null has none.

    Raises:
        ArrowInvalid: if the bytes are no UTF-8, which a Parquet file does not rule out.
    """
    texts.validate(full=True)
    tokens, contextual = _scanned(texts)
    if not contextual.any():
        return tokens
    folded = pa.array(map(fold, texts.filter(contextual).to_numpy(zero_copy_only=False)), TEXT)
    return _scanned(pc.replace_with_mask(texts, pa.array(contextual), folded))[0]
