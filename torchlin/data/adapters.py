"""The one place that knows the types of input in memory: frames, dicts, records, arrays and matrices."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # It tells Arrow of periods and intervals.
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from torchlin.data.categories import Cells, Levels, to_arrow
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_scalar, vectors_to_arrow, with_plain_types
from torchlin.runtime.cuda import HOST, download, works_in_place
from torchlin.strings.buffers import TEXT
from torchlin.strings.normalize import FEW_TEXTS

MAX_ROWS = 2**31 - 1
_WIDE = 100
#: The commonest types of a single value. A cell of one needs no slower test.
PLAIN_TYPES = {str, float, int, bool, type(None)}
_BARE_CELLS = str | list | tuple | np.ndarray | Tensor
_GPU_TYPES = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
}


class FewRows:
    """A frame of a few rows, read all at once. Asking pandas and Arrow for each column costs far more.

    Each method gives None for a column that needs the general way.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    @cached_property
    def _kinds(self) -> list[object]:
        return list(self._frame.dtypes.to_numpy())

    @cached_property
    def _cells(self) -> np.ndarray:
        return np.asarray(self._frame.to_numpy(object).T)

    def numbers(self, index: int) -> np.ndarray | None:
        kind = self._kinds[index]
        return self._cells[index].astype(kind) if isinstance(kind, np.dtype) and kind.kind in "biuf" else None

    def levels(self, index: int) -> Levels | None:
        """For text that is its own spelling."""
        cells, places = self._cells[index].tolist(), dict[str, int]()
        if not all(type(cell) is str and cell and cell.isascii() and ".0" not in cell for cell in cells):
            return None
        indices = np.array([places.setdefault(cell, len(places)) for cell in cells], np.int32)
        return Levels(indices, pa.array(list(places), TEXT, from_pandas=False), by_appearance=True)


class Input(NamedTuple):
    """Columns that can be fetched by position.

    Attributes:
        names: None if the input has none.
        matrix: the input if it is sparse: a CSR array, or on a GPU a tensor.
        array: the input if it is a plain array on the host.
        pandas_index: the columns that pandas made of a frame's index.
        is_bare: whether the input is one column of texts or vectors, with no table around it.
    """

    rows: int
    width: int
    fetch: Callable[[int], Cells]
    names: list[str] | None = None
    device: torch.device = HOST
    matrix: Any = None
    array: np.ndarray | None = None
    few: FewRows | None = None
    pandas_index: Sequence[str] = ()
    is_bare: bool = False


def adapt(data: object, stay_on_gpu: bool = True) -> Input:
    found = _by_type(data, stay_on_gpu)
    for count, what in ((found.rows, "sample"), (found.width, "feature")):
        if not count:
            raise InputError(f"Found 0 {what}(s) (shape={found[:2]}) while a minimum of 1 is required.")
    if found.rows > MAX_ROWS:
        raise InputError(f"X has {found.rows:,} rows; the limit is {MAX_ROWS:,}.")
    return found


def _by_type(data: object, stay_on_gpu: bool) -> Input:
    if isinstance(data, Mapping) and not sparse.issparse(data):  # A DOK matrix is a dict.
        columns = list(data.values())
        if stay_on_gpu and (device := _gpu_of(columns, {1, 2})) != HOST:
            names = list(map(str, data))
            return Input(len(columns[0]), len(names), lambda index: widened(columns[index]), names, device)
        return _of_frame(_frame_of(data))
    if isinstance(data, list | tuple) and (not data or isinstance(data[0], Mapping)):
        return _of_records(data)
    if isinstance(data, Tensor):
        return _of_tensor(data) if stay_on_gpu and _gpu_of([data], {2}) != HOST else _of_array(to_numpy(data))
    if isinstance(data, pd.DataFrame):
        return _of_frame(data)
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        return _of_arrow(data.to_arrow())
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _of_arrow(data)
    return _of_column(data) or _of_array(data)


