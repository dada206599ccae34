"""A categorical column as distinct texts and an index for each row."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from torchlin.data.strided import Values, count_indices
from torchlin.io.arrow_types import is_text
from torchlin.io.source import listed
from torchlin.strings.buffers import TEXT, raw_codes
from torchlin.strings.factorize import numbered
from torchlin.strings.numbers import ZERO_FRACTION

# Columns are read in threads, and a sort on a GPU takes several times its column's memory.
_sorting = threading.Lock()


#: The values of one input column: a tensor only on a GPU.
type Cells = np.ndarray | Tensor | pd.Categorical | pa.Array | pa.ChunkedArray


@dataclass
class Levels:
    """A column as its distinct texts, and each row's position among them."""

    #: For each row a position in `texts`, or -1 where the value is missing.
    indices: Values
    #: Distinct, and never null or empty.
    texts: pa.Array
    #: The latest vocabulary to meet `texts`, with their positions in it.
    learned: dict[object, np.ndarray] = field(default_factory=dict)
    counted: np.ndarray | None = None
    #: Whether `texts` are in the order in which rows first have them, and not in one that the input gave.
    by_appearance: bool = False

    def take(self, rows: Values | None) -> "Levels":
        """Of these rows, or with None of all; in the order that reading them afresh would give."""
        if rows is None:
            return Levels(self.indices, self.texts, self.learned, self.counted, self.by_appearance)
        indices = taken(self.indices, rows)
        if not self.by_appearance:  # Texts that the rows lack stay, with a count of zero.
            return Levels(indices, self.texts, self.learned)
        encoded = pa.array(indices, mask=indices < 0 if indices.min() < 0 else None).dictionary_encode()
        return Levels(raw_codes(encoded), self.texts.take(encoded.dictionary))

    @property
    def codes(self) -> np.ndarray:
        """`indices`, of a column on the host."""
        return np.asarray(self.indices)

    def counts(self) -> np.ndarray:
        """How many rows are missing, and then how many have each text."""
        if self.counted is None:
            self.counted = count_indices(self.indices, len(self.texts)).astype(np.int64)
        return self.counted

    def rows_with(self, chosen: np.ndarray | slice = slice(None)) -> int:
        """How many rows have one of the chosen levels; by default, any."""
        return int(self.counts()[1:][chosen].sum())

    def per_row(self, per_level: np.ndarray, blank: object) -> np.ndarray:
        """Spread one value for each level over the rows."""
        return np.append(per_level, np.array(blank, per_level.dtype))[self.indices]

    def matching(self, pattern: str) -> np.ndarray:
        return matches(self.texts, pattern)

    def first(self, chosen: np.ndarray) -> tuple[int, str]:
        """The first row that holds one of the chosen levels, and its text, quoted."""
        row = int(self.per_row(chosen, False).argmax())
        return row, listed([self.texts[self.indices[row]].as_py()])

    def respelled(self, texts: pa.Array) -> "Levels":
        """Give each level a new text. Levels that become equal merge, and null ones become missing."""
        if texts is self.texts or texts.equals(self.texts):
            return self
        merged = texts.dictionary_encode()
        return Levels(
            self.per_row(raw_codes(merged), -1), merged.dictionary, by_appearance=self.by_appearance
        )

    def trimmed(self) -> "Levels":
        """Without padding. What is nothing but padding is missing."""
        levels = self.respelled(pc.utf8_trim_whitespace(self.texts))
        return levels.respelled(_null_if_empty(levels.texts))

    def to_arrow(self) -> pa.DictionaryArray:
        """A column around the indices, which are not copied if they are int32."""
        codes = np.ascontiguousarray(self.indices, np.int32)
        valid = pa.py_buffer(np.packbits(codes >= 0, bitorder="little")) if codes.min(initial=0) < 0 else None
        return pa.DictionaryArray.from_buffers(
            pa.dictionary(pa.int32(), self.texts.type), len(codes), [valid, pa.py_buffer(codes)], self.texts
        )


