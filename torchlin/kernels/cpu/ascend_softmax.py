"""Dual coordinate steps under softmax: one row at a time, in all its classes."""

import numpy as np

from torchlin.batch import UNKNOWN
from torchlin.kernels.cpu.design import Design, dot, prefetch_row, shuffled, take_numbers
from torchlin.kernels.cpu.lanes import add_scaled
from torchlin.kernels.cpu.levels import (
    scatter_levels,
    score_levels,
)
from torchlin.kernels.cpu.primitives import f32
from torchlin.kernels.cpu.rows import entries_of
from torchlin.kernels.cpu.stages import SIGNS, TERMS, VALUES, run_stage
from torchlin.runtime.jit import helper, kernel


@helper
def _spread_at_rates(design: Design, row: int, x: np.ndarray, steps: np.ndarray, w: np.ndarray) -> None:
    """`_add_at_rates`, with a step for each output."""
    rows, rates, (first, last) = design.rows, design.rates, entries_of(design.rows, row)
    outputs, start = w.shape[1], rows.width + 1
    for j in range(rows.width):
        add_scaled(w, j * outputs, rates[j] * x[j], steps, 0, outputs)
    for code in rows.codes[row]:
        add_scaled(w, (start + code) * outputs, rates[start + code], steps, 0, outputs)
    for entry in range(first, last):
        feature = start + rows.ragged_codes[entry]
        add_scaled(w, feature * outputs, rates[feature] * rows.ragged_values[entry], steps, 0, outputs)


@kernel
def ascend_softmax(
    design: Design, stage: int, duals: np.ndarray, w: np.ndarray, scratch: tuple, state: int
) -> None:
    """Sweep all rows. `duals` is (rows, outputs), and `w` is laid out as usual and `padded`.

    Less its row's class, a dual variable is a probability. Each class's moves toward the model's by a Newton
    step that cannot overshoot, and the model's are rescaled so that the sum stays 1.
    """
    planes, (numbers, lists, _) = scratch
    rows, outputs, x = design.rows, w.shape[1], numbers[0]
    width, count, every, order = rows.width, len(duals), lists[0, 0], lists[0, 2]
    values, held, shares = planes[VALUES], planes[TERMS], planes[TERMS + 1]
    for row in range(count):
        every[row] = row
    shuffled(every, count, lists[0, 1], order, state)
    for i in range(count):
        row, own = order[i], design.targets[order[i]]
        prefetch_row(design, order[min(i + 3, count - 1)])
        old, reach = duals[row], design.row_costs[row] * (design.squares[row] + design.intercept_square)
        take_numbers(design, row, row, x, x)
        values[:outputs] = 0
        score_levels(rows, row, 1, w, f32(1), values)
        for j in range(width):
            add_scaled(values, 0, x[j], w, j * outputs, outputs)
        planes[SIGNS, 0] = own
        run_stage(stage, planes, planes.shape[1], 1, outputs, f32(1), f32(1))
        for k in range(outputs):
            held[k] = -old[k]
        values[own], held[own] = max(values[own] + f32(1), f32(0)), max(held[own] + f32(1), f32(0))
        for k in range(outputs):
            shares[k] = f32(1) / (f32(1) + reach * (values[k] if values[k] > held[k] else held[k]))
        factor = dot(shares, held, outputs) / dot(shares, values, outputs)
        for k in range(outputs):
            values[k] = shares[k] * (held[k] - factor * values[k])
        values[own] = 0
        values[own] = -values[:outputs].sum()
        for k in range(outputs):
            old[k] += values[k]
            values[k] *= design.row_costs[row]
        add_scaled(w, width * outputs, design.intercept_square, values, 0, outputs)
        if len(design.rates):
            _spread_at_rates(design, row, x, values, w)
            continue
        for j in range(width):
            add_scaled(w, j * outputs, x[j], values, 0, outputs)
        scatter_levels(rows, row, 1, values, w[width + 1 :])
        w[width + 1 + UNKNOWN] = 0
