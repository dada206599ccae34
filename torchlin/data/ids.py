"""Columns that only name or number the rows. The order of rows can give away the labels."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from torchlin.data.categories import Levels
from torchlin.data.inference import first_numbers
from torchlin.data.table import Table
from torchlin.runtime.distributed import ProcessGroup

# Chance alone gives so many texts with no repeat, or so many numbers one apart with no tie, very seldom.
_EVIDENCE = 30
# Ranks compare their smallest values, so many of them.
_COMPARED = 10_000
_PROBED = 32
# What the readers here, and pandas, call a saved index or R's row names.
_INDEX = re.compile(r"unnamed_0|Unnamed: 0(\.\d+)?|__index_level_\d+__")


def saved_index(table: Table) -> set[str]:
    """The columns that were a frame's index."""
    described = table.pandas_index
    return {name for name in table.names if name in described or _INDEX.fullmatch(name)}


def may_be_serial(table: Table, name: str) -> bool:
    """A test of a few rows, which rules out most columns of numbers at almost no cost."""
    cells = [cell for cell in first_numbers(table, name)[:_PROBED].tolist() if not math.isnan(cell)]
    return all(cell.is_integer() for cell in cells) and len(set(cells)) == len(cells)


def ids_among(
    table: Table, columns: Mapping[str, Levels | np.ndarray | None], rows: int, group: ProcessGroup
) -> set[str]:
    """Those where most rows of all ranks have a text of their own, or a serial number in any order or sample.

    A column is None for numbers in memory, which are read only if their first rows leave it open.
    """
    found = {name: _unrepeated(table, name, values) for name, values in columns.items()}
    by_rank = group.all_gather({name: (rows, *own) for name, own in found.items() if own})
    return {name for name in columns if _is_id([theirs.get(name) for theirs in by_rank])}


def _unrepeated(table: Table, name: str, values: Levels | np.ndarray | None) -> tuple[int, np.ndarray] | None:
    if isinstance(values, Levels):
        return _unrepeated_texts(values)
    if values is not None:
        return _unrepeated_integers(values)
    return _unrepeated_integers(table.host_numbers(name)) if may_be_serial(table, name) else None


def _is_id(shares: list[tuple[int, int, np.ndarray] | None]) -> bool:
    if any(share is None for share in shares):
        return False
    all_rows, filled, smallest = zip(*filter(None, shares), strict=True)
    ordered = np.sort(np.concatenate(smallest))
    if 2 * sum(filled) <= sum(all_rows) or (ordered[1:] == ordered[:-1]).any():
        return False
    return bool((sum(filled) if ordered.dtype == object else (np.diff(ordered) == 1).sum()) >= _EVIDENCE)


def _repeats(values: np.ndarray) -> bool:
    return len(np.unique(values)) < len(values)


def _unrepeated_texts(levels: Levels) -> tuple[int, np.ndarray] | None:
    """How many there are and the smallest, unless one repeats."""
    head = levels.codes[:1000]
    if _repeats(head[head >= 0]) or (counts := levels.counts()[1:]).max(initial=0) > 1:
        return None
    texts = levels.texts.filter(counts > 0)
    return len(texts), texts.take(pc.bottom_k_unstable(texts, _COMPARED)).to_numpy(zero_copy_only=False)


def _unrepeated_integers(values: np.ndarray) -> tuple[int, np.ndarray] | None:
    for part in (values[:1000], values):
        present = part[~np.isnan(part)]
        if (present != np.floor(present)).any() or len(ordered := np.unique(present)) < len(present):
            return None
    return len(ordered), ordered[:_COMPARED]
