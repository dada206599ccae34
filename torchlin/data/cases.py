"""Levels of a training file that differ only by case, or by a full stop."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.cells import Levels
from torchlin.data.source import listed
from torchlin.spelling.folding import FLAG_WORDS, commonest_spellings, folded

_SHOWN = 3


def has_case_variants(levels: Levels) -> bool:
    keys = folded(levels.texts)
    return not keys.equals(levels.texts) and len(pc.unique(keys)) < len(keys)


def merge_cases(levels: Levels, all_words: bool) -> Levels:
    """Give yes, no, true and false their commonest spelling; or give every level that."""
    keys = folded(levels.texts)
    merged = all_words | np.asarray(pc.is_in(keys, pa.array(list(FLAG_WORDS), keys.type)))
    usual = np.where(merged, commonest_spellings(keys, levels.counts), np.arange(len(keys)))
    return levels.respelled(levels.texts.take(usual))


def case_variants(levels: Levels) -> str | None:
    """The end of a sentence that names them, if there are any."""
    usual = commonest_spellings(folded(levels.texts), levels.counts)
    others = np.flatnonzero(usual != np.arange(len(usual)))
    pairs = [" and ".join(listed([levels.texts[j].as_py()]) for j in (usual[i], i)) for i in others[:_SHOWN]]
    pairs += [f"and {len(others) - _SHOWN:,} more"] * (len(others) > _SHOWN)
    return (
        f"has levels that differ only by case: {'; '.join(pairs)}. --fold-case merges them."
        if pairs
        else None
    )


def stop_variants(levels: Levels) -> str | None:
    """The same for a level that is another one with a full stop after it."""
    stopped = levels.texts.filter(pc.ends_with(levels.texts, "."))
    if not len(stopped) or not len(
        twins := stopped.filter(pc.is_in(pc.utf8_rtrim(stopped, "."), levels.texts))
    ):
        return None
    return f"has {listed(twins[:_SHOWN].to_pylist())} with and without the full stop, as different levels."
