"""Weighted statistics of numeric columns, in one pass and in float64."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torchlin.data.strided import Values, adjacent, describe, is_nan, read_tile
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.decay import decayed
from torchlin.runtime.jit import FEW_CELLS, Threaded, helper, share, thread_count
from torchlin.runtime.simd import aligned

# Sums are kept for this many cells side by side, as many rows as fit, so that the loop over them
# is long enough to vectorise however few the columns are. Not 512: arrays 4 KB apart collide in cache.
_CELLS = 440
_TILE_BLOCKS, _TOGETHER = 16, 4
_PIVOT, _FIRST, _SECOND, _ABSENT, _LOW, _HIGH = range(6)
# Under decay the deviation keeps this share of the range, or old values would be scaled beyond float32.
_LEAST_DEVIATION = 1e-6


class Moments(NamedTuple):
    """Of a column's values that are not missing. Where there are none, the numbers are zero."""

    mean: float
    variance: float
    low: float
    high: float
    #: The weight of the rows where it is missing, and of the others.
    absent: float
    weight: float

    @classmethod
    def merged(cls, parts: Sequence["Moments"]) -> "Moments":
        """Those of all the parts' rows together."""
        filled = [part for part in parts if part.weight > 0] or parts[:1]
        means, variances, lows, highs, _, weights = np.array(filled).T
        shares = weights / (weights.sum() or 1)
        with np.errstate(all="ignore"):
            mean = means[0] + shares @ (means - means[0])
            figures = (mean, shares @ (variances + (means - mean) ** 2), lows.min(), highs.max())
        return cls(*map(float, (*figures, sum(part.absent for part in parts), weights.sum())))

    def decayed(self, decay: float) -> "Moments":
        absent, weight = decayed(np.array([self.absent, self.weight]), decay).tolist()
        return self._replace(variance=max(self.variance, self._least_variance), absent=absent, weight=weight)

    @property
    def _least_variance(self) -> float:
        return (least := _LEAST_DEVIATION * (self.high - self.low)) * least

    @property
    def has_two_values(self) -> bool:
        """Or fewer. Only they reach this variance."""
        most = (self.mean - self.low) * (self.high - self.mean)
        return math.isclose(self.variance, most, rel_tol=1e-7, abs_tol=2 * self._least_variance)


@helper
def _add(values: np.ndarray, weights: np.ndarray | None, used: int, sums: np.ndarray) -> None:
    """Several blocks of `used` cells at once, so that the sums stay in registers."""
    for i in range(used):
        pivot, low, high = sums[_PIVOT * _CELLS + i], sums[_LOW * _CELLS + i], sums[_HIGH * _CELLS + i]
        first, second, absent = 0.0, 0.0, 0.0
        for block in range(_TOGETHER):
            at = np.uint64(block * used + i)
            value, weight = values[at], 1.0 if weights is None else weights[at]
            offset = value - pivot if value == value else 0.0
            first, second = first + weight * offset, second + weight * offset * offset
            absent += 0.0 if value == value else weight
            low, high = value if value < low else low, value if value > high else high
        sums[_FIRST * _CELLS + i] += first
        sums[_SECOND * _CELLS + i] += second
        sums[_ABSENT * _CELLS + i] += absent
        sums[_LOW * _CELLS + i], sums[_HIGH * _CELLS + i] = low, high


@Threaded
def _accumulate(part: int, parts: int, job: tuple) -> None:
    columns, weights, rows, scratch, results = job
    sums, width, by_row = results[part], len(columns), adjacent(columns)
    block = _CELLS // width
    used, group = block * width, block * _TOGETHER
    tile, spread = scratch[part, _TOGETHER * _CELLS :], scratch[part, : _TOGETHER * _CELLS]
    first, last = share(part, parts, rows)
    step = group if by_row else block * _TILE_BLOCKS
    for start in range(first, last, step):
        size = min(step, last - start)
        read_tile(columns, by_row, start, size, tile)
        for row in range(0, size, group):
            count, values = min(group, size - row), tile[row * width :]
            if count == group and not len(weights):
                _add(values, None, used, sums)
                continue
            values[count * width : group * width].fill(np.nan)
            spread.fill(0)
            for i in range(count):
                spread[i * width : (i + 1) * width].fill(weights[start + row + i] if len(weights) else 1.0)
            _add(values, spread, used, sums)


