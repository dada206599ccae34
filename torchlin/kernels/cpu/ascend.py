"""Dual coordinate steps for one output: one row at a time, each as far as its own loss allows."""

from functools import cache
from typing import NamedTuple

import numpy as np

from torchlin.batch import UNKNOWN
from torchlin.kernels.cpu.design import RANKS, Design, prefetch_row, shuffled, take_numbers
from torchlin.kernels.cpu.levels import (
    add_to_entries,
    add_to_levels,
    four_codes,
    prefetch_levels,
    sum_of_entries,
    sum_of_levels,
)
from torchlin.kernels.cpu.primitives import compiled, f32
from torchlin.kernels.cpu.rows import entries_of
from torchlin.objective.losses import LOGISTIC, Loss
from torchlin.runtime.jit import Threaded, helper, inlined, rebound, share
from torchlin.runtime.simd import add_to, item, prefetch

# Bound to one loss's formulas by `ascent_for` and `losses_for`.
value, next_dual, curvature = LOGISTIC.value, LOGISTIC.next_dual, LOGISTIC.curvature

# A row that rests at a bound is left out of a working set, and dropped from one, this far from the margin.
_FAR, _NEAR = 0.1, 0.01
# Sweeps end when one gains this share of their total.
_ENOUGH = 1e-4
# The momentum is a half after so many sweeps, as in FISTA.
_INERTIA = 3


class Budget(NamedTuple):
    #: Of sweeps over the working set, but at least so many visits.
    sweeps: int
    visits: int
    #: A working set may take in this many rows, or twice those that it keeps.
    new_rows: int
    seed: int


@helper
def _add(target: np.ndarray, factor: np.float32, source: np.ndarray, count: int) -> None:
    for j in range(count):
        target[j] += factor * source[j]


@helper
def _add_at_rates(design: Design, row: int, x: np.ndarray, step: np.float32, w: np.ndarray) -> None:
    """Add so much of a row, whose scaled numbers are `x`, to all weights but the intercept."""
    rows, rates, (first, last) = design.rows, design.rates, entries_of(design.rows, row)
    table, by_code, columns = w[rows.width + 1 :], rates[rows.width + 1 :], rows.codes.shape[1]
    for j in range(rows.width):
        w[j] += step * rates[j] * x[j]
    _add_to_codes(table, by_code, rows.codes, x[:0], row * columns, (row + 1) * columns, step)
    _add_to_codes(table, by_code, rows.ragged_codes, rows.ragged_values, first, last, step)


@inlined
def _add_to_codes(
    table: np.ndarray,
    rates: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    at: int,
    last: int,
    step: float,
) -> None:
    """Each entry's value is 1 if there are no `values`."""
    while at + 4 <= last:
        for code in four_codes(codes, at):
            add_to(table, code, step * item(rates, code) * (item(values, at) if len(values) else f32(1)))
            at += 1
    for entry in range(at, last):
        code = item(codes, entry)
        add_to(table, code, step * item(rates, code) * (item(values, entry) if len(values) else f32(1)))


@helper
def _working_set(ranks: np.ndarray, counts: np.ndarray, new_rows: int, out: np.ndarray) -> int:
    """The rows of rank `RANKS`, and the highest of the others that have one, ascending. Return how many."""
    counts[:] = 0
    for rank in ranks:
        counts[rank] += 1
    room, least, count = max(new_rows, 2 * counts[RANKS]), RANKS - 1, 0
    while least > 1 and counts[least] < room:
        room, least = room - counts[least], least - 1
    for row in range(len(ranks)):
        out[count] = row
        room -= ranks[row] == least
        count += (ranks[row] > least) | ((ranks[row] == least) & (room >= 0))
    return count


def _visit(design: Design, order: np.ndarray, label: int, momentum: float, arrays: tuple) -> tuple:
    """Give each row its coordinate step; or with any momentum, that share of its last move.

    Return the sum of the steps, their weighted squares, and a hinge's change in the dual objective.
    """
    (duals, moves, w, x, ranks), rows, count = arrays, design.rows, len(order)
    width, columns, table = rows.width, rows.codes.shape[1], w[rows.width + 1 :]
    excess, gain, rise = 0.0, 0.0, 0.0
    for i in range(count):
        row, ahead = item(order, i), item(order, min(i + 6, count - 1))
        prefetch_row(design, ahead)
        prefetch(duals, ahead)
        prefetch(moves, ahead)
        prefetch_levels(table, rows, item(order, min(i + 2, count - 1)), 1)
        first, last = entries_of(rows, row)
        score = item(w, width) + sum_of_levels(table, rows.codes, row * columns, (row + 1) * columns)
        score += sum_of_entries(table, rows.ragged_codes, rows.ragged_values, first, last)
        if width:
            score += take_numbers(design, row, item(order, min(i + 1, count - 1)), w, x)
        sign, old = f32(1) if item(design.targets, row) == label else f32(-1), abs(item(duals, row))
        reach = item(design.row_costs, row) * (item(design.squares, row) + design.intercept_square)
        if momentum:
            new = min(max(old + f32(momentum) * item(moves, row), f32(0)), design.largest_dual)
            moves[row] = 0
        else:
            new = f32(next_dual(sign * score, old, reach))
        if new == old:
            if abs(sign * score - 1) > _NEAR and not curvature(old, f32(1)) > 0:
                ranks[row] = 0
            continue
        move, slope = new - old, f32(1) - design.dual_curvature * (old + new) / 2 - sign * score
        duals[row], step = sign * new, move * item(design.row_costs, row) * sign
        excess, gain = excess + step, gain + abs(step * move) * reach
        if len(moves):
            add_to(moves, row, move)
            rise += step * sign * (slope - move * reach / 2)
        add_to(w, width, step * design.intercept_square)
        if len(design.rates):
            _add_at_rates(design, row, x, step, w)
            continue
        _add(w, step, x, width)
        add_to_levels(table, rows.codes, row * columns, (row + 1) * columns, step)
        add_to_entries(table, rows.ragged_codes, rows.ragged_values, first, last, step)
        table[UNKNOWN] = 0
    return excess, gain, rise


