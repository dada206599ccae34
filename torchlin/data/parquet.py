"""Parquet files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from torchlin.data.options import Expected, ReadOptions
from torchlin.data.source import Source, check_names


def read_parquet(path: Path, options: ReadOptions, expected: Expected) -> Source:
    with pq.ParquetFile(path) as file:
        check_names(file.schema_arrow.names, str(path))
        return Source(str(path), _with_categories(file.read()), options)


def _with_categories(table: pa.Table) -> pa.Table:
    """Parquet gives back a pandas category of numbers as plain numbers; only its metadata remembers."""
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categories = {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}
    for position, field in enumerate(table.schema):
        if field.name in categories:
            table = table.set_column(position, field.name, table[position].dictionary_encode())
    return table
