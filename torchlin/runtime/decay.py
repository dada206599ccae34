"""Multiplying down the weight of earlier rows."""

import numpy as np

# Whether a level, a class or a blank has ever been seen is read from its weight, so none may underflow.
_LEAST = 1e-100


def decayed(weights: np.ndarray, decay: float) -> np.ndarray:
    """`weights * decay`. Only what was zero is zero."""
    return weights if decay == 1 else np.sign(weights) * np.maximum(abs(weights) * decay, _LEAST)
