"""Opening a data file by its extension."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from torchlin.data.delimited import DelimitedFile
from torchlin.data.options import ReadOptions
from torchlin.data.source import Source, refuse_repeats
from torchlin.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")


def read_file(path: Path, options: ReadOptions, optional: str | None = None) -> Source:
    """Read Parquet, or else delimited text. A file with no header may lack the column named `optional`."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file." if path.exists() else f"{path} does not exist.")
    try:
        if path.suffix.lower() not in PARQUET_SUFFIXES:
            return DelimitedFile(path, options, optional).read()
        with pq.ParquetFile(path) as file:
            refuse_repeats(file.schema_arrow.names, str(path))
            return Source(str(path), _with_categories(file.read()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _with_categories(table: pa.Table) -> pa.Table:
    """Parquet gives back a pandas category of numbers as plain numbers; only its metadata remembers."""
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categories = {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}
    for position, field in enumerate(table.schema):
        if field.name in categories:
            table = table.set_column(position, field.name, table[position].dictionary_encode())
    return table
