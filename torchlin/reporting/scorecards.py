"""A scorecard: whole points for each bucket, beside what the training rows say about it."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import BaseEstimator

from torchlin.columns import Categorical, Column, Crossed
from torchlin.columns.layout import Placement
from torchlin.data.arguments import TableLike
from torchlin.data.roles import Role
from torchlin.data.schema import Label
from torchlin.encoding.features import Scaling
from torchlin.estimators.base import Classifier
from torchlin.estimators.points import Points, average_row
from torchlin.model.inputs import feature_table
from torchlin.model.outcomes import indicators
from torchlin.model.reason_codes import Direction, check_reasons, strongest
from torchlin.reporting import tables
from torchlin.reporting.buckets import MISSING, UNSEEN, bucket_names, reading_order
from torchlin.reporting.contrasts import units
from torchlin.reporting.display import Displayed, TextTable
from torchlin.reporting.inference.notes import has_weighted_odds
from torchlin.reporting.subject import Subject

PDO, BASE = 20, (600, 50)
_WEIGHTED = (
    "The model was trained with class weights, so these odds are not the population's. "
    "Correct it for sampling before it is made into points."
)
_HEADS = ("column", "bucket", "points", "slope", "count", "share", "events", "event_rate", "woe", "iv")


class Scorecard(Points, Displayed):
    """It prints as a table. `export.to_sql` takes it in place of a model.

    Attributes:
        table: a row for the base points and each `bucket` of each `column`, with its `points`; and from the
            training rows its `count`, `share`, `events`, `event_rate`, weight of evidence `woe`, and part
            `iv` of the information value. A number that has no buckets has a `slope` in place of points.
        information_value: of each column, from the highest.
    """

    def __init__(
        self,
        model: BaseEstimator,
        pdo: float,
        base: tuple[float, float],
        label: Label | None,
        names: Mapping[str, str] | None,
    ) -> None:
        super().__init__(*Subject.of(model), pdo, base, label, names)
        self._events, self._all_events = event_totals(self.classifier, self.event)
        self._is_indicator = indicators(self.classifier.encoder_)
        parts = [
            self._with_evidence(part).assign(column=self.names[placement.column.name])
            for placement in self._in_order()
            for part in (*self._numbers(placement), *self._fields(placement))
        ]
        values = pd.Series({at: part["iv"].sum(min_count=1) for at, part in enumerate(parts)})
        by_column = values.groupby([part["column"].iloc[0] for part in parts], sort=False).max()
        self.information_value = by_column.sort_values(ascending=False).rename_axis("column").rename("iv")
        first = pd.DataFrame({"column": ["(base)"], "bucket": [""], "points": [self.base_points]})
        table = pd.concat([first, *parts], ignore_index=True).astype({"points": "Int64"})
        #: Of each row that is a level; or else 0.
        self._codes = table.reindex(columns=["code"])["code"].fillna(0).to_numpy(int)
        self.table = table[[name for name in _HEADS if name in table]]

    def _in_order(self) -> list[Placement]:
        """A number and its buckets are neighbours."""
        places = {name: place for place, name in enumerate(self.names)}
        return sorted(self.classifier.encoder_.layout(), key=lambda placement: places[placement.column.name])

    def _numbers(self, placement: Placement) -> Iterator[pd.DataFrame]:
        encoder, profile = self.classifier.encoder_, self.classifier.profile_
        means, (column, numbers, _, _) = average_row(self.classifier)[0], placement
        for at, scaling in zip(numbers, column.scalings(), strict=True):
            if not self._is_indicator[at]:
                (unit,) = units(encoder, profile, np.array([at]))
                slope = self.slopes[at] * scaling.factor * unit
                yield pd.DataFrame(
                    {"bucket": [_slope_name(column, scaling, unit, means[at])], "slope": slope}
                )
                continue
            is_missing = scaling.name == column.missing_name
            yield pd.DataFrame(
                {
                    "bucket": ["(present)", MISSING] if is_missing else ["0", "1"],
                    "points": self._of_numbers(np.arange(2.0), at),
                    "count": np.array([1 - means[at], means[at]]) * encoder.total,
                    "events": [self._all_events - self._events[at], self._events[at]],
                }
            )

    def _fields(self, placement: Placement) -> Iterator[pd.DataFrame]:
        encoder, (column, _, fields, codes) = self.classifier.encoder_, placement
        buckets = bucket_names(column) if fields else np.empty(0)
        totals = encoder.level_totals if len(encoder.level_totals) else np.full(1 + encoder.levels, np.nan)
        for field in fields:
            span = np.array(encoder.spans[field])
            names = buckets[span - codes.start]
            part = pd.DataFrame(
                {
                    "bucket": names if field == fields.start else "also " + names,
                    "points": self.level_points[span],
                    "count": totals[span],
                    "events": self._events[encoder.numbers + span],
                    "code": span,
                }
            ).iloc[reading_order(column, names)]
            if _leaves_levels_unknown(column):
                rest = [encoder.total, self._all_events] - part[["count", "events"]].to_numpy().sum(0)
                count, events = rest * (rest > 1e-6 * encoder.total)
                part.loc[-1] = [UNSEEN, self.unknown_points[field], count, events, 0]
            yield part

    def _with_evidence(self, part: pd.DataFrame) -> pd.DataFrame:
        """A bucket that lacks events, or others, gets half a row of each."""
        part = part.reindex(columns=[*dict.fromkeys([*part, "count", "events"])])
        profile, counts = self.classifier.profile_, part["count"].to_numpy(float)
        total, row = (profile.total, profile.total / profile.rows) if profile else (math.nan, math.nan)
        events = part["events"].to_numpy(float).clip(0, counts)
        sides = np.where(counts > 0, [counts - events, events], np.nan)
        sides += row / 2 * (sides.min(0) < 1e-6 * counts)
        with np.errstate(divide="ignore", invalid="ignore"):
            others, own = sides / np.array([[total - self._all_events], [self._all_events]])
            woe, rates = np.log(others / own), events / counts
        evidence = {"share": counts / total, "events": events, "event_rate": rates, "woe": woe}
        return part.drop(columns="events").assign(**evidence, iv=(others - own) * woe)

    def _points_of(self, X: TableLike) -> np.ndarray:
        return self._by_column(
            feature_table(self.classifier, Subject(self.classifier, self.steps).transformed(X))
        )

    def points(self, X: TableLike) -> pd.DataFrame:
        """Each row's total `points`, and each column's, such as `points_age`."""
        return pd.DataFrame(
            self._output_columns(X, None, "any"), X.index if isinstance(X, pd.DataFrame) else None
        )

    def reasons(self, X: TableLike, count: int = 3, *, direction: Direction = "adverse") -> pd.DataFrame:
        """As `reporting.reasons`, in points: by default those where a row is furthest below average."""
        frame = pa.table(self._reason_columns(self._points_of(X), count, direction)).to_pandas()
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def _reason_columns(self, points: np.ndarray, count: int, direction: Direction) -> dict[str, pa.Array]:
        check_reasons(count, direction)
        found = strongest(list(self.names.values()), -points, count, direction)
        return {
            name: pc.negate(own) if name.startswith("contribution") else own for name, own in found.items()
        }

    def _output_columns(
        self, X: TableLike | None, count: int | None, direction: Direction
    ) -> dict[str, pa.Array]:
        """What `predict` adds. `X` is None for no rows."""
        parts = np.empty((0, len(self.names)), np.int64) if X is None else self._points_of(X)
        columns = dict(zip(self.output_names, [self.base_points + parts.sum(1), *parts.T], strict=True))
        return columns | (self._reason_columns(parts, count, direction) if count else {})

    def scale_notes(self) -> list[str]:
        points, odds = self.base
        return [
            f"The event is the class {self.event!r}. At {points:g} points the odds against it are {odds:g} "
            f"to 1, and every {self.pdo:g} more double them.",
            "A score is the base plus every line that applies. 0 is average; an unlisted blank gets that.",
            *[_WEIGHTED] * has_weighted_odds(self.classifier),
        ]

    def _parts(self) -> list[TextTable | str]:
        return [tables.scorecard(self.table, self.information_value), *self.scale_notes()]


def event_totals(model: Classifier, event: Label | None) -> tuple[np.ndarray, float]:
    """The training weight of a class: in each number that is an indicator and in each code, and in all.

    It is NaN where the model does not know.
    """
    encoder, outcomes = model.encoder_, model.profile_ and model.profile_.outcomes
    if not (outcomes and len(outcomes.second_class)):
        return np.full(encoder.numbers + 1 + encoder.levels, np.nan), math.nan
    if event == model.classes_.tolist()[1]:
        return outcomes.second_class, float(outcomes.class_totals[1])
    return np.concatenate(average_row(model)) * encoder.total - outcomes.second_class, outcomes.class_totals[
        0
    ]


def _slope_name(column: Column, scaling: Scaling, unit: float, scaled_mean: float) -> str:
    mean = scaled_mean / scaling.factor + scaling.shift
    if column.role == Role.DATE:
        return f"per {unit:,.15g} days after {pd.Timestamp(mean, unit='D'):%Y-%m-%d %H:%M}"
    what, digits = f"{scaling.name} " * (scaling.name != column.name), 3 - math.floor(math.log10(unit))
    return f"{what}per {unit:,.15g} above {round(mean, max(digits, 0)):z,.15g}"


def _leaves_levels_unknown(column: Column) -> bool:
    if isinstance(column, Categorical):
        return not column._buckets
    return isinstance(column, Crossed) and not (column.buckets or column._pools)


def scorecard(
    model: BaseEstimator,
    pdo: float = PDO,
    base: tuple[float, float] = BASE,
    *,
    label: Label | None = None,
    names: Mapping[str, str] | None = None,
) -> Scorecard:
    """Turn a fitted linear model of two classes into points. More points mean lower odds of the event.

    Args:
        pdo: the points that double the odds against the event.
        base: a score, and the odds against the event that it stands for.
        label: the event, such as a default; by default `model.positive_`.
        names: what to call some columns in the table, the points and the reasons.
    """
    return Scorecard(model, pdo, base, label, names)
