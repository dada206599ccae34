"""Dual coordinate steps: one row at a time, each as far as its own loss allows.

Dual variables are signed here: each is minus the loss's derivative that it stands for. The weights are the
sum of the rows times those and their `row_costs`, over each feature's penalty factor. The intercept is the
weight of one more feature.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from torchlin.batch import UNKNOWN
from torchlin.kernels.cpu.primitives import compiled, f32, shuffle
from torchlin.kernels.cpu.stages import SIGNS, TERMS, VALUES, run_stage
from torchlin.kernels.cpu.tiles import (
    Rows,
    add_scaled,
    add_to_entries,
    add_to_levels,
    entries_of,
    four_codes,
    prefetch_levels,
    scatter_levels,
    score_levels,
    sum_of_entries,
    sum_of_levels,
)
from torchlin.objective.losses import LOGISTIC, Loss
from torchlin.runtime.jit import Threaded, helper, inlined, kernel, rebound, share
from torchlin.runtime.simd import LANES, add_to, item, load, multiply_add, prefetch, splat, store, total

# Bound to one loss's formulas by `ascent_for` and `losses_for`.
value, next_dual, curvature = LOGISTIC.value, LOGISTIC.next_dual, LOGISTIC.curvature

# More rows than this are out of cache, so neighbours are visited together: up to so many.
_CACHED_ROWS, _LONGEST_RUN = 8192, 16
# Violations are ranked in so many steps of a sixteenth of the margin.
_RANKS = 32
# A row that rests at a bound is left out of a working set, and dropped from one, this far from the margin.
_FAR, _NEAR = 0.1, 0.01
# Sweeps end when one gains this share of their total.
_ENOUGH = 1e-4
# The momentum is a half after so many sweeps, as in FISTA.
_INERTIA = 3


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


class Budget(NamedTuple):
    #: Of sweeps over the working set, but at least so many visits.
    sweeps: int
    visits: int
    #: A working set may take in this many rows, or twice those that it keeps.
    new_rows: int
    seed: int


@inlined
def _take_numbers(design: Design, row: int, coming: int, w: np.ndarray, out: np.ndarray) -> np.float32:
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
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> np.float32:
    result = f32(0)
    for j in range(count):
        result += a[j] * b[j]
    return result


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


@inlined
def _prefetch_row(design: Design, row: int) -> None:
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
        square, (first, last) = _take_numbers(design, row, row + 1, numbers, numbers), entries_of(rows, row)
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
            square += _dot(values, values, last - first)
        design.squares[row] = square


@helper
def _shuffled(rows: np.ndarray, count: int, runs: np.ndarray, order: np.ndarray, state: int) -> int:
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


@helper
def _working_set(ranks: np.ndarray, counts: np.ndarray, new_rows: int, out: np.ndarray) -> int:
    """The rows of rank `_RANKS`, and the highest of the others that have one, ascending. Return how many."""
    counts[:] = 0
    for rank in ranks:
        counts[rank] += 1
    room, least, count = max(new_rows, 2 * counts[_RANKS]), _RANKS - 1, 0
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
        _prefetch_row(design, ahead)
        prefetch(duals, ahead)
        prefetch(moves, ahead)
        prefetch_levels(table, rows, item(order, min(i + 2, count - 1)), 1)
        first, last = entries_of(rows, row)
        score = item(w, width) + sum_of_levels(table, rows.codes, row * columns, (row + 1) * columns)
        score += sum_of_entries(table, rows.ragged_codes, rows.ragged_values, first, last)
        if width:
            score += _take_numbers(design, row, item(order, min(i + 1, count - 1)), w, x)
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
            rank = min(2 + np.int32(min(violation, f32(2)) * f32(16)), _RANKS - 1)
            rank = rank if violation > 0 else np.int32(abs(margin - f32(1)) < _FAR)
            ranks[row] = _RANKS if curvature(old, f32(1)) > 0 else rank
            excess += duals[row] * row_costs[row]
        count = _working_set(ranks, runs[: _RANKS + 1], budget.new_rows, active)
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
            state = _shuffled(active, count, runs, order, state)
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
    """Each output's, times the `row_costs`, from a line of scores for each."""
    design, all_scores, out = job
    start, stop = share(part, parts, len(out))
    for output in range(start, stop):
        scores, label, result = all_scores[output], output + (len(out) == 1), 0.0
        for row in range(len(scores)):
            margin = scores[row] if design.targets[row] == label else -scores[row]
            result += f32(value(margin)) * design.row_costs[row]
        out[output] = result


@cache
def ascent_for(loss: Loss) -> Threaded:
    formulas = {name: compiled(getattr(loss, name)) for name in ("next_dual", "curvature")}
    visit = helper(rebound(_visit, loss.name, **formulas))
    return Threaded(rebound(_ascend, loss.name, visit=visit, **formulas))


@cache
def losses_for(loss: Loss) -> Threaded:
    return Threaded(rebound(_sum_losses, loss.name, value=compiled(loss.value)))


def scratch_for_ascent(parts: int, rows: Rows) -> tuple[np.ndarray, ...]:
    count = len(rows.codes)
    numbers, lists = (
        np.empty((parts, rows.width + 16), f32),
        np.empty((parts, 3, count + _RANKS + 1), np.int32),
    )
    return numbers, lists, np.empty((parts, count), np.int8)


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
    _shuffled(every, count, lists[0, 1], order, state)
    for i in range(count):
        row, own = order[i], design.targets[order[i]]
        _prefetch_row(design, order[min(i + 3, count - 1)])
        old, reach = duals[row], design.row_costs[row] * (design.squares[row] + design.intercept_square)
        _take_numbers(design, row, row, x, x)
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
        factor = _dot(shares, held, outputs) / _dot(shares, values, outputs)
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
