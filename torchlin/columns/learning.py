"""Fitting columns on the rows of all ranks. Each is fitted by one rank, which sends it to the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from torchlin.columns.base import Column, roles_of
from torchlin.columns.layout import for_each
from torchlin.encoding.sample import Sample, Totals
from torchlin.encoding.shares import Merged, Positions, Share
from torchlin.errors import CellError, InputError
from torchlin.runtime.chunks import chunks_of

type Learn[T] = Callable[[Column, Sample], tuple[Column, T]]


class Learned[T](NamedTuple):
    column: Column
    #: The weight of each of its levels.
    totals: Totals
    result: T


def learn_columns[T](learn: Learn[T], columns: Sequence[Column], sample: Sample) -> list[Learned[T]]:
    """What `learn` makes of each column and the rows of all ranks. Every rank gets the same."""

    def learned(column: Column) -> Learned[T]:
        return _learned(learn, column, sample.for_one_column())

    world = sample.world
    if world.size == 1:
        return for_each(learned, columns, sample.table.rows)
    summed = [column for column in columns if _is_summed(column)]
    others = [column for column in columns if not _is_summed(column)]
    # From a table on disk, a rank holds the rows of one column at a time.
    rounds = chunks_of(len(others), world.size if sample.on_disk else max(len(others), 1))
    try:
        from_sums = iter(world.broadcast_object(list(map(learned, summed))))  # Ranks round differently.
        from_rows = iter([found for some in rounds for found in _by_owners(learn, others[some], sample)])
    except CellError as error:  # Its row is not one of the whole table's.
        raise InputError(f"Column {error.column!r}: {error.problem}") from None
    return [next(from_sums if _is_summed(column) else from_rows) for column in columns]


def _is_summed(column: Column) -> bool:
    return column.learns_from_moments or column.sums_over_ranks


def _learned[T](learn: Learn[T], column: Column, sample: Sample) -> Learned[T]:
    fitted, result = learn(column, sample)
    return Learned(fitted, fitted.level_totals(sample), result)


def _owners(sizes: np.ndarray, ranks: int) -> np.ndarray:
    """A rank for each piece of work: the largest first, each to the rank that has least so far."""
    owners, loads = np.empty(len(sizes), int), np.zeros(ranks)
    for index in np.argsort(-sizes, kind="stable"):
        owners[index] = loads.argmin()
        loads[owners[index]] += sizes[index]
    return owners


def _by_owners[T](learn: Learn[T], columns: Sequence[Column], sample: Sample) -> list[Learned[T]]:
    world, local, ranks = sample.world, sample.for_one_column(), range(sample.world.size)
    shares = for_each(lambda column: Share.of(local, roles_of([column])), columns, local.table.rows)
    owners = _owners(np.sum(world.all_gather([share.size for share in shares]), 0), world.size)
    owned = [np.flatnonzero(owners == rank).tolist() for rank in ranks]
    received = world.all_to_all([{index: shares[index] for index in theirs} for theirs in owned])

    replies: list[dict[int, tuple[Learned[T], Positions] | InputError]] = [{} for _ in ranks]
    for index in owned[world.rank]:
        try:
            merged = Merged([theirs.pop(index) for theirs in received], local)
            found = _learned(learn, columns[index], merged.sample)
            for rank in ranks:
                replies[rank][index] = found, merged.positions_for(rank)
        except InputError as error:
            for reply in replies:
                reply[index] = error

    by_owner, learned = world.all_to_all(replies), []
    for index, owner in enumerate(owners):
        if isinstance(answer := by_owner[owner][index], InputError):
            raise answer
        learned.append(answer[0])
        for name, positions in answer[1].items():
            (cache := local.table.levels(name).learned).clear()
            cache.update(positions)
    return learned
