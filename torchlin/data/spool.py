"""A table too large for memory, parsed once into a file for each column.

Text that is plainly numbers or dates is kept as those, free text as it is, and other text as codes. Roles are
then settled over whole columns, just as they are in memory.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from torchlin import __version__
from torchlin.data.arguments import PathLike
from torchlin.data.categories import Levels, single
from torchlin.data.features import for_each
from torchlin.data.free_text import is_free_text
from torchlin.data.inference import plain_values
from torchlin.data.roles import Role, role_of_type
from torchlin.data.table import Table
from torchlin.data.vector_inference import holds_vectors
from torchlin.data.vectors import lists_in
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_scalar, is_text
from torchlin.io.disk_cache import Entry, Scratch
from torchlin.io.source import Source, listed
from torchlin.runtime import memmap
from torchlin.strings.buffers import TEXT
from torchlin.strings.interning import Interned

type Blocks = Callable[[], Iterator[Source]]

# A column of text that has not repeated itself in this many rows is taken for an id. Only those rows are
# kept, to see whether a later one repeats them.
_ID_ROWS = 1_000_000
_FIRST_ROWS = 1000
_PLAIN, _CODED, _ARROW, _ID = "plain", "coded", "arrow", "id"


class Needs(NamedTuple):
    """The columns to keep; those that must not be taken for numbers or dates; and those that are no ids."""

    names: Sequence[str]
    as_text: Collection[str]
    wanted: Collection[str]


class _StoredColumn(TypedDict):
    name: str
    kind: str
    dtype: str
    day_first: bool | None


class _Stored(TypedDict):
    """What is needed to open the files, as JSON values."""

    columns: list[_StoredColumn]
    notes: list[str]
    rows: int


def _starts_plainly(first: Source, name: str) -> bool:
    """Whether a column of text begins with numbers or dates. A few rows tell, unless they are blank."""
    for block in (first.sliced(range(min(first.rows, _FIRST_ROWS))), first):
        found = plain_values(Table(block), name, None)
        if found is None or not np.isnan(found[0]).all():
            return found is not None
    return False


class _Column:
    """One column on its way to disk. `add` returns False if it must start again, as codes."""

    def __init__(self, name: str, first: Source, as_text: bool, droppable: bool, file: IO[bytes]) -> None:
        self.name, self.file, self.droppable = name, file, droppable
        self.levels, self.rows, self.blanks = Interned(), 0, 0
        self.day_first: bool | None = None
        self.dtype: np.dtype | None = None
        kind = first[name].type
        role = role_of_type(kind)
        self.parses_vectors = is_text(kind) and not as_text and holds_vectors(Table(first), name)
        if self.parses_vectors:
            kind, role = pa.large_list(pa.float64()), Role.VECTOR
        if role == Role.DATE or (role == Role.NUMERIC and not as_text):
            self.kind = _PLAIN
        elif (
            role != Role.CATEGORICAL
            or pa.types.is_boolean(kind)
            or not is_scalar(kind)
            or (is_text(kind) and is_free_text(first[name]))
        ):
            self.kind, self.writer = _ARROW, pa.ipc.new_stream(file, pa.schema([("", kind)]))
        else:
            self.kind = _CODED if as_text or first.typed or not _starts_plainly(first, name) else _PLAIN

    def add(self, block: Source) -> bool:
        self.rows += block.rows
        if self.kind == _ARROW:
            cells = lists_in(Table(block), self.name) if self.parses_vectors else block[self.name]
            self.writer.write_table(pa.table({"": cells}))
        elif self.kind == _PLAIN:
            if (found := plain_values(Table(block), self.name, self.day_first)) is None:
                return False
            values, self.dtype = found[0], found[0].dtype if self.dtype is None else self.dtype
            if values.dtype != self.dtype and not np.isnan(values).all():  # Blanks alone pass for numbers.
                return False
            self.day_first = self.day_first if found[1] is None else found[1]
            memmap.write(self.file, values.astype(self.dtype, copy=False))
        elif self.kind == _CODED:
            if is_text(block[self.name].type):  # Padding is seen to later, once for each text.
                memmap.write(self.file, self.levels.add(single(block[self.name].cast(TEXT))))
            else:
                levels = Table(block).texts(self.name)
                memmap.write(self.file, levels.per_row(self.levels.add(levels.texts), -1))
            if self.droppable and len(self.levels) == self.rows >= _ID_ROWS:
                self.kind = _ID
        else:
            column = block[self.name].cast(pa.large_string())
            self.blanks += column.null_count
            return 2 * self.blanks < self.rows and bool((self.levels.find(column) < 0).all())
        return True

    def finish(self, texts: IO[bytes]) -> _StoredColumn:
        if self.kind == _ARROW:
            self.writer.close()
        elif self.kind == _CODED:
            with pa.ipc.new_stream(texts, pa.schema([("", pa.large_string())])) as writer:
                writer.write_table(pa.table({"": self.levels.texts}))
        return {"name": self.name, "kind": self.kind, "dtype": str(self.dtype), "day_first": self.day_first}


def _arrow(file: IO[bytes]) -> pa.ChunkedArray:
    return pa.ipc.open_stream(pa.py_buffer(memmap.mapped(file, np.uint8))).read_all().column(0)


def _write(blocks: Blocks, needs: Needs, opened: Callable[[str], IO[bytes]]) -> _Stored:
    """Write every column, and return what is needed to open them."""
    names, as_text, wanted = needs.names, set(needs.as_text), set(needs.wanted)
    while True:
        columns, notes, rows = dict[str, _Column](), list[str](), 0
        for block in blocks():
            if not block.rows:
                continue
            columns = columns or {
                name: _Column(name, block, name in as_text, name not in wanted, opened(f"{index}.values"))
                for index, name in enumerate(names)
            }
            fitted = for_each(names, block.rows, lambda name: columns[name].add(block))  # noqa: B023
            if not all(fitted.values()):
                unfit = {name for name, fits in fitted.items() if not fits}
                as_text, wanted = (
                    as_text | unfit,
                    {*wanted, *(name for name in unfit if columns[name].kind == _ID)},
                )
                break
            notes += block.notes
            rows += block.rows
        else:
            described = [
                column.finish(opened(f"{index}.texts")) for index, column in enumerate(columns.values())
            ]
            return {"columns": described, "notes": notes, "rows": rows}


def _opened(
    about: _Stored, first: Source, blocks: Blocks, folder: Path, file_of: Callable[[str], IO[bytes]]
) -> Source:
    columns, orders, ids = {}, {}, []
    for index, stored in enumerate(about["columns"]):
        name, values = stored["name"], file_of(f"{index}.values")
        if stored["kind"] == _ID:
            ids.append(name)
        elif stored["kind"] == _CODED:
            texts = _arrow(file_of(f"{index}.texts")).combine_chunks()
            columns[name] = Levels(memmap.mapped(values, np.int32), texts).to_arrow()
        else:
            columns[name] = (
                _arrow(values) if stored["kind"] == _ARROW else memmap.mapped(values, stored["dtype"])
            )
        if stored["day_first"] is not None:
            orders[name] = stored["day_first"]
    if not about["rows"]:
        raise InputError(f"{first.name} has no rows.")

    def locate(row: int) -> str:
        for block in blocks():
            if row < block.rows:
                return block.place_of(row)
            row -= block.rows
        return first.name

    notes = [*about["notes"], f"Left out as id-like: {listed(ids, 50)}."] if ids else about["notes"]
    return replace(
        first,
        table=pa.table(columns, metadata=first.table.schema.metadata),
        coded_texts=[name for name in columns if is_text(first[name].type)],
        locate=locate,
        notes=notes,
        folder=folder,
        day_first=orders,
        all_names=first.names,
    )


def spool(
    blocks: Blocks, first: Source, needs: Needs, cache_dir: PathLike | None, identity: list[object]
) -> Source:
    """The needed columns of all blocks, on disk. With a `cache_dir` they stay there while they are current.

    Args:
        first: the first block.
        identity: JSON values for the data: what it is called, and then all that would make it stale.
    """
    folder = memmap.scratch_folder(cache_dir)
    settings = [identity, asdict(first.options), needs.names, *map(sorted, needs[1:]), __version__]
    with ExitStack() as stack:
        files = Scratch(folder, stack) if cache_dir is None else Entry(folder, stack, identity[0], settings)
        about, reused = files.filled(lambda: _write(blocks, needs, files.new))
        if reused:
            logging.getLogger("torchlin").info("Read from the cache in %s.", reused)
        return _opened(about, first, blocks, folder, files.opened.__getitem__)
