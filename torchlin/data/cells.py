"""Raw cells to numbers, levels or times. Text is examined once per distinct value, not once per row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.source import Source, listed
from torchlin.errors import InputError

DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
NO_VALUE = r"(?i:n/?a|#n/a|nan|null|none|<na>|\\n|[?.-])"
ZERO_PADDED = r"0\d+"
_NUMBER = rf"{DECIMAL}|[+-]?(?i:inf|infinity)"
# A number written for people: 1,5 or 1,200.50 or $3 or 12% or (7). Several of these have two readings.
_FORMATTED = (
    r"[-+(\x{2212}]?\p{Sc}?\pZ?-?(\d+|\d{1,3}([,'\pZ]\d{2,3})*[,'\pZ]\d{3}|\d{1,3}(\.\d{3})+,\d+)"
    r"([.,]\d+)?([eE][+-]?\d+)?\pZ?[-%)\p{Sc}]?"
)


@dataclass(frozen=True)
class Levels:
    """A column as distinct texts, without padding, and each row's index among them (-1 for a blank)."""

    texts: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, source: Source, name: str) -> Self:
        column = source[name]
        if not is_scalar(column.type):
            raise InputError(f"{source.name}, column {name!r} holds {column.type}, not single values.")
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if not pa.types.is_string(column.type):
            column = column.cast(pa.large_string())
        encoded = column.dictionary_encode().combine_chunks()
        levels = cls(encoded.dictionary, encoded.indices.fill_null(-1).to_numpy())
        trimmed = pc.utf8_trim_whitespace(levels.texts)
        return levels.respelled(pc.if_else(pc.equal(trimmed, ""), None, trimmed))

    def respelled(self, texts: pa.Array) -> Self:
        """Give each level a new text. Levels that become equal merge, and null ones become blank."""
        if texts.equals(self.texts):
            return self
        merged = texts.dictionary_encode()
        return type(self)(merged.dictionary, self.per_row(merged.indices.fill_null(-1).to_numpy(), -1))

    def per_row(self, per_level: np.ndarray, blank: float) -> np.ndarray:
        """Spread one value per level over the rows."""
        return np.append(per_level, np.array(blank, per_level.dtype))[self.codes]

    def matching(self, pattern: str) -> np.ndarray:
        """Which levels match a regular expression from end to end."""
        return pc.match_substring_regex(self.texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)

    def first(self, chosen: np.ndarray) -> tuple[int, str]:
        """The first row that holds one of the chosen levels, and its text, quoted."""
        row = int(self.per_row(chosen, False).argmax())
        return row, listed([self.texts[self.codes[row]].as_py()])

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    @cached_property
    def is_number(self) -> np.ndarray:
        return self.matching(_NUMBER)

    @cached_property
    def is_word(self) -> np.ndarray:
        """Which levels are neither a number nor a way of saying that a number is missing."""
        return ~self.is_number & ~self.matching(NO_VALUE)

    @cached_property
    def is_formatted_number(self) -> np.ndarray:
        return self.is_word & self.matching(_FORMATTED)

    def numbers(self) -> np.ndarray:
        """Each row's number, or NaN."""
        values = pc.if_else(self.is_number, self.texts, None).cast(pa.float64())
        return self.per_row(values.to_numpy(zero_copy_only=False), np.nan)

    def categories(self) -> pa.DictionaryArray:
        """The column for an estimator, with booleans spelled as it spells a boolean column's levels."""
        spelling = pc.index_in(self.texts, pa.array(["true", "TRUE", "false", "FALSE"], self.texts.type))
        booleans = pa.array(["True", "True", "False", "False"], self.texts.type).take(spelling)
        levels = self.respelled(pc.coalesce(booleans, self.texts))
        return pa.DictionaryArray.from_arrays(levels.codes, levels.texts, mask=levels.codes < 0, safe=False)


def is_scalar(kind: pa.DataType) -> bool:
    """Whether a column of this type has one value per row that can be written as text."""
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def plain_numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    """The column as float64, with NaN for blanks, if it needs no cleaning; else None."""
    if pa.types.is_temporal(column.type):
        return None
    try:
        # A cast that fails still works through a whole chunk, slowly, so try a few rows first.
        column[:100].cast(pa.float64(), safe=False)
        return column.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def read_numbers(source: Source, name: str, *, words_are_missing: bool = False) -> np.ndarray:
    """The column as finite float64 numbers, with NaN for the missing ones."""
    values = plain_numbers(source[name])
    if values is None:
        levels = Levels.of(source, name)
        refused = levels.is_formatted_number if words_are_missing else levels.is_word
        if refused.any():
            row, text = levels.first(refused)
            raise source.fault(name, row, f"{text} is not a plain number, such as 1234.5, or a blank.")
        values = levels.numbers()
    return finite(source, name, values)


def finite(source: Source, name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`, read from the named column, unless one is infinite."""
    if (infinite := np.isinf(values)).any():
        raise source.fault(
            name, int(infinite.argmax()), "the number is infinite. Correct it or leave it blank."
        )
    return values


def read_categories(source: Source, name: str) -> pa.Array | pa.ChunkedArray:
    """The column in a form that keeps every level apart: typed numbers and booleans as they are, or text."""
    column = source[name]
    if is_numeric(column.type) or pa.types.is_boolean(column.type):
        return column
    return Levels.of(source, name).categories()


def read_times(source: Source, name: str) -> np.ndarray:
    """Numbers that put the rows in order of time, with NaN for blanks. Dates must be ISO 8601."""
    if (values := plain_numbers(source[name])) is not None:
        return values
    levels = Levels.of(source, name)
    if not levels.is_word.any():
        return levels.numbers()
    import pandas as pd

    times = pd.to_datetime(levels.texts.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    if times.isna().any():
        row, text = levels.first(times.isna().to_numpy())
        raise source.fault(name, row, f"{text} is not a date written as 2024-12-31 or 2024-12-31 23:59:00.")
    return levels.per_row(times.rank(method="dense").to_numpy(), np.nan)
