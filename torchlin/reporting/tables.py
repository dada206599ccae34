"""Results as titled tables of text, for the terminal and the page alike."""

import math
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from torchlin.metrics import TITLES
from torchlin.model.fitted import Model
from torchlin.reporting.display import TextTable
from torchlin.reporting.drift import LARGE, NOTABLE

if TYPE_CHECKING:
    from torchlin.reporting.evaluation import Evaluation, Segment

_MOST_ROWS, _MOST_CLASSES = 50, 12
#: Of a table that lists a whole model.
MOST_LISTED = 5000
_SHORT = {"observed_over_expected": "O/E", "average_precision": "AP"}


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:z.4f}"


def share(value: float | None) -> str:
    if value is None or math.isnan(value):
        return ""
    return f"{value:.1%}" if value >= 0.001 or not value else "<0.1%"


def formatted(value: float, spec: str) -> str:
    return "" if math.isnan(value) else format(value, spec)


def amount(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.3g}"


def _interval(ends: list[float] | None) -> str:
    return "" if ends is None else f"{ends[0]:.4f} to {ends[1]:.4f}"


def _title(title: str, count: int, which: str) -> str:
    return title if count <= _MOST_ROWS else f"{title}: the {_MOST_ROWS} {which} of {count:,}"


def metrics(evaluation: "Evaluation") -> TextTable:
    rows = [
        [TITLES[name], _number(value), _interval(evaluation.intervals[name]), _number(baseline)]
        for (name, value), baseline in zip(
            evaluation.metrics.items(), evaluation.baseline.values(), strict=True
        )
    ]
    rate = "" if evaluation.base_rate is None else f", {evaluation.base_rate:.2%} positive"
    if evaluation.training_rate is not None:
        rate += f" ({evaluation.training_rate:.2%} in training)"
    if evaluation.score_drift is not None:
        rows.append(["Score stability (PSI)", _number(evaluation.score_drift), "", ""])
    heads = ["Metric", "Value", "95% interval", "Guessing the base rate"]
    return TextTable(f"On {evaluation.rows:,} rows{rate}", heads, rows)


def confusion(evaluation: "Evaluation") -> TextTable:
    """Empty if there are too many classes to read it."""
    names = list(map(str, evaluation.classes)) if len(evaluation.classes) <= _MOST_CLASSES else []
    rows = [[name, *map(amount, row)] for name, row in zip(names, evaluation.confusion, strict=False)]
    return TextTable("True class, down, and predicted class, across", ["", *names], rows)


def lift(evaluation: "Evaluation") -> TextTable:
    rows = [
        [
            str(row["decile"]),
            share(row["predicted"]),
            share(row["rate"]),
            f"{row['lift']:.2f}",
            share(row["captured"]),
        ]
        for row in evaluation.lift
    ]
    heads = ["Decile", "Predicted", "Observed", "Lift", "Positives so far"]
    return TextTable("Lift, from the highest tenth of the scores down", heads, rows)


def by_class(evaluation: "Evaluation") -> TextTable:
    names, shown = ["roc_auc", "average_precision", "precision", "recall", "f1"], evaluation.by_class
    title = _title("Each class against the rest", len(shown), "worst")
    if len(shown) > _MOST_ROWS:
        shown = sorted(shown, key=lambda row: 1 if row["f1"] is None else row["f1"])[:_MOST_ROWS]
    rows = [
        [str(row["class"]), amount(row["weight"]), *(_number(row[name]) for name in names)] for row in shown
    ]
    return TextTable(title, ["Class", "Weight", *(TITLES[name] for name in names)], rows)


def segments(evaluation: "Evaluation", fewest: int = 0) -> list[TextTable]:
    """A table for each column, of its segments that have at least `fewest` rows."""
    by_column = groupby(evaluation.segments, lambda segment: segment["column"])
    return [_segments(column, list(records), fewest) for column, records in by_column]


def _segments(column: str | None, records: list["Segment"], fewest: int) -> TextTable:
    large = [segment for segment in records if segment["rows"] >= fewest]
    wanted = ("observed_over_expected", "average_precision", "log_loss", "precision", "recall")
    names = [name for name in wanted if name in records[0]["metrics"]]
    heads = [
        column or "Segment",
        "Rows",
        "Positive",
        "ROC AUC",
        "95% interval",
        *(_SHORT.get(name, TITLES[name]) for name in names),
    ]
    rows = [
        [
            "(missing)" if segment["segment"] is None else segment["segment"],
            f"{segment['rows']:,}",
            share(segment["base_rate"]),
            _number(segment["metrics"]["roc_auc"]),
            _interval(segment["intervals"]["roc_auc"]),
            *(_number(segment["metrics"][name]) for name in names),
        ]
        for segment in large[:_MOST_ROWS]
    ]
    if small := [segment["rows"] for segment in records if segment["rows"] < fewest]:
        label = f"({len(small):,} of under {fewest} rows each)"
        rows.append([label, f"{sum(small):,}", *[""] * len(heads[2:])])
    return TextTable(_title(f"By {column or 'segment'}", len(large), "largest"), heads, rows)


