"""Telling free text from categories, names, ids and lists."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.strings.buffers import TEXT
from torchlin.strings.characters import UNSPACED_ALPHABETS, UNSPACED_SYLLABLES

# Repeats are looked for in so many runs of rows, spread over the column. Runs show those of sorted rows too.
_RUNS, _RUN_ROWS = 64, 2048
# So many cells that occur once are needed, and at most so many are read, up to so many characters.
_EVIDENCE, _READ, _CHARACTERS = 30, 100, 300
_SHORTEST_PHRASE = 12
# A name seldom has so many words, and seldom has so many with some in lower case.
_WORDS, _LOWER_CASE_WORDS = 6, 4


def _any_of(ranges: tuple[tuple[int, int], ...]) -> re.Pattern[str]:
    return re.compile(f"[{''.join(f'{chr(first)}-{chr(last)}' for first, last in ranges)}]")


_ALPHABETS, _SYLLABLES = _any_of(UNSPACED_ALPHABETS), _any_of(UNSPACED_SYLLABLES)
# What stands between the entries of a list or a record, or in a path or a code.
_DELIMITER = re.compile(r"[,;|/\\:=_、，]")  # noqa: RUF001


def _is_phrase(cell: str) -> bool:
    words = [word for word in cell.split() if any(map(str.isalpha, word[:2])) and not word[-1].isdigit()]
    # Where words have no spaces, one is about two syllables or five letters.
    count = max(len(words), len(_SYLLABLES.findall(cell)) / 2 + len(_ALPHABETS.findall(cell)) / 5)
    if 3 * len(_DELIMITER.findall(cell)) >= count or 3 * count <= 2 * len(cell.split()):
        return False
    return count >= _WORDS or (count >= _LOWER_CASE_WORDS and sum(word.islower() for word in words) > 1)


def is_free_text(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether most of a column's text is in cells that occur once, and most of those are phrases.

    Categories would then tell nothing of most new rows.
    """
    step = max(_RUN_ROWS, -(-len(column) // _RUNS))
    runs = [column[start : start + _RUN_ROWS].cast(TEXT) for start in range(0, len(column), step)]
    cells = pa.chunked_array([chunk for run in runs for chunk in getattr(run, "chunks", [run])], TEXT)
    sizes = pc.binary_length(cells).fill_null(0).to_numpy()
    long = sizes >= _SHORTEST_PHRASE
    if long.sum() < _EVIDENCE or 2 * sizes[long].sum() <= sizes.sum():
        return False
    counted = pc.value_counts(cells.filter(long))
    once = counted.field("values").filter(pc.equal(counted.field("counts"), 1))
    if len(once) < _EVIDENCE or 2 * pc.sum(pc.binary_length(once)).as_py() <= sizes.sum():
        return False
    read = pc.utf8_slice_codeunits(once.take(np.arange(0, len(once), -(-len(once) // _READ))), 0, _CHARACTERS)
    return 2 * sum(map(_is_phrase, read.to_pylist())) > len(read)
