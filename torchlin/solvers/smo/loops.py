"""SMO's compiled loops, for one output.

The variables are signed: `beta = sign * alpha`, between `lower` and `upper`, and they sum to zero. A row's
score is `K @ beta` plus the intercept. The dual objective's gradient is `sign - K @ beta - ridge * beta`,
where `ridge` is zero for the hinge. At the optimum it equals the intercept in every row between its bounds.
"""

from typing import NamedTuple

import numpy as np

from torchlin.runtime.jit import inlined, kernel

# A working set has at most so many rows, and one more.
_INDEX = (1 << 12) - 1
_BARRED = np.float32(-1e30)
# The least curvature along a pair, which is none for equal rows.
_FLAT = 1e-12
# Scaling the scores up by a share of the violation lifts margins that fall just short, and each of those
# costs `C` times its shortfall.
LIFTS = (0.0, 0.1, 0.25, 0.5, 1.0)
#: A variable is between its bounds; at one; or at one and in no violating pair.
FREE, AT_BOUND, SETTLED = 2, 1, 0


class Variables(NamedTuple):
    """Each is (rows,) float64."""

    signs: np.ndarray
    #: `C` times the row's weight.
    costs: np.ndarray
    beta: np.ndarray
    #: `K @ beta`.
    products: np.ndarray


@inlined
def _key(value: float, index: int) -> np.int32:
    """Ordered as the values are, with the index in its last bits. A maximum of integers vectorises."""
    bits = np.float32(value).view(np.int32)
    return np.int32(((bits ^ ((bits >> 31) & 0x7FFFFFFF)) & ~_INDEX) | index)


@kernel
def optimise_pairs(
    matrix: np.ndarray,
    beta: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    gradient: np.ndarray,
    ridge: np.ndarray,
    scratch: np.ndarray,
    enough: float,
    most: int,
) -> int:
    """Update `beta` until no pair violates by over `enough`, or `most` times, and return how many times.

    Pairs are chosen by second-order gain (Fan, Chen and Lin, 2005). `gradient`, `ridge` and the (2, rows)
    `scratch` have the type of `matrix`.
    """
    size, real, least = len(beta), matrix.dtype.type, np.int32(-(2**31))
    rising, falling, best = scratch[0], scratch[1], least
    for t in range(size):
        rising[t] = 0 if beta[t] < upper[t] else _BARRED
        falling[t] = 0 if beta[t] > lower[t] else _BARRED
        best = max(best, _key(gradient[t] + rising[t], t))
    for done in range(most):
        i = best & _INDEX
        of_i, top, own = matrix[i], gradient[i] + rising[i], real(2) + ridge[i]
        best, worst = least, np.int32(0)
        for t in range(size):
            excess = top - gradient[t] + falling[t]
            excess = excess if excess > 0 else real(0)
            curvature = own + ridge[t] - (of_i[t] + of_i[t])
            curvature = curvature if curvature > real(_FLAT) else real(_FLAT)
            worst = max(worst, np.float32(excess).view(np.int32))
            best = max(best, np.int32((np.float32(excess * excess / curvature).view(np.int32) & ~_INDEX) | t))
        if np.int32(worst).view(np.float32) <= enough:
            return done
        j = best & _INDEX
        of_j = matrix[j]
        curvature = max(np.float64(of_i[i]) + of_j[j] - of_i[j] - of_j[i] + ridge[i] + ridge[j], _FLAT)
        rise, fall = upper[i] - beta[i], beta[j] - lower[j]
        step = min((top - gradient[j]) / curvature, rise, fall)
        beta[i] = upper[i] if step == rise else beta[i] + step
        beta[j] = lower[j] if step == fall else beta[j] - step
        for moved in (i, j):
            rising[moved] = 0 if beta[moved] < upper[moved] else _BARRED
            falling[moved] = 0 if beta[moved] > lower[moved] else _BARRED
        gradient[i] -= ridge[i] * step
        gradient[j] += ridge[j] * step
        # Keys keep few digits, so they are measured from a gradient among those of the free rows.
        length, origin, best = real(step), gradient[j], least
        for t in range(size):
            gradient[t] -= length * (of_i[t] - of_j[t])
            best = max(best, _key(gradient[t] - origin + rising[t], t))
    return most


@inlined
def _gradient(variables: Variables, squared: bool, t: int) -> tuple[float, bool, bool]:
    """And whether the variable can rise, and fall."""
    signs, costs, beta, products = variables
    alpha = signs[t] * beta[t]
    grows, shrinks = squared or alpha < costs[t], alpha > 0
    value = signs[t] - products[t] - (beta[t] / (2 * costs[t]) if squared else 0.0)
    return (value, grows, shrinks) if signs[t] > 0 else (value, shrinks, grows)


@kernel
def measure(
    variables: Variables,
    squared: bool,
    rows: np.ndarray,
    square: float,
    noise: float,
    excess: np.ndarray,
    state: np.ndarray,
    gaps: np.ndarray,
) -> tuple[float, float, float, float]:
    """The largest violation of a pair; and an intercept and a scale for the scores, with their duality gap.

    Args:
        rows: those that count. The others are taken to meet the conditions of an optimum.
        square: `beta @ K @ beta`.
        noise: a score may be off by this much either way, which the gap allows for.
        excess: gets each row's gradient less the intercept if its variable can move that way, and else zero.
        state: gets each row's `FREE`, `AT_BOUND` or `SETTLED`.
        gaps: scratch, as long as `LIFTS`.
    """
    signs, costs, beta, products = variables
    top, bottom, total, weight = -np.inf, np.inf, 0.0, 0.0
    for t in rows:
        value, rises, falls = _gradient(variables, squared, t)
        top, bottom = max(top, value if rises else -np.inf), min(bottom, value if falls else np.inf)
        if rises and falls:
            total, weight = total + costs[t] * value, weight + costs[t]
    intercept = total / weight if weight else (top + bottom) / 2
    if not np.isfinite(intercept):  # There is one class, or no row can move.
        intercept = top if np.isfinite(top) else bottom
    violation = max(top - bottom, 0.0)
    for k in range(len(LIFTS)):
        gaps[k] = (LIFTS[k] * (violation + noise)) ** 2 * square / 2
    for place, t in enumerate(rows):
        value, rises, falls = _gradient(variables, squared, t)
        excess[place] = value - intercept if (rises if value > intercept else falls) else 0.0
        can_pair = value >= bottom if rises else value <= top
        state[place] = FREE if rises and falls else AT_BOUND if can_pair else SETTLED
        alpha, margin = signs[t] * beta[t], signs[t] * (products[t] + intercept)
        if alpha == 0 and margin >= 1 + noise:
            continue
        for k in range(len(LIFTS)):
            short = 1 - margin * (1 + LIFTS[k] * (violation + noise))
            low, high = max(short - noise, 0.0), max(short + noise, 0.0)
            if squared:
                gaps[k] += costs[t] * (low * low + high * high) / 2 + alpha * (alpha / (4 * costs[t]) - short)
            else:
                gaps[k] += costs[t] * (low + high) / 2 - alpha * short
    best = 0
    for k in range(len(LIFTS)):
        best = k if gaps[k] < gaps[best] else best
    return violation, intercept, 1 + LIFTS[best] * (violation + noise), max(gaps[best], 0.0)