def taken(column: Cells, rows: Values) -> Cells:
    """`rows` are a tensor if the column is one."""
    if isinstance(column, Tensor):
        return column[torch.as_tensor(rows)]
    if isinstance(column, np.ndarray) and not column.flags.contiguous:  # `take` would first copy it whole.
        return column[np.asarray(rows)]
    if isinstance(column, pa.ChunkedArray) and len(rows):  # `take` would first join all its chunks.
        first = int(rows.min())
        return column[first : int(rows.max()) + 1].take(np.asarray(rows) - first)
    return column.take(np.asarray(rows))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Which texts match a regular expression from end to end."""
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def _null_if_empty(texts: pa.Array) -> pa.Array:
    has_empty = pc.min(pc.binary_length(texts)).as_py() == 0
    return pc.if_else(pc.equal(texts, ""), None, texts) if has_empty else texts


def _mixed_lists(cells: list[object]) -> pa.Array:
    """Lists whose entries are of several types, such as 7 and "7", or among which a blank is ""."""
    missing = [pd.isna(cell) is True or (isinstance(cell, str) and not cell) for cell in cells]
    lists = [cell for cell, blank in zip(cells, missing, strict=True) if not blank]
    flat = [cell for cell in lists if isinstance(cell, list | tuple | set | np.ndarray)]
    entries = [entry for cell in flat for entry in cell]
    if len(flat) < len(lists) or any(map(pd.api.types.is_list_like, entries)):
        raise TypeError(
            "each cell of the X argument must be a string or a number, or else each a list of those"
        )
    sizes = np.zeros(1 + len(cells), np.int32)
    sizes[1:][np.logical_not(missing)] = list(map(len, flat))
    return pa.ListArray.from_arrays(sizes.cumsum(dtype=np.int32), to_arrow(entries), mask=pa.array(missing))


def to_arrow(values: np.ndarray | list | pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
    """A NumPy array, list or pandas column as Arrow. What has no plain Arrow type becomes text."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        arrow = pa.array(values, from_pandas=True)
        if not isinstance(arrow.type, pa.BaseExtensionType):
            return arrow
    cells = pd.Series(values).astype(object) if hasattr(values, "dtype") else pd.Series(values, dtype=object)
    if cells.map(pd.api.types.is_list_like).any():
        return _mixed_lists(cells.tolist())
    cells = cells.mask(cells.isna() | cells.isin([""]), None)
    if all(isinstance(cell, int | float | Decimal) and -(2**53) <= cell <= 2**53 for cell in cells.dropna()):
        return pa.array(cells.to_numpy(float, na_value=np.nan), from_pandas=True)
    # Python and Arrow spell floats differently, and a level must not depend on its neighbours.
    floats = cells.map(lambda cell: isinstance(cell, float)).to_numpy(bool)
    texts = cells.map(str, na_action="ignore").to_numpy(object, copy=True)
    texts[floats] = as_text(pa.array(cells[floats].to_numpy(float)))[0].to_pylist()
    return pa.array(texts, TEXT, from_pandas=True)


def as_text(values: pa.Array) -> tuple[pa.Array, bool]:
    """The one spelling of each value, and whether values that differed are sure to differ still.

    7, 7.0, "7" and "7.0" are all "7". NaN and "" become null.
    """
    if pa.types.is_boolean(values.type):
        return pc.if_else(values, "True", "False").cast(TEXT), True
    if pa.types.is_floating(values.type):
        wide = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        if pc.all(whole).as_py():  # Ids often come as floats, and spelling floats is slow.
            return wide.cast(pa.int64(), safe=False).cast(TEXT), False
        digits = pc.if_else(whole, wide, 0.0).cast(pa.int64(), safe=False).cast(TEXT)
        return pc.if_else(pc.is_nan(wide), None, pc.if_else(whole, digits, values.cast(TEXT))), False
    texts = original = values.cast(TEXT)
    if pa.types.is_integer(values.type):
        return texts, True
    if pa.types.is_timestamp(values.type):  # Zeros after the seconds only tell the unit.
        return pc.replace_substring_regex(texts, r"(?:\.0+|(\.\d*[1-9])0*)($|[Z+-])", r"\1\2"), True
    # Regular expressions are slow, so a column with no point in it is let off.
    if b"." in (texts.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        texts = pc.replace_substring_regex(texts, f"^{ZERO_FRACTION}$", r"\1")
    texts = _null_if_empty(texts)
    return texts, texts is original


def single(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def distinct_on_gpu(column: Tensor) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Each row's int32 position among the sorted distinct values (-1 for NaN), these, and their counts."""
    with _sorting:
        numbers = (column.view(torch.uint8) if column.dtype == torch.bool else column).contiguous()
        missing = numbers.isnan() if numbers.is_floating_point() else None
        missing = missing if missing is not None and missing.any() else None
        values, counts = torch.unique(numbers if missing is None else numbers[~missing], return_counts=True)
        indices = torch.searchsorted(values, numbers, out_int32=True)
        if missing is not None:
            indices.masked_fill_(missing, -1)
        return indices, values.view(column.dtype).cpu().numpy(), counts.cpu().numpy()


def levels_of(column: Cells, verbatim: bool = False) -> Levels:
    """The levels of a column of any type. Only its distinct values are turned into text.

    With `verbatim`, text stays as it is written: "1.000" may yet prove to be a thousand.
    """
    if isinstance(column, Tensor):
        places, found, counts = distinct_on_gpu(column)
        counted = np.concatenate([[len(column) - counts.sum()], counts])
        return Levels(places, as_text(pa.array(found))[0], counted=counted)
    plain = False
    if isinstance(column, pd.Categorical):
        indices, values, distinct = (
            column.codes,
            single(to_arrow(column.categories)),
            column.categories.dtype != object,
        )
    else:
        arrow = to_arrow(column) if isinstance(column, np.ndarray) else column
        if pa.types.is_null(arrow.type):
            arrow = arrow.cast(TEXT)
        distinct = plain = not pa.types.is_dictionary(arrow.type)
        if arrow.type in (pa.string(), TEXT):
            values, indices = numbered(arrow)
        else:
            encoded = single(arrow.dictionary_encode() if distinct else arrow)
            indices, values = raw_codes(encoded), encoded.dictionary
    texts, still_distinct = (
        (values.cast(TEXT), True) if verbatim and is_text(values.type) else as_text(values)
    )
    if texts.null_count or not (distinct and still_distinct):
        merged, codes = numbered(texts)
        if len(merged) < len(texts):
            indices, texts = np.append(codes, np.int32(-1))[indices], merged
    return Levels(indices, texts, by_appearance=plain)
