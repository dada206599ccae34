"""Whether probabilities can be taken at their word: the calibration intercept and slope, and O/E."""

import math
from collections.abc import Callable
from operator import itemgetter

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logit

from torchlin.metrics.ranking import ratio

#: From a value for each row to its weighted mean: first on the rows as they are, then on each resample.
type Mean = Callable[[np.ndarray], np.ndarray]

_MOST_STEPS = 100


def calibration(
    events: np.ndarray, log_odds: np.ndarray, weights: np.ndarray | None, mean: Mean
) -> dict[str, np.ndarray]:
    """(1 + resamples,) each; NaN if undefined. A resample's estimate is one step from the rows' own.

    The intercept is calibration-in-the-large: it is fitted with the slope held at 1.
    """
    x, y = log_odds.astype(np.float64), events.astype(np.float64)
    w = np.ones(len(x)) if weights is None else weights.astype(np.float64)
    observed = mean(y)
    intercept = slope = np.full_like(observed, math.nan)
    high, low = x[events & (w > 0)], x[~events & (w > 0)]
    if len(high) and len(low):
        w = w / w.sum()
        intercept = _intercept(x, y, w, mean)
        if high.min() < low.max() and low.min() < high.max():  # If the classes are apart, it is infinite.
            slope = _slope(x, y, w, mean)
    return {
        "calibration_intercept": intercept,
        "calibration_slope": slope,
        "observed_over_expected": ratio(observed, mean(expit(x))),
    }


def _intercept(x: np.ndarray, y: np.ndarray, w: np.ndarray, mean: Mean) -> np.ndarray:
    rate = w @ y
    ends = logit(rate) - x.max() - 1, logit(rate) - x.min() + 1
    shift = brentq(lambda shift: w @ expit(x + shift) - rate, *ends, xtol=1e-10, maxiter=1000)
    p = expit(x + shift)
    steps = ratio(mean(y - p), mean(p * (1 - p)))
    return shift + np.append(0, steps[1:])


def _slope(x: np.ndarray, y: np.ndarray, w: np.ndarray, mean: Mean) -> np.ndarray:
    x = x - (centre := w @ x)
    spread = math.sqrt(w @ np.square(x))
    x /= spread

    def moments(values: np.ndarray, count: int, mean: Mean) -> list[np.ndarray]:
        return [mean(values), *(mean(values := values * x) for _ in range(1, count))]

    def step_from(line: np.ndarray, mean: Mean, curved: bool) -> np.ndarray:
        """Newton's; or if `curved`, Chebyshev's, which gives resampled slopes their skew."""
        p = expit(line[0] + line[1] * x)
        h0, h1, h2 = moments(p * (1 - p), 3, mean)

        def solved(g0: np.ndarray, g1: np.ndarray) -> np.ndarray:
            return ratio(np.array([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0]), h0 * h2 - h1 * h1)

        a, b = step = solved(*moments(y - p, 2, mean))
        if not curved:
            return step
        t = moments(p * (1 - p) * (1 - 2 * p), 4, mean)
        return step - solved(*(a * a * t[i] + 2 * a * b * t[i + 1] + b * b * t[i + 2] for i in (0, 1))) / 2

    def likelihood(line: np.ndarray) -> float:
        return w @ log_expit((2 * y - 1) * (line[0] + line[1] * x))

    starts = np.array([[centre, spread], [logit(w @ y), 0.0]])  # The model as it is, and a constant.
    best, line = max(((likelihood(start), start) for start in starts), key=itemgetter(0))
    for _ in range(_MOST_STEPS):
        step = step_from(line, w.dot, False)
        if not (np.abs(step) > 1e-5 * (1 + np.abs(line))).any():  # This last step squares the error.
            line = line + step
            return (line[1] + np.append(0, step_from(line, mean, True)[1, 1:])) / spread
        while (value := likelihood(line + step)) < best:
            step /= 2
        line, best = line + step, value
    return mean(y) * math.nan
