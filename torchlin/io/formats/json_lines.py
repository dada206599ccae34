"""JSON lines: one object on each line. A key that a line lacks is a missing value."""

import io
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.json

from torchlin.errors import InputError
from torchlin.io.csv import text_file
from torchlin.io.files import DataFile
from torchlin.io.options import ReadOptions

# Python writes a missing number as NaN, which is not JSON.
_TEXT_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN')


def _parsed(file: DataFile, schema: pa.Schema | None) -> Iterator[pa.Table]:
    """Arrow's own streaming reader refuses a key or a type that the first block lacks."""
    with io.BufferedReader(file.open()) as stream:
        while piece := stream.read(text_file.BLOCK_BYTES) + stream.readline():
            if b"NaN" in piece:
                piece = _TEXT_OR_NAN.sub(lambda found: found[1] or b"null", piece)
            if not piece.isspace():
                whole = pyarrow.json.ReadOptions(block_size=len(piece) + 1)
                types = pyarrow.json.ParseOptions(explicit_schema=schema)
                yield pyarrow.json.read_json(pa.BufferReader(piece), whole, types)


def json_tables(file: DataFile, options: ReadOptions) -> Iterator[pa.Table]:
    """A first pass finds the types. Dates stay text, to be read as those of any other file are."""
    try:
        schemas = [
            pa.schema(
                field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
                for field in table.schema
            )
            for table in _parsed(file, None)
        ]
        if not schemas:
            raise text_file.EmptyFile(file)
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        if schema.types and all(map(pa.types.is_struct, schema.types)):
            raise InputError(
                f"{file} is not a table in JSON lines: every value is a nested object. Each line must hold "
                "one row, as pandas writes with to_json(orient='records', lines=True)."
            )
        yield from _parsed(file, schema)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(
            f"{file} cannot be read as JSON lines: {error}. Each line must hold one object of under 1 MB, "
            "and each key values of one type."
        ) from None
