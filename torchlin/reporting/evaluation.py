"""A model on labelled rows: its metrics beside a baseline, by segment, and how the rows have drifted."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator

from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.dataset import Dataset
from torchlin.data.features import read_categories
from torchlin.data.schema import Label
from torchlin.data.table import Table, as_table
from torchlin.encoding.blocks import in_blocks
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.estimators.named_columns import split_named
from torchlin.io.readers import is_readable
from torchlin.metrics.bootstrap import estimate
from torchlin.metrics.lift import Decile, lift_table
from torchlin.metrics.scored import ScoredRows
from torchlin.model.constrained import with_merged_buckets
from torchlin.model.fitted import Model
from torchlin.model.inputs import labelled_rows
from torchlin.reporting import tables
from torchlin.reporting.display import Displayed, TextTable
from torchlin.reporting.drift import ColumnChange, Drift, score_drift, training_rate
from torchlin.reporting.sample import Reservoir, Sample
from torchlin.reporting.subject import Subject
from torchlin.runtime.distributed import current_group
from torchlin.strings.interning import Interned

MAX_SEGMENTS, MAX_RESAMPLES = 2000, 10_000

type _Segments = ColumnLike | Mapping[str, ColumnLike]


class Segment(TypedDict):
    """The rows that have one value, `segment`, in `column`."""

    column: str | None
    segment: str | None
    rows: int
    base_rate: float | None
    metrics: dict[str, float | None]
    intervals: dict[str, list[float] | None]


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """It prints as tables. A metric that is undefined on these rows is None.

    Attributes:
        metrics, intervals, baseline: by the metric's name: its value; its 95% interval; and its value for
            always guessing these rows' base rate.
        base_rate, training_rate: the share of positives in these rows, and in the training rows.
        score_drift: the population stability index of the scores, against the training rows'.
        by_class: with more than two classes, a record of each against the rest.
        confusion: the weight of each true class, down, and predicted class, across.
        lift: with two classes, a record of each tenth of the weight, by falling score.
        segments: a record for each value of each column in `by`.
        columns: for each column: its `missing` and `unseen` shares, and its `drift`.
        outcomes: every row's result, for `torchlin.metrics.figures`.
        sample: some of the rows, as an Arrow table with their targets and weights; None for a sparse matrix.
        level_rows: for each of the model's levels, a number of these rows that surely hold it.
    """

    rows: int
    classes: list[Label]
    positive: Label | None
    threshold: float | None
    base_rate: float | None
    training_rate: float | None
    score_drift: float | None
    frequency_weights: bool
    metrics: dict[str, float | None]
    intervals: dict[str, list[float] | None]
    baseline: dict[str, float | None]
    by_class: list[dict[str, Any]]
    confusion: list[list[float]]
    lift: list[Decile]
    segments: list[Segment]
    columns: dict[str, ColumnChange]
    outcomes: ScoredRows = field(repr=False, compare=False)
    sample: Sample | None = field(repr=False, compare=False)
    level_rows: np.ndarray = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, object]:
        """JSON values."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    def _parts(self) -> list[TextTable | str]:
        positive = [] if self.positive is None else [f"The positive class is {self.positive!r}."]
        return [*positive, *tables.of_evaluation(self)]


def scored_rows(
    model: Model, targets: ColumnLike, scores: np.ndarray, weights: ColumnLike | None
) -> ScoredRows:
    """For the result of the model's `decision_function`, with its positive class and threshold."""
    positive = model.classes_.tolist().index(model.positive_) if scores.ndim == 1 else 1
    predicted = model.indices_from_scores(scores)
    return ScoredRows.of(targets, scores, weights, hasattr(model, "predict_proba"), positive, predicted)


def _base_rate(rows: ScoredRows) -> float | None:
    totals = rows.class_totals()
    return float(totals[rows.positive] / totals.sum()) if rows.n_classes == 2 and totals.any() else None


class _Codes:
    """Numbers one column's values over all blocks. A missing value is -1."""

    def __init__(self) -> None:
        self.known, self.parts = Interned(), list[np.ndarray]()

    def add(self, values: ColumnLike | None, rows: int, name: str) -> None:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        table = Table(pa.table({name: values}) if is_arrow else {name: values}, stay_on_gpu=False)
        if table.rows != rows:
            raise InputError(f"{name} has {table.rows} values, but X has {rows} rows.")
        levels = table.levels(name)
        self.parts.append(np.append(self.known.add(levels.texts), -1)[levels.indices])


