"""A table as it was read, which can say where each of its cells came from."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import TypeAlias

import pyarrow as pa

from torchlin.errors import InputError

Notify: TypeAlias = Callable[[str], None]
"""Receives a sentence about something that was decided on the user's behalf."""


@dataclass(frozen=True)
class Source:
    """Raw columns.

    Attributes:
        name: The file or data set, for messages.
        line_of: For a text file, finds the line on which a row starts. It is slow, so only errors call it.
    """

    name: str
    table: pa.Table
    line_of: Callable[[int], int] | None = None

    @property
    def typed(self) -> bool:
        """Whether the columns came with types. A text file's are all strings, whatever they hold."""
        return self.line_of is None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.table.column_names)}

    def __contains__(self, name: str) -> bool:
        return name in self._positions or name.strip() in self._positions

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        # Headers are trimmed here, but a model fitted on a frame may know a name with its padding.
        return self.table.column(self._positions[name if name in self._positions else name.strip()])

    def require(self, names: Iterable[str], wanted_by: str) -> None:
        """Raise an error that lists the absent columns, if there are any."""
        absent = [name for name in names if name not in self]
        if not absent:
            return
        folded = {name.casefold(): name for name in self.table.column_names}
        close = get_close_matches(absent[0].casefold(), folded, n=1, cutoff=0.8)
        hint = f"Did you mean {folded[close[0]]!r}?" if close else self.describe_columns()
        raise InputError(f"{self.name} has no column {listed(absent, 30)}, which {wanted_by} needs. {hint}")

    def describe_columns(self) -> str:
        """The names, and for a text file the flags that would change them."""
        names = self.table.column_names
        if self.typed:
            return f"The columns are {listed(names)}."
        advice = (len(names) == 1 and separator_advice(names[0])) or (
            " If that is wrong, see --sep, --skip-rows, --header, --no-header and --names."
        )
        return f"The columns are {listed(names)}.{advice}"

    def fault(self, name: str, row: int, problem: str) -> InputError:
        """An error about one cell; `row` counts from 0."""
        place = f"row {row + 1}" if self.line_of is None else f"line {self.line_of(int(row))}"
        return InputError(f"{self.name}, {place}, column {name!r}: {problem}")


def refuse_repeats(names: Sequence[str], place: str, advice: str = "") -> None:
    """Raise if two columns share a name, since columns are matched by name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{place}: more than one column is named {listed(repeated)}.{advice}")


def separator_advice(cell: str) -> str:
    """For a line that was read as a single cell, a sentence that names the separator it seems to have."""
    likely = max(";\t|,", key=cell.count)
    flag = "tab" if likely == "\t" else repr(likely)
    return f" If the separator is {flag}, pass --sep {flag}." if likely in cell else ""


def listed(values: Sequence[object], most: int = 12) -> str:
    """Quote names or values for a message, cutting long ones and long lists short."""
    shown = [repr(value) for value in values[:most]]
    text = ", ".join(item if len(item) <= 80 else f"{item[:76]}...{item[-1]}" for item in shown)
    return text if len(values) <= most else f"{text} and {len(values) - most:,} more"
