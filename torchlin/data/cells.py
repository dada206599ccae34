"""Reading one cell of a record, as a table would read it.

Only cells that plainly stand for themselves are read here. Any other is put into a table of its own.
"""

import math
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pandas as pd

from torchlin.data.features import read_features
from torchlin.data.schema import Schema
from torchlin.data.spellings import is_plain_text
from torchlin.data.table import Table
from torchlin.strings.numbers import DECIMAL

_WHOLE = {int, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64}
_NUMBERS = {*_WHOLE, float, np.float64, bool, np.bool_, Decimal}
_PLAIN_NUMBER = re.compile(DECIMAL, re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
# Later in a second than this, a far date would be rounded into the next one, and so perhaps the next year.
_LAST_MICROSECOND = 999_900
# A table takes up to milliseconds, so the latest readings of these types are kept. Equal values of the
# others, such as Decimal("7.5") and Decimal("7.50"), may be spelled differently.
_KEPT_TYPES, _KEPT = {str, bool, np.bool_, float, np.float64}, 4096


class NeedsTable(ValueError):
    """The record is rare or wrong. Only a table of it gives the right score, or the right error."""


class CellReader:
    """Reads the cells of one input column. The options are those of `expressions.Input`."""

    def __init__(
        self,
        name: str,
        schema: Schema,
        separator: str | None = None,
        day_first: bool | None = None,
        format: str | None = None,
        rounded: Sequence[float] = (),
    ) -> None:
        self._name, self._schema, self._flags = name, schema, schema.flags.get(name)
        self._separator, self._day_first, self._format = separator, day_first, format
        self._as_written = name not in schema.respelled
        self._kept = lru_cache(_KEPT, typed=True)(self._read)
        with np.errstate(over="ignore"):
            self._roundings = {float(np.float32(number)) for number in rounded} - set(rounded)

    def _read(self, form: str, cell: object) -> object:
        name = self._name
        table = read_features(Table([{name: cell}]), self._schema)
        if form == "number":
            return float(table.host_numbers(name)[0])
        if form == "date":
            return table.dates(name, self._day_first, self._format).instants[0].item()
        return table.levels(name).to_arrow()[0].as_py()

    def _by_table(self, form: str, cell: object) -> object:
        """None if it is missing."""
        if pd.isna(cell) is True:
            return None
        return (self._kept if type(cell) in _KEPT_TYPES else self._read)(form, cell)

    def number(self, cell: object) -> float:
        """NaN if it is missing."""
        if type(cell) in _NUMBERS or (isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell)):
            number = float(cell)  # type: ignore[arg-type]
        elif cell is None:
            return math.nan
        elif isinstance(cell, np.float32):
            if (number := float(cell)) in self._roundings:
                raise NeedsTable
        else:
            found = self._by_table("number", cell)
            number = found if isinstance(found, float) else math.nan
        if math.isinf(number):
            raise NeedsTable
        return number

    def text(self, cell: object) -> str:
        """Its level, or "" if it is missing."""
        if isinstance(cell, str):
            if ".0" not in cell:
                if self._as_written and not cell.isspace():
                    return cell
                if self._flags is not None and is_plain_text(text := cell.strip(), self._flags):
                    return text
        elif type(cell) in _WHOLE:
            return str(cell)
        elif cell is None:
            return ""
        elif isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
            return str(int(cell))
        text = str(self._by_table("text", cell) or "")
        if text.isspace() or (".0" in text and text != text.strip()):  # Expressions trim these too early.
            raise NeedsTable
        return text

    def seconds(self, cell: object) -> float:
        """Since 1970, or NaN if it is missing."""
        if isinstance(cell, str) and not self._format and _ISO_DATE.fullmatch(cell):
            cell = datetime.fromisoformat(cell)
        elif isinstance(cell, pd.Timestamp):
            cell = cell.to_pydatetime(warn=False)
        elif isinstance(cell, np.datetime64):
            cell = cell.astype("datetime64[us]").item()
        elif type(cell) is date:
            cell = datetime(cell.year, cell.month, cell.day)
        elif not (cell is None or type(cell) is datetime):
            cell = self._by_table("date", cell)
        if cell is None:
            return math.nan
        if not isinstance(cell, datetime) or cell.microsecond > _LAST_MICROSECOND:
            raise NeedsTable
        return (cell - (_EPOCH_IN_UTC if cell.tzinfo else _EPOCH)).total_seconds()

    def vector(self, cell: object) -> np.ndarray | None:
        """None if it is missing. Its length is yet to be checked, and so is whether it is finite."""
        if cell is None:
            return None
        if (
            not isinstance(cell, list | tuple | np.ndarray)
            or (vector := np.asarray(cell)).dtype.kind not in "iuf"
        ):
            raise NeedsTable
        return vector

    def list(self, cell: object) -> Sequence[object] | None:
        """Its entries, which are yet to be read, or None if it is missing."""
        if isinstance(cell, list | tuple) and self._as_written:
            return cell
        if isinstance(cell, np.ndarray) and cell.ndim == 1 and self._as_written:
            return [*cell]
        if isinstance(cell, str) and self._separator:
            text = (cell if self._as_written else self.text(cell)).strip()
            return [entry.strip() or None for entry in text.split(self._separator)] if text else None
        if pd.isna(cell) is True:
            return None
        raise NeedsTable
