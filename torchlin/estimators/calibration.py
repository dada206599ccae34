"""Turning an SVM's margins into log-odds, on rows that the scoring model did not train on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from torchlin.columns.labelled import Labelled
from torchlin.errors import InputError
from torchlin.stretches import stretches
from torchlin.team import current

_FOLDS = 5
_BLOCK_CELLS = 1 << 18
# A slope and an offset for each class need no more rows than this, so large tables skip the later folds.
_ENOUGH_ROWS, _ENOUGH_OF_A_CLASS = 10_000, 100


class HeldOut(NamedTuple):
    """(rows,) or (rows, classes) scores, with each row's class and weight."""

    scores: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, rows: Labelled) -> "HeldOut":
        weights = np.ones(len(scores)) if rows.weights is None else rows.weights.cpu().numpy()
        return cls(scores, rows.targets.cpu().numpy(), weights)


def require_rows(rows: Labelled, least: int, what: str) -> None:
    counts = np.sum(current().gather(np.bincount(rows.targets.cpu().numpy(), minlength=len(rows.classes))), 0)
    if counts.min() < least:
        raise InputError(
            f"probability=True needs at least {least} {what} of each class, but class "
            f"{rows.classes.tolist()[counts.argmin()]!r} has {counts.min()}."
        )


def out_of_fold(rows: Labelled, seed: int, score: Callable[[Labelled, Labelled], np.ndarray]) -> HeldOut:
    """Stratified folds, each scored by `score(the other rows, the fold)`."""
    require_rows(rows, 2, "training rows")
    targets = rows.targets.cpu().numpy()
    order = np.random.default_rng(seed).permutation(len(targets))
    folds = np.empty(len(targets), np.int8)
    folds[order[np.argsort(targets[order], kind="stable")]] = np.arange(len(targets)) % _FOLDS
    parts = []
    for fold in range(min(_FOLDS, len(targets))):
        held = rows.take(np.flatnonzero(folds == fold))
        parts.append(HeldOut.of(score(rows.take(np.flatnonzero(folds != fold)), held), held))
        counts = np.bincount(targets[folds <= fold], minlength=len(rows.classes))
        if counts.sum() >= _ENOUGH_ROWS and counts.min() >= _ENOUGH_OF_A_CLASS:
            break
    return HeldOut(*map(np.concatenate, zip(*parts, strict=True)))


def calibrate(held_out: HeldOut) -> tuple[float, np.ndarray]:
    """The slope and the (outputs,) offsets that give `slope * scores + offsets` the least log loss."""
    scores, targets, weights = held_out
    binary = scores.ndim == 1
    scores = np.column_stack([np.zeros_like(scores), scores]) if binary else scores
    rows, classes = scores.shape
    weights = weights / weights.sum()
    shares, means = np.bincount(targets, weights, classes), weights @ scores
    spread = np.sqrt(weights @ np.square(scores - means).sum(1)) or 1.0
    scores = (scores - means) / spread
    # As in Platt's method the labels are softened, or separable rows would give an infinite slope.
    # Softening them toward the classes' shares keeps the mean probability at the base rate.
    doubt = 2 / (rows + 2)
    blocks = stretches(rows, _BLOCK_CELLS // classes)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = 0.0, np.zeros_like(point)
        for block in blocks:
            wanted = (1 - doubt) * (targets[block, None] == np.arange(classes)) + doubt * shares
            logs = special.log_softmax(point[0] * scores[block] + point[1:], axis=1)
            slopes = (np.exp(logs) - wanted) * weights[block, None]
            value -= weights[block] @ (wanted * logs).sum(1)
            gradient += np.append((slopes * scores[block]).sum(), slopes.sum(0))
        return value, gradient

    # The slope stays above zero, so that the order of the rows is kept.
    bounds = [(1e-3, None)] + [(None, None)] * classes
    options = {"ftol": 1e-14, "gtol": 1e-10}
    found = optimize.minimize(loss, np.append(1, np.log(shares)), jac=True, bounds=bounds, options=options).x
    slope = found[0] / spread
    offsets = found[1:] - slope * means
    return float(slope), np.diff(offsets) if binary else offsets