class Evaluator:
    """Takes labelled rows a block at a time, and keeps only their scores and a sample."""

    def __init__(
        self, model: Classifier, resamples: int = 1000, seed: int = 0, frequencies: bool = False
    ) -> None:
        whole = isinstance(resamples, int | np.integer)
        if not (whole and (resamples == 0 or 100 <= resamples <= MAX_RESAMPLES)):
            raise InputError(
                f"The number of resamples must be 0, or from 100 to {MAX_RESAMPLES:,}; not {resamples!r}."
            )
        self._model = model = with_merged_buckets(model)
        self._frequencies = frequencies
        self._estimate = partial(estimate, resamples=resamples, seed=seed, frequencies=frequencies)
        self._drift = Drift(model.encoder_, model.profile_, frequencies)
        self._reservoir = Reservoir(model.encoder_.roles, seed)
        self._groups, self._segments = _Codes(), defaultdict[str | None, _Codes](_Codes)
        self._parts: list[ScoredRows] = []

    def add(
        self,
        dataset: Dataset,
        by: Mapping[str | None, ColumnLike | None] | None = None,
        groups: ColumnLike | None = None,
    ) -> None:
        """`by` has the values of each column to break the metrics down by, under its name if it has one."""
        model, whole, start = self._model, dataset.table, 0
        if self._frequencies:
            dataset.require_frequencies()
        if groups is not None:
            self._groups.add(groups, whole.rows, "groups")
        for name, values in (by or {}).items():
            self._segments[name].add(values, whole.rows, "by")
            if len(self._segments[name].known) > MAX_SEGMENTS:
                raise InputError(
                    f"There are over {MAX_SEGMENTS:,} segments of {name or 'by'!r}, which is the "
                    "limit. Choose a coarser column."
                )
        for table in in_blocks(whole.sharing()):
            rows = slice(start, start := start + table.rows)
            targets = dataset.targets[rows].numpy()
            weights = None if dataset.weights is None else dataset.weights[rows].numpy()
            self._parts.append(scored_rows(model, targets, model.decision_function(table), weights))
            self._drift.add(table, weights)
            self._reservoir.add(model.encoder_.matched(table), targets, weights)

    def _by_segment(self, rows: ScoredRows, groups: np.ndarray | None) -> Iterator[Segment]:
        for column, values in self._segments.items():
            codes, names = np.concatenate(values.parts), [*values.known.texts.to_pylist(), None]
            order = np.argsort(codes, kind="stable")
            members = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
            for chosen in sorted(members, key=len, reverse=True):
                segment = rows.take(chosen)
                found = self._estimate(segment, groups=None if groups is None else groups[chosen])
                yield Segment(
                    column=column,
                    segment=names[codes[chosen[0]]],
                    rows=len(segment),
                    base_rate=_base_rate(segment),
                    metrics=found.metrics,
                    intervals=found.intervals,
                )

    def result(self) -> Evaluation:
        """Over the rows of all ranks."""
        model, ranks, groups = self._model, current_group(), None
        rows, classes = ScoredRows.concat(self._parts, ranks), model.classes_.tolist()
        if self._groups.parts:  # A row with no group is a group by itself.
            groups = np.concatenate(self._groups.parts)
            groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)
        found, confusion = self._estimate(rows, groups=groups), rows.confusion()
        self._drift.all_reduce(ranks)
        by_class = [
            {"class": label, "weight": float(weights.sum()), **metrics}
            for label, weights, metrics in zip(classes, confusion, found.by_class, strict=False)
        ]
        return Evaluation(
            rows=len(rows),
            classes=classes,
            positive=model.positive_,
            threshold=model.threshold_,
            base_rate=_base_rate(rows),
            training_rate=training_rate(model),
            score_drift=score_drift(model, rows, self._frequencies),
            frequency_weights=self._frequencies,
            metrics=found.metrics,
            intervals=found.intervals,
            baseline=estimate(rows.baseline()).metrics,
            by_class=by_class if len(classes) > 2 else [],
            confusion=confusion.tolist(),
            lift=lift_table(rows),
            segments=list(self._by_segment(rows, groups)),
            columns=self._drift.by_column(),
            outcomes=rows,
            sample=self._reservoir.sample(ranks),
            level_rows=self._drift.level_rows[1:],
        )


def _by_name(by: _Segments | None, rows: float) -> dict[str | None, ColumnLike]:
    """A list with a text for each row is values, and a shorter one is names."""
    if isinstance(by, Mapping | pd.DataFrame):
        return {str(name): values for name, values in by.items()}
    if isinstance(by, str):
        return {by: by}
    if isinstance(by, list | tuple) and len(by) < rows and all(isinstance(item, str) for item in by):
        return {name: name for name in by}
    name = getattr(by, "name", None)
    return {} if by is None else {None if name is None else str(name): by}


def evaluate(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    sample_weight: ColumnLike | None = None,
    *,
    by: _Segments | None = None,
    groups: ColumnLike | None = None,
    resamples: int = 1000,
    random_state: int = 0,
    frequency_weights: bool = False,
) -> Evaluation:
    """Evaluate a fitted model, search or pipeline. `X`, `y` and `sample_weight` are as for `fit`.

    Args:
        by: (rows,) values, or the name of a column of `X`, to break the metrics down by. Or several,
            each for a breakdown of its own: a list of names, or a dict or frame of values.
        groups: (rows,) values or a name, for rows that are not independent, such as one customer's. They are
            resampled together.
        resamples: for the intervals; 0 for none.
        frequency_weights: whether a weight of 5 is five rows. By default it is one, as in a survey.
    """
    subject = Subject.of(model)
    evaluator = Evaluator(subject.model, resamples, random_state, frequency_weights)
    segments = _by_name(
        by, math.inf if is_readable(X) else as_table(X).rows if isinstance(y, str) else np.shape(y)[0]
    )
    extras = [*segments.values(), groups]
    names = [given for given in extras if isinstance(given, str)]
    if subject.steps:
        inputs = list(getattr(subject.steps[0], "feature_names_in_", names))
        X, (labels, weights, *extras) = split_named(X, [y, sample_weight, *extras], keep=inputs)
        rows = labelled_rows(subject.model, subject.transformed(X), labels, weights)
    else:
        rows = labelled_rows(subject.model, X, y, sample_weight, names)
        extras = [
            read_categories(rows.kept_column(given)) if isinstance(given, str) else given for given in extras
        ]
    evaluator.add(rows, dict(zip(segments, extras, strict=False)), extras[-1])
    return evaluator.result()
