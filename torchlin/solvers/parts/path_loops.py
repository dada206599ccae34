"""Newton's method along a regularisation path, compiled. `NewtonCholesky` explains its steps and stops.

Vectors have a place for every feature. That of unknown levels stays zero.
"""

from typing import NamedTuple

import numpy as np

from torchlin.kernels.cpu.levels import four_codes
from torchlin.kernels.cpu.rows import Rows, entries_of
from torchlin.kernels.cpu.stages import VALUES, run_stage
from torchlin.runtime.jit import helper, inlined, kernel
from torchlin.runtime.simd import address_of, call_address, item

#: The rows that are added to the Hessian at once.
TILE = 128
# In the bits of a float32, a step of this size doubles the number.
_DOUBLING = 1 << 23


def dithered[Bits: (np.ndarray, np.uint32)](bits: Bits, dithers: Bits) -> Bits:
    """Round each float32 to a grid of its own, whose values double: so by a factor of 1.5 at most.

    Most rows' curvatures then stay the same from one point to the next, and yet their errors cancel. Rows
    that were simply left as they were would all lag in the same direction.
    """
    return bits - ((bits + dithers) & (_DOUBLING - 1)) + _DOUBLING // 2


#: Smaller curvatures are raised to this, so that rounding cannot take them below zero.
SMALLEST = 1e-36
_dithered = inlined(dithered)


class Curvatures(NamedTuple):
    """The loss's Hessian, and what renewing it takes."""

    #: Flat (features, features). A pair of features is added on one side of the diagonal only.
    half: np.ndarray
    #: (rows,): what each row counts for in it, and its offset for `dithered`, if there are any.
    counted: np.ndarray
    dithers: np.ndarray
    #: The loss's `hessian_stage`, and its planes, in which a pass leaves the derivatives.
    stage: int
    planes: np.ndarray
    #: Scratch: (rows + 1,) places, and (2, numbers + 1, TILE) values.
    changed: np.ndarray
    tile: np.ndarray


class Rules(NamedTuple):
    #: (points, features) of the L2 term; and (points,) changes in a row's curvature that do not count.
    ridges: np.ndarray
    floors: np.ndarray
    #: Each feature's largest size; or empty, and then only the duality gap is a reason to stop.
    peaks: np.ndarray
    tol: float
    last_step: float
    far: float
    last_far_step: float
    noise: float
    patience: int
    trials: int


@inlined
def _add(half: np.ndarray, at: int, value: float) -> None:
    half[np.uint64(at)] += value


@helper
def _add_levels(rows: Rows, row: int, lead: np.ndarray, place: int, half: np.ndarray, size: int) -> None:
    """The products of a row's levels. `lead[:, place]` is its numbers and a one, times its weight."""
    _, width, codes, _, ragged_codes, ragged_values, _ = rows
    first, table, weight = row * codes.shape[1], width + 1, item(lead, width * TILE + place)
    last, (start, stop) = first + codes.shape[1], entries_of(rows, row)
    for a in range(first, last):
        at, j, b = (table + item(codes, a)) * size, 0, first
        while j + 2 <= table:  # Loops this short lose by the vectorising that `range` would get.
            _add(half, at + j, item(lead, j * TILE + place))
            _add(half, at + j + 1, item(lead, (j + 1) * TILE + place))
            j += 2
        if j < table:
            _add(half, at + j, weight)
        while b + 4 <= a + 1:
            for code in four_codes(codes, b):
                _add(half, at + table + code, weight)
            b += 4
        while b <= a:
            _add(half, at + table + item(codes, b), weight)
            b += 1
    for a in range(start, stop):
        at, value = (table + item(ragged_codes, a)) * size, item(ragged_values, a)
        for j in range(table):
            _add(half, at + j, value * item(lead, j * TILE + place))
        for b in range(first, last):
            _add(half, at + table + item(codes, b), weight * value)
        for b in range(start, a + 1):
            _add(half, at + table + item(ragged_codes, b), weight * value * item(ragged_values, b))


@helper
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@helper
def _renew(rows: Rows, weights: np.ndarray, hessian: Curvatures, size: int, floor: float) -> None:
    half, counted, dithers, stage, planes, changed, tile = hessian
    now, width, found = planes[VALUES], rows.width, 0
    now.fill(1)
    run_stage(stage, planes, len(now), len(now), 1, 1.0, 1.0)
    for i in range(len(dithers)):
        bits = np.float32(max(now[i], np.float32(SMALLEST))).view(np.uint32)
        now[i] = np.uint32(_dithered(bits, dithers[i])).view(np.float32)
    for i in range(len(weights)):
        now[i] *= weights[i]
    for i in range(len(now)):
        changed[np.uint64(found)] = i
        found += abs(now[i] - counted[i]) > floor
    numbers, lead = tile[0], tile[1]
    for start in range(0, found, TILE):
        count = min(TILE, found - start)
        for place in range(count):
            row = item(changed, start + place)
            change = np.float64(now[row]) - np.float64(counted[row])
            counted[row], numbers[width, place], lead[width, place] = now[row], 1.0, change
            for j in range(width):
                numbers[j, place] = number = item(rows.numbers, row * width + j)
                lead[j, place] = number * change
        for place in range(count):
            _add_levels(rows, item(changed, start + place), lead, place, half, size)
        for a in range(width + 1):
            for b in range(a + 1):
                _add(half, a * size + b, _dot(numbers[a], lead[b], count))


