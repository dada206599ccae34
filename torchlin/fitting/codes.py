"""Finding the integer inputs that are codes: those whose values say more about the label than their size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from torchlin.columns import Bucketized, Code, Column, Encoder
from torchlin.data.dataset import Dataset
from torchlin.data.roles import Role
from torchlin.fitting.assembly import module_at
from torchlin.fitting.class_weights import weigh_classes
from torchlin.fitting.duplicates import merged, unit_of
from torchlin.fitting.encoding import encode
from torchlin.fitting.placement import choose_placements
from torchlin.fitting.rough_fit import RoughFit
from torchlin.fitting.settings import FitSettings
from torchlin.runtime.distributed import current_group

# Codes show in pairs of rows that share one, and a sample of this size has enough of those.
_MOST_ROWS = 50_000
_ROUGH_TOL = 3e-3
# A gain in log likelihood counts from this size, and so many standard errors. Noise loses on average.
_LEAST_GAIN, _ERRORS = 5.0, 2.0


class _Rows(NamedTuple):
    """One input's values in the rows of all ranks, and how a model without their weights did there."""

    values: np.ndarray
    buckets: np.ndarray
    residuals: np.ndarray
    curvatures: np.ndarray
    #: The observations that each row stands for.
    counts: np.ndarray
    groups: np.ndarray | None = None


def with_codes(settings: FitSettings, encoder: Encoder, rows: Dataset, is_update: bool = False) -> Encoder:
    """For `bins="auto"`: the encoder, with a `Code` column at the end for each code among its inputs.

    A code loses its buckets unless its order tells something too, or earlier rows have trained them.
    """
    # An old file may not say what its levels weigh.
    if encoder.bins != "auto" or not len(encoder.level_totals):
        return encoder
    if not (candidates := _candidates(encoder.columns_)):
        return encoder
    world, sample = current_group(), _sample(rows, encoder)
    candidates = [column for column in candidates if _may_be_code(column, sample)]
    if not candidates or not np.sum(world.all_gather(sample.class_totals()), 0).all():
        return encoder
    scores, table = _rough_model(settings, encoder, sample)
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights.numpy()
    counts = np.maximum(weights / unit_of(weights), 1)
    candidates = [column for column in candidates if _is_code(_gathered(column, sample, scores, counts))]
    if not candidates:
        return encoder
    # Copies of a row, or a survey's weight for it, would make a code of any value. They are dearer to find.
    distinct = merged(sample, encoder.roles, seed=0, folds=1)
    counts = np.bincount(distinct.rows, distinct.observations, len(sample))
    by_column = {column: _gathered(column, sample, scores, counts) for column in candidates}
    codes = {column: found for column, found in by_column.items() if _is_code(found)}
    kept, totals, added = list[Column](), [encoder.level_totals[:1]], list[Column]()
    for column, *_, span in encoder.layout():
        if isinstance(column, Bucketized) and (found := codes.get(column)):
            added.append(Code(column.name, penalty=column.penalty))
            if not (is_update or _is_ordered(found, table[span.start : span.stop])):
                continue
            column = column.without_more_buckets()
        kept.append(column)
        totals.append(encoder.level_totals[span.start : span.stop])
    encoder = encoder.with_columns(kept, np.concatenate(totals))
    return encoder.appended(added, rows.table, rows.weights, world)


def _candidates(columns: Sequence[Column]) -> list[Bucketized]:
    """The automatic buckets of whole numbers that have no weight for each value yet, and may have one."""
    done = {c.name for c in columns if c.role != Role.NUMERIC or isinstance(c, Code) or c.is_constrained}
    return [
        column
        for column in columns
        if isinstance(column, Bucketized) and column.pools_integers and column.penalty
        if column.name not in done and not column.special
    ]


