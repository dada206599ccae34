"""Passes over rows: score a tile, run a stage on it, and scatter the result while it is in cache."""

from typing import NamedTuple

import numpy as np

from torchlin.kernels.cpu.stages import GIVEN, PLANES, SIGNS, SPARE, TERMS, VALUES, run_stage
from torchlin.kernels.cpu.tiles import (
    Rows,
    add_column_sums,
    scatter_levels,
    scatter_numbers,
    score_levels,
    score_tile,
    spread,
    tile_rows,
)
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


def scratch_for(parts: int, width: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """For each thread, a stage's planes, and room for a tile's weights of 1 and squared numbers."""
    tile = tile_rows(width, outputs)
    room = np.empty((parts, tile * (1 + width)), np.float32)
    room[:, :tile] = 1
    return aligned((parts, PLANES, tile * outputs + _SLACK), np.float32), room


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
            signs[i * outputs + targets[i]] = 1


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
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `out` and `sums` what the rows from `first` to `last` give. See `score_tile` for `scale`."""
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
            score_tile(rows, start, size, w, np.float32(scale), values)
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
        scatter_numbers(numbers, at, width, size, values, out)
        scatter_levels(rows, start, size, values, out[width + 1 :])


@Threaded
def sweep(part: int, parts: int, job: tuple) -> None:
    """Each thread adds to a buffer of its own; the first thread's is the result."""
    rows, plan, w, result, buffers, (planes, room), sums = job
    out = result if part == 0 else buffers[part - 1, : len(result)]
    first, last = share(part, parts, len(rows.codes))
    sweep_rows(rows, plan, first, last, w, 1.0, planes[part], room[part], out, sums[part])


@Threaded
def score(part: int, parts: int, job: tuple) -> None:
    """For rows without their numbers, `out` must hold what those add."""
    rows, w, planes, out = job
    values, outputs = planes[part, VALUES], w.shape[1]
    tile, (first, last) = (len(values) - _SLACK) // outputs, share(part, parts, len(rows.codes))
    for start in range(first, last, tile):
        size, scores = min(tile, last - start), out[start * outputs :]
        if rows.width and not len(rows.numbers):
            _copy(scores, values, size * outputs)
            score_levels(rows, start, size, w, np.float32(1), values)
        else:
            score_tile(rows, start, size, w, np.float32(1), values)
        _copy(values, scores, size * outputs)
