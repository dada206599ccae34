"""Levels that are one word spelled in several ways."""

import unicodedata
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.categories import Levels, as_text
from torchlin.errors import worded
from torchlin.io.source import listed
from torchlin.strings.normalize import (
    FEW_TEXTS,
    FLAG_WORDS,
    commonest_spellings,
    folded,
    is_ascii,
    normalised,
)

_SHOWN = 3
# Python looks through so many levels sooner than Arrow sets up a search.
_LISTED = 100
_FLAGS = pa.array(list(FLAG_WORDS), pa.large_string())
# As a boolean column's levels are spelled.
_BOOLEANS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}


def _flags_among(levels: Levels) -> dict[int, str]:
    """By position, the levels that are yes, no, true or false in any case."""
    if len(levels.texts) <= _LISTED:
        texts = enumerate(levels.texts.to_pylist())
        return {place: text for place, text in texts if text and text.lower() in FLAG_WORDS}
    short = np.flatnonzero(pc.binary_length(levels.texts).to_numpy() <= len("false"))
    if len(short):
        short = short[np.asarray(pc.is_in(pc.ascii_lower(levels.texts.take(short)), _FLAGS))]
    return {place: levels.texts[place].as_py() for place in short.tolist()}


def usual_flags(levels: Levels) -> dict[str, str]:
    """The commonest spelling of "true" and of "false", of which yes and no are spellings too."""
    flags = _flags_among(levels)
    rarest_first = sorted(flags, key=lambda place: levels.counts()[1 + place])
    return {FLAG_WORDS[flags[place].lower()]: flags[place] for place in rarest_first}


def _flags_respelled(levels: Levels, spell: Callable[[str], str]) -> Levels:
    found = _flags_among(levels)
    if all(spell(text) == text for text in found.values()):
        return levels
    texts, words = levels.texts, pa.array(map(spell, found.values()), levels.texts.type)
    return levels.respelled(pc.replace_with_mask(texts, np.isin(np.arange(len(texts)), list(found)), words))


def unified(levels: Levels, flags: Mapping[str, str]) -> Levels:
    """With one form for accents and spaces, and these spellings for true and false."""
    if not is_ascii(levels.texts):
        levels = levels.respelled(pc.replace_substring(normalised(levels.texts, "NFC"), "\xa0", " "))
    return (
        _flags_respelled(levels, lambda text: flags.get(FLAG_WORDS[text.lower()], text)) if flags else levels
    )


def as_features(levels: Levels, flags: Mapping[str, str] | None = None) -> Levels:
    """With booleans and numbers spelled as a typed column's are; and `unified`, if training's were."""
    levels = levels if flags is None else unified(levels, flags)
    levels = _flags_respelled(levels, lambda text: _BOOLEANS.get(text, text))
    return levels.respelled(as_text(levels.texts)[0])


def is_plain_text(text: str, flags: Mapping[str, str]) -> bool:
    """Whether a text with no padding is `unified` already."""
    if text.isascii():
        return text.lower() not in FLAG_WORDS or text in flags.values()
    return "\xa0" not in text and unicodedata.is_normalized("NFC", text)


def is_plain(levels: Levels, flags: Mapping[str, str]) -> bool:
    """A quick test that the levels are few, and have no padding or other spellings to unify."""
    texts = levels.texts[: FEW_TEXTS + 1].to_pylist()
    return len(texts) <= FEW_TEXTS and all(
        text == text.strip() and is_plain_text(text, flags) for text in texts
    )


def have_one_spelling(levels: Levels) -> bool:
    """A quick test that passes most codes: ASCII in one case, with no space, full stop or flag among them."""
    data = np.frombuffer(levels.texts.buffers()[2] or b"", np.uint8)
    if not len(data) or data.min() <= ord(" ") or data.max() > ord("~") or (data == ord(".")).any():
        return False
    if all((data - np.uint8(ord(first)) < 26).any() for first in "Aa"):
        return False
    shortest = pc.binary_length(levels.texts).to_numpy().min(initial=len(data))
    may_be_flags = shortest <= len("false") and data.max() >= ord("A")
    return bool(shortest and not (may_be_flags and _flags_among(levels)))


def merge_cases(levels: Levels) -> Levels:
    """Give each level its commonest spelling."""
    return levels.respelled(levels.texts.take(commonest_spellings(folded(levels.texts), levels.counts()[1:])))


def case_variants(levels: Levels, python_remedy: str) -> str | None:
    """The end of a sentence that names them, if there are any."""
    keys = folded(levels.texts)
    if keys.equals(levels.texts) or len(pc.unique(keys)) == len(keys):
        return None
    usual = commonest_spellings(keys, levels.counts()[1:])
    others = np.flatnonzero(usual != np.arange(len(usual)))
    pairs = [" and ".join(listed([levels.texts[j].as_py()]) for j in (usual[i], i)) for i in others[:_SHOWN]]
    if len(others) > _SHOWN:
        pairs.append(f"and {len(others) - _SHOWN:,} more")
    remedy = worded(python=python_remedy, cli="--fold-case merges them.")
    return f"has levels that differ only by case: {'; '.join(pairs)}. {remedy}"


def stop_variants(levels: Levels) -> str | None:
    """The same for a level that is another one with a full stop after it."""
    stopped = levels.texts.filter(pc.ends_with(levels.texts, "."))
    if not len(stopped) or not len(
        twins := stopped.filter(pc.is_in(pc.utf8_rtrim(stopped, "."), levels.texts))
    ):
        return None
    return f"has {listed(twins[:_SHOWN].to_pylist())} with and without the full stop, as different levels."
