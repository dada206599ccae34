"""Telling free text from categories, names, ids and lists."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.strings.buffers import TEXT
from torchlin.strings.characters import UNSPACED_ALPHABETS, UNSPACED_SYLLABLES

# Repeats are looked for in so many runs of rows, spread over the column. Runs show those of sorted rows too.
_RUNS, _RUN_ROWS = 64, 2048
# So many different rare cells are needed, and at most so many are read, up to so many characters.
_EVIDENCE, _READ, _CHARACTERS = 30, 100, 300
# A rare cell occurs at most so often. The share leaves room for stock phrases and for copied rows.
_RARE_COUNT, _RARE_SHARE = 2, 0.25
_SHORTEST_PHRASE = 12
# A name seldom has so many words, or so many in lower case.
_WORDS, _LOWER_CASE_WORDS = 6, 3


def _any_of(ranges: tuple[tuple[int, int], ...]) -> re.Pattern[str]:
    return re.compile(f"[{''.join(f'{chr(first)}-{chr(last)}' for first, last in ranges)}]")


_ALPHABETS, _SYLLABLES = _any_of(UNSPACED_ALPHABETS), _any_of(UNSPACED_SYLLABLES)
# What stands between the entries of a list or a record, or in a path or a code.
_DELIMITER = re.compile(r"[,;|/\\:=_、，]")  # noqa: RUF001
_MARKUP = r"</?[a-zA-Z][^<>]*>"
# A house number, at the start of one of a few lines.
_ADDRESS = re.compile(r"(?:.{1,40}\n)?\d+[a-zA-Z]?,?(?: +\S+){2}(?:\s+\S+){0,8}\s*")


def _is_phrase(cell: str) -> bool:
    if _ADDRESS.fullmatch(cell):
        return False
    words = [word for word in cell.split() if any(map(str.isalpha, word[:2])) and not word[-1].isdigit()]
    # Where words have no spaces, one is about two syllables or five letters.
    count = max(len(words), len(_SYLLABLES.findall(cell)) / 2 + len(_ALPHABETS.findall(cell)) / 5)
    if 3 * len(_DELIMITER.findall(cell)) >= count or 3 * count <= 2 * len(cell.split()):
        return False
    return count >= _WORDS or (count > 3 and sum(map(str.islower, words)) >= _LOWER_CASE_WORDS)


def is_free_text(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether many of a column's long cells are rare, and most of those are phrases.

    Categories would then tell nothing of many new rows.
    """
    step = max(_RUN_ROWS, -(-len(column) // _RUNS))
    runs = [column[start : start + _RUN_ROWS].cast(TEXT) for start in range(0, len(column), step)]
    cells = pa.chunked_array([chunk for run in runs for chunk in getattr(run, "chunks", [run])], TEXT)
    sizes = pc.binary_length(cells).fill_null(0).to_numpy()
    long = sizes >= _SHORTEST_PHRASE
    if long.sum() < _EVIDENCE or 2 * sizes[long].sum() <= sizes.sum():
        return False
    counted = pc.value_counts(cells.filter(long))
    counts = counted.field("counts").to_numpy()
    rare = np.flatnonzero(counts <= _RARE_COUNT)
    if len(rare) < _EVIDENCE or counts[rare].sum() < _RARE_SHARE * long.sum():
        return False
    read = counted.field("values").take(rare[:: -(-len(rare) // _READ)])
    read = pc.utf8_slice_codeunits(pc.replace_substring_regex(read, _MARKUP, " "), 0, _CHARACTERS)
    return 2 * sum(map(_is_phrase, read.to_pylist())) > len(read)
