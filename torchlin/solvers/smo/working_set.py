"""Choosing the variables to optimise next."""

import numpy as np

# A set has an eighth of the rows, within these limits. It then costs less than updating all the scores.
_SHARE, _SMALL_SET, _LARGE_SET = 8, 1024, 2048
# It takes in only as many new rows as it keeps, or this many. Most of the first rows chosen do not end as
# support vectors, and each that moves costs a row of the kernel.
_FEWEST_NEW = 320


def _largest(values: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    return among if len(among) <= count else among[np.argpartition(-values[among], count)[:count]]


def working_set(
    excess: np.ndarray, is_free: np.ndarray, joined: np.ndarray, is_hard: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Free rows to keep, the latest to have `joined` a set first; and the worst violators in each direction.

    `excess` is positive where a variable should rise, and negative where it should fall. If the problem
    `is_hard`, sets undo much of each other's work, so they are as large as can be.
    """
    if is_hard and len(excess) <= _LARGE_SET:
        return np.arange(len(excess)), np.empty(0, int)
    size = _LARGE_SET if is_hard else min(max(len(excess) // _SHARE, _SMALL_SET), _LARGE_SET)
    kept = np.flatnonzero(is_free)
    if len(kept) > size - _FEWEST_NEW:
        kept = _largest(joined, kept, size // 2)
    room, excess = min(size - len(kept), max(len(kept), _FEWEST_NEW)), excess.copy()
    excess[kept] = 0
    rising, falling = np.flatnonzero(excess > 0), np.flatnonzero(excess < 0)
    rising = _largest(excess, rising, max(room // 2, room - len(falling)))
    return kept, np.append(rising, _largest(-excess, falling, room - len(rising)))
