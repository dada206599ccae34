"""Delimited text to a table of strings.

pyarrow does the reading. It cannot say on which line something is, so the standard library's reader
supplies the header and, once something is known or suspected to be wrong, the line.
"""

import codecs
import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchlin.data.options import ReadOptions
from torchlin.data.source import Source, listed, refuse_repeats, separator_advice
from torchlin.errors import InputError

BLOCK_BYTES = 16 << 20  # also the longest row that is sure to be read
_UNDECODED = re.compile("[\udc80-\udcff\0]")


def separator_for(path: Path) -> str:
    """The separator that a file's name implies."""
    return "\t" if {".tsv", ".tab"} & {suffix.lower() for suffix in path.suffixes[-2:]} else ","


class _Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class DelimitedFile:
    """A text file with its options. `optional` names a column that a file with no header may leave out."""

    def __init__(self, path: Path, options: ReadOptions, optional: str | None = None) -> None:
        self._path = path
        self._options = options
        self._sep = options.sep or separator_for(path)
        self._utf8 = codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")
        with closing(self._records(options.skip_rows)) as records:
            first = next((record for record in records if record.cells), None)
            if first is None:
                raise InputError(f"{path} has no rows.")
            self._has_rows = not options.header or next(records, None) is not None
        self._first = first
        self._lines_before_rows = first.last_line if options.header else options.skip_rows
        self._names = self._column_names(optional)
        # With a single column, an empty line is how a missing value is written.
        self._skips_empty_lines = len(self._names) > 1

    def read(self) -> Source:
        """Every column as text, so that no guess from one block of the file can change a value."""
        schema = pa.schema([(name, pa.string()) for name in self._names])
        try:
            table = self._parse(schema) if self._has_rows else schema.empty_table()
        except (pa.ArrowInvalid, UnicodeError):
            self._check_rows(strict=False)
            self._check_rows(strict=True)
            raise
        if self._ends_inside_quotes() or any(map(self._swallowed_rows, table.columns)):
            self._check_rows(strict=True)
        return Source(str(self._path), table, self._line_of)

    def _parse(self, schema: pa.Schema) -> pa.Table:
        return pyarrow.csv.read_csv(
            self._path,
            pyarrow.csv.ReadOptions(
                column_names=self._names,
                skip_rows=self._lines_before_rows,
                encoding="utf8" if self._utf8 else self._options.encoding,
                block_size=BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._sep, newlines_in_values=True, ignore_empty_lines=self._skips_empty_lines
            ),
            pyarrow.csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True),
        )

    def _column_names(self, optional: str | None) -> list[str]:
        cells, place = self._first.cells, f"{self._path}, line {self._first.first_line}"
        if (names := self._options.names) is not None:
            refuse_repeats(names, "--names")
            if len(cells) == len(names) - 1 and not self._options.header:
                names = [name for name in names if name != optional]
            if len(cells) != len(names):
                raise InputError(
                    f"{place} has {_fields(len(cells))}, but there are {len(names)} column names: "
                    f"{listed(names)}.{self._advice()}"
                )
            return names
        if not self._options.header:
            return [str(position) for position in range(len(cells))]
        names = [cell.strip() or f"unnamed_{position}" for position, cell in enumerate(cells)]
        refuse_repeats(names, place, " Rename one, or pass --no-header if this line is not a header.")
        return names

    def _advice(self) -> str:
        """What to try when the first line does not fit the rest."""
        cell, *others = self._first.cells
        about_sep = "" if others else separator_advice(cell)
        return (
            f" If there are N lines above the table, pass --skip-rows N.{about_sep or ' Else check --sep.'}"
        )

    def _records(self, skipped: int, strict: bool = False) -> Generator[_Record, None, None]:
        csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
        encoding = "utf-8-sig" if self._utf8 else self._options.encoding
        with io.TextIOWrapper(pa.input_stream(self._path), encoding, "surrogateescape", newline="") as text:
            reader = csv.reader(islice(text, skipped, None), delimiter=self._sep, strict=strict)
            line = skipped + 1
            try:
                for cells in reader:
                    if _UNDECODED.search("".join(cells)):
                        raise UnicodeError
                    yield _Record(line, skipped + reader.line_num, cells)
                    line = skipped + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self._path}, line {line}: a quote is not closed properly, or the file is cut off "
                    f"({error})."
                ) from None
            except UnicodeError:
                raise InputError(
                    f"{self._path}, line {line} is not {self._options.encoding} text. Pass --encoding "
                    "(Windows programs often write cp1252 or utf-16), or give a CSV or Parquet file."
                ) from None

    def _rows(self, strict: bool = False) -> Iterator[_Record]:
        records = self._records(self._lines_before_rows, strict)
        return (record for record in records if record.cells or not self._skips_empty_lines)

    def _line_of(self, row: int) -> int:
        return next(islice(self._rows(), row, None)).first_line

    def _check_rows(self, strict: bool) -> None:
        """Raise at the first line that is broken."""
        for row, record in enumerate(self._rows(strict)):
            if record.cells and len(record.cells) != len(self._names):
                early = row == 0 or len(self._names) == 1
                text = listed([self._sep.join(record.cells)])
                raise InputError(
                    f"{self._path}, line {record.first_line} has {_fields(len(record.cells))} where line "
                    f"{self._first.first_line} has {len(self._names)}: {text}."
                    + (self._advice() if early else " Mend or remove that line.")
                )

    # pyarrow accepts a quote that is never closed, and takes all that follows it for one cell. These two
    # quick tests tell whether the file is worth a slow, strict look.

    def _ends_inside_quotes(self) -> bool:
        with pa.input_stream(self._path) as stream:
            if not stream.seekable():  # compressed, so the codec notices a file that is cut off
                return False
            stream.seek(max(0, stream.size() - (1 << 16)))
            return bool(stream.read().rstrip(b"\r\n\0").rpartition(b"\n")[2].count(b'"') % 2)

    def _swallowed_rows(self, column: pa.ChunkedArray) -> bool:
        letters = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
        if not any(block.min(initial=255) <= ord("\r") for block in letters):
            return False
        wide = pc.greater_equal(pc.count_substring(column, self._sep), len(self._names) - 1)
        return bool(pc.any(pc.match_substring_regex(column.filter(wide), "[\r\n]")).as_py())


def _fields(count: int) -> str:
    return "1 field" if count == 1 else f"{count} fields"