def _pivots(columns: Sequence[Values]) -> np.ndarray:
    """A value of each column. Sums are taken around it, or timestamps would lose their variance."""
    firsts = [column[0] for column in columns]
    pivots = np.array(torch.stack(firsts).tolist() if isinstance(firsts[0], Tensor) else firsts, np.float64)
    for index in np.flatnonzero(np.isnan(pivots)).tolist():
        column = columns[index]
        pivots[index] = float(column[int((is_nan(column) * 1).argmin())])
    return np.where(np.isfinite(pivots), pivots, 0.0)


@np.errstate(all="ignore")
def _sums_of_few(values: np.ndarray, pivots: np.ndarray, weights: Tensor | None) -> np.ndarray:
    absent, by_row = np.isnan(values), 1.0 if weights is None else weights.numpy()
    offsets = np.where(absent, 0, values - pivots[:, None])
    sums = [(terms * by_row).sum(1) for terms in (offsets, offsets * offsets, absent)]
    return np.array(
        [*sums, np.fmin.reduce(values, 1, initial=np.inf), np.fmax.reduce(values, 1, initial=-np.inf)]
    )


def _sums(columns: Sequence[np.ndarray], pivots: np.ndarray, weights: Tensor | None) -> np.ndarray:
    """(5, columns): the sums of `value - pivot` and its square, the missing weight, the low, the high."""
    if len(columns) * len(columns[0]) <= FEW_CELLS:
        return _sums_of_few(np.array(columns, np.float64), pivots, weights)
    if len(columns) > _CELLS:
        groups = chunks_of(len(columns), _CELLS)
        return np.hstack([_sums(columns[group], pivots[group], weights) for group in groups])
    rows, width = len(columns[0]), len(columns)
    parts, used = thread_count(rows * width), _CELLS // width * width
    sums = aligned((parts, 6, _CELLS))
    sums[:, _PIVOT, :used] = np.tile(pivots, used // width)
    sums[:, _LOW], sums[:, _HIGH] = np.inf, -np.inf
    scratch = aligned((parts, (_TOGETHER + _TILE_BLOCKS) * _CELLS))
    row_weights = np.empty(0) if weights is None else weights.numpy()
    _accumulate(parts, (describe(columns), row_weights, rows, scratch, sums.reshape(parts, -1)))
    sums = sums[..., :used].transpose(1, 0, 2).reshape(6, -1, width)
    with np.errstate(all="ignore"):
        return np.vstack([sums[_FIRST : _ABSENT + 1].sum(1), sums[_LOW].min(0), sums[_HIGH].max(0)])


def moments(columns: Sequence[Values], weights: Tensor | None) -> list[Moments]:
    """The moments of equally long columns. Weights are positive float64, held where the columns are."""
    pivots = _pivots(columns)
    if isinstance(columns[0], Tensor):
        from torchlin.encoding import pack_cuda

        first, second, absent, low, high = pack_cuda.sums(cast(list[Tensor], columns), pivots, weights)
    else:
        first, second, absent, low, high = _sums(cast(list[np.ndarray], columns), pivots, weights)
    with np.errstate(all="ignore"):
        present = (len(columns[0]) if weights is None else float(weights.sum())) - absent
        mean, variance = first / present, np.maximum(second / present - (first / present) ** 2, 0)
    figures = np.where(low > high, 0.0, [mean + pivots, variance, low, high]).tolist()
    return list(map(Moments, *figures, absent.tolist(), np.where(low > high, 0.0, present).tolist()))
