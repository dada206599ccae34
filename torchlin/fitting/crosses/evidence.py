"""The evidence for a cross: its Bayes factor against the model without it.

The weights of a cross's cells have a normal prior of precision `p`. With a cell's sums of the rows' gradients
`G`, of their squares `Q` and of their curvatures `H`, Laplace's method gives the cell a log Bayes factor of

    ((G**2 - f * (Q - H)) / (H + p) - f * log(1 + H / p)) / 2.

Only the interaction counts: `G` is what is left once each level of either side has a weight of its own, and
`f` is the share of the cell's degree of freedom that those leave.

`Q - H` averages zero. It is there so that a row alone in its cell is no evidence, however badly it is fitted.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from queue import SimpleQueue

import numpy as np

from torchlin.fitting.crosses.factors import GRIDS, Factor
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.jit import inlined, kernel, thread_count

# Under a wider prior, a few rare events in one cell would mislead Laplace's method.
_WEAKEST = 1.0
#: Those that are tried.
PRECISIONS = _WEAKEST * 2 ** np.arange(0, 14.5, 0.5)
# Cells are tallied by their curvature, on a logarithmic scale, so that each precision costs little.
_PER_OCTAVE, _LOWEST_OCTAVE, _TALLIES = 4, -8, 128
_CURVATURES = 2 ** ((np.arange(_TALLIES)[:, None] + 0.5) / _PER_OCTAVE + _LOWEST_OCTAVE)
_BY_EXCESS = 0.5 / (_CURVATURES + PRECISIONS)
_BY_COUNT = _CURVATURES * _BY_EXCESS - np.log1p(_CURVATURES / PRECISIONS) / 2
_PAIRS_AT_ONCE = 64
# What is kept of a cell after its two levels. `_G` is without the margins, and `_RAW_G` with them.
_RAW_G, _G, _Q, _H, _FREEDOM = range(2, 7)

#: A hash table, its slots in use, their cells, and sums for each level.
type _Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inlined
def _add(table: np.ndarray, used: np.ndarray, count: int, key: int, g: float, q: float, h: float) -> int:
    """To a hash table whose rows are a key plus 1 and three sums. Returns how many are in use."""
    mask = len(table) - 1
    slot = np.uint64((key + (key >> 11) * 0x9E3779B1) & mask)  # Small keys stay side by side.
    while table[slot, 0] != key + 1:
        if table[slot, 0]:
            slot = np.uint64((np.int64(slot) + 1) & mask)
        else:
            table[slot, 0], used[count] = key + 1, slot
            count += 1
    table[slot, 1] += g
    table[slot, 2] += q
    table[slot, 3] += h
    return count


@inlined
def _remove_margin(cells: np.ndarray, side: int, sums: np.ndarray) -> None:
    """Fit a weight for each level of one side, and take it out of the cells' gradients and freedom."""
    for cell in cells:
        level = int(cell[side])
        sums[level, 0] += cell[_G]
        sums[level, 1] += cell[_H]
    for cell in cells:
        level = int(cell[side])
        leverage = cell[_H] / (sums[level, 1] + _WEAKEST)
        cell[_G] -= leverage * sums[level, 0]
        cell[_FREEDOM] *= 1 - leverage
    for cell in cells:
        sums[int(cell[side]), 0] = sums[int(cell[side]), 1] = 0


