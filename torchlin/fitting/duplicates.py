"""Labelled rows with their duplicates merged, so that neither their order nor repeats for weights show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from pandas.util import hash_array
from scipy import sparse

from torchlin.data.categories import Levels, levels_of
from torchlin.data.dataset import Dataset
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.data.vectors import read_vectors
from torchlin.strings.hashing import murmur3

# A table is one of counts if this share of its rarer classes' rows also occur with another label, or if
# its rows are this share of the combinations that its columns' values could make.
_COUNTS_SHARE = 0.1
# In any table a row will come again if it has this share of the weight, and so many times the median.
_COMMON_SHARE, _COMMON_TIMES = 0.02, 20
_MOST_OBSERVATIONS = 1e9


class Distinct(NamedTuple):
    """The distinct pairs of inputs and label, by class and then in a random order."""

    #: One of the rows that each stands for, and for each of those rows its place here.
    rows: np.ndarray
    places: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    #: How many independent observations each is taken to be.
    observations: np.ndarray


def unit_of(weights: np.ndarray) -> float:
    """The weight of one observation: 1, or the mean if that is less, as it is for normalised weights."""
    return min(1.0, float(weights.mean()))


def merged(rows: Dataset, roles: Mapping[str, Role], seed: int, folds: int) -> Distinct:
    """`rows` are on the host, and `roles` are those of the inputs that count.

    In a table of counts, such as one of a few categories, equal rows are separate observations and will come
    again. Among measurements or texts they are copies of one observation, or a survey's weight for it. Only
    a very common row, or one that occurs with several labels, is then enough observations for all `folds`.
    """
    table, targets = rows.table, rows.targets.numpy()
    weights = np.ones(table.rows) if rows.weights is None else rows.weights.numpy()
    inputs = np.full(table.rows, seed, np.uint64)
    for owners, hashes in _entries(table, roles):
        inputs = hash_array(inputs)
        if owners is None:
            inputs += hashes
        else:
            np.add.at(inputs, owners, hashes)
    # The class takes the top 14 bits, so that one sort orders by both.
    keys = targets.astype(np.uint64) << np.uint64(50) | hash_array(inputs) >> np.uint64(14)
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    targets, totals = targets[first], np.bincount(places, weights)
    counts = np.round(totals / unit_of(weights)).clip(1, _MOST_OBSERVATIONS).astype(np.int64)
    if counts.max() > 1:
        _, alike, labels = np.unique(inputs[first], return_inverse=True, return_counts=True)
        mixed, rarer = labels[alike] > 1, targets != np.bincount(targets).argmax()
        if mixed[rarer].mean() < _COUNTS_SHARE and not _is_small(table.take(first), roles):
            common = totals > max(_COMMON_SHARE * totals.sum(), _COMMON_TIMES * np.median(totals))
            counts = np.minimum(counts, np.where(mixed | common, folds, 1))
    # A class must be in two folds, to be in every fit.
    counts[(np.bincount(targets)[targets] == 1) & (counts == 1)] = 2
    return Distinct(first, places, targets, totals, counts)


def _is_small(table: Table, roles: Mapping[str, Role]) -> bool:
    """Whether these distinct rows are much of all that their columns could hold, judged by the entropy."""
    if not {Role.MULTI_VALUED, Role.VECTOR}.isdisjoint(roles.values()):
        return False
    room = np.log(table.rows / _COUNTS_SHARE)
    for _, hashes in _entries(table, roles):
        shares = np.unique(hashes, return_counts=True)[1] / table.rows
        if (room := room + shares @ np.log(shares)) < 0:
            return False
    return True


def _entries(table: Table, roles: Mapping[str, Role]) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
    """For each column a hash of each value; and the rows of these, unless each row has one."""
    if not roles:
        matrix = sparse.coo_array(table.sparse_rows())
        kept = matrix.data != 0
        yield (
            matrix.row[kept],
            hash_array(_of_numbers(matrix.data[kept]) + matrix.col[kept].astype(np.uint64)),
        )
    for name in roles:
        view = table.fresh()
        if roles[name] == Role.VECTOR:
            yield from ((None, _of_numbers(element)) for element in np.asarray(read_vectors(view, name)).T)
        elif view.role(name) == Role.NUMERIC:
            yield None, _of_numbers(np.asarray(view.numbers(name)))
        elif view.role(name) in (Role.MULTI_VALUED, Role.VECTOR):
            cells = view.arrow(name)
            lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
            yield np.repeat(np.arange(view.rows), lengths), _of_levels(levels_of(cells.flatten()))
        else:
            yield None, _of_levels(view.levels(name))


def _of_numbers(values: np.ndarray) -> np.ndarray:
    """Adding zero turns -0 into 0."""
    return hash_array(np.where(values == values, values.astype(np.float64) + 0.0, np.nan))


def _of_levels(levels: Levels) -> np.ndarray:
    return hash_array(np.append(murmur3(levels.texts).astype(np.int64), -1))[levels.indices]
