"""What constraints have left of a model's weights: which are held, and which are shown as one."""

from copy import copy

import numpy as np
import torch

from torchlin.columns import Bucketized, Column, Numeric
from torchlin.model.fitted import Model
from torchlin.nn import Linear


def held_weights(model: Model) -> np.ndarray:
    """For each of `Batch.numbers`, whether its weight is an offset's, or kept at zero by its `sign`."""
    held, weights = np.zeros(model.encoder_.numbers, bool), model._linear().weight.detach()
    for column, numbers, _, _ in model.encoder_.layout():
        if column.bounds:
            low, high = column.bounds
            held[numbers.start] = low == high or not weights[numbers.start].any()
    return held


def with_merged_buckets[M: Model](model: M) -> M:
    """To be shown: a model with the same scores, in which what a reader takes for one bucket has one weight.

    Penalty factors are merged too. So its weights are the unconstrained optimum of its own features, but for
    the `held_weights`. It is a copy if anything is merged.
    """
    return _with_equal_neighbours_merged(_with_missing_merged(model))


def _with_missing_merged[M: Model](model: M) -> M:
    """A number's indicator of missing values moves into the level that its buckets have for the same rows."""
    encoder, layout = model.encoder_, model.encoder_.layout()
    bucketed = {
        column.name: (place, level)
        for place, column in enumerate(encoder.columns_)
        if isinstance(column, Bucketized) and (level := column.missing_level) is not None
    }
    if not bucketed or model._feature_map() is not None:
        return model
    w, columns, moved = model._linear().stacked().cpu().clone(), list(encoder.columns_), list[int]()
    for place, (column, numbers, _, _) in enumerate(layout):
        if isinstance(column, Numeric) and column.name in bucketed and (bare := column.without_indicator()):
            other, level = bucketed[column.name]
            w[encoder.numbers + 1 + layout[other].codes[level]] += w[numbers[1]]
            columns[place], columns[other] = bare, _sharing_penalty(columns[other], level, column)
            moved.append(numbers[1])
    if not moved:
        return model
    model = copy(model)
    model.encoder_, model._row_summary = encoder.with_columns(columns, encoder.level_totals), None
    model.module_ = Linear.from_stacked(w[np.delete(np.arange(len(w)), moved)], model.encoder_.numbers)
    model.profile_ = model.profile_ and model.profile_.without_numbers(moved)
    return model


def _sharing_penalty(buckets: Column, level: int, number: Column) -> Column:
    """An L2 penalty on two weights of which only the sum matters is a weaker one on that sum."""
    buckets = copy(buckets)
    factors = (
        np.ones(buckets.n_categories) if buckets.multiplicities is None else buckets.multiplicities.copy()
    )
    if both := number.penalty_factor + buckets.penalty_factor * factors[level]:
        factors[level] *= number.penalty_factor / both
    buckets.multiplicities = factors
    return buckets


def _with_equal_neighbours_merged[M: Model](model: M) -> M:
    """Those of a monotone column become one bucket, whose penalty factor is the sum of its parts'."""
    encoder = model.encoder_
    if not any(column.monotone for column in encoder.columns_):
        return model
    w = model._linear().stacked().cpu()
    table = w[encoder.numbers + 1 :, 0].numpy()
    columns, starts_level = list(encoder.columns_), np.ones(len(table), bool)
    for place, (column, _, _, codes) in enumerate(encoder.layout()):
        if isinstance(column, Bucketized) and column.monotone:
            buckets = codes.start + np.array(column.ordered_levels)
            starts_level[buckets[1:]] = differs = np.diff(table[buckets]) != 0
            columns[place] = column.merged(differs)
    kept, model = np.flatnonzero(starts_level), copy(model)
    model.encoder_ = encoder.with_columns(columns, np.add.reduceat(encoder.level_totals, kept))
    rows = torch.from_numpy(np.append(np.arange(encoder.numbers + 1), encoder.numbers + 1 + kept))
    model.module_, model._row_summary = Linear.from_stacked(w[rows], encoder.numbers), None
    if profile := model.profile_:
        if (outcomes := profile.outcomes) and len(outcomes.second_class):
            starts = np.append(np.arange(encoder.numbers), encoder.numbers + kept)
            outcomes = outcomes._replace(second_class=np.add.reduceat(outcomes.second_class, starts))
        model.profile_ = profile._replace(level_totals=model.encoder_.level_totals, outcomes=outcomes)
    return model