@helper
def _solve(factor: np.ndarray, step: np.ndarray) -> float:
    """By Cholesky, in place. Below the matrix are the right-hand side and three rows of zeros.

    Returns half the product of the two sides, or NaN if the matrix is not positive definite.
    """
    size = len(step)
    for j in range(size):
        pivot = factor[j]
        pivot[j] = np.sqrt(pivot[j] - _dot(pivot, pivot, j))
        for i in range(j + 1, size + 1, 4):
            a, b, c, d = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
            of_a, of_b, of_c, of_d = a[j], b[j], c[j], d[j]
            for k in range(j):
                of_a -= a[k] * pivot[k]
                of_b -= b[k] * pivot[k]
                of_c -= c[k] * pivot[k]
                of_d -= d[k] * pivot[k]
            a[j], b[j], c[j], d[j] = of_a / pivot[j], of_b / pivot[j], of_c / pivot[j], of_d / pivot[j]
    side = factor[size]
    predicted = _dot(side, side, size) / 2
    for j in range(size - 1, -1, -1):
        step[j] = value = side[j] / factor[j, j]
        row = factor[j]
        for k in range(j):
            side[k] -= value * row[k]
    return predicted


@helper
def _newton_step(
    half: np.ndarray,
    ridge: np.ndarray,
    gradient: np.ndarray,
    unknown: int,
    factor: np.ndarray,
    step: np.ndarray,
) -> float:
    size = len(step)
    for i in range(size):
        row = factor[i]
        for j in range(i):
            row[j] = item(half, i * size + j) + item(half, j * size + i)
        # Gradients are only as exact as their type, so flatter directions than this would be noise.
        row[i] = item(half, i * size + i) * (1 + 2.0**-23) + ridge[i] + 1e-30
        row[unknown], factor[size, i] = 0, -gradient[i]
    factor[unknown].fill(0)
    factor[unknown, unknown], factor[size, unknown] = 1, 0
    return _solve(factor, step)


@helper
def _penalty(ridge: np.ndarray, w: np.ndarray) -> float:
    total = 0.0
    for j in range(len(w)):
        total += ridge[j] * w[j] * w[j] / 2
    return total


@inlined
def _loss_at(w: np.ndarray, sweep: int, job: tuple) -> float:
    """Make a pass, which leaves the loss's gradient in the job."""
    _, _, weights, gradient, _, _, sums = job
    for j in range(len(w)):
        weights[j, 0], gradient[j, 0] = w[j], 0
    sums[0, 0, 0] = 0
    call_address(sweep, 0, 1, address_of(job))
    return sums[0, 0, 0]


@kernel
def follow_path(
    sweep: int,
    job: tuple,
    hessian: Curvatures,
    rules: Rules,
    vectors: np.ndarray,
    factor: np.ndarray,
    optima: np.ndarray,
    objectives: np.ndarray,
    passes: np.ndarray,
) -> int:
    """Fill in the last three for each point, and return how many points were solved.

    `sweep` is the address of a gradient's loop over `job`. The first of the four `vectors` is the start.
    """
    rows, plan, loss_gradient = job[0], job[1], job[3]
    w, start, gradient, step = vectors[0], vectors[1], vectors[2], vectors[3]
    size, intercept, loss, neglected = len(w), rows.width, _loss_at(w, sweep, job), 0.0
    _renew(rows, plan.weights, hessian, size, neglected)
    for point in range(len(optima)):
        ridge, floor = rules.ridges[point], rules.floors[point]
        while True:
            objective, gap = loss + _penalty(ridge, w), 0.0
            loss_gradient[intercept + 1, 0] = 0
            for j in range(size):
                gradient[j], start[j], optima[point, j] = loss_gradient[j, 0] + ridge[j] * w[j], w[j], w[j]
                gap += (
                    abs(gradient[j]) * (abs(w[j]) + 1) if j == intercept else gradient[j] ** 2 / ridge[j] / 2
                )
            objectives[point] = objective
            if not len(rules.peaks) and objective <= (1 + rules.tol) * (objective - gap):
                break
            if neglected >= 10 * floor:
                _renew(rows, plan.weights, hessian, size, neglected := floor)
            predicted = _newton_step(hessian.half, ridge, gradient, intercept + 1, factor, step)
            if not predicted >= 0 or passes[point] >= rules.patience:
                return point
            share = rules.last_step
            for j in range(len(rules.peaks)):
                share = rules.last_far_step if abs(step[j]) * rules.peaks[j] > rules.far else share
            if len(rules.peaks) and predicted <= share * rules.tol * objective:
                objectives[point] -= predicted
                for j in range(size):
                    optima[point, j] += step[j]
                break
            for trial in range(rules.trials):
                for j in range(size):
                    w[j] = start[j] + 0.5**trial * step[j]
                loss, neglected = _loss_at(w, sweep, job), np.inf
                passes[point] += 1
                if loss + _penalty(ridge, w) < objective * (1 + rules.noise):
                    break
            else:
                return point
    return len(optima)