def columns(evaluation: "Evaluation") -> TextTable:
    def drift(index: float | None) -> list[str]:
        if index is None:
            return ["", ""]
        return [f"{index:.3f}", "large" if index >= LARGE else "notable" if index >= NOTABLE else ""]

    ranked = sorted(evaluation.columns.items(), key=lambda item: -(item[1]["drift"] or 0) - item[1]["unseen"])
    rows = [
        [name, share(column["missing"]), share(column["unseen"]), *drift(column["drift"])]
        for name, column in ranked[:_MOST_ROWS]
    ]
    title = _title("Columns, against the training rows", len(ranked), "most changed")
    return TextTable(title, ["Column", "Missing", "Unseen", "Drift (PSI)", ""], rows)


def feature_label(name: str, row: Mapping[str, float]) -> str:
    """Says if it is the reference level, or if its odds ratio is for another increase than 1."""
    unit = row.get("unit", 1)
    per = f" (odds per {unit:,.0f})" if 1 < unit < 1e15 else f" (odds per {unit:g})" * (unit != 1)
    return f"{name} (reference)" if row["reference"] else f"{name}{per}"


def coefficients(table: pd.DataFrame, most: int) -> TextTable:
    """The features with the most impact, or where that is not known, the largest coefficients."""
    features, intercepts = table[table["column"].notna()], table[table["column"].isna()]
    sizes = features["impact"] if features["impact"].notna().any() else features["coefficient"].abs()
    formats: Mapping[str, Callable[..., str]] = {
        "feature": str,
        "class": str,
        "coefficient": lambda value: f"{value:+.4g}" if value else "0",
        "odds_ratio": "{:.4g}".format,
        "count": amount,
        "impact": lambda value: "" if np.isnan(value) else f"{value:.3f}",
    }
    shown = pd.concat([intercepts[: 0 if "class" in table else 1], table.loc[sizes.nlargest(most).index]])
    names = [name for name in formats if name in table]
    records = (row | {"feature": feature_label(row["feature"], row)} for row in shown.to_dict("records"))
    rows = [[formats[name](row[name]) for name in names] for row in records]
    title = (
        f"The {most} strongest of {len(features):,} coefficients" if len(features) > most else "Coefficients"
    )
    heads = [name.replace("_", " ").capitalize() for name in names]
    return TextTable(title, heads, rows, 1 + ("class" in table))


def scorecard(table: pd.DataFrame, information_values: pd.Series) -> TextTable:
    """A column's name and information value are beside its first bucket."""
    rows, before = list[list[str]](), None
    for row in table[:MOST_LISTED].to_dict("records"):
        first, before = row["column"] != before, row["column"]
        points = f"{row['slope']:+z.4g}" if row["points"] is None else f"{row['points']:{'+' * bool(rows)}d}"
        rows.append(
            [
                row["column"] * first,
                row["bucket"],
                "0" if points == "+0" else points,
                amount(row["count"]),
                share(row["share"]),
                share(row["event_rate"]),
                formatted(row["woe"], "+z.3f"),
                formatted(information_values.get(row["column"], math.nan), ".3f") * first,
            ]
        )
    title = "Points for each bucket" + f": the first {MOST_LISTED:,} of {len(table):,} rows" * (
        len(table) > MOST_LISTED
    )
    return TextTable(
        title, ["Column", "Bucket", "Points", "Count", "Share", "Event rate", "WoE", "IV"], rows, 2
    )


def importances(table: pd.DataFrame, most: int) -> TextTable:
    rows = [[name, f"{value:.4f}", f"{spread:.4f}"] for name, value, spread in table[:most].itertuples(False)]
    return TextTable("Permutation importance", ["Column", "Fall in ROC AUC", "Std"], rows)


def of_evaluation(evaluation: "Evaluation") -> list[TextTable]:
    overall = [make(evaluation) for make in (metrics, confusion, lift, by_class)]
    return [*overall, *segments(evaluation), columns(evaluation)]


def threshold_notes(model: Model) -> list[str]:
    """Sentences about a model's threshold and its correction for sampling, if it has them."""
    decision, lines = model.decision_, []
    if decision and decision.rule:
        what = "its probability" if hasattr(model, "predict_proba") else "the score"
        lines.append(
            f"{model.positive_!r} is predicted where {what} is above {model.threshold_:.4g}, a threshold "
            f"chosen by {decision.rule}."
        )
    if decision and decision.negative_rate != 1:
        kept = f"{100 * decision.negative_rate:.4g}%"
        lines.append(f"Probabilities are corrected for training on {kept} of the negative rows.")
    return lines
