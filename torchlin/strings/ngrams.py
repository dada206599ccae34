"""The terms of texts: runs of their tokens, and runs of a token's characters.

A term is known by its key, a hash of 62 bits, so that only those of a vocabulary need ever be spelled out.
Among ten million terms, the chance that any two share a key is 1 in 100,000.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.runtime.interpreted import MASK, Loop, scrambled
from torchlin.strings.buffers import TEXT, texts_from
from torchlin.strings.tokens import tokenised

#: The shortest and the longest n-gram; None for none.
type Lengths = tuple[int, int] | None

_NONE = (1, 0)


class Terms(NamedTuple):
    """Text `i` has the terms `keys[offsets[i]:offsets[i + 1]]`, each as often as it occurs."""

    keys: np.ndarray
    offsets: np.ndarray
    #: The start and the stop of each in the `letters` of the tokens. A run of characters has `~start`.
    spans: np.ndarray
    letters: np.ndarray

    def spelled(self, places: np.ndarray) -> pa.Array:
        """A run of tokens is written with spaces, and a part of one with stars: `un*`, `*abl*` and `*ly`."""
        starts, stops = self.spans[2 * places], self.spans[2 * places + 1]
        partial = starts < 0
        lengths = stops - np.where(partial, ~starts, starts)
        ends = lengths.cumsum()
        texts = texts_from(
            np.append(0, ends), self.letters[np.arange(ends[-1]) + (stops - ends).repeat(lengths)]
        )
        if not partial.any():
            return texts
        nothing = pa.scalar("", TEXT)
        starred = pc.binary_join_element_wise(nothing, texts, nothing, pa.scalar("*", TEXT))
        return pc.if_else(partial, pc.replace_substring_regex(starred, r"\* | \*", ""), texts)


@Loop
def _list_terms(
    letters: np.ndarray,
    starts: np.ndarray,
    hashes: np.ndarray,
    firsts: np.ndarray,
    fewest_words: int,
    most_words: int,
    fewest_characters: int,
    most_characters: int,
    keys: np.ndarray,
    offsets: np.ndarray,
    spans: np.ndarray,
) -> None:
    count, has_words = 0, fewest_words == 1 <= most_words
    for row in range(len(firsts) - 1):
        for token in range(firsts[row], firsts[row + 1]):
            start, stop, key = starts[token], starts[token + 1] - 1, 0
            for after in range(token + 1, min(token + most_words, firsts[row + 1]) + 1):
                key ^= hashes[after]
                key = scrambled(key ^ key >> 31)
                key ^= key >> 31
                keys[count], spans[2 * count], spans[2 * count + 1] = key, start, starts[after] - 1
                count += after - token >= fewest_words
            # The edges of a token count as characters: they are the spaces at `start - 1` and at `stop`.
            for first in range(start - 1, stop if most_characters else 0):
                if letters[first] & 0xC0 == 0x80:
                    continue
                length, key = 0, MASK
                for at in range(first, stop + 1):
                    key = scrambled(key ^ letters[at] & 0xFF)
                    key ^= key >> 31
                    if at < stop and letters[at + 1] & 0xC0 == 0x80:
                        continue
                    length += 1
                    is_word = first < start and at == stop
                    if length >= fewest_characters and at >= start and not (is_word and has_words):
                        keys[count], spans[2 * count], spans[2 * count + 1] = key, ~first, at + 1
                        count += 1
                    if length == most_characters:
                        break
        offsets[row + 1] = count


def terms_of(texts: pa.Array, words: Lengths, characters: Lengths) -> Terms:
    tokens, lengths = tokenised(texts), (words or _NONE, characters or _NONE)
    by_token, by_byte = (longest + 1 - shortest for shortest, longest in lengths)
    most = by_token * len(tokens.starts) + by_byte * len(tokens.letters)
    keys, offsets, spans = (
        np.empty(most, np.int64),
        np.zeros_like(tokens.firsts),
        np.empty(2 * most, np.int64),
    )
    _list_terms(most + len(texts), *tokens, *lengths[0], *lengths[1], keys, offsets, spans)
    return Terms(keys[: offsets[-1]], offsets, spans, tokens.letters)
