"""Parquet and Feather (Arrow IPC) files, and the blocks of any table that has types."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from torchlin.io.arrow_types import block_rows, is_list, width_of, with_plain_types
from torchlin.io.files import DataFile
from torchlin.io.options import ReadOptions
from torchlin.io.parts import within
from torchlin.io.source import Part, Source, check_names

# Spark's int96 timestamps reach the year 9999, which in nanoseconds would wrap around.
_open_parquet = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us")


def _source(name: str, table: pa.Table, options: ReadOptions, start: int = 0) -> Source:
    check_names(table.column_names, name)
    table = _with_categories(with_plain_types(table))
    return Source(name, table, options, locate=lambda row: f"{name}, row {start + row + 1}")


def _with_categories(table: pa.Table) -> pa.Table:
    """Parquet gives back a pandas category of numbers as plain numbers; only its metadata remembers."""
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    categories = {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}
    for position, field in enumerate(table.schema):
        if field.name in categories:
            table = table.set_column(position, field.name, table[position].dictionary_encode())
    return table


def typed_blocks(
    name: str, tables: Iterable[pa.Table], options: ReadOptions, start: int = 0
) -> Iterator[Source]:
    """At least one for each table. `start` is the number of the first row."""
    for table in tables:
        size = block_rows(width_of(table))
        for offset in range(0, len(table) or 1, size):
            yield _source(name, table.slice(offset, size), options, start + offset)
        start += len(table)


def _width(parquet: pq.ParquetFile) -> int:
    """As `width_of` would find for the first group of rows."""
    schema = parquet.schema_arrow
    if not (parquet.num_row_groups and any(map(is_list, schema.types))):
        return len(schema)
    group = parquet.metadata.row_group(0)
    return int(sum(group.column(at).num_values for at in range(group.num_columns)) // max(group.num_rows, 1))


def read_parquet(file: DataFile, options: ReadOptions) -> Source:
    with file.raw() as raw:
        parquet = _open_parquet(raw)
        if (width := _width(parquet)) <= 2 * len(schema := parquet.schema_arrow):
            return _source(file.name, parquet.read(), options)
        # Long lists that are read at once take twice the time, and over four times their memory.
        batches = _open_parquet(raw, buffer_size=1 << 20, pre_buffer=False).iter_batches(block_rows(width))
        return _source(file.name, pa.Table.from_batches(batches, schema), options)


def parquet_blocks(file: DataFile, options: ReadOptions, part: Part) -> Iterator[Source]:
    with file.raw() as raw:
        parquet = _open_parquet(raw, buffer_size=1 << 20)
        schema, rows, start = parquet.schema_arrow, part.of(parquet.metadata.num_rows), 0
        if not rows:
            yield _source(file.name, schema.empty_table(), options)
        for group in range(parquet.num_row_groups if rows else 0):
            stop = start + parquet.metadata.row_group(group).num_rows
            if start < rows.stop and stop > rows.start:
                batches = parquet.iter_batches(block_rows(_width(parquet)), [group])
                tables = (pa.Table.from_batches([batch], schema) for batch in batches)
                yield from within(typed_blocks(file.name, tables, options, start), rows, start)
            start = stop


def feather_tables(file: DataFile, options: ReadOptions) -> Iterator[pa.Table]:
    """Of Arrow's file format, or of its stream format, which has no signature."""
    with file.raw() as raw:
        signature = raw.read(6)
        raw.seek(0)
        if signature == b"ARROW1":
            reader = pa.ipc.open_file(raw)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(raw)
        yield from gathered(batches, reader.schema)


def gathered(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """At least one table. A writer's batches may be tiny, so they are gathered into blocks."""
    held, rows, size = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        if rows and rows + len(batch) > size:
            yield pa.Table.from_batches(held, schema)
            held, rows = [], 0
        size = size if rows else block_rows(width_of(batch))
        held.append(batch)
        rows += len(batch)
    yield pa.Table.from_batches(held, schema)
