"""How rows differ from those that a model was trained on: in each column, the score and the positive rate."""

from collections import Counter
from itertools import accumulate, pairwise
from typing import TypedDict

import numpy as np
import pyarrow.compute as pc

from torchlin.columns import Encoder, Vector
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.data.vectors import missing_vectors, read_vectors
from torchlin.estimators.base import Classifier
from torchlin.io.arrow_types import is_list
from torchlin.metrics.scored import ScoredRows
from torchlin.model.profile import Profile, binned
from torchlin.runtime.distributed import ProcessGroup

#: The usual reading of the population stability index: worth a look, and large.
NOTABLE, LARGE = 0.1, 0.25
_SAMPLE_ROWS, _COMMONEST_LEVELS = 50_000, 20
# Ten bins of fewer training scores could show no drift at all.
_FEWEST_SCORES = 50
_SUMS = ("_missing", "_unseen", "_rows", "_weight", "_squares", "_bin_totals", "_level_totals", "level_rows")


class ColumnChange(TypedDict):
    """Shares of the rows, and the index; that is None for a model saved without a profile of its rows."""

    missing: float | None
    unseen: float
    drift: float | None


def _missing(table: Table, name: str, role: Role) -> int:
    if role == Role.NUMERIC:
        values = table.numbers(name)
        return int(np.count_nonzero(values != values))
    if role == Role.VECTOR:
        return missing_vectors(read_vectors(table, name))
    if role != Role.CATEGORICAL and table.role(name) in (Role.DATE, Role.MULTI_VALUED, Role.VECTOR):
        if is_list((column := table.arrow(name)).type):
            return pc.sum(pc.equal(pc.list_value_length(column).fill_null(0), 0)).as_py()
        return column.null_count
    return int(table.levels(name).counts()[0])


def stability_index(before: np.ndarray, after: np.ndarray, rows: tuple[float, float]) -> float:
    """Of the weights in some bins, less what chance gives to samples of so many rows."""
    used = (before > 0) | (after > 0)
    if not (before.sum() > 0 and after.sum() > 0):
        return 0.0
    # Each bin gets half a row, so that an empty one is not infinitely far.
    old, new = (bins[used] / bins.sum() + 0.5 / min(rows) for bins in (before, after))
    return max(float((new - old) @ np.log(new / old)) - (used.sum() - 1) * (1 / rows[0] + 1 / rows[1]), 0.0)


def effective_rows(rows: ScoredRows, frequencies: bool) -> float:
    """How many rows of equal weight would tell as much."""
    if rows.weights is None:
        return len(rows)
    weights = rows.weights.double()
    return float(weights.sum() if frequencies else weights.sum() ** 2 / weights.square().sum())


def score_drift(model: Classifier, rows: ScoredRows, frequencies: bool) -> float | None:
    """The index of the scores against the training rows'. With many classes, the largest of theirs."""
    outcomes, calibration = model.profile_ and model.profile_.outcomes, model.calibration_ or {}
    slope = np.asarray(calibration.get("slope", 1.0))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.double().numpy()
    if not (outcomes and outcomes.sampled >= _FEWEST_SCORES and slope > 0 and weights.any()):
        return None
    shift = np.add(calibration.get("offsets", 0.0), model.decision_.shift if model.decision_ else 0.0)
    totals = binned(rows.scores.numpy().reshape(len(rows), -1), weights, outcomes.score_edges * slope + shift)
    sizes = outcomes.sampled, effective_rows(rows, frequencies)
    return float(
        max(stability_index(*pair, sizes) for pair in zip(outcomes.score_shares.T, totals.T, strict=True))
    )


def training_rate(model: Classifier) -> float | None:
    """The share of positives in training; or in the population, if the model is corrected for sampling."""
    if not (model.profile_ and model.profile_.outcomes) or model.positive_ is None:
        return None
    totals, at = model.profile_.outcomes.class_totals, model.classes_.tolist().index(model.positive_)
    return float(totals[at] / (totals[at] + totals[1 - at] / model._kept_negatives(totals)))


