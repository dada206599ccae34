"""What a column hands over for a table's rows. Packing then scales and looks up the values in one pass."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from torchlin.data.strided import Values, count_indices
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.strings.buffers import TEXT

FLOAT32_MAX = float(np.finfo(np.float32).max)
#: Squares of larger values, summed over rows, would overflow float32.
LARGEST_UNSCALED = 1e12


class Scaling(NamedTuple):
    """A numeric feature is `(input - shift) * factor`."""

    name: str
    shift: float
    factor: float
    #: Its largest size, mean and standard deviation in training. The last two are NaN in an old file.
    peak: float
    mean: float
    deviation: float

    @classmethod
    def of_indicator(cls, name: str, share: float) -> "Scaling":
        return cls(name, 0.0, 1.0, 1.0, share, math.sqrt(share * (1 - share)))


class NumericFeature(NamedTuple):
    """A column of `Batch.numbers`: `(values - shift) * factor`, or `fill` where a value is NaN."""

    values: Values
    shift: float = 0.0
    factor: float = 0.0
    fill: float = 0.0

    def check_finite(self, name: str, table: Table) -> None:
        """Refuse an infinite value, or a result too large for float32, by column and row."""
        values = np.asarray(self.values.cpu() if isinstance(self.values, Tensor) else self.values, np.float64)
        with np.errstate(all="ignore"):
            unusable = np.isinf(values) | (np.abs((values - self.shift) * self.factor) > FLOAT32_MAX)
        if unusable.any():
            row = int(unusable.argmax())
            raise InputError(
                f"Column {name!r} is {values[row]} in row {table.row_number(row)} (counting from 0), which "
                "is infinite or too large. Replace it with a finite number, or with NaN if it is missing."
            )


class Field(NamedTuple):
    """A column of `Batch.codes`. A row's level is `lookup[index + 1]`, or unknown where that is -1.

    An index of -1 is a missing value.
    """

    indices: Values
    lookup: np.ndarray

    @classmethod
    def of(cls, indices: Values, levels: np.ndarray, missing: int) -> "Field":
        """From the level of each index, and that of a missing value."""
        return cls(indices, np.concatenate([[missing], levels], dtype=np.int32))

    @classmethod
    def direct(cls, levels: Values, size: int, missing: int) -> "Field":
        """From each row's level: below `size`, or `size` if it is not known, or -1 if it is missing."""
        # Few rows must not pay for many levels.
        if size > 4 * len(levels) and not isinstance(levels, Tensor):
            found, indices = np.unique(levels, return_inverse=True)
            return cls.of(np.where(levels < 0, -1, indices), np.where(found < size, found, -1), missing)
        lookup = np.arange(-1, size + 1, dtype=np.int32)
        lookup[[0, -1]] = missing, -1
        return cls(levels, lookup)

    def levels(self) -> np.ndarray:
        """Each row's level, on the host."""
        return np.roll(self.lookup, -1)[self.indices]

    def unknown_rows(self) -> int:
        return int(count_indices(self.indices, len(self.lookup) - 1)[self.lookup < 0].sum())


def prefixed(prefix: str, texts: pa.Array | np.ndarray | list[str], *last: str) -> pa.Array:
    """Each text behind the prefix, and then any `last` ones as they are."""
    texts = (texts if isinstance(texts, pa.Array) else pa.array(texts)).cast(TEXT)
    names = pc.binary_join_element_wise(pa.scalar(prefix, TEXT), texts, pa.scalar("", TEXT))
    return pa.concat_arrays([names, pa.array(last, TEXT)])
