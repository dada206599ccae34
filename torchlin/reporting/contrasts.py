"""From a linear model's weights to the coefficients that people read.

A level is set against its column's reference, a number is in the input's units, and the intercept is the
score of a row of zeros and reference levels. A feature is a row of `nn.Linear.stacked`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlin.columns import Encoder
from torchlin.model.profile import Profile


class Factor(NamedTuple):
    """Levels of which a row has at most one."""

    features: range
    #: The feature that the others are set against; or else they are against the rows that have no level.
    reference: int | None
    #: Whether every training row has one, so that they can all be shifted against the intercept.
    complete: bool


def factors(encoder: Encoder) -> Iterator[Factor]:
    """None for a model of file format 1, which does not say how common its levels are."""
    first, totals = encoder.numbers + 1, encoder.level_totals
    for column, span in zip(encoder.fields, encoder.spans if len(totals) else (), strict=False):
        weights, level = totals[span.start : span.stop], column.reference_level
        complete = bool(weights.sum() > encoder.total * (1 - 1e-9))
        if level is None or not weights[level]:
            level = int(weights.argmax()) if complete else None
        features = range(first + span.start, first + span.stop)
        yield Factor(features, None if level is None else features[level], complete)


def references(encoder: Encoder, features: np.ndarray) -> np.ndarray:
    """Each feature's reference level, or -1."""
    found = [(span.start, span.stop, level) for span, level, _ in factors(encoder) if level is not None]
    starts, stops, levels = np.array([(0, 0, -1), *found]).T
    owners = np.searchsorted(starts, features, "right") - 1
    return np.where(features < stops[owners], levels[owners], -1)


def contrasts(encoder: Encoder, features: np.ndarray) -> sparse.csr_array:
    """The matrix that turns the stacked weights into these features' coefficients. The intercept is first."""
    (shifts, scales, _), intercept = encoder.scalings(), encoder.numbers
    against = references(encoder, features)
    levels, baseline = np.flatnonzero(against >= 0), np.unique(against[against >= 0])
    entries = [
        (np.append(scales, 1)[features.clip(max=intercept)], np.arange(len(features)), features),
        (-np.ones(len(levels)), levels, against[levels]),
        (-shifts * scales, np.zeros(intercept, int), np.arange(intercept)),
        (np.ones(len(baseline)), np.zeros(len(baseline), int), baseline),
    ]
    values, *places = map(np.concatenate, zip(*entries, strict=True))
    matrix = sparse.csr_array((values, tuple(places)), (len(features), intercept + 2 + encoder.levels))
    matrix.eliminate_zeros()
    return matrix


def units(encoder: Encoder, profile: Profile | None, features: np.ndarray) -> np.ndarray:
    """The increase that each feature's odds ratio is for.

    For a number it is the largest power of ten within its standard deviation, but at least 1 if its values
    are whole. For anything else it is 1.
    """
    if profile is None or not encoder.numbers:
        return np.ones(len(features))
    shifts, scales, peaks = encoder.scalings()
    deviations = np.where(profile.deviations > 0, profile.deviations / scales, 1)
    quantiles = profile.edges[1:].astype(np.float64)
    values, filled = quantiles / scales + shifts, np.abs(quantiles - profile.means) < 1e-4
    whole = (filled | (np.abs(values - values.round()) < 1e-3)).all(0) & (peaks / scales >= 0.499)
    powers = 10 ** np.floor(np.log10(deviations) + 1e-6)
    return np.append(np.where(whole, powers.clip(min=1), powers), 1)[features.clip(max=encoder.numbers)]


def odds_ratios(log_odds: np.ndarray) -> np.ndarray:
    """Finite log-odds give finite ratios."""
    return np.exp(np.where(np.isinf(log_odds), log_odds, log_odds.clip(-700, 700)))