def _sample(rows: Dataset, encoder: Encoder) -> Dataset:
    """Some of the rows, on the host. Many classes are dealt into two, from the commonest."""
    world = current_group()
    totals = np.sum(world.all_gather(rows.class_totals()), 0)
    if len(rows) > (most := _MOST_ROWS // world.size):
        rows = rows.take(np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False)))
    rows = rows.on_host()
    rows = replace(rows, table=encoder.matched(rows.table))
    if len(totals) == 2:
        return rows
    halves = np.argsort(np.argsort(-totals, kind="stable")) % 2
    return replace(rows, classes=np.arange(2), targets=rows.by_class(halves.astype(np.int32)))


def _may_be_code(column: Bucketized, rows: Dataset) -> bool:
    """Whether its values are whole, repeat, and outnumber its buckets."""
    distinct, world = pd.unique(np.asarray(rows.table.fresh().numbers(column.name))), current_group()
    repeats = rows.weights is not None or len(distinct) < len(rows)
    return world.any(repeats and len(distinct) > column.n_categories) and not world.any(
        bool((distinct % 1 > 0).any())
    )


def _rough_model(settings: FitSettings, encoder: Encoder, rows: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A rough logistic regression's scores of its own rows, and its weight for each level."""
    settings = replace(settings.for_rough_fit(_ROUGH_TOL), loss="logistic", C=1.0, alpha=None, l1_ratio=0.0)
    settings = replace(settings, class_weight=None, kernel=None, device="cpu", backend="auto")
    placement, weights = choose_placements(settings, rows.table)[0], weigh_classes(settings, rows)
    rough = RoughFit(settings, encode(settings, placement, encoder, weights, rows, []))
    scores = rough.scores(w := rough.solve())[: len(rows), 0]
    table = module_at(rough.features, w).get_parameter("table.weight").detach()[:, 0]
    return scores.double().numpy(), current_group().broadcast_object(table.numpy())


def _gathered(column: Bucketized, rows: Dataset, scores: np.ndarray, counts: np.ndarray) -> _Rows:
    table, chances = rows.table.fresh(), expit(scores)
    values, buckets = np.asarray(table.numbers(column.name)), column.fields(table)[0].levels()
    local = values, buckets, rows.targets.numpy() - chances, chances * (1 - chances), counts
    usable = (values == values) & (counts > 0)
    by_rank = current_group().all_gather([part[usable] for part in (*local, rows.groups) if part is not None])
    found = _Rows(*map(np.concatenate, zip(*by_rank, strict=True)))
    return found._replace(values=pd.factorize(found.values)[0])


def _is_code(rows: _Rows) -> bool:
    """Whether each row is better predicted with a weight that the other rows of its value have set.

    Those of its own group do not count, or a customer's income would pass for a code.
    """
    if rows.groups is None:
        own = np.stack([rows.residuals, rows.curvatures])
    else:
        own = _sums(rows, pd.factorize(pd.factorize(rows.groups)[0] * len(rows.values) + rows.values)[0])
    gradients, curvatures = _sums(rows, rows.values) - own
    return _gains(rows, gradients / (curvatures + 1))


def _is_ordered(rows: _Rows, weights: np.ndarray) -> bool:
    """The same for the other values of its bucket, in place of these `weights` of the buckets."""
    effects = weights[rows.buckets]
    effects = effects - np.average(effects, weights=rows.counts * rows.curvatures + 1e-12)
    rows = rows._replace(residuals=rows.residuals + rows.curvatures * effects)
    gradients, curvatures = _sums(rows, rows.buckets) - _sums(rows, rows.values)
    return _gains(rows, gradients / (curvatures + 1))


def _sums(rows: _Rows, keys: np.ndarray) -> np.ndarray:
    """(2, rows): the residuals and the curvatures of all rows with the same key."""
    parts = rows.residuals, rows.curvatures
    return np.stack([np.bincount(keys, rows.counts * part)[keys] for part in parts])


def _gains(rows: _Rows, steps: np.ndarray) -> bool:
    """Whether adding these to the scores clearly raises the log likelihood, to second order."""
    by_value = np.bincount(rows.values, rows.counts * steps * (rows.residuals - rows.curvatures * steps / 2))
    return bool(by_value.sum() > max(_LEAST_GAIN, _ERRORS * np.linalg.norm(by_value)))