visit = _visit  # Compiled for one loss by `ascent_for`.


@helper
def _moving(rows: np.ndarray, moves: np.ndarray, duals: np.ndarray, largest: float, out: np.ndarray) -> int:
    """Put in `out` the rows whose last move has room to go on, and return how many. The others stop."""
    count = 0
    for row in rows:
        size, out[count] = abs(duals[row]), row
        moves[row] *= (size > 0) & (size < largest)
        count += moves[row] != 0
    return count


def _ascend(part: int, parts: int, job: tuple) -> None:
    """For each of some outputs: choose a working set from its scores, and sweep it.

    The arrays have a line for each output. `means`, if it has room, gets the mean of the later weights.

    If `moves` has room for each dual variable's last change, Nesterov's momentum joins the sweeps, which
    under a weak penalty leaves about the square root of their number. `streaks` counts those since the dual
    objective last fell. A restart on the gradient's sign misses the noise of the random order, and diverges.
    """
    design, budget, outputs, arrays, (numbers, lists, marks) = job
    all_scores, all_duals, all_moves, streaks, all_w, means, visits = arrays
    targets, row_costs, squares, ranks = design.targets, design.row_costs, design.squares, marks[part]
    active, runs, order = lists[part, 0], lists[part, 1], lists[part, 2]
    for output in outputs[part::parts]:
        scores, duals, w, mean = all_scores[output], all_duals[output], all_w[output], means[output]
        moves, label, excess = all_moves[output], output + (len(all_w) == 1), 0.0
        for row in range(len(targets)):
            margin, old = scores[row] if targets[row] == label else -scores[row], abs(duals[row])
            reach = row_costs[row] * (squares[row] + design.intercept_square)
            violation = abs(next_dual(margin, old, reach) - old) * reach
            rank = min(2 + np.int32(min(violation, f32(2)) * f32(16)), RANKS - 1)
            rank = rank if violation > 0 else np.int32(abs(margin - f32(1)) < _FAR)
            ranks[row] = RANKS if curvature(old, f32(1)) > 0 else rank
            excess += duals[row] * row_costs[row]
        count = _working_set(ranks, runs[: RANKS + 1], budget.new_rows, active)
        most, state = max(budget.sweeps * count, budget.visits), budget.seed + output
        done, counted, weights, gained = 0, 0, 0.0, 0.0
        arguments = duals, moves, w, numbers[part], ranks
        while True:
            momentum, rise = streaks[output] / (streaks[output] + _INERTIA), 0.0
            # The multiplier's update, which the momentum repeats.
            w[design.rows.width] += (1 - momentum) * design.intercept_square * excess
            if momentum:
                moving = _moving(active[:count], moves, duals, design.largest_dual, order)
                steps, _, rise = visit(design, order[:moving], label, momentum, arguments)
                excess, done = excess + steps, done + moving
            elif len(moves):
                for row in active[:count]:
                    moves[row] = 0
            state = shuffled(active, count, runs, order, state)
            steps, gain, risen = visit(design, order[:count], label, 0.0, arguments)
            streaks[output] = (streaks[output] + 1) * (rise + risen > 0)
            excess, done, gained, before, count = excess + steps, done + count, gained + gain, count, 0
            for row in active[:before]:
                active[count] = row
                count += ranks[row] > 0
            ended = done >= most or gain <= _ENOUGH * gained
            if ended or 8 * (done - counted) >= len(w):
                counted, weight = done, (done - counted + 1) * float(done + 1) ** 2
                weights += weight
                for j in range(len(mean)):
                    mean[j] += f32(weight / weights) * (w[j] - mean[j])
            if ended:
                break
        visits[output] = done


def _sum_losses(part: int, parts: int, job: tuple) -> None:
    """Each output's, times the `row_costs`, from a line of scores for each.

    `out` starts at zero, and has a column for each of the `scales` to multiply the scores by. The first is 1.
    Any others are larger, and are for a loss that is zero beyond a margin of 1.
    """
    design, all_scores, scales, out = job
    start, stop = share(part, parts, len(out))
    for output in range(start, stop):
        scores, sums, label, result = all_scores[output], out[output], output + (len(out) == 1), 0.0
        for row in range(len(scores)):
            margin = scores[row] if design.targets[row] == label else -scores[row]
            result += f32(value(margin)) * design.row_costs[row]
        for row in range(len(scores) if len(scales) > 1 else 0):
            margin, cost = (
                scores[row] if design.targets[row] == label else -scores[row],
                design.row_costs[row],
            )
            for k in range(len(scales) if margin < 1 else 0):
                sums[k] += value(margin * scales[k]) * cost
        sums[0] = result


@cache
def ascent_for(loss: Loss) -> Threaded:
    formulas = {name: compiled(getattr(loss, name)) for name in ("next_dual", "curvature")}
    visit = helper(rebound(_visit, loss.name, **formulas))
    return Threaded(rebound(_ascend, loss.name, visit=visit, **formulas))


@cache
def losses_for(loss: Loss) -> Threaded:
    return Threaded(rebound(_sum_losses, loss.name, value=compiled(loss.value)))
