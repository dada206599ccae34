"""Passes over rows: score a tile, run a stage on it, and scatter the result while it is in cache."""

from typing import Any, NamedTuple

import numpy as np

from torchlin.jit import Threaded, helper, kernel, share
from torchlin.kernels.cpu.stages import GIVEN, PLANES, SIGNS, SPARE, TERMS, VALUES, run_stage
from torchlin.kernels.cpu.tiles import Rows, add_column_sums, scatter_tile, score_tile, tile_rows


class Plan(NamedTuple):
    """What to do with each row. The arrays are flat, and empty where they are not wanted."""

    stage: int
    sharpness: float
    stretch: float
    #: How many of the stage's terms to sum.
    terms: int
    #: If 1, take ones for scores and square the numbers, which gives a diagonal.
    squared: int
    targets: np.ndarray
    weights: np.ndarray
    given: np.ndarray
    baseline: np.ndarray
    kept: np.ndarray


@helper
def scratch_for(width: int, outputs: int) -> np.ndarray:
    return np.zeros((PLANES, tile_rows(width, outputs) * outputs), np.float32)


@helper
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@kernel
def sweep_rows(
    rows: Rows,
    plan: Plan,
    first: int,
    last: int,
    w: np.ndarray,
    scale: float,
    planes: np.ndarray,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `out` and `sums` what the rows from `first` to `last` give. See `score_tile` for `scale`."""
    width, outputs = rows.numbers.shape[1], out.shape[1]
    tile = planes.shape[1] // outputs
    values, signs, spare = planes[VALUES], planes[SIGNS], planes[SPARE]
    ones = np.empty(tile, np.float32)
    ones.fill(1)
    squares = np.empty((tile if plan.squared else 0, width), np.float32)
    for start in range(first, last, tile):
        size = min(tile, last - start)
        count, at = size * outputs, start * outputs
        if plan.squared:
            values.fill(1)
        else:
            score_tile(rows, start, size, w, np.float32(scale), values)
        targets = plan.targets[start:]
        if outputs == 1:
            for i in range(size):
                signs[i] = 1 if targets[i] == 1 else -1
        else:
            signs.fill(-1)
            for i in range(size):
                signs[i * outputs + targets[i]] = 1
        if len(plan.given):
            _copy(plan.given[at:], planes[GIVEN], count)
        run_stage(plan.stage, planes, planes.shape[1], size, outputs, plan.sharpness, plan.stretch)
        weights = plan.weights[start:] if len(plan.weights) else ones
        for term in range(plan.terms):
            add_column_sums(planes[TERMS + term], weights, size, spare, sums[term])
        if len(plan.kept):
            _copy(values, spare, count)
        if len(plan.baseline):
            baseline = plan.baseline[at:]
            for i in range(count):
                values[i] -= baseline[i]
        if len(plan.kept):
            _copy(spare, plan.kept[at:], count)
        if len(plan.weights) and outputs == 1:
            for i in range(size):
                values[i] *= weights[i]
        elif len(plan.weights):
            for i in range(size):
                for k in range(outputs):
                    values[i * outputs + k] *= weights[i]
        source, row = rows, start
        if plan.squared:
            numbers, flat = rows.numbers[start:].reshape(-1), squares.reshape(-1)
            for i in range(size * width):
                flat[i] = numbers[i] * numbers[i]
            source = Rows(
                squares, rows.codes[start:], rows.offsets[start:], rows.ragged_codes, rows.ragged_values
            )
            row = 0
        scatter_tile(source, row, size, values, out)


@Threaded
def sweep(part: int, parts: int, job: Any) -> None:
    """Each thread sums into a buffer of its own; the first thread's is the result."""
    rows, plan, w, result, buffers, sums = job
    out = result if part == 0 else buffers[part - 1]
    out.fill(0)
    first, last = share(part, parts, len(rows.numbers))
    mine = np.zeros(sums.shape[1:])
    sweep_rows(rows, plan, first, last, w, 1.0, scratch_for(rows.numbers.shape[1], out.shape[1]), out, mine)
    for term in range(plan.terms):
        _copy(mine[term], sums[part, term], out.shape[1])


@Threaded
def score(part: int, parts: int, job: Any) -> None:
    rows, w, out = job
    first, last = share(part, parts, len(rows.numbers))
    tile = tile_rows(rows.numbers.shape[1], w.shape[1])
    for start in range(first, last, tile):
        score_tile(rows, start, min(tile, last - start), w, np.float32(1), out[start * w.shape[1] :])
