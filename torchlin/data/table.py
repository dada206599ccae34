"""The one type of table: named columns, each of which can be read as numbers, levels or dates."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from torchlin.data.adapters import Input, adapt, pandas_index, with_plain_type
from torchlin.data.arguments import TableLike
from torchlin.data.categories import Cells, Levels, levels_of, single, taken, to_arrow
from torchlin.data.dates import ParsedDates, dates_in
from torchlin.data.numbers import TextNumbers, plain_numbers, typed_numbers
from torchlin.data.roles import Role, role_of_type
from torchlin.data.schema import Schema
from torchlin.data.strided import Values, readable
from torchlin.errors import CellError, InputError
from torchlin.io.arrow_types import is_text
from torchlin.io.options import ReadOptions
from torchlin.io.source import Source
from torchlin.runtime.cuda import HOST
from torchlin.strings.dates import INSTANT

_DEFAULT_OPTIONS = ReadOptions()
_BYTES_PER_TERM = 3


class Table:
    """A frame, Arrow table, dict of columns, array, tensor, sparse matrix or `Source`.

    Columns are converted on demand.

    Attributes:
        names: the columns' names as text. Where the input has none they are "0", "1", ...
        matrix: the input if it is a sparse matrix, and otherwise None.
        on_disk: whether its columns are files, so that no more than a few of them should be copied at once.
        device: where the columns are. On a GPU they, and `matrix`, are tensors.
        source: the file or stream that it is the raw columns of, if any.
        schema: how its features were read, once they have been.
        locate: from a row of the input to its file and line, if it has any.
    """

    source: Source | None = None
    schema: Schema | None = None
    locate: Callable[[int], str] | None = None

    def __init__(self, data: TableLike | Source | Input, stay_on_gpu: bool = True) -> None:
        self._given, self.on_disk = data, False
        if isinstance(data, Source):  # It may have no rows.
            self.source, self.locate, self.on_disk = data, data.place_of, data.folder is not None
            data = Input(data.rows, len(data.names), data.table.column, data.names)
        self._input = found = data if isinstance(data, Input) else adapt(data, stay_on_gpu)
        self.rows, self.width, self.device, self.matrix = found.rows, found.width, found.device, found.matrix
        self.named = found.names is not None
        #: The rows of the input that it has, if not all; and what errors call each row of the input.
        self._chosen: Values | None = None
        self._origins: Values | None = None
        #: By position, the columns that the schema has read, for all rows of the input.
        self._converted: Mapping[int, Cells | Levels] = {}
        self._whole: Table | None = None
        self._columns: dict[str, Cells] = {}
        self._levels: dict[str, Levels] = {}
        self._dates: dict[tuple[str, bool | None, str | None], ParsedDates] = {}

    @cached_property
    def names(self) -> list[str]:
        return self._input.names or [str(index) for index in range(self.width)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @property
    def feature_names(self) -> list[str]:
        """The columns that a model takes unless it is told which: all but ids and the like."""
        return list(self.schema.roles) if self.schema and self.schema.roles else self.names

    @property
    def pandas_index(self) -> Sequence[str]:
        """The columns that pandas made of a frame's index, when it converted the frame to Arrow."""
        return pandas_index(self.source.table.schema) if self.source else self._input.pandas_index

    @property
    def title(self) -> str:
        """For messages."""
        return self.source.name if self.source else "X"

    @property
    def options(self) -> ReadOptions:
        return self.source.options if self.source else _DEFAULT_OPTIONS

    @property
    def typed(self) -> bool:
        """Whether text was stored as text by choice, and not because the format has nothing else."""
        return self.source is None or self.source.typed

    @property
    def is_bare_column(self) -> bool:
        """Whether the input is one column with no table around it, as a vectoriser's texts are."""
        return self._input.is_bare

    @property
    def is_numeric_matrix(self) -> bool:
        """Whether the input's type alone shows that every column holds numbers."""
        return self.matrix is not None or self.device != HOST or self._input.array is not None

    @property
    def cells(self) -> int:
        """How many values the input stores, with a vector's elements and about one for each term of text."""
        if self.matrix is None:
            kinds = (getattr(column, "type", None) for column in self._converted.values())
            elements = sum(kind.list_size - 1 for kind in kinds if isinstance(kind, pa.FixedSizeListType))
            return int(self.rows * (self.width + elements) + self._text_bytes // _BYTES_PER_TERM)
        return int(self.matrix.nnz if self.device == HOST else self.matrix._nnz())

    @property
    def _text_bytes(self) -> int:
        columns = self._converted.values()
        texts = (
            part for part in columns if isinstance(part, pa.Array | pa.ChunkedArray) and is_text(part.type)
        )
        return sum(part.nbytes * self.rows // max(len(part), 1) for part in texts)

    def as_array(self) -> np.ndarray | None:
        """The input itself, if it is an array or tensor on the host and these are all of its rows."""
        return self._input.array if self._chosen is None else None

    def fresh(self) -> "Table":
        """The same table with a cache of its own, so that its converted columns can be let go."""
        return self._with()

    def sharing(self) -> "Table":
        """The same table. It converts each column once, for itself and for all that are taken from it."""
        return self if self._whole else self._with(_whole=self._with(_chosen=None))

    def on_host(self) -> "Table":
        """The same rows, read through NumPy."""
        if self.device == HOST:
            return self
        table = Table(self._given, stay_on_gpu=False)
        table.schema = self.schema
        return table if self._chosen is None else table.take(self._chosen)

    def take(self, rows: Values) -> "Table":
        """A table of these rows only. Errors still give a row's number in the input."""
        places = torch.as_tensor(rows, device=self.device)
        rows = places.numpy() if self.device == HOST else places
        return self._with(rows=len(rows), _chosen=rows if self._chosen is None else self._chosen[rows])

    def renamed(self, names: list[str] | None) -> "Table":
        """The same table under other names. None stands for "0", "1", ..."""
        if names is None and not self.named:
            return self
        names = names or [str(index) for index in range(self.width)]
        if names == self.names:
            return self
        return self._with(
            names=names, _positions={name: index for index, name in enumerate(names)}, _whole=None
        )

    def select(self, names: list[str]) -> "Table":
        """A table of these columns only, whose rows are its whole input."""
        chosen = Input(self.rows, len(names), lambda index: self.fresh().column(names[index]), names)
        table = Table(chosen._replace(pandas_index=self.pandas_index))
        table.schema, table.locate, table._origins = self.schema, self.locate, self._chosen
        return table

    def with_features(self, features: Mapping[str, Cells | Levels], schema: Schema) -> "Table":
        """The table that a model is given, with these columns as the schema has read them.

        Input that is in memory anyway keeps its other columns. Of a source, nothing else is kept.
        """
        if self.source is None:
            table = self if self._chosen is None or not features else self.select(self.names)
        elif self.source.matrix is not None and self.rows:
            table = Table(self.source.matrix)
        else:
            table = Table(Input(self.rows, len(features), lambda _: None, list(features)))
        return table._with(
            schema=schema,
            locate=self.locate,
            on_disk=self.on_disk,
            _converted={table._positions[name]: values for name, values in features.items()},
            _whole=None if features else table._whole,
        )

    def with_schema(self, schema: Schema) -> "Table":
        return self._with(schema=schema)

    def _with(self, **changes: object) -> "Table":
        table = copy(self)
        vars(table).update(changes, _columns={}, _levels={}, _dates={})
        return table

    def row_numbers(self) -> np.ndarray:
        """Each row's place in the input. The table must be on the host."""
        return np.arange(self.rows) if self._chosen is None else np.asarray(self._chosen)

    def fault(self, name: str, row: int, problem: str) -> InputError:
        """An error about one cell. It names the cell's file and line, or else its row in the input."""
        row = self.row_number(int(row))
        if self.source:
            return self.source.fault(name, row, problem)
        return CellError(name, row, problem, self.locate(row) if self.locate else None)

    def row_number(self, row: int) -> int:
        for numbers in (self._chosen, self._origins):
            row = row if numbers is None else int(numbers[row])
        return row

    def of_entries(self, name: str, entries: pa.Array, owners: np.ndarray) -> "Table":
        """A table of one column, whose errors give the row of this table that owns an entry."""
        table = Table(pa.table({name: entries}))
        table._origins = owners if self._chosen is None else self._chosen[owners]
        table.locate = self.locate
        return table

    def require(self, names: Sequence[str]) -> None:
        """Refuse a table that lacks one of these columns, or has it twice."""
        absent = [name for name in names if name not in self._positions]
        if absent:
            raise InputError(f"X lacks {len(absent)} column(s): {', '.join(map(repr, absent[:50]))}.")
        if len(self._positions) < self.width:
            counts = Counter(self.names)
            for name in names:
                if counts[name] > 1:
                    raise InputError(f"X has {counts[name]} columns named {name!r}; give each its own name.")

    def column(self, name: str) -> Cells:
        if name not in self._columns:
            column = self._whole.column(name) if self._whole else self._read(name)
            self._columns[name] = column if self._chosen is None else taken(column, self._chosen)
        return self._columns[name]

    def _read(self, name: str) -> Cells:
        position = self._positions[name]
        if (converted := self._converted.get(position)) is not None:
            return converted.to_arrow() if isinstance(converted, Levels) else converted
        try:
            column = self._input.fetch(position)
        except TypeError as error:
            raise TypeError(f"Column {name!r} cannot be read: {error}.") from None
        except UnicodeEncodeError as error:  # JSON can spell half of a surrogate pair.
            raise InputError(f"Column {name!r} holds text that is not valid Unicode: {error}.") from None
        return with_plain_type(column) if isinstance(column, (pa.Array, pa.ChunkedArray)) else column

    def arrow_type(self, name: str) -> pa.DataType | None:
        """None for a column that NumPy, torch or pandas holds."""
        return getattr((self._whole or self).column(name), "type", None)

    def holds_text(self, name: str) -> bool:
        """Whether it is plain text, which may spell numbers or dates. Categories are not."""
        kind = self.arrow_type(name)
        return kind is not None and (is_text(kind) or bool(self.source and name in self.source.coded_texts))

    def arrow(self, name: str) -> pa.Array:
        """A column on the host as one Arrow array, with any dictionary spelled out."""
        column = self.column(name)
        column = single(
            to_arrow(np.asarray(column)) if isinstance(column, np.ndarray | pd.Categorical) else column
        )
        return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column

    def role(self, name: str) -> Role:
        """What the column's type makes of it. Only the schema can tell free text."""
        if self.schema and self.schema.roles.get(name) == Role.TEXT:
            return Role.TEXT
        if isinstance(self._converted.get(self._positions[name]), Levels):
            return Role.CATEGORICAL
        column = (self._whole or self).column(name)
        if isinstance(column, (np.ndarray, Tensor)):
            if column.ndim == 2:
                return Role.VECTOR
            flag = self.named and column.dtype == (torch.bool if isinstance(column, Tensor) else bool)
            return Role.CATEGORICAL if flag else Role.NUMERIC
        if isinstance(column, pd.Categorical):
            return Role.CATEGORICAL
        return role_of_type(column.type) or Role.NUMERIC

    def levels(self, name: str) -> Levels:
        if name not in self._levels:
            position = self._positions[name]
            whole = self._whole.levels(name) if self._whole else self._converted.get(position)
            if isinstance(whole, Levels):
                self._levels[name] = whole.take(self._chosen)
            else:
                few = self._input.few if whole is None and self._chosen is None else None
                self._levels[name] = (few.levels(position) if few else None) or self._levels_of(name, False)
        return self._levels[name]

    def texts(self, name: str) -> Levels:
        """The levels as they are written, padding and all."""
        return self._levels_of(name, verbatim=True)

    def _levels_of(self, name: str, verbatim: bool) -> Levels:
        try:
            return levels_of(self.column(name), verbatim)
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} cannot be read as categories: {error}") from None

    def numbers(self, name: str) -> Values:
        """The column as numbers, with NaN where they are missing. Often a view of the input."""
        if isinstance(column := self.column(name), Tensor):
            return column.view(torch.uint8) if column.dtype == torch.bool else column
        return self.host_numbers(name)

    def host_numbers(self, name: str, lenient: bool = False) -> np.ndarray:
        """If `lenient`, words are missing too, and a number may have a currency sign or the like."""
        column = self.column(name)
        if isinstance(column, Tensor):
            return self.on_host().host_numbers(name)
        if isinstance(column, np.ndarray):
            if column.dtype.kind == "c":
                raise InputError(f"Complex data not supported, as in column {name!r}.")
            return readable(column)
        if isinstance(column, pd.Categorical):
            column = to_arrow(np.asarray(column))
        if not is_text(column.type.value_type if pa.types.is_dictionary(column.type) else column.type):
            return readable(typed_numbers(single(column) if self.on_disk else column, name))
        if (values := plain_numbers(column, self.options)) is not None:
            return values
        text = TextNumbers(self.texts(name).trimmed(), self.options, lenient)
        if (values := text.read()) is None:
            row, advice = text.advice(name)
            raise self.fault(name, row, f"{advice}.")
        return values

    def dates(
        self, name: str, day_first: bool | None = None, format: str | None = None, lenient: bool = False
    ) -> ParsedDates:
        """The column as times in UTC. If `lenient`, words are missing; something like a date never is."""
        kind = self.arrow_type(name)
        if kind is not None and role_of_type(kind) == Role.DATE:
            instants = single(self.column(name)).to_numpy(zero_copy_only=False).astype(INSTANT, copy=False)
            return ParsedDates(
                instants, self.source.day_first.get(name, day_first) if self.source else day_first
            )
        if (key := (name, day_first, format)) not in self._dates:
            levels, flag = self.texts(name).trimmed(), self.options.day_first
            dates = dates_in(levels, name, day_first if flag is None else flag, format, lenient)
            if dates.stray:
                raise self.fault(name, dates.stray[0], f"{dates.stray[1]}.")
            self._dates[key] = self._dates[name, dates.day_first, format] = dates
        return self._dates[key]

    def sparse_rows(self) -> Any:
        """The whole table as a CSR matrix (on a GPU, a COO tensor). A row's columns ascend and differ."""
        if self.device != HOST:
            if self.matrix is None:
                return torch.stack(
                    [torch.as_tensor(self.numbers(name)) for name in self.names], 1
                ).to_sparse_coo()
            whole = self.matrix.to_sparse_coo()
            return (whole if self._chosen is None else whole.index_select(0, self._chosen)).coalesce()
        if self.matrix is None:
            return sparse.csr_array(np.column_stack([self.numbers(name) for name in self.names]))
        # The compiled loops trust these indices.
        self.matrix.check_format()
        matrix = self.matrix if self._chosen is None else self.matrix[self._chosen]
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix


def as_table(data: TableLike) -> Table:
    return data if isinstance(data, Table) else Table(data)