@kernel
def _tally(
    pairs: np.ndarray,
    codes: np.ndarray,
    sizes: np.ndarray,
    coarser: np.ndarray,
    derivatives: np.ndarray,
    scratch: _Scratch,
    out: np.ndarray,
) -> None:
    """Add to `out[pair, grid]` its cells' sums of `G**2 - f * Q` and of `f`, by their curvature."""
    table, used, cells, margins = scratch
    for pair in range(len(pairs)):
        a, b, count = pairs[pair, 0], pairs[pair, 1], 0
        first, second, width = codes[a], codes[b], sizes[b, 0]
        for row in range(derivatives.shape[1]):
            g, q, h = derivatives[0, row], derivatives[1, row], derivatives[2, row]
            count = _add(table, used, count, first[row] * width + second[row], g, q, h)
        for grid in range(sizes.shape[1]):
            if grid:
                a_merges, b_merges = sizes[a, grid] < sizes[a, grid - 1], sizes[b, grid] < sizes[b, grid - 1]
                if not (a_merges or b_merges):
                    continue
                finer, count = cells[:count], 0
                for cell in finer:
                    i = coarser[a, grid - 1, int(cell[0])] if a_merges else int(cell[0])
                    j = coarser[b, grid - 1, int(cell[1])] if b_merges else int(cell[1])
                    count = _add(table, used, count, i * sizes[b, grid] + j, cell[_RAW_G], cell[_Q], cell[_H])
            for at in range(count):
                cell, sums = cells[at], table[used[at]]
                cell[0], cell[1] = divmod(int(sums[0]) - 1, sizes[b, grid])
                cell[_RAW_G] = cell[_G] = sums[1]
                cell[_Q], cell[_H], cell[_FREEDOM] = sums[2], sums[3], 1
                sums[0] = sums[1] = sums[2] = sums[3] = 0
            for side in range(2 if b >= 0 else 0):
                _remove_margin(cells[:count], side, margins)
            for cell in cells[:count]:
                octaves = math.log2(cell[_H] + 1e-30) - _LOWEST_OCTAVE
                at = min(max(int(octaves * _PER_OCTAVE), 0), _TALLIES - 1)
                out[pair, grid, 0, at] += cell[_G] ** 2 - cell[_FREEDOM] * cell[_Q]
                out[pair, grid, 1, at] += cell[_FREEDOM]


def evidence_of_cells(cells: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
    """For each of `PRECISIONS`, the log Bayes factor of one column, whose levels from 0 are `cells`."""
    logs, cells = np.zeros(len(PRECISIONS)), cells.astype(np.intp)
    for output in derivatives:
        g, q, h = (np.bincount(cells, part)[:, None] for part in output)
        logs += ((g**2 - (q - h)) / (h + PRECISIONS) - np.log1p(h / PRECISIONS)).sum(0) / 2
    return logs / min(len(derivatives), 2)


class Evidence:
    """Weighs pairs of these factors. The index -1 is a constant, whose pairs are the main effects."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        self._codes = np.stack([*(factor.codes for factor in factors), np.zeros_like(factors[0].codes)])
        self._sizes = np.ones((len(self._codes), len(GRIDS)), np.int64)
        self._sizes[:-1] = [[levels[-1] + 1 for levels in factor.levels] for factor in factors]
        ladders = np.flatnonzero(np.ptp(self._sizes, axis=1))
        self._coarser = np.zeros((*self._sizes.shape, self._sizes[ladders].max(initial=0)), np.int64)
        for at in ladders.tolist():
            for grid, (fine, coarse) in enumerate(pairwise(factors[at].levels)):
                self._coarser[at, grid, fine] = coarse
        self._spare = SimpleQueue[_Scratch]()
        rows = self._codes.shape[1]
        self._threads = thread_count(rows * len(factors) ** 2 // 20)
        for _ in range(self._threads):
            table = np.zeros((max(2 ** (2 * rows).bit_length(), 2**11), 4))
            self._spare.put(
                (table, np.empty(rows, np.int64), np.empty((rows, 7)), np.zeros((self._sizes.max(), 2)))
            )

    def of(self, pairs: np.ndarray, derivatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(pairs, grids): the log Bayes factor over all `PRECISIONS`, and the likeliest of these.

        It is -inf where a grid is the same as the one before.

        Args:
            derivatives: (outputs, 3, rows): gradients, their squares and curvatures, of the first rows.
        """

        def weigh(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
            tallies, scratch = np.zeros((len(pairs[chunk]), len(GRIDS), 2, _TALLIES)), self._spare.get()
            for output in derivatives:
                _tally(pairs[chunk], self._codes, self._sizes, self._coarser, output, scratch, tallies)
            self._spare.put(scratch)
            logs = tallies[:, :, 0] @ _BY_EXCESS + tallies[:, :, 1] @ _BY_COUNT
            # Two classes that compete for the same rows would count their evidence twice.
            logs /= min(len(derivatives), 2)
            best = logs.max(2)
            mean = best + np.log(np.exp(logs - best[..., None]).mean(2))
            return np.where(tallies[:, :, 1].any(2), mean, -np.inf), PRECISIONS[logs.argmax(2)]

        chunks = chunks_of(len(pairs), min(_PAIRS_AT_ONCE, -(-len(pairs) // self._threads)))
        if len(chunks) == 1:
            return weigh(chunks[0])
        with ThreadPoolExecutor(self._threads) as pool:
            evidence, precisions = map(np.concatenate, zip(*pool.map(weigh, chunks), strict=True))
        return evidence, precisions
