"""From a solved problem to the mixture that stands in for its rows in later updates."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.incremental.groups import LEAST_CURVATURE, Groups, grouped, merged_bands
from torchlin.fitting.settings import FitSettings
from torchlin.kernels import Smoothing
from torchlin.model.row_summary import FEWEST, RowSummary
from torchlin.objective.expected_loss import SHARPNESS
from torchlin.objective.mixture import MOST_DENSE, Mixture, spread_over
from torchlin.objective.prior import on_host
from torchlin.runtime.cuda import HOST
from torchlin.runtime.threads import product
from torchlin.solvers import Problem
from torchlin.solvers.parts.sketch import draw

# After a plain fit the curvature is measured on about this many rows or numbers, which costs little.
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 100_000, 10_000_000
# Groups are measured on so many rows after a plain fit. After an update it is more, and more for each level,
# up to so many cells, which take about 400 MB.
_DRAWS, _UPDATE_DRAWS, _DRAWS_PER_LEVEL, _MOST_CELLS = 2000, 20_000, 20, 1 << 24
# Each class has its own covariance while all take at most this many entries, which are 2.9 MB of the file.
_ENTRIES = 720_000


def summarise_rows(
    settings: FitSettings, encoded: Encoded, features: Features, problem: Problem, w: Tensor
) -> RowSummary:
    """What an update is to know of all the rows so far."""
    encoder, weights, compaction, penalty = (
        encoded.encoder,
        encoded.weights,
        features.compaction,
        problem.penalty,
    )
    mixture_of = _mixture_after_update if settings.incremental else mixture_after_fit
    mixture = mixture_of(problem, w, weights.row_factors)
    if compaction:
        mixture = mixture.embedded(compaction.features(encoder.numbers), encoder.numbers + 2 + encoder.levels)
    at_optimum = settings.solver == "auto" and settings.max_epochs is None and not settings.early_stopping
    gradient = None
    if penalty.nonsmooth or not penalty.uniform or not at_optimum:  # Otherwise it is `-l2 * w`.
        gradient = on_host(problem.backend.gradient(problem.data, w, problem.loss)[0])
        gradient[problem.unknown] = 0
        gradient += problem.prior.loss_gradient(on_host(w)) if problem.prior else 0
        gradient = (gradient * (weights.unit / encoder.total)).astype(np.float32)
        gradient = compaction.expanded(gradient) if compaction else gradient
    return RowSummary(mixture, weights.totals_so_far, weights.factors, penalty.l2 * weights.unit, gradient)


class _Sample(NamedTuple):
    """This rank's sample of the rows."""

    rows: Batch
    #: (rows,): each one's class, the weight that it stands for without the class's factor, and its curvature.
    labels: np.ndarray
    weights: np.ndarray
    curvatures: np.ndarray
    #: Some of the numbers, ascending, and their (rows, columns) values.
    columns: np.ndarray
    numbers: np.ndarray
    #: (entries,): for each level that a row holds, the row, the level's feature and its value.
    owners: np.ndarray
    features: np.ndarray
    values: np.ndarray

    def level_sums(
        self, groups: np.ndarray, count: int, levels: np.ndarray, n_features: int, *terms: np.ndarray
    ) -> list[np.ndarray]:
        """The (count, levels) sums of each of the (entries,) terms, by the rows' groups."""
        size, places = len(levels), np.zeros(n_features, np.int32)
        places[levels] = np.arange(size) - size  # Other features end up in a spare last column.
        cells = groups[self.owners] * (size + 1) + places[self.features] + size
        return [np.bincount(cells, term, count * (size + 1)).reshape(count, -1)[:, :size] for term in terms]


