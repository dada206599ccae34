"""Telling vectors from lists of ids, from lists of several lengths, and from other text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.categories import matches, single
from torchlin.data.table import Table
from torchlin.data.vector_text import starts_like_vectors
from torchlin.data.vectors import lengths_of, lists_in
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_list, is_text
from torchlin.strings.buffers import TEXT

# Other lengths in at most this share of the rows are mistakes, which reading then names.
_STRAY_SHARE = 0.05
_PROBED_ROWS = 100
# No embedding has fewer elements; and text of two numbers may name an interval.
_FEWEST_QUANTISED, _FEWEST_WRITTEN = 16, 3
_FRACTIONS = r"[\[{][-+\s]*\d+\.[-+.,\deE\s]{16,}[\]}]"


def holds_vectors(table: Table, name: str) -> bool:
    """Whether it has lists of one length, of fractions or of quantised numbers; or such lists as text."""
    kind = table.arrow_type(name)
    if kind is not None and is_text(kind):
        return _spells_vectors(table.column(name))
    if kind is None or not is_list(kind):
        return False
    if not (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)):
        return False
    lists = lists_in(table, name)
    return _has_one_length(lists) and (pa.types.is_floating(kind.value_type) or _are_quantised(lists))


def _has_one_length(lists: pa.ChunkedArray) -> bool:
    lengths, size = lengths_of(lists)
    filled, strays = np.count_nonzero(lengths), np.count_nonzero((lengths > 0) & (lengths != size))
    return bool(strays <= max(1, _STRAY_SHARE * filled) < filled - strays or (filled and not strays))


def _first_vectors(lists: pa.ChunkedArray) -> np.ndarray:
    """(rows, size): the first that have the commonest length."""
    lengths, size = lengths_of(lists)
    rows = np.flatnonzero(lengths == size)[:_PROBED_ROWS].tolist()
    return np.array([np.asarray(lists[row].values) for row in rows], np.float64)


def _are_quantised(lists: pa.ChunkedArray) -> bool:
    """They fit in 8 bits. Ids may too, but are not below -1, and repeat in a row only as padding."""
    vectors = _first_vectors(lists)
    low, high = np.fmin.reduce(vectors, None), np.fmax.reduce(vectors, None)
    if vectors.shape[1] < _FEWEST_QUANTISED or not -128 <= low <= high <= (255 if low >= 0 else 127):
        return False
    if low < -1 or lists.type.value_type.bit_width == 8:
        return True
    ordered = np.sort(vectors, 1)
    repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] > (0 if high > 1 else low))
    return bool(repeats.any(1).mean() > 0.5)


def _spells_vectors(texts: pa.Array | pa.ChunkedArray) -> bool:
    first = 0
    if texts[0].as_py() in (None, "", "[]", "{}"):
        first = max(pc.index(pc.greater(pc.binary_length(texts), len("[]")), True).as_py(), 0)
    if not starts_like_vectors(head := texts[first : first + _PROBED_ROWS]):
        return False
    try:
        lists = lists_in(Table(pa.table({"": head})), "")
    except InputError:  # If most cells look right, reading is to say what is wrong.
        return bool(matches(single(head).drop_null().cast(TEXT), _FRACTIONS).mean() > 0.5)
    if not _has_one_length(lists) or (vectors := _first_vectors(lists)).shape[1] < _FEWEST_WRITTEN:
        return False
    return bool((vectors > np.floor(vectors)).any()) or _are_quantised(lists)