class Drift:
    """Takes block after block. Missing and unseen shares are of all rows, and drift of a sample.

    Attributes:
        level_rows: how many rows of that sample hold each code, whatever their weights.
    """

    def __init__(self, encoder: Encoder, profile: Profile | None, frequencies: bool) -> None:
        self._frequencies = frequencies
        self._encoder, self._profile = encoder, profile if encoder.columns_ else None
        self._missing, self._unseen = Counter[str](), Counter[str]()
        self._rows, self._weight, self._squares = 0, 0.0, 0.0
        self._bin_totals = np.zeros_like(self._profile.shares, np.float64) if self._profile else np.zeros(0)
        self._level_totals = np.zeros(1 + encoder.levels if self._profile else 0)
        self.level_rows = np.zeros(1 + encoder.levels, np.int64)

    def add(self, table: Table, weights: np.ndarray | None) -> None:
        encoder, table = self._encoder, self._encoder.matched(table)
        self._missing.update({name: _missing(table, name, role) for name, role in encoder.roles.items()})
        for name, share in encoder.unseen_shares(table).items():
            self._unseen[name] += round(share * table.rows)
        self._rows += table.rows
        rows = np.random.default_rng(0).choice(table.rows, min(table.rows, _SAMPLE_ROWS), replace=False)
        batch = encoder.encode(table.take(rows := np.sort(rows)))
        for codes in (batch.codes, *([batch.ragged.codes] if batch.ragged else [])):
            np.add.at(self.level_rows, codes.numpy().ravel(), 1)
        if self._profile is None:
            return
        weights = (np.ones(len(rows)) if weights is None else weights[rows]) * (table.rows / len(rows))
        self._weight += weights.sum()
        squares = weights * (table.rows / len(rows) if self._frequencies else weights)
        self._squares += float(squares.sum())
        self._bin_totals += binned(batch.numbers.numpy(), weights, self._profile.edges)
        np.add.at(self._level_totals, batch.codes.numpy().ravel(), weights.repeat(batch.codes.shape[1]))
        if bag := batch.ragged:
            np.add.at(
                self._level_totals, bag.codes.numpy(), weights[bag.owners().numpy()] * bag.values.numpy()
            )

    def all_reduce(self, group: ProcessGroup) -> None:
        for name in _SUMS:
            first, *others = group.all_gather(getattr(self, name))
            setattr(self, name, sum(others, first))

    def _indices(self, profile: Profile) -> dict[str, float]:
        """A column has the largest index of its numeric features and its sets of levels."""
        found, weight = dict[str, float](), self._weight
        sampled = weight**2 / (self._squares or 1)
        for column, numbers, _, codes in self._encoder.layout():
            rows = (profile.sampled, sampled)
            indices = [
                stability_index(profile.shares[:, at], self._bin_totals[:, at], rows) for at in numbers
            ]
            if isinstance(column, Vector):  # The largest of so many would be notable by chance.
                indices[: column.size_] = [float(np.mean(indices[: column.size_]))]
            sizes = [column.n_categories] if column.is_bag else column.field_sizes
            for start, stop in pairwise(accumulate(sizes, initial=codes.start)):
                before, after = np.abs([profile.level_totals[start:stop], self._level_totals[start:stop]])
                top = np.argsort(-before, kind="stable")[:_COMMONEST_LEVELS]
                before = _with_rest(before[top], before.sum() if column.is_bag else profile.total)
                after = _with_rest(after[top], after.sum() if column.is_bag else weight)
                indices.append(stability_index(before, after, (profile.rows, sampled)))
            found[column.name] = float(max(found.get(column.name, 0.0), 0.0, *indices))
        return found

    def by_column(self) -> dict[str, ColumnChange]:
        rows, roles = self._rows, self._encoder.roles
        indices = self._indices(self._profile) if self._profile else {}
        return {
            name: ColumnChange(
                missing=self._missing[name] / rows if name in roles else None,
                unseen=self._unseen[name] / rows,
                drift=indices.get(name),
            )
            for name in [*roles, *(column.name for column in self._encoder.columns_)]
        }


def _with_rest(weights: np.ndarray, total: float) -> np.ndarray:
    return np.append(weights, round(1 - weights.sum() / (total or 1), 9) * total)
