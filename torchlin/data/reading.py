"""Opening a data file, a folder of them or a pattern, in any format."""

import lzma
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from torchlin.data.delimited import DelimitedFile
from torchlin.data.libsvm import looks_like_libsvm, read_libsvm
from torchlin.data.options import Expected, ReadOptions
from torchlin.data.parquet import read_parquet
from torchlin.data.paths import files_of, format_for
from torchlin.data.source import Source, listed
from torchlin.data.text_file import TextFile
from torchlin.errors import InputError

_DAMAGED = (
    pa.ArrowInvalid,
    pa.ArrowNotImplementedError,
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)
_NOTHING = Expected()


def read_file(path: Path, options: ReadOptions, expected: Expected = _NOTHING) -> Source:
    """Several files are read as one, with their columns matched by name."""
    files = files_of(path)
    if files == [path]:
        return _read_one(path, options, expected)
    if len(kinds := {format_for(file): file for file in files}) > 1:
        raise InputError(
            f"{path} holds files of several formats, such as {listed(list(map(str, kinds.values())))}."
        )
    return _joined(
        path, _with_folder_keys(path, files, [_read_one(file, options, expected) for file in files])
    )


def _read_one(path: Path, options: ReadOptions, expected: Expected) -> Source:
    try:
        kind = options.format or format_for(path) or ("libsvm" if looks_like_libsvm(path) else "text")
        if kind == "text":
            return DelimitedFile(TextFile(path, options.encoding), options, expected).read()
        return _reader(kind)(path, options, expected)
    except _DAMAGED as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _reader(kind: str) -> Callable[[Path, ReadOptions, Expected], Source]:
    if kind == "xlsx":
        from torchlin.data.workbook import read_workbook

        return read_workbook
    if kind in ("npz", "mat"):
        from torchlin.data.arrays import read_mat, read_npz

        return read_npz if kind == "npz" else read_mat
    return read_libsvm if kind == "libsvm" else read_parquet


def _with_folder_keys(path: Path, files: list[Path], parts: list[Source]) -> list[Source]:
    """A folder named `year=2024` gives the files below it that column, as Spark and pandas mean it."""
    if format_for(files[0]) != "parquet":
        return parts
    base = str(path) if path.is_dir() else None
    dataset = pyarrow.dataset.dataset(list(map(str, files)), partitioning="hive", partition_base_dir=base)
    keyed = []
    for fragment, part in zip(dataset.get_fragments(), parts, strict=True):
        table = part.table
        for name, value in pyarrow.dataset.get_partition_keys(fragment.partition_expression).items():
            if name not in part:
                table = table.append_column(name, pa.repeat(value, len(table)))
        keyed.append(replace(part, table=table))
    return keyed


def _joined(path: Path, parts: list[Source]) -> Source:
    first = parts[0]
    if first.matrix is not None and len(parts) > 1:
        raise InputError(f"{path} names several sparse files. Join them into one.")
    tables = []
    for part in parts:
        first.require(part.names, part.name)
        tables.append(part.table.select(part.require(first.names, first.name)).rename_columns(first.names))
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files of {path} disagree on a column's type: {error}") from None
    starts, places = np.cumsum([0, *map(len, tables)]), [part.place_of for part in parts]

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, "right")) - 1
        return places[index](int(row - starts[index]))

    notes = [note for part in parts for note in part.notes]
    return replace(first, name=str(path), table=table, locate=locate, notes=notes)
