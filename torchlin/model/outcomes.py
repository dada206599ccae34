"""The labels and scores of the training rows, in sum: for scorecards, and to tell how later rows differ."""

from typing import NamedTuple

import numpy as np

from torchlin.columns.encoder import Encoder


class Outcomes(NamedTuple):
    """All are sample weights, without any class weights."""

    #: (classes,)
    class_totals: np.ndarray
    #: (numbers + 1 + levels,): the weight of the second class's rows that have each indicator or code. It is
    #: NaN for other numbers and for lists; and empty unless the model could be a scorecard.
    second_class: np.ndarray
    #: (9, outputs) deciles of the scores, before any calibration or correction for sampling, and the
    #: (10, outputs) shares that they cut off. They are of a sample of the last rows that it was trained on.
    score_edges: np.ndarray
    score_shares: np.ndarray
    #: How many rows of equal weight would tell as much as that sample does; 0 if there was none.
    sampled: float


def indicators(encoder: Encoder) -> np.ndarray:
    """(numbers,): whether a feature was only ever 0 or 1. No other between them has such a variance."""
    (shifts, factors, peaks), (means, deviations) = encoder.scalings(), encoder.spreads()
    as_given = (shifts == 0) & (factors == 1) & (peaks <= 1)
    return as_given & (np.abs(np.square(deviations) - means * (1 - means)) <= 1e-6 * means * (1 - means))
