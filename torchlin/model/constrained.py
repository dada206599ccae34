"""What constraints have left of a model's weights: which are held, and which buckets have become one."""

from copy import copy

import numpy as np
import torch

from torchlin.columns import Bucketized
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
    """To be shown: a copy with the same scores, in which a monotone column's equal neighbours are one bucket.

    A merged bucket's penalty factor is the sum of its parts'. So the copy's weights are the unconstrained
    optimum of its own features, but for the `held_weights`. It is the model itself if no column is monotone.
    """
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
