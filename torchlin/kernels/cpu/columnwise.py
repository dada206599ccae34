"""Coordinate descent on a quadratic model of the loss, plus the penalty: one weight at a time."""

import numpy as np

from torchlin.kernels.cpu.levels import four_codes, sum_of_entries
from torchlin.kernels.cpu.primitives import clip, compiled, shuffle
from torchlin.objective.updates import shrink
from torchlin.runtime.jit import Threaded, helper, inlined, kernel
from torchlin.runtime.simd import add_to, item

_shrink = compiled(shrink)
# The model holds only while a weight changes its rows' scores by less than about this.
_REACH = 2.0
# Sweeps end when one gains less than this share of their mean.
_ENOUGH, _MOST_SWEEPS = 0.03, 100
# A zero weight takes part while the loss's derivative is this share of the L1 term's.
_NEAR = 0.8
# A visit to a column takes as long as so many of its entries.
_COLUMN_WORK = 20


@inlined
def _move_rows(
    matrix: tuple, column: int, step: np.float32, curvatures: np.ndarray, derivatives: np.ndarray
) -> None:
    offsets, rows, values = matrix
    entry, last = np.int64(offsets[column]), np.int64(offsets[column + 1])
    while entry + 4 <= last:
        for row in four_codes(rows, entry):
            add_to(derivatives, row, step * item(values, entry) * item(curvatures, row))
            entry += 1
    for at in range(entry, last):
        add_to(derivatives, item(rows, at), step * item(values, at) * item(curvatures, item(rows, at)))


@helper
def _settle_output(
    matrix: tuple, arrays: tuple, penalty: tuple, order: np.ndarray, scratch: np.ndarray, budget: tuple
) -> tuple[float, int]:
    """Sweep the columns in `order`, until a sweep gains little. Return the intercept's move, and the work.

    The intercept follows every step, as if the columns were centred: otherwise it would fight with each
    categorical column.
    """
    (offsets, rows, values), (derivatives, curvatures, w), (most, state) = matrix, arrays, budget
    (ridges, thresholds), total, slope, active, gained, work = penalty, 0.0, 0.0, len(order), 0.0, 0
    for row in range(len(curvatures)):
        total, slope = total + curvatures[row], slope + derivatives[row]
    shift = -slope / total
    for j in order:
        first, second, held = 0.0, 0.0, 0.0
        for entry in range(offsets[j], offsets[j + 1]):
            value, curvature = np.float64(values[entry]), curvatures[rows[entry]]
            first, second, held = first + value * curvature, second + value**2 * curvature, held + curvature
        reach = _REACH * np.sqrt(held / (second + 1e-300))
        scratch[2, j], scratch[3, j] = w[j] - reach, w[j] + reach
        scratch[0, j] = first
        scratch[1, j] = max(second - first * first / total, 1e-10 * second) + ridges[j] + 1e-30
    for sweep in range(_MOST_SWEEPS):
        state, kept, gain = shuffle(order, active, state), 0, 0.0
        for i in range(active):
            j = order[i]
            l2, l1, start, stop = ridges[j], thresholds[j], np.int64(offsets[j]), np.int64(offsets[j + 1])
            gradient, curvature, old = shift * scratch[0, j] + l2 * w[j], scratch[1, j], w[j]
            gradient += sum_of_entries(derivatives, rows, values, start, stop)
            w[j] = clip(_shrink(old - gradient / curvature, l1 / curvature), scratch[2, j], scratch[3, j])
            step, work = np.float64(w[j]) - old, work + _COLUMN_WORK + int(stop - start)
            if step != 0:
                _move_rows(matrix, j, np.float32(step), curvatures, derivatives)
                shift, gain = shift - step * scratch[0, j] / total, gain + curvature * step * step
            # A weight that is held well at zero is left out until the next call.
            if step != 0 or old != 0 or abs(gradient) > _NEAR * l1:
                order[i], order[kept] = order[kept], j
                kept += 1
        active, gained = kept, gained + gain
        if gain * (sweep + 1) <= _ENOUGH * gained or work >= most:
            break
    return shift, work


@Threaded
def settle_columns(part: int, parts: int, job: tuple) -> None:
    """Lower each output's quadratic model.

    The job holds a CSC matrix's offsets, rows and values; the intercept's column; arrays with a line for each
    output, of each row's weighted derivative and curvature, and of each column's gradient and weight; each
    column's L2 and L1 strengths; the most work for an output, in entries, and a seed; scratch; and where to
    put each output's work. Derivatives and weights are changed in place.
    """
    matrix, intercept, (derivatives, curvatures, gradients, all_w), penalty, budget, scratch, work = job
    order, thresholds = scratch[0][part], penalty[1]
    for output in range(part, len(all_w), parts):
        w, gradient, count = all_w[output], gradients[output], 0
        for j in range(len(w)):
            if j != intercept and (w[j] != 0 or abs(gradient[j]) > _NEAR * thresholds[j]):
                order[count], count = j, count + 1
        arrays = derivatives[output], curvatures[output], w
        shift, work[output] = _settle_output(matrix, arrays, penalty, order[:count], scratch[1][part], budget)
        w[intercept] += shift


@kernel
def settle_weights(
    hessian: np.ndarray, gradient: np.ndarray, w: np.ndarray, l1: np.ndarray, most: int
) -> None:
    """The same for a model that is given whole and has no intercept. `gradient` and `w` change in place."""
    gained = 0.0
    for sweep in range(most):
        gain = 0.0
        for j in range(len(w)):
            curvature, old = hessian[j, j], w[j]
            w[j] = _shrink(old - gradient[j] / curvature, l1[j] / curvature)
            step = w[j] - old
            if step != 0:
                gain += curvature * step * step
                for k in range(len(w)):
                    gradient[k] += step * hessian[j, k]
        gained += gain
        if gain * (sweep + 1) <= _ENOUGH / 100 * gained:
            break
