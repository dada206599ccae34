"""Vectors that are written as text: by Python, NumPy, JSON, pgvector or a PostgreSQL array."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.categories import matches, single
from torchlin.io.source import listed
from torchlin.strings.buffers import TEXT
from torchlin.strings.numbers import DECIMAL, NO_VALUE

_OPENING = re.compile(r"\s*[\[{]+\s*(?:np\.\w+\()?[-+.\d]")
_NO_VALUE = re.compile(rf"{NO_VALUE}|\[\]|{{}}")
# What NumPy puts around each of its numbers in a Python list.
_WRAPPER = r"np\.\w+\(|\)"
_PADDING = "[]{} \t\r\n"
# Splitting takes several times the memory of the text, so it is given this much at a time.
_BLOCK_BYTES = 1 << 24


def starts_like_vectors(texts: pa.Array | pa.ChunkedArray) -> bool:
    """A test of the first value, which rules out most text at almost no cost."""
    cells = (cell.as_py() for cell in texts)
    first = next((cell for cell in cells if cell and not _NO_VALUE.fullmatch(str(cell))), "")
    return _OPENING.match(str(first)) is not None


def parsed_vectors(texts: pa.ChunkedArray, fault: Callable[[int, str], Exception]) -> pa.ChunkedArray:
    """Lists of float64, of any lengths. `fault` makes the error for a row."""
    size = max(_BLOCK_BYTES * len(texts) // max(texts.nbytes, 1), 1)
    return pa.chunked_array(
        [_parsed(single(texts[start : start + size]), start, fault) for start in range(0, len(texts), size)]
    )


def _parsed(texts: pa.Array, start: int, fault: Callable[[int, str], Exception]) -> pa.Array:
    texts = texts.cast(TEXT)
    if pc.any(pc.match_substring(pc.utf8_slice_codeunits(texts, 0, 8), "np.")).as_py():
        texts = pc.replace_substring_regex(texts, _WRAPPER, "")
    texts = pc.ascii_trim(pc.replace_substring(texts, ",", " "), _PADDING)
    lists = pc.ascii_split_whitespace(pc.if_else(matches(texts, f"|{NO_VALUE}"), None, texts))
    try:
        return lists.cast(pa.large_list(pa.float64()))
    except pa.ArrowInvalid:
        words = lists.flatten()
        at = int(np.argmin(matches(words, f"{DECIMAL}|(?i:[-+]?(?:nan|inf))")))
        word, row = words[at].as_py(), start + pc.list_parent_indices(lists)[at].as_py()
        if word == "...":
            problem = (
                "NumPy has cut the vector short with '...'. Save lists instead of arrays, or use Parquet."
            )
        else:
            problem = f"{listed([word])} is no number. Write a vector as in [0.1, 0.2], or leave it blank."
        raise fault(row, problem) from None
