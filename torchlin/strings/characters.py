"""What each character does in a text. Saved vocabularies and hashes depend on these rules."""

import unicodedata

import numpy as np

#: A run of letters is a token, and so is a single on its own. A mark joins the token before it.
UNKNOWN, SEPARATOR, IGNORED, MARK, LETTER, SINGLE = range(6)
#: Set where a character may combine with its neighbour or fold into several, so that its text needs `fold`.
CONTEXTUAL = 8
PAGE_BITS = 8

#: For each code point, its kind, and above that byte its folded UTF-8. Asking Python about every one would
#: take seconds, so a page is `UNKNOWN` until a text has needed it.
CHARACTERS = np.zeros(0x110000, np.int64)

#: The scripts that put no spaces between words: Thai and Lao, Myanmar, Khmer, Tai; and kana and ideographs.
UNSPACED_ALPHABETS = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x1950, 0x1AAF))
UNSPACED_SYLLABLES = ((0x3000, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
_VARIATION_SELECTORS = ((0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_HANGUL_JAMO = ((0x1100, 0x11FF),)
_ZERO_WIDTH_SPACE = "\u200b"


def fold(text: str) -> str:
    """Without case, and in the normal form NFKC."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def _within(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if category == "Cf":
        return SEPARATOR if character == _ZERO_WIDTH_SPACE else IGNORED
    if category[0] == "M":
        return IGNORED if _within(character, _VARIATION_SELECTORS) else MARK
    if category[0] in "LN" or category == "Pc":
        unspaced = category != "Nd" and _within(character, UNSPACED_ALPHABETS + UNSPACED_SYLLABLES)
        return SINGLE if unspaced else LETTER
    return SINGLE if category in ("So", "Sc") else SEPARATOR


def _entry(character: str) -> int:
    folded = fold(character)
    written = folded if len(folded) == 1 else character
    kind = _kind(written)
    contextual = len(folded) != 1 or MARK in (kind, _kind(character)) or _within(written, _HANGUL_JAMO)
    return int.from_bytes(written.encode(errors="ignore"), "little") << 8 | CONTEXTUAL * contextual | kind


def describe_page(page: int) -> None:
    """Fill in these `CHARACTERS`. Other threads may be reading them."""
    start, stop = page << PAGE_BITS, page + 1 << PAGE_BITS
    CHARACTERS[start:stop] = [_entry(chr(point)) for point in range(start, stop)]


describe_page(0)