def texts_as_column[T](data: T) -> T | np.ndarray:
    """A list of strings as a column. Only the caller can know that they do not name files."""
    if not (isinstance(data, list | tuple) and data and isinstance(data[0], str | float | None)):
        return data
    are_texts = all(isinstance(cell, str) or pd.isna(cell) is True for cell in data)
    return np.array(data, object) if are_texts else data


def _of_column(data: object) -> Input | None:
    """For a series or an array of texts or vectors. One of numbers could as well be a row."""
    if len(getattr(data, "shape", ())) != 1 or sparse.issparse(data):
        return None
    cells = data if isinstance(data, pd.Series) else np.asarray(data)
    if cells.ndim != 1 or cells.dtype.kind not in "OUT":
        return None
    series = pd.Series(cells)
    if not all(isinstance(cell, _BARE_CELLS) for cell in series.dropna().head(1)):
        return None
    name = getattr(data, "name", None)
    names = [name] if isinstance(name, str) and name else None
    return _of_frame(series.to_frame())._replace(names=names, is_bare=True)


def _frame_of(columns: Mapping[str, object]) -> pd.DataFrame:
    arrays = {name: to_numpy(c) if isinstance(c, Tensor) else c for name, c in columns.items()}
    for name, array in arrays.items():
        if isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype.kind in "biuf":
            arrays[name] = pd.arrays.ArrowExtensionArray(vectors_to_arrow(array))
    try:
        return pd.DataFrame(arrays, copy=False)
    except ValueError as error:
        raise InputError(
            f"A dict must hold columns, or matrices of vectors, of one length: {error}."
        ) from None


def _of_records(records: Sequence[Mapping[str, object]]) -> Input:
    """Each must have the keys that are read: a misspelled one is not to pass for a missing value."""
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"X is a list of records, but item {row} is of type {type(record).__name__}.")
    keys = list(dict.fromkeys(chain.from_iterable(records)))

    def fetch(index: int) -> Cells:
        key = keys[index]
        try:
            return _column_of([record[key] for record in records])
        except KeyError:
            row = next(row for row, record in enumerate(records) if key not in record)
            raise InputError(f"Record {row} lacks {key!r}. If the value is missing, give None.") from None

    return Input(len(records), len(keys), fetch, list(map(str, keys)))


