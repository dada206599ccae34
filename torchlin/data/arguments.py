"""The types of the arguments that carry data: `X`, `y`, `sample_weight` and `validation`."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray, spmatrix
    from torch import Tensor

    from torchlin.data.dataset import Dataset
    from torchlin.data.table import Table


class ArrowStream(Protocol):
    """A pandas or Polars frame, an Arrow table or reader, a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type PathLike = str | os.PathLike[str]
#: One value for each row, or the name of a column of `X`.
type ColumnLike = ArrayLike | Tensor | str
#: One row: a value, or for a column of lists a list, under each column's name.
type Record = Mapping[str, object]
#: Anything that is taken as `X`.
type TableLike = (
    Table
    | ArrowStream
    | Mapping[str, ColumnLike]
    | Record
    | Sequence[Record]
    | ArrayLike
    | Tensor
    | sparray
    | spmatrix
    | PathLike
    | Sequence[PathLike]
)
type Validation = tuple[TableLike, ColumnLike] | tuple[TableLike, ColumnLike, ColumnLike | None] | Dataset
