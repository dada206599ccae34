"""Opening a data file, a folder of them or a pattern, in any format."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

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
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_NOTHING = Expected()


def read_file(path: Path, options: ReadOptions, expected: Expected = _NOTHING) -> Source:
    """Several files are read as one, with their columns matched by name."""
    files = files_of(path)
    if files == [path]:
        return _read_one(path, options, expected)
    notes = []
    if path.is_dir() and (parquet := [file for file in files if format_for(file) == "parquet"]):
        others, files = [file.name for file in files if format_for(file) != "parquet"], parquet
        notes = [f"{path}: left out {listed(others)}, for not being Parquet."] * bool(others)
    if len(kinds := {options.format or format_for(file) or "text": str(file) for file in files}) > 1:
        raise InputError(f"{path} holds files of several formats, such as {listed(list(kinds.values()))}.")
    parts = [_read_one(file, options, expected) for file in files]
    source = _joined(path, _with_folder_keys(path, files, parts) if "parquet" in kinds else parts)
    return replace(source, notes=[*notes, *source.notes])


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
    folders = [(file.relative_to(path) if path.is_dir() else file).parts[:-1] for file in files]
    keys = [
        {unquote(key): unquote(text) for key, mark, text in (name.partition("=") for name in own) if mark}
        for own in folders
    ]
    for name in dict.fromkeys(name for own in keys for name in own):
        texts = [None if own.get(name, _NO_KEY) == _NO_KEY else own[name] for own in keys]
        # `0412` is a code, and must not become the number 412.
        whole = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", text) for text in texts if text is not None)
        values = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
        parts = [
            part
            if name in part
            else replace(part, table=part.table.append_column(name, pa.repeat(value, part.rows)))
            for part, value in zip(parts, values, strict=True)
        ]
    return parts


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