def _column_of(cells: list[object]) -> Cells:
    """Arrow alone would read some cells by the type of others: a time as a date, or NaT as no number."""
    if set(map(type, cells)) <= PLAIN_TYPES:
        return to_arrow(cells)
    cells = [cell.tolist() if isinstance(cell, np.ndarray | Tensor) else cell for cell in cells]
    cells = [None if pd.isna(cell) is True else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 and any(issubclass(kind, date | np.datetime64) for kind in kinds):
        return to_arrow([None if cell is None else str(cell) for cell in cells])
    return to_arrow(pd.Series(cells) if kinds == {pd.Timestamp} else cells)


def _of_frame(frame: pd.DataFrame) -> Input:
    few = FewRows(frame) if len(frame) <= FEW_TEXTS else None
    all_series = cache(lambda: [series for _, series in frame.items()])  # A third of the time of `iloc`.

    block = _as_block(frame)

    def fetch(index: int) -> Cells:
        if block is not None:
            return block[:, index]
        if few and (numbers := few.numbers(index)) is not None:
            return numbers
        series = all_series()[index]
        if isinstance(series.dtype, pd.CategoricalDtype):
            return series.array
        if isinstance(series.dtype, pd.SparseDtype):
            series = series.sparse.to_dense()
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc":
            return series.to_numpy()
        holds_tensors = series.dtype == object and isinstance(series.array[0], Tensor)
        return _column_of(series.tolist()) if holds_tensors else to_arrow(series)

    return Input(len(frame), frame.shape[1], fetch, list(map(str, frame.columns.tolist())), few=few)


def _as_block(frame: pd.DataFrame) -> np.ndarray | None:
    """The array behind a wide frame of floats, if it has just one. A series for each column takes longer."""
    if (
        frame.shape[1] < _WIDE
        or len(frame) <= FEW_TEXTS
        or (head := frame.iloc[:2].to_numpy()).dtype.kind != "f"
    ):
        return None
    return frame.to_numpy() if np.may_share_memory(head, frame.iloc[:2, 0].to_numpy()) else None


def _of_arrow(table: pa.Table | pa.RecordBatch) -> Input:
    # Arrow keeps a pandas index as a column, and the order of rows can give away the labels.
    table = table.select(
        [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    )
    index = pandas_index(table.schema)
    return Input(table.num_rows, table.num_columns, table.column, table.column_names, pandas_index=index)


def pandas_index(schema: pa.Schema) -> list[str]:
    """A range is described in the metadata, and has no column."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]


def _starts_with_text(rows: object) -> bool:
    """Of a list. NumPy would pad each of its cells to the length of the longest."""
    first = rows[0] if isinstance(rows, list | tuple) else None
    return any(isinstance(cell, str) for cell in (first if isinstance(first, list | tuple) else [first]))


def _of_array(data: Any) -> Input:
    plain = data if type(data) is np.ndarray else None
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    if not sparse.issparse(data):
        array = np.asarray(data, object if _starts_with_text(data) else None)
        # NumPy turns a list that mixes text and numbers into text.
        data = np.asarray(data, object) if array.dtype.kind == "U" and isinstance(data, Sequence) else array
    if data.ndim == 0 or data.dtype.names:
        raise InputError(
            "X must be a frame, Arrow table, dict, array, tensor or sparse matrix, held in memory. Where "
            "paths are taken, several must be in a list, such as sorted(folder.glob('*.csv'))."
        )
    if data.ndim != 2:
        raise InputError(
            f"X must have two dimensions, rows and columns, but has {data.ndim}. Reshape your data: "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
            + " Give texts as a column, such as pandas.Series(X)."
            * (data.dtype.kind in "OUT")
        )
    if data.dtype.kind == "c":
        raise InputError("Complex data not supported.")
    rows, width = data.shape
    if sparse.issparse(data):
        by_column = cache((matrix := sparse.csr_array(data)).tocsc)
        return Input(rows, width, lambda index: by_column()[:, [index]].toarray()[:, 0], matrix=matrix)
    if data.dtype.kind in "biuf":
        return Input(rows, width, lambda index: data[:, index], array=plain)
    return Input(rows, width, lambda index: to_arrow(data[:, index]))


def _gpu_of(tensors: Sequence[object], dimensions: set[int]) -> torch.device:
    """The GPU on which these tensors, all of one length, can be read as they are; or else the host."""
    usable = [t for t in tensors if isinstance(t, Tensor) and works_in_place(t) and t.dtype in _GPU_TYPES]
    alike = len(usable) == len(tensors) and len({(t.device, t.shape[:1]) for t in usable}) == 1
    if not alike or not {tensor.dim() for tensor in usable} <= dimensions:
        return HOST
    torch.cuda.current_stream(usable[0].device).synchronize()  # Other threads read them, on other streams.
    return usable[0].device


def _of_tensor(tensor: Tensor) -> Input:
    """On a GPU."""
    matrix = None if tensor.layout == torch.strided else tensor.detach()

    def fetch(index: int) -> Tensor:
        return widened(
            tensor[:, index] if matrix is None else matrix.to_sparse_coo().select(1, index).to_dense()
        )

    return Input(tensor.shape[0], tensor.shape[1], fetch, device=tensor.device, matrix=matrix)


def widened(column: Tensor) -> Tensor:
    """Detached, and not in half precision."""
    return column.detach().float() if column.dtype in (torch.float16, torch.bfloat16) else column.detach()


def to_numpy(tensor: Tensor) -> np.ndarray | sparse.coo_array:
    tensor = download(tensor.detach())
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    if tensor.layout == torch.strided:
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), shape=tensor.shape)


def with_plain_type(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Bytes, views and pandas' own types as text."""
    if getattr(column.type, "extension_name", "").startswith("pandas."):
        return to_arrow(column.to_pandas())
    plain = is_scalar(column.type) and column.type != pa.string_view()
    return column if plain else with_plain_types(pa.table({"": column})).column(0)
