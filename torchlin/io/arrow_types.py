"""Arrow's types: their kinds, and one schema for the parts of a table."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BLOCK_CELLS = 1 << 23


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_scalar(kind: pa.DataType) -> bool:
    """Whether a column of this type has one value per row that can be written as text."""
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind))


def block_rows(width: int) -> int:
    """How many rows of so many values make one block."""
    return max(1000, _BLOCK_CELLS // max(width, 1))


def width_of(table: pa.Table | pa.RecordBatch) -> int:
    """How many values a row has on average, with the entries of its lists."""
    lists = [table.column(at) for at, kind in enumerate(table.schema.types) if is_list(kind)]
    entries = sum(pc.sum(pc.list_value_length(column), min_count=0).as_py() for column in lists)
    return int(table.num_columns + entries // max(table.num_rows, 1))


def vectors_to_arrow(matrix: np.ndarray) -> pa.Array:
    """A column around the rows of a matrix, which is not copied if it is of floats and in row order."""
    if not matrix.shape[1]:
        return pa.nulls(len(matrix), pa.list_(pa.float32()))
    elements = np.ascontiguousarray(matrix, np.promote_types(matrix.dtype, np.float32)).ravel()
    return pa.FixedSizeListArray.from_arrays(pa.array(elements), matrix.shape[1])


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if is_list(kind) and (item := _plain_type(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    is_bytes = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    is_bytes = is_bytes or pa.types.is_fixed_size_binary(kind)
    return pa.large_string() if is_bytes or kind == pa.string_view() else kind


def with_plain_types(table: pa.Table) -> pa.Table:
    """With lists for tensors; and text for bytes that are UTF-8, and for views, which few kernels take."""
    for position, field in enumerate(table.schema):
        if (kind := _plain_type(field.type)) != field.type:
            with suppress(pa.ArrowInvalid):
                table = table.set_column(position, field.name, table[position].cast(kind))
    return table


def common_schema(tables: Iterable[pa.Table]) -> pa.Schema:
    """The types that hold all of them. A column with no value has no say: its writer had to guess."""
    schemas = [
        pa.schema(
            (name, pa.null() if column.null_count == len(column) else column.type)
            for name, column in zip(table.column_names, table.columns, strict=True)
        )
        for table in tables
    ]
    return pa.unify_schemas(schemas, promote_options="permissive")


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same columns, with the types of `schema`."""
    if table.schema.types == schema.types:
        return table
    columns = [
        pa.nulls(len(column), kind) if column.null_count == len(column) else column.cast(kind)
        for column, kind in zip(table.columns, schema.types, strict=True)
    ]
    return pa.table(columns, table.column_names, metadata=table.schema.metadata)
