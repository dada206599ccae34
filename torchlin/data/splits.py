"""Choosing validation rows."""

from collections.abc import Iterator

import numpy as np


def folds(
    targets: np.ndarray,
    count: int,
    seed: int,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Training and test masks of up to `count` folds. Each is a `hold_out` of the rows not yet tested.

    With `times` they go back from the latest rows, and train on earlier ones while those are the more.
    """
    left = np.ones(len(targets), bool)
    for remaining in range(count, 0 if times is None else 2, -1):
        keys = (None if each is None else each[left] for each in (groups, times))
        test = np.zeros_like(left)
        test[left] = hold_out(targets[left], 1 / remaining, seed, *keys)
        left = left & ~test
        yield ~test if times is None else left, test


def hold_out(
    targets: np.ndarray,
    fraction: float,
    seed: int,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> np.ndarray:
    """A mask (n,) over about `fraction` of the rows; all False if there are too few to spare any.

    Rows are drawn at random within each class, and every class keeps some rows for training. With `times`,
    the latest rows are taken instead, and equal times stay together. A group is never divided; with `times`
    as well, it counts as being as late as its last row.
    """
    if times is not None and groups is None:
        return _latest(times, fraction)
    if groups is None:
        return _of_each_class(targets, fraction, seed)
    units = np.unique(groups, return_inverse=True)[1]
    order = np.random.default_rng(seed).permutation(units.max() + 1)
    if times is not None:
        # Groups that end together are put in random order, for in a panel they all do.
        ranks = np.argsort(np.lexsort((order, _largest_per_unit(times, units))))
        return _latest(ranks[units], fraction)

    # A group counts toward its rarest class, which is the one most at risk of missing a side.
    rarity = np.argsort(np.argsort(-np.bincount(targets), kind="stable")).astype(np.int16)
    strata = _largest_per_unit(rarity[targets], units)
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.bincount(units)
    held = np.zeros(len(strata), dtype=bool)
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        held[members[: _how_many(sizes[members], fraction)]] = True
    return held[units]


def _of_each_class(targets: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """What groups of one row each would give, in a quarter of the memory."""
    order = np.random.default_rng(seed).permutation(np.arange(len(targets), dtype=np.int32))
    order, held = (
        order[np.argsort(targets[order].astype(np.int16), kind="stable")],
        np.zeros(len(targets), bool),
    )
    for members in np.split(order, np.bincount(targets).cumsum()[:-1]):
        held[members[: max(min(int(fraction * len(members) + 0.5), len(members) - 1), 0)]] = True
    return held


def _largest_per_unit(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    largest = np.full(units.max() + 1, values.min())
    np.maximum.at(largest, units, values)
    return largest


def _latest(times: np.ndarray, fraction: float) -> np.ndarray:
    distinct, sizes = np.unique(times, return_counts=True)
    if len(distinct) == 1:
        return np.zeros(len(times), dtype=bool)
    return times >= distinct[-max(1, _how_many(sizes[::-1], fraction))]


def _how_many(sizes: np.ndarray, fraction: float) -> int:
    """How many of the first units come nearest to `fraction` of the rows, short of taking them all."""
    middles = np.cumsum(sizes) - sizes / 2
    return min(int(np.searchsorted(middles, fraction * sizes.sum(), side="right")), len(sizes) - 1)
