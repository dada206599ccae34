"""A batch, as compiled loops take it."""

from typing import NamedTuple

import numpy as np

from torchlin.runtime.jit import inlined
from torchlin.runtime.simd import item

#: How many cells ahead to prefetch.
AHEAD = 1024


class Rows(NamedTuple):
    """A `Batch` as arrays. Codes are unsigned, which spares a test for negative indices."""

    numbers: np.ndarray  # Flat; or empty, if their products are made elsewhere.
    width: int
    codes: np.ndarray
    offsets: np.ndarray  # Empty where there is no ragged part.
    ragged_codes: np.ndarray
    ragged_values: np.ndarray
    #: The columns of `codes` with too many levels to stay in cache. Their weights are prefetched.
    wide: np.ndarray


@inlined
def entries_of(rows: Rows, row: int) -> tuple[int, int]:
    return (item(rows.offsets, row), item(rows.offsets, row + 1)) if len(rows.offsets) else (0, 0)
