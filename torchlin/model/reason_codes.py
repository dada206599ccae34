"""Reason codes: the columns that move a row's score most."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from scipy import sparse

from torchlin.errors import InputError

#: Adverse reasons raise the score toward the event, such as a default, and favourable ones lower it.
Direction = Literal["any", "adverse", "favourable"]


def check_reasons(count: object, direction: Direction) -> None:
    if not (isinstance(count, int | np.integer) and 1 <= count <= 100):
        raise InputError(f"The number of reasons must be from 1 to 100, not {count!r}.")
    if direction not in get_args(Direction):
        raise InputError(f"direction must be one of {list(get_args(Direction))}, not {direction!r}.")


def _strength(values: np.ndarray, direction: Direction) -> np.ndarray:
    return np.abs(values) if direction == "any" else values if direction == "adverse" else -values


def strongest(
    names: Sequence[str], values: np.ndarray | sparse.csr_array, count: int, direction: Direction
) -> dict[str, pa.Array]:
    """`reason_1`, `contribution_1` and so on, of (rows, names) contributions. Of equals, the first wins.

    They are null once a row has no more reasons in that direction.
    """
    places, found = np.zeros((values.shape[0], count), int), np.zeros((values.shape[0], count), values.dtype)
    if isinstance(values, sparse.csr_array):
        rows = np.repeat(np.arange(len(places)), np.diff(values.indptr))
        order = np.lexsort((-_strength(values.data, direction), rows))
        ranks = np.arange(len(rows)) - values.indptr[rows]
        at, order = (rows[ranks < count], ranks[ranks < count]), order[ranks < count]
        places[at], found[at] = values.indices[order], values.data[order]
    else:
        best = np.argsort(-_strength(values, direction), 1, kind="stable")[:, :count]
        places[:, : best.shape[1]], found[:, : best.shape[1]] = best, np.take_along_axis(values, best, 1)
    columns, texts = {}, pa.array(names, pa.string())
    for rank, (place, size) in enumerate(zip(places.T, found.T, strict=True), 1):
        absent = _strength(size, direction) <= 0
        columns[f"reason_{rank}"] = texts.take(pa.array(place, mask=absent))
        columns[f"contribution_{rank}"] = pa.array(size, mask=absent)
    return columns
