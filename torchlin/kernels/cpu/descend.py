"""Many small SGD steps in one compiled call."""

import math

import numpy as np

from torchlin.batch import UNKNOWN
from torchlin.kernels.cpu.primitives import compiled
from torchlin.kernels.cpu.rows import Rows
from torchlin.kernels.cpu.sweep import Plan, scratch_for, sweep_rows
from torchlin.objective import updates
from torchlin.runtime.jit import helper, kernel
from torchlin.runtime.simd import padded

_adagrad_rate = compiled(updates.adagrad_rate)
_clip_factor = compiled(updates.clip_factor)
_shrink = compiled(updates.shrink)


@helper
def _note(codes: np.ndarray, base: int, step: int, seen: np.ndarray, touched: np.ndarray, count: int) -> int:
    """Append to `touched` the features of the codes that this step has not yet met."""
    for code in codes:
        feature = base + code
        if seen[feature] != step:
            seen[feature], touched[count] = step, feature
            count += 1
    return count


@helper
def _fold(w: np.ndarray, scale: float, intercept: int) -> float:
    """Multiply all of `w` but the intercept by `scale`, and return that part's squared norm."""
    square = 0.0
    for feature in range(w.shape[0]):
        if feature != intercept:
            for k in range(w.shape[1]):
                w[feature, k] *= scale
                square += float(w[feature, k]) ** 2
    return square


def scratch_for_descent(width: int, features: int, outputs: int) -> tuple[np.ndarray, ...]:
    gradient, sums = padded((features, outputs)), np.zeros((0, outputs))
    return *scratch_for(1, width, outputs), gradient, np.arange(features), np.full(features, -1), sums


@kernel
def descend(
    rows: Rows,
    plan: Plan,
    w: np.ndarray,
    rule: tuple,
    rates: np.ndarray,
    factors: np.ndarray,
    squares: np.ndarray,
    norms: np.ndarray,
    scratch: tuple,
) -> None:
    """`Backend.descend`. `squares` is empty unless this is Adagrad.

    The penalised weights are held as `scale * w`. L2 decay and projection then change one number, and a
    step costs only the features in its batch. Adagrad, L1 and uneven factors must visit every weight.
    """
    batch_size, mean_weight, l2, l1, clip_norm, radius = rule
    features, outputs = w.shape
    intercept, lazy = rows.width, len(squares) == 0 and l1 == 0
    for feature in range(features):
        lazy &= factors[feature] == 1 or feature == intercept
    planes, room, lines, gradient, touched, seen, sums = scratch
    scale = 1.0
    square = _fold(w, scale, intercept)
    for step in range(len(rates)):
        first, last = step * batch_size, min((step + 1) * batch_size, len(rows.codes))
        sweep_rows(rows, plan, first, last, w, scale, planes[0], room[0], lines[0], gradient, sums)
        gradient[intercept + 1 + UNKNOWN].fill(0)
        count = features
        if lazy:
            count = intercept + 1
            for row in range(first, last):
                count = _note(rows.codes[row], intercept + 1, step, seen, touched, count)
            if len(rows.offsets):
                codes = rows.ragged_codes[rows.offsets[first] : rows.offsets[last]]
                count = _note(codes, intercept + 1, step, seen, touched, count)
        norm = 0.0
        for feature in touched[:count]:
            for k in range(outputs):
                norm += float(gradient[feature, k]) ** 2
        weight = (last - first) * mean_weight
        norms[step] = math.sqrt(norm) / weight
        factor, rate = _clip_factor(norms[step], clip_norm) / weight, rates[step]
        if lazy:
            scale *= 1 - rate * l2
        if scale != 1 and not (lazy and 1e-3 < abs(scale) < 1e3):
            square, scale = _fold(w, scale, intercept), 1.0
        for feature in touched[:count]:
            penalised = feature != intercept
            for k in range(outputs):
                old, derivative, step_size = float(w[feature, k]), factor * gradient[feature, k], rate
                if lazy:
                    new = old - rate * derivative / (scale if penalised else 1.0)
                else:
                    derivative += l2 * old * factors[feature]
                    if len(squares):
                        squares[feature, k] += derivative * derivative
                        step_size = _adagrad_rate(rate, squares[feature, k])
                    new = _shrink(old - step_size * derivative, step_size * l1 * factors[feature])
                w[feature, k], gradient[feature, k] = new, 0
                square += (float(w[feature, k]) ** 2 - old * old) * penalised
        scale *= _clip_factor(abs(scale) * math.sqrt(max(square, 0.0)), radius)
    _fold(w, scale, intercept)
