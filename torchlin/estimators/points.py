"""A linear model's log-odds as whole points: the arithmetic of a scorecard."""

import math
from collections.abc import Mapping
from copy import deepcopy
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator

from torchlin.batch import UNKNOWN
from torchlin.columns import Spline, Vector
from torchlin.data.schema import Label
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.io.source import listed
from torchlin.model.constrained import with_merged_buckets
from torchlin.model.fitted import Model


def average_row(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The training mean of each number, and the share of each code; zeros if an old file does not say."""
    if profile := model.profile_:
        return profile.means, profile.level_totals / profile.total
    return np.zeros(model.encoder_.numbers), np.zeros(1 + model.encoder_.levels)


def _whole(points: np.ndarray) -> np.ndarray:
    """A half goes up, as it does in the exported SQL."""
    return np.floor(points + 0.5).astype(np.int64)


class Points:
    """More points mean lower odds of the event. The average training row gets 0 from each column.

    Attributes:
        classifier, steps: copies of the model and any transformers before it, which later fits leave alone.
        event: the class whose odds fall as the points rise.
        base_points: what every row starts from.
        names: what each column is called in the results, by its own name.
        level_points: (1 + levels,), for each code.
        unknown_points: (fields,), for a level that training never saw. An unseen blank gets 0.
        slopes, intercepts: (numbers,); a feature's points are the whole number nearest to that line.
    """

    def __init__(
        self,
        classifier: Classifier,
        steps: list[BaseEstimator],
        pdo: float,
        base: tuple[float, float],
        label: Label | None,
        names: Mapping[str, str] | None,
    ) -> None:
        _check(classifier, pdo, base, label)
        self.classifier = fitted = with_merged_buckets(deepcopy(classifier))
        self.steps = deepcopy(steps)
        self.pdo, self.base = float(pdo), (float(base[0]), float(base[1]))
        self.event = fitted.positive_ if label is None else label
        encoder = fitted.encoder_
        self.names = _names([column.name for column in encoder.columns_], names or {})

        factor = self.pdo / math.log(2)
        sign = -1 if self.event == fitted.classes_.tolist()[1] else 1
        exact = sign * factor * fitted._linear().stacked().cpu().double().numpy()[:, 0]
        self.slopes, (bias,), levels = np.split(exact, [encoder.numbers, encoder.numbers + 1])
        means, shares = average_row(fitted)
        self.intercepts, unknown = -self.slopes * means, np.zeros(len(encoder.spans))
        bias += self.slopes @ means + shares @ levels
        for column, _, fields, codes in encoder.layout():
            if fields:  # A column's further fields only add to its first.
                mean, first = shares[codes] @ levels[codes], encoder.spans[fields.start]
                levels[first.start : first.stop] -= mean
                unknown[fields.start] = 0 if column.ordered_levels else -mean  # Every number has a bucket.
        self.level_points, self.unknown_points = _whole(levels), _whole(unknown)
        self.base_points = int(_whole(self.base[0] - factor * math.log(self.base[1]) + bias))

    @property
    def output_names(self) -> list[str]:
        """Of the total, and of each column's points."""
        return ["points", *(f"points_{name}" for name in self.names.values())]

    def _of_numbers(self, values: np.ndarray, at: int) -> np.ndarray:
        return _whole(values * self.slopes[at] + self.intercepts[at])

    def _by_column(self, table: Table) -> np.ndarray:
        """(rows, names)"""
        table = self.classifier.encoder_.matched(table.on_host()).sharing()
        batch = self.classifier.encoder_.encode(table, device="cpu")
        codes = batch.codes.numpy()
        by_field = np.where(codes == UNKNOWN, self.unknown_points, self.level_points[codes])
        if batch.blanks:
            by_field[batch.blanks.mask.numpy()] = 0
        points = {name: np.zeros(table.rows, np.int64) for name in self.names}
        for column, numbers, fields, _ in self.classifier.encoder_.layout():
            points[column.name] += by_field[:, fields].sum(1)
            # In float64, as a database computes them: the batch's numbers could round the other way.
            for at, (given, shift, factor, fill) in zip(numbers, column.numeric_features(table), strict=True):
                values = np.asarray(given, np.float64)
                scaled = np.where(np.isnan(values), fill, (values - shift) * factor)
                points[column.name] += self._of_numbers(scaled, at)
        return np.column_stack(list(points.values()))


def _check(model: Model, pdo: object, base: object, label: Label | None) -> None:
    def is_number(value: object, above: float = -1e9) -> bool:
        return isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < 1e9

    classes = model.classes_.tolist()
    if model._feature_map() is not None:
        raise InputError("A scorecard adds up points for each column, which an RBFSVM does not do.")
    if len(classes) != 2:
        raise InputError(f"A scorecard is for two classes, but the model has {len(classes)}.")
    if not model._gives_log_odds():
        raise InputError("A scorecard's points stand for odds. Fit the SVM with probability=True.")
    if not model.encoder_.columns_:
        raise InputError("A scorecard needs named or dense columns, not a sparse matrix.")
    if lists := [column.name for column in model.encoder_.columns_ if column.is_bag]:
        raise InputError(
            f"A scorecard puts a row in one bucket, which the lists or words in {listed(lists)} prevent."
        )
    if curves := [column.name for column in model.encoder_.columns_ if isinstance(column, Spline)]:
        raise InputError(f"A scorecard cannot list the spline of {listed(curves)}. Use Bucketized instead.")
    if vectors := [column.name for column in model.encoder_.columns_ if isinstance(column, Vector)]:
        raise InputError(f"A scorecard cannot list the elements of the vectors in {listed(vectors)}.")
    if label is not None and label not in classes:
        raise InputError(f"label must be one of {classes}, not {label!r}.")
    if not is_number(pdo, 0):
        raise InputError(f"pdo, the points that double the odds, must be a number above 0, not {pdo!r}.")
    match base:
        case [points, odds] if is_number(points) and is_number(odds, 0):
            return
    raise InputError(f"base must be some points and their odds, such as (600, 50), not {base!r}.")


def _names(columns: list[str], given: Mapping[str, str]) -> dict[str, str]:
    if unknown := [name for name in given if name not in columns]:
        raise InputError(f"names has {listed(unknown)}, but the model's columns are {listed(columns)}.")
    names = {name: str(given.get(name, name)) for name in columns}
    if len(set(names.values())) < len(names):
        raise InputError("names must call each column something different.")
    return names
