"""Turning an SVM's margins into log-odds, on rows that the scoring model did not train on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import optimize, special

from torchlin.data.dataset import Dataset
from torchlin.errors import InputError
from torchlin.fitting.duplicates import merged, unit_of
from torchlin.fitting.kernel.approximate import APPROXIMATE_TOL
from torchlin.fitting.settings import FitSettings
from torchlin.metrics.scored import ScoredRows
from torchlin.model.fitted import Model
from torchlin.nn import SupportVectors
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.distributed import current_group

_FOLDS = 5
_BLOCK_CELLS = 1 << 18
# A slope and an offset for each class need no more rows than this, so large tables skip the later folds.
_ENOUGH_ROWS, _ENOUGH_OF_A_CLASS = 10_000, 100
# What scores without information keep of their margins. It is above zero, so that the rows keep their order.
_LEAST_SLOPE = 1e-3
# The most that the rounding of a float32 score may move its log-odds.
_ROUNDING = 0.01

type Fit = Callable[[FitSettings, Dataset], Model]


def check_calibration_rows(rows: Dataset, validation: Dataset | None) -> None:
    """A row of weight 2 counts twice, and a light one once."""
    world = current_group()
    if validation is None and world.size > 1:
        raise InputError("On several ranks, probability=True needs validation rows.")
    if validation is None and not (rows.groups is None and rows.times is None):
        raise InputError("With groups or times, probability=True needs validation rows.")
    rows, least, what = (
        (rows, 2, "training rows") if validation is None else (validation, 1, "validation row")
    )
    weights = _weights(rows)
    repeats = np.maximum(np.floor(weights / unit_of(weights)), 1)
    counts = np.sum(world.all_gather(np.bincount(rows.targets.cpu().numpy(), repeats, len(rows.classes))), 0)
    if counts.min() < least:
        raise InputError(
            f"probability=True needs at least {least} {what} of each class, but class "
            f"{rows.classes.tolist()[counts.argmin()]!r} has {counts.min():.0f}."
        )


def calibrate(
    settings: FitSettings, model: Model, rows: Dataset, validation: Dataset | None, fit: Fit
) -> None:
    """Rescale the weights of the model, which was trained on `rows`. Without `validation`, `fit` folds."""
    world = current_group()
    if validation is None:
        (slope, offsets), in_sample = map(platt_scaling, _out_of_fold(settings, model, rows, fit))
        # Where the optimum is a constant, each fit has its own noise, so the folds' cannot vouch for
        # the model's. It shows in a slope that the model's own training rows are far from bearing out.
        slope, offsets = in_sample if in_sample[0] < slope / 2 else (slope, offsets)
    else:
        share = ScoredRows.of(
            validation.targets, model.decision_function(validation.table), validation.weights
        )
        slope, offsets = world.broadcast_object(platt_scaling(ScoredRows.concat([share], world)))
    linear = model._linear()
    linear.load_stacked(linear.stacked() * slope)
    linear.bias.detach().add_(torch.from_numpy(offsets))
    model.calibration_ = {"slope": slope, "offsets": offsets.tolist()}


def _weights(rows: Dataset) -> np.ndarray:
    return np.ones(rows.table.rows) if rows.weights is None else rows.weights.cpu().numpy()


def _out_of_fold(
    settings: FitSettings, model: Model, rows: Dataset, fit: Fit
) -> tuple[ScoredRows, ScoredRows]:
    """Stratified folds, each scored by a fit to the other rows.

    The scores stand in for those of the model, which are returned second. Their weights sum to the number of
    observations.
    """
    distinct, weights = merged(rows.on_host(), model.encoder_.roles, settings.seed, _FOLDS), _weights(rows)
    ends, by_class = distinct.observations.cumsum(), np.bincount(distinct.targets, distinct.weights)
    some = np.arange(0, len(ends), -(-len(ends) // _ENOUGH_ROWS))
    sample, parts, final = rows.take(distinct.rows[some]).table, [], model.decision_function
    final_scores, counts = final(sample), np.zeros(len(by_class))
    settings = replace(settings, probability=False, log_dir=None, resume=None, callbacks=None, logger=None)
    if settings.kernel and (feature_map := model._feature_map()):
        settings = replace(
            settings, kernel=settings.kernel.resolved(feature_map.kind, feature_map.n_components)
        )
        if settings.tol is None and isinstance(feature_map, SupportVectors):
            settings = replace(settings, tol=APPROXIMATE_TOL)
    for fold in range(min(_FOLDS, ends[-1])):
        # Observations go to the folds in turn.
        in_fold = np.diff((ends - fold - 1) // _FOLDS, prepend=-1)
        shares, held = in_fold / distinct.observations, np.flatnonzero(in_fold)
        left = distinct.weights * (1 - shares)
        # Equal rows can be fitted as one, unless steps or early stopping go by rows.
        if settings.solver == "auto" and not settings.early_stopping:
            train = _reweighted(rows, np.bincount(distinct.rows, left, len(weights)))
        else:
            train = _reweighted(rows, weights * (1 - shares)[distinct.places])
        # With the same penalty for each row, the margins are on the scale of the final model's.
        score = fit(replace(settings, C=settings.C / (left.sum() / by_class.sum())), train).decision_function
        # Each fit has an intercept of its own, which says nothing about a row.
        shift = np.average(final_scores, 0, distinct.weights[some]) - np.average(score(sample), 0, left[some])
        held = held[np.argsort(distinct.rows[held])]
        table = rows.take(distinct.rows[held]).table
        parts.append(
            (score(table) + shift, final(table), distinct.targets[held], (distinct.weights * shares)[held])
        )
        counts += np.bincount(distinct.targets, in_fold)
        if counts.sum() >= _ENOUGH_ROWS and counts.min() >= _ENOUGH_OF_A_CLASS:
            break
    scores, seen, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    # The folds that were scored need not have the classes' shares of the weight.
    factors = by_class / by_class.sum() * counts.sum() / np.bincount(targets, weights)
    weights = weights * factors[targets]
    return ScoredRows.of(targets, scores, weights), ScoredRows.of(targets, seen, weights)


def _reweighted(rows: Dataset, weights: np.ndarray) -> Dataset:
    kept = np.flatnonzero(weights)
    left = None if (weights[kept] == 1).all() else torch.from_numpy(weights[kept]).to(rows.table.device)
    return replace(rows.take(kept), weights=left)


def platt_scaling(held_out: ScoredRows) -> tuple[float, np.ndarray]:
    """The slope and the (outputs,) offsets that turn scores into log-odds: `slope * scores + offsets`.

    They have the least log loss, if the scores clearly tell the classes apart. Otherwise the slope shrinks,
    down to where every row gets the classes' shares.
    """
    scores, targets = held_out.scores.numpy(), held_out.targets.numpy()
    weights = np.ones(len(held_out)) if held_out.weights is None else held_out.weights.numpy()
    binary, observations = scores.ndim == 1, weights.sum() / unit_of(weights)
    rounding = np.finfo(np.float32).eps * np.average(np.abs(scores), 0, weights).max()
    scores = np.column_stack([np.zeros_like(scores), scores]) if binary else scores
    rows, classes = scores.shape
    weights = weights / weights.sum()
    shares, means = np.bincount(targets, weights, classes), weights @ scores
    spread = np.sqrt(weights @ np.square(scores - means).sum(1)) or 1.0
    scores = (scores - means) / spread
    blocks = chunks_of(rows, _BLOCK_CELLS // classes)

    def loss(point: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        value, gradient = 0.0, np.zeros_like(point)
        for block in blocks:
            wanted = (1 - smoothing) * (targets[block, None] == np.arange(classes)) + smoothing * shares
            logs = special.log_softmax(point[0] * scores[block] + point[1:], axis=1)
            derivatives = (np.exp(logs) - wanted) * weights[block, None]
            value -= weights[block] @ (wanted * logs).sum(1)
            gradient += np.append((derivatives * scores[block]).sum(), derivatives.sum(0))
        return value, gradient

    def best(start: np.ndarray, least: float, most: float) -> np.ndarray:
        # As in Platt's method the labels are smoothed, or separable rows would give an infinite slope.
        # Smoothing them toward the classes' shares keeps the mean probability at the base rate.
        smoothing, options = 2 / (observations + 2), {"ftol": 1e-14, "gtol": 1e-10}
        bounds = [(least, most)] + [(None, None)] * classes
        return optimize.minimize(loss, start, (smoothing,), jac=True, bounds=bounds, options=options).x

    most = _ROUNDING * spread / rounding if rounding else np.inf
    found = best(np.append(min(1, most), np.log(shares)), 0, most)
    # The log of the Bayes factor against a slope of zero, by the Bayesian information criterion.
    evidence = observations * (special.entr(shares).sum() - loss(found, 0)[0]) - np.log(observations) / 2
    kept = max(found[0] * -np.expm1(-max(evidence, 0)), _LEAST_SLOPE * min(spread, 1))
    if kept != found[0]:
        found = best(np.append(kept, np.log(shares)), kept, kept)
    slope = found[0] / spread
    offsets = found[1:] - slope * means
    return float(slope), np.diff(offsets) if binary else offsets
