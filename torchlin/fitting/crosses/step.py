"""The step of a fit that adds crosses to its encoder."""

import math
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from torchlin.columns import Categorical, Column, Crossed, Encoder
from torchlin.columns.base import roles_of
from torchlin.data.dataset import Dataset
from torchlin.data.table import Table
from torchlin.encoding.sample import Sample
from torchlin.errors import InputError
from torchlin.fitting.crosses.buckets import absorb_buckets
from torchlin.fitting.crosses.factors import crossable, factors_of
from torchlin.fitting.crosses.residuals import Residuals
from torchlin.fitting.crosses.selection import Choice, choose
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.problem import penalty_of
from torchlin.fitting.rough_fit import RoughFit
from torchlin.fitting.settings import FitSettings
from torchlin.objective.losses import LOGISTIC, LOSSES
from torchlin.runtime.distributed import current_group

# Crosses are chosen on a sample of at most so many rows, and so many rows times columns.
_MOST_ROWS, _MOST_CELLS = 2**18, 2**25
_ROUGH_TOL = 1e-3


class _Rows(NamedTuple):
    """One rank's part of the sample."""

    inputs: Table | pa.Table
    scores: Tensor
    targets: Tensor
    weights: Tensor
    groups: np.ndarray | None


def with_crosses(
    settings: FitSettings,
    encoder: Encoder,
    buckets: dict[int, Column],
    encoded: Encoded,
    train: Dataset,
    w: Tensor | None = None,
) -> Encoder:
    """The encoder, with the crosses that these training rows give evidence for, and its buckets' penalties.

    Args:
        encoded: the rows `without_buckets`.
        w: the weights of a fit to `encoded`, if there has been one.
    """
    world, wanted = current_group(), settings.crosses
    assert wanted is not None
    if not encoder.columns_:
        raise InputError("crosses needs columns, and a sparse matrix is taken as it is.")
    columns, choices, dispersion = crossable(encoder.columns_), list[Choice](), 1.0
    precisions = dict[int, float]()
    if columns:
        names = list(roles_of(columns))
        shares = world.gather(_sample(settings, encoded, train, names, w))

        def chosen() -> tuple[dict[int, float], list[Choice], float]:
            inputs, *tensors, groups = zip(*shares, strict=True)
            scores, targets, weights = map(torch.cat, tensors)
            table = (
                inputs[0]
                if world.size == 1
                else Table(pa.concat_tables(inputs, promote_options="permissive"))
            )
            sample = Sample(table, None)
            residuals = Residuals(
                scores,
                targets,
                weights * torch.from_numpy(encoded.weights.row_factors)[targets],
                None if train.groups is None else np.concatenate(groups),
            )
            by_place = absorb_buckets(buckets, table, residuals)
            return by_place, choose(factors_of(columns, sample), residuals, wanted), residuals.dispersion

        precisions, choices, dispersion = world.on_rank_zero(chosen)
    crosses = [
        _crossed(choice, _penalty_factor(settings, encoded, choice.precision * dispersion))
        for choice in choices
    ]
    fitted = list(encoder.columns_)
    for place, precision in precisions.items():
        fitted[place] = copy(fitted[place])
        fitted[place].penalty = _penalty_factor(settings, encoded, precision * dispersion)
    encoder = encoder.with_columns(fitted, encoder.level_totals)
    encoder = encoder.appended(crosses, train.table, train.weights, world)
    encoder.crosses, encoder.chosen = wanted, [*buckets, *range(len(fitted), len(encoder.columns_))]
    return world.broadcast_object(encoder)


def _sample(
    settings: FitSettings, encoded: Encoded, train: Dataset, names: list[str], w: Tensor | None
) -> _Rows:
    """In random order, with the scores of a logistic regression on the main effects."""
    world, rows = current_group(), train.on_host()
    share = min(_MOST_ROWS, _MOST_CELLS // (len(names) + encoded.weights.outputs)) / encoded.n_rows
    size = min(math.ceil(share * len(rows)), len(rows))
    drawn = np.random.default_rng([settings.seed, world.rank]).choice(len(rows), size, replace=False)
    rows = rows.take(drawn)
    scores = _scores(settings, encoded, w)[drawn]
    weights = torch.ones(size, dtype=torch.float64) if rows.weights is None else rows.weights
    inputs = rows.table if world.size == 1 else pa.table({name: rows.table.arrow(name) for name in names})
    return _Rows(inputs, scores, rows.targets, weights, rows.groups)


def _scores(settings: FitSettings, encoded: Encoded, w: Tensor | None) -> Tensor:
    """Of the training rows. The prior of a first update keeps finite the scores of a class that it lacks."""
    logistic = replace(settings.for_rough_fit(_ROUGH_TOL), loss="logistic", incremental=settings.incremental)
    rough = RoughFit(logistic, encoded)
    return rough.scores(rough.solve() if w is None or settings.loss != "logistic" else w)


def _crossed(choice: Choice, penalty: float) -> Crossed:
    """It pools combinations as its parts pool levels, so the model keeps none that `min_count` would hide."""
    counts = [part.min_count for part in choice.parts if isinstance(part, Categorical)]
    return Crossed(choice.parts, min_count=max(counts, default=1), penalty=penalty)


def _penalty_factor(settings: FitSettings, encoded: Encoded, precision: float) -> float:
    """The `penalty=` that shrinks a column's weights as a normal prior of this precision would."""
    half = torch.tensor(0.5)
    precision *= float(LOSSES[settings.loss].curvature(half, 1.0) / LOGISTIC.curvature(half, 1.0))
    # The Laplace prior of an L1 term `t * abs(w)` has the precision `t**2 / 2`.
    l2, l1 = penalty_of(settings, encoded.weights)
    return float(f"{2 * precision / (l2 + math.sqrt(l2**2 + 2 * precision * l1**2)):.3g}")
