"""Delimited text to a table of strings.

pyarrow does the reading. It cannot say on which line something is, so the standard library's reader
supplies the header and, once something is known or suspected to be wrong, the line.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchlin.errors import InputError, option
from torchlin.io.csv import text_file
from torchlin.io.csv.dialect import Dialect, find_dialect
from torchlin.io.csv.header import SPARE, Header, fields, sparing_rows, with_count
from torchlin.io.csv.text_file import EmptyFile, Record, TextFile
from torchlin.io.files import separator_for
from torchlin.io.options import Expected, ReadOptions
from torchlin.io.source import Part, Source, listed
from torchlin.strings.normalize import Spellings

_BLOCKS_AT_ONCE, _WHOLE = 4, Part()
# Arrow goes through a block once for each column, so one that stays in cache is parsed in 0.6 of the time.
# But each column of each block has a fixed cost.
_CACHED_BYTES, _COLUMN_BYTES = 1 << 20, 1 << 14
_BOTTOM_ROWS = 1000  # A row of totals is sought above fewer rows of bare separators than this.
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*", re.IGNORECASE)


class Piece(NamedTuple):
    """Rows, with the byte at which reading began (0 for the top) and the number of rows since."""

    table: pa.Table
    offset: int = 0
    before: int = 0


def _dialect_of(file: TextFile, sample: list[str], options: ReadOptions, expected: Expected) -> Dialect:
    usual = separator_for(file.name)
    # A file of one column has no separator to find, but its cells may well hold spaces or commas.
    alone = len(expected.columns) == 1
    if alone and options.has_header and Spellings([sample[0].strip()]).find(expected.columns[0]) == 0:
        options = replace(options, sep=options.sep or usual)
    return find_dialect(sample, options, usual, spaces=options.has_header or not alone)


class DelimitedFile:
    """A text file with its options. A `dialect` is given only for text that we wrote ourselves."""

    def __init__(
        self, file: TextFile, options: ReadOptions, expected: Expected, dialect: Dialect | None = None
    ) -> None:
        skipped = options.skip_rows
        if skipped is None:
            skipped = file.comment_lines() if options.has_header else 0
        sample = file.sample(skipped) or file.sample(0 if options.remembered else skipped)
        if not sample:
            raise EmptyFile(file.name)
        dialect = dialect or _dialect_of(file, sample, options, expected)
        if options.remembered and (options.skip_rows or options.header_rows):
            top = file.head(dialect, skipped + len(sample)).top(dialect, 0, None)
            options = sparing_rows(top, options, expected)
            skipped = skipped if options.skip_rows is None else options.skip_rows
        if (dialect.padded and (dialect.sep == " " or file.holds(dialect.quote))) or options.skip_footer:
            file = file.rewritten(dialect, skipped, options.skip_footer or 0)
        self._file, self._dialect, self._options = file, dialect, options
        top = file.top(dialect, skipped, len(sample) + skipped)
        self._header = Header(file, top, options, expected)
        self._names = self._header.names
        # With a single column, an empty line is how a missing value is written.
        self._skips_empty_lines = len(self._names) > 1
        self._schema = pa.schema([(name, pa.string()) for name in self._names])
        self._check_quotes = cache(partial(self._check_rows, strict=True))
        self._by_lines = file.is_plain and not dialect.escape and sample[0].endswith("\n")

    @cached_property
    def _quoted(self) -> bool:
        """Looking for quotes takes a tenth of the time that it saves to know that there are none."""
        return bool(self._dialect.quote) and self._file.holds(self._dialect.quote, self._header.lines)

    @property
    def can_be_cut(self) -> bool:
        """Whether each line feed ends a row, so that reading can start at any of them."""
        return self._by_lines and not self._quoted

    def read(self) -> Source:
        """Every column as text, so that no guess from one block of the file can change a value."""
        table = self._schema.empty_table()
        with self._explained(), self._file.open() as stream:
            table = pyarrow.csv.read_csv(stream, *self._settings(self._header.lines))
        return self._source(Piece(table), last=True)

    def blocks(self, part: Part = _WHOLE) -> Iterator[Source]:
        """The same a block at a time, and at least one. Only a file that `can_be_cut` takes a `part`."""
        piece = None
        with self._explained():
            for following in self._byte_ranges(part) if self._by_lines else self._batches(0):
                if piece:
                    yield self._source(piece, last=False)
                piece = following
        yield self._source(piece or Piece(self._schema.empty_table()), last=part.stop == 1)

    def _byte_ranges(self, part: Part) -> Iterator[Piece]:
        """Cut at line ends, so that Arrow can use all cores. After a quote, that is unsafe."""
        first, size = self._file.offset_after(self._header.lines), self._file.stored.size
        with io.BufferedReader(self._file.stored.raw()) as file:

            def line_start(at: int) -> int:
                """The first at or after `at`."""
                file.seek(max(at - 1, 0))
                end = at - 1 + len(file.readline(2 * text_file.BLOCK_BYTES))
                return first if at <= first else min(end, size)

            share, quote = part.of(size), self._dialect.quote.encode()
            cuts = map(line_start, [*share[:: _BLOCKS_AT_ONCE * text_file.BLOCK_BYTES], share.stop])
            text = bytearray()  # Reused, to spare its page faults.
            for start, stop in pairwise(sorted(set(cuts))):
                file.seek(start)
                text = text if len(text) >= stop - start else bytearray((stop - start) * 9 // 8)
                length, offset = (
                    file.readinto(memoryview(text)[: stop - start]),
                    start if start > first else 0,
                )
                self._quoted = bool(quote) and text.find(quote, 0, length) >= 0
                if self._quoted:
                    yield from self._batches(offset)
                    return
                yield Piece(self._parsed(pa.py_buffer(text)[:length]), offset)

    def _parsed(self, lines: pa.Buffer) -> pa.Table:
        reading, *settings = self._settings(0)
        reading.block_size = min(max(_CACHED_BYTES, _COLUMN_BYTES * len(self._names)), text_file.BLOCK_BYTES)
        with suppress(pa.ArrowInvalid):  # A row may be longer than that.
            return pyarrow.csv.read_csv(pa.BufferReader(lines), reading, *settings)
        return pyarrow.csv.read_csv(pa.BufferReader(lines), *self._settings(0))

    def _batches(self, offset: int) -> Iterator[Piece]:
        before = 0
        with self._file.open() as stream:
            if offset:
                stream.seek(offset)
            for batch in pyarrow.csv.open_csv(stream, *self._settings(0 if offset else self._header.lines)):
                yield Piece(pa.Table.from_batches([batch]), offset, before)
                before += len(batch)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, UnicodeError):
            self._check_rows(strict=False)
            self._check_rows(strict=True)
            if next(self._rows(), None):  # pyarrow takes a file with no rows for a broken one.
                raise

    def _source(self, piece: Piece, last: bool) -> Source:
        table, offset, before = piece
        if self._quoted and (
            (last and self._ends_inside_quotes()) or any(map(self._swallowed_rows, table.columns))
        ):
            self._check_quotes()
        notes, name = [], self._file.name
        if (titles := self._header.titles) and not offset + before:
            shown = listed([self._dialect.sep.join(titles[0].cells).strip(self._dialect.sep)])
            notes.append(
                f"{name}: the table starts at {self._file.unit} {self._header.first.first_line}, below "
                f"{shown}."
            )

        def locate(row: int) -> str:
            rows = self._rows(skipped=self._file.lines_before(offset) if offset else None)
            return self._file.place(next(islice(rows, before + int(row), None)).first_line)

        if SPARE in self._names:
            if len(filled := _filled_rows(table[SPARE])):
                raise InputError(f"{locate(filled[0])} has a value in a last field that has no name.")
            table = table.drop_columns(SPARE)
        options = self._options
        if not options.has_header and table.num_columns <= 2:  # Too little to find the separator in again.
            options = replace(options, sep=self._dialect.sep)
        source = Source(
            name,
            table,
            options,
            False,
            locate,
            self._header.advice,
            header_line=self._header.lines,
            notes=notes,
        )
        if last:
            self._refuse_totals(source)
        return source

    def _settings(
        self, skipped: int
    ) -> tuple[pyarrow.csv.ReadOptions, pyarrow.csv.ParseOptions, pyarrow.csv.ConvertOptions]:
        sep, quote, escape, _ = self._dialect
        return (
            pyarrow.csv.ReadOptions(
                column_names=self._names,
                skip_rows=skipped,
                encoding=self._file.encoding,
                block_size=text_file.BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=sep,
                quote_char=self._quoted and quote,
                escape_char=escape or False,
                newlines_in_values=self._quoted,
                ignore_empty_lines=self._skips_empty_lines,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t\x1a{sep}") else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=self._schema, null_values=[""], strings_can_be_null=True),
        )

    def _refuse_totals(self, source: Source) -> None:
        """A row of sums would pass for a row like any other."""
        if self._options.skip_footer is not None or not source.rows:
            return
        bottom = source.table[-_BOTTOM_ROWS:]
        last = len(bottom) - 1
        if not any(column[last].is_valid for column in bottom.columns):
            last = max(_filled_rows(column).max(initial=0) for column in bottom.columns)
        for name, text in bottom.slice(last, 1).to_pylist()[0].items():
            if not (text and _TOTAL.fullmatch(text.strip())):
                continue
            columns = (piece.table[name] for piece in self._batches(0))
            rows, alike = np.sum(
                [(len(cells), len(cells.filter(pc.equal(cells, text)))) for cells in columns], 0
            )
            if rows >= 3 and alike == 1:
                advice = f"Pass {option('skip_footer', len(bottom) - int(last))}, or 0 if it is a real row."
                row = source.rows - len(bottom) + last
                raise source.fault(name, row, f"{text!r} suggests a row of totals. {advice}")

    def _rows(self, strict: bool = False, skipped: int | None = None) -> Iterator[Record]:
        """The records that pyarrow makes rows of, or trips over."""
        for record in self._file.records(self._dialect, skipped or self._header.lines, strict):
            if len(record.cells) == len(self._names) or record.filled or not self._skips_empty_lines:
                yield record

    def _check_rows(self, strict: bool) -> None:
        """Raise at the first line that is broken."""
        for row, record in enumerate(self._rows(strict)):
            if record.cells and len(record.cells) != len(self._names):
                early = row == 0 or len(self._names) == 1
                advice = (
                    f"If there are N lines above the table, pass {with_count('skip_rows')}; and if the "
                    f"header lacks a name, {option('header', True)} and {option('names')}. Else check "
                    f"{option('sep')} and {option('quote')}."
                    if early
                    else "Mend that line; or if it is among N lines below the table, pass "
                    f"{with_count('skip_footer')}."
                )
                raise InputError(
                    f"{self._file.place(record.first_line)} has {fields(len(record.cells))} where line "
                    f"{self._header.first.first_line} has {len(self._names)}: "
                    f"{listed([self._dialect.sep.join(record.cells)])}. {advice}"
                )

    # pyarrow accepts a quote that is never closed, and takes all that follows it for one cell. These two
    # quick tests tell whether the file is worth a slow, strict look.

    def _ends_inside_quotes(self) -> bool:
        with self._file.open() as stream:
            if isinstance(stream, pa.PythonFile) or not stream.seekable():  # Its codec notices a cut.
                return False
            stream.seek(max(0, stream.size() - (1 << 16)))
            last = stream.read().rstrip(b"\r\n\0").rpartition(b"\n")[2]
            return bool(last.count(self._dialect.quote.encode()) % 2)

    def _swallowed_rows(self, column: pa.ChunkedArray) -> bool:
        letters = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
        if not any(block.min(initial=255) <= ord("\r") for block in letters):
            return False
        wide = pc.greater_equal(pc.count_substring(column, self._dialect.sep), len(self._names) - 1)
        return bool(pc.any(pc.match_substring_regex(column.filter(wide), "[\r\n]")).as_py())


def _filled_rows(column: pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(~np.asarray(pc.utf8_is_space(column).fill_null(True)))
