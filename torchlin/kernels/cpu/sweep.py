"""Passes over rows: score a tile, run a stage on it, and scatter the result while it is in cache."""

from typing import NamedTuple

import numpy as np

from torchlin.kernels.cpu.dense import (
    add_lines,
    fill_lines,
    scatter_numbers,
    score_numbers,
    score_one_output,
    suits_lines,
    tile_rows,
)
from torchlin.kernels.cpu.lanes import add_column_sums, spread
from torchlin.kernels.cpu.levels import scatter_levels, score_levels, score_levels_of_one
from torchlin.kernels.cpu.rows import Rows
from torchlin.kernels.cpu.stages import GIVEN, PLANES, SIGNS, SPARE, TERMS, VALUES, run_stage
from torchlin.runtime.jit import Threaded, helper, share
from torchlin.runtime.simd import aligned, item

# Each plane is followed by a cache line, for vectors that run past its end.
_SLACK = 16


class Plan(NamedTuple):
    """What to do with each row. The arrays are flat, and empty where they are not wanted."""

    #: With none, the factors of the second product are `given`, and there is no first.
    stage: int
    sharpness: float
    score_scale: float
    #: How many of the stage's terms to sum.
    terms: int
    #: If 1, take ones for scores and square the numbers, which gives a diagonal.
    squared: int
    #: If 1, the stage is a softmax.
    coupled: int
    #: If 0, there is no second product.
    scatters: int
    targets: np.ndarray
    weights: np.ndarray
    given: np.ndarray
    baseline: np.ndarray
    kept: np.ndarray
    #: For rows without their numbers: what those add to the scores. It gets the second product's factors.
    products: np.ndarray


def scratch_for(parts: int, width: int, outputs: int, by_lines: bool = False) -> tuple[np.ndarray, ...]:
    """For each thread: a stage's planes; room for a tile's weights of 1 and squared numbers; and if they are
    allowed and suit the rows, two lines for each output, of its numbers' weights and of their sums."""
    tile, count = tile_rows(width, outputs), outputs if by_lines and suits_lines(width, outputs) else 0
    room = np.empty((parts, tile * (1 + width)), np.float32)
    room[:, :tile] = 1
    lines = np.zeros((parts, 2, count, width + _SLACK), np.float32)
    return aligned((parts, PLANES, tile * outputs + _SLACK), np.float32), room, lines


@helper
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@helper
def _mark_classes(targets: np.ndarray, size: int, outputs: int, coupled: int, signs: np.ndarray) -> None:
    if outputs == 1:
        for i in range(size):
            signs[i] = 1 if targets[i] == 1 else -1
    elif coupled:
        for i in range(size):
            signs[i] = targets[i]
    else:
        signs.fill(-1)
        for i in range(size):
            if targets[i] < outputs:
                signs[i * outputs + targets[i]] = 1


@helper
def _score_tile(
    rows: Rows, start: int, size: int, w: np.ndarray, scale: np.float32, lines: np.ndarray, planes: np.ndarray
) -> None:
    """`X[start : start + size] @ w`, with all weights but the intercept multiplied by `scale`."""
    numbers, width, out = rows.numbers, rows.width, planes[VALUES]
    if w.shape[1] == 1:
        score_one_output(numbers, start * width, width, size, w, out)
        score_levels_of_one(rows, start, size, w, scale, out)
    else:
        score_numbers(numbers, start * width, width, size, w, scale, lines, planes[SPARE], out)
        score_levels(rows, start, size, w, scale, out)


@helper
def sweep_rows(
    rows: Rows,
    plan: Plan,
    first: int,
    last: int,
    w: np.ndarray,
    scale: float,
    planes: np.ndarray,
    room: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `out` and `sums` what the rows from `first` to `last` give. See `_score_tile` for `scale`."""
    width, outputs = rows.width, out.shape[1]
    tile = (planes.shape[1] - _SLACK) // outputs
    values, signs, spare = planes[VALUES], planes[SIGNS], planes[SPARE]
    ones, squares = room[:tile], room[tile:]
    for start in range(first, last, tile):
        size = min(tile, last - start)
        count, at = size * outputs, start * outputs
        weights = plan.weights[start:] if len(plan.weights) else ones
        if len(plan.given):
            _copy(plan.given[at:], planes[GIVEN if plan.stage else VALUES], count)
        if plan.squared:
            values.fill(1)
        elif plan.stage and len(plan.products):
            _copy(plan.products[at:], values, count)
            score_levels(rows, start, size, w, np.float32(scale), values)
        elif plan.stage:
            _score_tile(rows, start, size, w, np.float32(scale), lines[0], planes)
        if plan.stage:
            _mark_classes(plan.targets[start:], size, outputs, plan.coupled, signs)
            run_stage(plan.stage, planes, planes.shape[1], size, outputs, plan.sharpness, plan.score_scale)
        for term in range(plan.terms):
            add_column_sums(planes[TERMS + term], weights, size, outputs, spare, sums[term])
        if len(plan.baseline):  # It may be what is kept.
            _copy(plan.baseline[at:], spare, count)
        if len(plan.kept):
            _copy(values, plan.kept[at:], count)
        if not plan.scatters:
            continue
        if len(plan.baseline):
            for i in range(count):
                values[i] -= spare[i]
        if len(plan.weights) and outputs == 1:
            for i in range(size):
                values[i] *= weights[i]
        elif len(plan.weights):
            spread(weights, size, outputs, spare)
            for i in range(count):
                values[i] *= spare[i]
        if len(plan.products):
            _copy(values, plan.products[at:], count)
        numbers, at = rows.numbers, start * width
        if plan.squared and len(numbers):
            for i in range(size * width):
                squares[i] = item(numbers, at + i) * item(numbers, at + i)
            numbers, at = squares, 0
        scatter_numbers(numbers, at, width, size, values, lines[1], spare, out)
        scatter_levels(rows, start, size, values, out[width + 1 :])


@Threaded
def sweep(part: int, parts: int, job: tuple) -> None:
    """Each thread adds to a buffer of its own; the first thread's is the result."""
    rows, plan, w, result, buffers, (planes, room, all_lines), sums = job
    out = result if part == 0 else buffers[part - 1, : len(result)]
    first, last = share(part, parts, len(rows.codes))
    lines = all_lines[part]
    fill_lines(w, rows.width, lines[0])
    sweep_rows(rows, plan, first, last, w, 1.0, planes[part], room[part], lines, out, sums[part])
    add_lines(lines[1], rows.width, out)


@Threaded
def score(part: int, parts: int, job: tuple) -> None:
    """For rows without their numbers, `out` must hold what those add."""
    rows, w, (planes, _, lines), out = job
    fill_lines(w, rows.width, lines[part, 0])
    values, outputs = planes[part, VALUES], w.shape[1]
    tile, (first, last) = (len(values) - _SLACK) // outputs, share(part, parts, len(rows.codes))
    for start in range(first, last, tile):
        size, scores = min(tile, last - start), out[start * outputs :]
        if rows.width and not len(rows.numbers):
            _copy(scores, values, size * outputs)
            score_levels(rows, start, size, w, np.float32(1), values)
        else:
            _score_tile(rows, start, size, w, np.float32(1), lines[part, 0], planes[part])
        _copy(values, scores, size * outputs)