def _sums(groups: np.ndarray, count: int, terms: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(count, columns): each group's sum of its rows' (rows, columns) terms times their shares."""
    return sparse.csc_array((shares, groups, np.arange(len(groups) + 1)), (count, len(groups))) @ terms


def _curvatures(problem: Problem, rows: Batch, w: Tensor) -> Tensor:
    """Each row's, summed over the outputs."""
    derivatives = rows.numbers.new_empty((len(rows), problem.outputs))
    problem.backend.losses(rows, w, problem.loss, Smoothing(SHARPNESS), derivatives)
    return problem.loss.curvature(derivatives.abs_(), SHARPNESS).sum(1)


def _draw(
    problem: Problem, rows: Batch, curvatures: Tensor, count: int, factors: np.ndarray, columns: np.ndarray
) -> _Sample:
    """About `count` rows of all ranks: half by their curvature, and half evenly from the classes."""
    assert rows.targets is not None
    ranks = problem.world.size
    weights = torch.ones_like(curvatures) if rows.weights is None else rows.weights
    scale = len(problem.data) / len(rows)
    if len(rows) * ranks > count:
        totals = problem.class_totals * np.count_nonzero(problem.class_totals) / (scale * ranks)
        evenly = torch.from_numpy(1 / np.maximum(totals, 1e-30)).to(curvatures).index_select(0, rows.targets)
        appeal = (curvatures / (curvatures @ weights).clamp(min=1e-30)).add_(evenly).mul_(count / ranks / 2)
        chosen, weights = draw(weights, appeal, 0.5)
        rows, curvatures = rows[chosen], curvatures[chosen]
    elif rows.weights is not None:
        chosen = weights.nonzero()[:, 0]
        rows, curvatures, weights = rows[chosen], curvatures[chosen], weights[chosen]
    numbers = problem.backend.numbers(rows)
    if len(columns) < problem.intercept:
        numbers = numbers.index_select(1, torch.from_numpy(columns).to(numbers.device))
    host = replace(rows, numbers=numbers).to(HOST)
    assert host.targets is not None
    labels, codes = host.targets.numpy().astype(np.int64), host.codes.numpy().ravel()
    owners = np.arange(len(host), dtype=np.int32).repeat(host.codes.shape[1])
    values = (codes != UNKNOWN).astype(np.float64)
    if bag := host.ragged:
        owners, codes = np.append(owners, bag.owners().int().numpy()), np.append(codes, bag.codes.numpy())
        values = np.append(values, bag.values.numpy())
    by_row = labels, on_host(weights) * scale / factors[labels], on_host(curvatures)
    return _Sample(
        rows, *by_row, columns, on_host(host.numbers), owners, codes + problem.intercept + 1, values
    )


def _grouped(problem: Problem, sample: _Sample, w: Tensor, earlier: Mixture | None) -> Groups:
    scores = on_host(problem.backend.scores(sample.rows, w))
    return grouped(problem, scores, sample.labels, sample.weights, sample.curvatures, earlier)


def _number_moments(sample: _Sample, groups: Groups) -> list[np.ndarray]:
    """This rank's part of the (groups, columns + 1) means of the numbers and intercept, and of squares."""
    count = len(groups.labels)
    ones = np.bincount(groups.owners, groups.shares, count)
    return [
        np.column_stack([_sums(groups.owners, count, terms, groups.shares), ones])
        for terms in (sample.numbers, np.square(sample.numbers))
    ]


def _dense_features(worth: np.ndarray, features: np.ndarray, intercept: int) -> np.ndarray:
    """The intercept, then those of these numbers and levels that have the most worth, if any; ascending."""
    chosen = [np.array([intercept])]
    for kind in (features < intercept, features > intercept):
        some, room = np.flatnonzero(kind & (worth > 0)), MOST_DENSE - sum(map(len, chosen))
        chosen.append(
            features[some if len(some) <= room else some[np.argpartition(-worth[some], room)[:room]]]
        )
    return np.sort(np.concatenate(chosen))


def _covariances(
    problem: Problem, sample: _Sample, groups: Groups, dense: np.ndarray, means: np.ndarray, count: int
) -> np.ndarray:
    """(count, dense, dense), within the groups, whose (groups, dense) means these are."""
    covariances, device = np.zeros((count, len(dense), len(dense))), sample.rows.numbers.device
    weights = groups.shares * groups.curvatures[groups.owners]
    pools = groups.labels if count > 1 else np.zeros_like(groups.labels)
    for pool in np.unique(pools).tolist():
        members, rows = pools == pool, sample.rows
        in_pool = weights * members[groups.owners]
        if 0 < len(chosen := np.flatnonzero(in_pool)) < len(in_pool):
            rows, in_pool = rows[chosen], in_pool[chosen]
        by_row, features = (torch.from_numpy(values).to(device) for values in (in_pool, dense))
        gram = problem.backend.gram(rows, by_row, features, problem.features).cpu().numpy()
        gram -= product(means[members].T * groups.curvatures[members], means[members])
        np.divide(gram, groups.curvatures[members].sum(), out=covariances[pool])
    return covariances


def _without_lone_rows(
    problem: Problem, sample: _Sample, mixture: Mixture, moments: list[np.ndarray]
) -> Mixture:
    """The covariances of a feature that one row holds would be that row, so they go. A common one's stay.

    A row holds a number if it is some way from the mean. `moments` are the groups' means and mean squares.
    """
    dense, count, pools = mixture.dense, len(mixture.covariances), mixture.pools
    numbers, levels = dense[dense < problem.intercept], dense[dense > problem.intercept]
    shares = (pools == np.arange(count)[:, None]) * mixture.weights
    shares /= np.maximum(shares.sum(1, keepdims=True), 1e-300)
    centres, squares = (product(shares, moment[:, : len(numbers)]) for moment in moments)
    owners, values = sample.labels if count > 1 else np.zeros_like(sample.labels), sample.numbers
    values = (
        values if len(numbers) == values.shape[1] else values[:, np.searchsorted(sample.columns, numbers)]
    )
    by_row = owners if count > 1 else slice(None)
    centre, reach = centres[by_row], np.sqrt(abs(squares - centres**2) / 8)[by_row]
    far = (values > centre + reach) | (values < centre - reach)
    held = [
        _sums(owners, count, far, np.ones(len(owners))),
        np.bincount(owners, minlength=count)[:, None],
        *sample.level_sums(owners, count, levels, problem.features, sample.values != 0),
    ]
    holders = mixture.holders + sum(problem.world.all_gather(np.hstack(held)))
    lone = holders < np.minimum(FEWEST, np.bincount(pools, mixture.rows, count)[:, None] / 4)
    pool, place = lone.nonzero()
    variances = mixture.covariances[pool, place, place]
    mixture.covariances[pool, place] = mixture.covariances[pool, :, place] = 0
    mixture.covariances[pool, place, place] = variances
    return replace(mixture, holders=holders * ~lone)


def mixture_after_fit(problem: Problem, w: Tensor, factors: np.ndarray) -> Mixture:
    """At little cost: one covariance, and means for the dense block alone. The weights include `factors`."""
    data, world, intercept = problem.data, problem.world, problem.intercept
    rows = data[: len(data) // max(1, len(data) // _SAMPLE_ROWS, data.numbers.numel() // _SAMPLE_NUMBERS)]
    curvatures = _curvatures(problem, rows, w)
    weighted = replace(rows, weights=curvatures if rows.weights is None else curvatures * rows.weights)
    diagonal = problem.backend.column_squares(weighted, problem.features, curvatures.dtype)[:, 0]
    rest = (diagonal / diagonal[intercept].clamp(min=1e-30)).float().cpu().numpy()
    columns = world.broadcast_object(
        _dense_features(rest[:intercept] + 1e-30, np.arange(intercept), intercept)
    )[:-1]
    sample = _draw(problem, rows, curvatures, _DRAWS, factors, columns)
    features = np.flatnonzero(np.bincount(np.concatenate(world.all_gather(sample.features))) >= FEWEST)
    common = np.append(columns, features[features != problem.unknown])
    dense = world.broadcast_object(_dense_features(rest[common] + 1e-30, common, intercept))
    groups, levels = _grouped(problem, sample, w, None), dense[dense > intercept]
    terms, count = groups.shares[sample.owners] * sample.values, len(groups.labels)
    of_levels = sample.level_sums(
        groups.owners, count, levels, problem.features, terms, terms * sample.values
    )
    moments = [np.hstack(parts) for parts in zip(_number_moments(sample, groups), of_levels, strict=True)]
    moments = list(np.sum(world.all_gather(moments), 0))
    rest[dense] = 0
    means, squares = (spread_over(moment, dense, problem.features) for moment in moments)
    covariances = _covariances(problem, sample, groups, dense, moments[0], 1)
    return _without_lone_rows(
        problem, sample, groups.mixture(means, squares, dense, covariances, rest), moments
    )


def _mixture_after_update(problem: Problem, w: Tensor, factors: np.ndarray) -> Mixture:
    """Of the problem's rows, and of the earlier ones if it has a prior."""
    data, world, intercept, classes = problem.data, problem.world, problem.intercept, len(factors)
    earlier = Mixture.empty(problem.features, problem.outputs)
    if problem.prior:
        expected = problem.prior.expected
        at, earlier = expected.at(on_host(w)), expected.mixture
        curvatures = earlier.weights * (expected.by_output(at.curvatures).sum(1) + LEAST_CURVATURE)
        earlier = replace(earlier, score_variances=at.score_variances, curvatures=curvatures)
    count = _UPDATE_DRAWS + _DRAWS_PER_LEVEL * problem.levels
    count = min(count, max(_MOST_CELLS * len(data) // max(problem.cells(data), 1), _DRAWS))
    sample = _draw(problem, data, _curvatures(problem, data, w), count, factors, np.arange(intercept))
    groups = _grouped(problem, sample, w, earlier)
    places, shape = (groups.owners[sample.owners], sample.features), (len(groups.labels), problem.features)
    terms = groups.shares[sample.owners] * sample.values
    by_rank = [
        spread_over(numbers, np.arange(intercept + 1), shape[1]) + sparse.csr_array((levels, places), shape)
        for numbers, levels in zip(
            _number_moments(sample, groups), (terms, terms * sample.values), strict=True
        )
    ]
    means, squares = (reduce(add, parts) for parts in zip(*world.all_gather(by_rank), strict=True))
    worth = groups.curvatures @ squares + earlier.curvatures @ earlier.squares
    worth += earlier.curvatures @ earlier.rest_shares * earlier.rest
    dense = world.broadcast_object(_dense_features(worth, np.arange(problem.features), intercept))
    pools = classes if classes * (len(dense) ** 2 + classes**2) <= _ENTRIES else 1
    covariances = _covariances(problem, sample, groups, dense, means[:, dense].toarray(), pools)
    both = earlier.with_dense(dense, pools).joined(groups.mixture(means, squares, dense, covariances, None))
    mixture = both.merged(merged_bands(both.labels, both.bands, both.rows), on_host(w), problem.loss.coupled)
    moments = [moment[:, dense].toarray() for moment in (mixture.means, mixture.squares)]
    return _without_lone_rows(problem, sample, mixture, moments)
