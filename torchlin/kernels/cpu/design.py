"""The rows as dual coordinate steps take them, and the order in which they are visited.

Dual variables are signed here: each is minus the loss's derivative that it stands for. The weights are the
sum of the rows times those and their `row_costs`, over each feature's penalty factor. The intercept is the
weight of one more feature.
"""

from typing import NamedTuple

import numpy as np

from torchlin.batch import UNKNOWN
from torchlin.kernels.cpu.primitives import f32, shuffle
from torchlin.kernels.cpu.rows import Rows, entries_of
from torchlin.runtime.jit import Threaded, helper, inlined, share
from torchlin.runtime.simd import LANES, load, multiply_add, prefetch, splat, store, total

# More rows than this are out of cache, so neighbours are visited together: up to so many.
_CACHED_ROWS, _LONGEST_RUN = 8192, 16
#: A row's violation of optimality is ranked in so many steps of a sixteenth of the margin.
RANKS = 32


class Design(NamedTuple):
    """The rows, whose numbers stand for `number * factor + offset`. Those two are `padded`."""

    rows: Rows
    factors: np.ndarray
    offsets: np.ndarray
    #: One over each feature's penalty factor; or empty, if those are all 1. That of unknown levels is 0.
    rates: np.ndarray
    targets: np.ndarray
    #: For each row: its weight times C, and its squared length under the `rates`, without the intercept.
    row_costs: np.ndarray
    squares: np.ndarray
    #: The square of the intercept's feature.
    intercept_square: np.float32
    #: Of either hinge: a dual variable's bound, and how its term of the dual objective curves.
    largest_dual: np.float32
    dual_curvature: np.float32


@inlined
def take_numbers(design: Design, row: int, coming: int, w: np.ndarray, out: np.ndarray) -> np.float32:
    """Put the row's scaled numbers in `out`, and return their product with `w`. Fetch the `coming` row's."""
    numbers, width, sums, j = design.rows.numbers, design.rows.width, splat(0), 0
    while j < width:
        prefetch(numbers, coming * width + j)
        count = width - j
        lanes = load(design.offsets, j, LANES)
        lanes = multiply_add(load(numbers, row * width + j, count), load(design.factors, j, LANES), lanes)
        store(out, j, lanes)
        sums, j = multiply_add(lanes, load(w, j, count), sums), j + LANES
    return total(sums)


@helper
def dot(a: np.ndarray, b: np.ndarray, count: int) -> np.float32:
    result = f32(0)
    for j in range(count):
        result += a[j] * b[j]
    return result


@inlined
def prefetch_row(design: Design, row: int) -> None:
    rows, (first, last) = design.rows, entries_of(design.rows, row)
    for j in range(0, min(rows.width, 64), 16):
        prefetch(rows.numbers, row * rows.width + j)
    for j in range(0, rows.codes.shape[1], 16):
        prefetch(rows.codes, row * rows.codes.shape[1] + j)
    for entry in range(first, min(last, first + 64), 16):
        prefetch(rows.ragged_codes, entry)
        prefetch(rows.ragged_values, entry)
    prefetch(design.targets, row)
    prefetch(design.row_costs, row)
    prefetch(design.squares, row)


@Threaded
def measure_squares(part: int, parts: int, job: tuple) -> None:
    """Fill `Design.squares`."""
    design, scratch = job
    rows, rates, numbers = design.rows, design.rates, scratch[part]
    start, stop = share(part, parts, len(rows.codes))
    for row in range(start, stop):
        square, (first, last) = take_numbers(design, row, row + 1, numbers, numbers), entries_of(rows, row)
        values, by_code = rows.ragged_values[first:], rates[rows.width + 1 :]
        if len(rates):
            square = f32(0)
            for j in range(rows.width):
                square += rates[j] * numbers[j] ** 2
            for code in rows.codes[row]:
                square += by_code[code]
            for entry in range(last - first):
                square += by_code[rows.ragged_codes[first + entry]] * values[entry] ** 2
        else:
            for code in rows.codes[row]:
                square += f32(code != UNKNOWN)
            square += dot(values, values, last - first)
        design.squares[row] = square


@helper
def shuffled(rows: np.ndarray, count: int, runs: np.ndarray, order: np.ndarray, state: int) -> int:
    """Put the first `count` rows into `order`, in runs of neighbours. Return the generator's next state."""
    length, done = min(1 + count // _CACHED_ROWS, _LONGEST_RUN), 0
    n_runs = (count + length - 1) // length
    for run in range(n_runs):
        runs[run] = run * length
    state = shuffle(runs, n_runs, state)
    for start in runs[:n_runs]:
        for place in range(start, min(start + length, count)):
            order[done], done = rows[place], done + 1
    return state


def scratch_for_ascent(parts: int, rows: Rows) -> tuple[np.ndarray, ...]:
    count = len(rows.codes)
    numbers, lists = (
        np.empty((parts, rows.width + 16), f32),
        np.empty((parts, 3, count + RANKS + 1), np.int32),
    )
    return numbers, lists, np.empty((parts, count), np.int8)
