"""A line search for the strong Wolfe conditions."""

import numpy as np
import torch
from torch import Tensor

from torchlin.solvers.parts.smoothing import Point, Smoothed

_MOST_TRIALS = 25
# A Newton step in a logistic tail leaves 0.37 of the slope; below that, the search lengthens it.
_FLATNESS = 0.25


def line_search(
    smoothed: Smoothed, start: Point, direction: Tensor, first: float, longest: float = np.inf
) -> tuple[Point, np.ndarray]:
    """A point no worse than `start`, where the slope has mostly gone or the step is the `longest`.

    Each independent problem gets a length of its own, starting from `first`, and these are returned too.
    The point is the one last evaluated.
    """
    dot = smoothed.problem.dot
    initial = dot(start.gradient, direction)
    noise = 4 * torch.finfo(direction.dtype).eps * np.abs(start.values)
    done = ~(initial < 0)
    lengths = np.where(done, 0.0, first)
    # Length, value and slope at each end of the bracket.
    low = np.stack([np.zeros_like(initial), start.values, initial])
    high = np.full_like(low, np.inf)

    def evaluate(lengths: np.ndarray) -> Point:
        return smoothed.evaluate(torch.addcmul(start.w, direction, direction.new_tensor(lengths)))

    for _ in range(_MOST_TRIALS):
        point = evaluate(lengths)
        derivatives = dot(point.gradient, direction)
        finite = np.isfinite(point.values + derivatives)
        falling = finite & (derivatives <= 0)
        done |= (
            finite
            & (np.abs(derivatives) <= -initial * _FLATNESS)
            & (falling | (point.values <= start.values + noise))
        )
        done |= falling & (lengths >= longest)
        if smoothed.problem.loss.nonsmooth:  # An output that is solved has a slope of mere rounding errors.
            done |= finite & (np.abs(point.values - start.values) - initial * lengths <= noise)
        if done.all():
            return point, lengths
        trial = np.stack([lengths, point.values, derivatives])
        low, high = np.where(falling, trial, low), np.where(falling, high, trial)
        lengths = np.where(done, lengths, _next_length(initial, low, high).clip(max=longest))
    lengths = np.where(done, lengths, low[0])
    return evaluate(lengths), lengths


def _next_length(initial: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        width, turn = high[0] - low[0], high[2] - low[2]
        # Where the tangents at the two ends meet, as a share of the bracket. A parabola's meet
        # half way, and then the slope is linear; otherwise they point at a corner.
        meeting = (high[2] - (high[1] - low[1]) / width) / turn
        share = np.where(
            (np.abs(meeting - 0.5) < 0.15) | (np.abs(meeting - 0.5) > 0.5), -low[2] / turn, meeting
        )
        inside = low[0] + width * np.clip(np.nan_to_num(share, nan=0.01), 0.002, 0.98)
        reach = low[0] * initial / np.minimum(initial - low[2], -1e-300)
        beyond = np.clip(reach, 1.5 * low[0], np.maximum(10 * low[0], 1))
    return np.where(np.isfinite(high[0]), inside, beyond)
