"""The plot of main effects: what each column adds to the score, all on one scale."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from torchlin.columns import Bucketized, Column, Crossed, Vector
from torchlin.columns.layout import Placement
from torchlin.data.arguments import TableLike
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.estimators.linear import LinearClassifier
from torchlin.metrics.drawing import COLOURS, drawable, legend
from torchlin.model.constrained import with_merged_buckets
from torchlin.model.inputs import feature_table
from torchlin.model.predictions import score_sign
from torchlin.reporting.buckets import MISSING, bucket_names, reading_order
from torchlin.reporting.explanation import require_linear, terms
from torchlin.reporting.heat_maps import pairs_of
from torchlin.reporting.inference.result import Summary
from torchlin.reporting.privacy import FEWEST_ROWS
from torchlin.reporting.subject import Subject
from torchlin.reporting.uncertainty import REACH, Uncertainty
from torchlin.reporting.words import spelled_texts, strongest_words

_PANELS, _LEVELS, _POINTS = 12, 12, 1000


class _Shown(NamedTuple):
    """The rows that a panel draws, and where: along a number or a date, or else at their labels."""

    rows: np.ndarray
    along: np.ndarray | None = None
    labels: list[str] | None = None


def main_effects(model: BaseEstimator, X: TableLike, summary: Summary | None = None) -> Figure:
    """What the twelve strongest columns add to these rows' scores, by value. A few thousand rows do.

    With more than ten classes, it is of the first ten. With two, a `summary` adds 95% intervals.
    """
    subject = Subject.of(model)
    model = with_merged_buckets(require_linear(subject.model, "main effects"))
    errors = Uncertainty.from_summary(model, summary) if summary and len(model.classes_) == 2 else None
    return effects_figure(model, feature_table(model, subject.transformed(X)), errors)


def effects_figure(model: LinearClassifier, table: Table, errors: Uncertainty | None) -> Figure:
    if not model.columns_:
        raise InputError("A model of a sparse matrix has no columns to draw.")
    table = model.encoder_.matched(table.on_host()).sharing()
    outputs = range(1 if len(model.classes_) == 2 else min(len(model.classes_), COLOURS))
    found = [terms(model, table, np.full(table.rows, output)) for output in outputs]
    values = np.stack([output.values for output in found], 2)
    ranked = np.argsort(-values.var(0).sum(1), kind="stable")
    is_pair = np.isin(found[0].names, [first.column.name for first, *_ in pairs_of(model)])[ranked]
    strongest = (ranked if is_pair.all() else ranked[~is_pair])[:_PANELS]  # Pairs have their heat maps.
    across = min(3, len(strongest))
    down = -(-len(strongest) // across)
    figure, ends = Figure(figsize=(4 * across, 3.1 * down + 0.5), layout="constrained"), [0.0]
    texts = {place.column: place for place in spelled_texts(model.encoder_)}
    for place, index in enumerate(strongest, 1):
        axes, name = figure.add_subplot(down, across, place), found[0].names[index]
        axes.set_title(drawable(name, 36), parse_math=False, fontsize="medium")
        columns = [column for column in model.columns_ if column.name == name]
        if columns[0] in texts:
            (shown, effects), reach = _words(model, texts[columns[0]], table, len(outputs)), None
        elif isinstance(columns[0], Vector):  # Its values cannot be drawn, but the spread of its effect can.
            shown, reach = _Shown(np.arange(0), percents := np.arange(1.0, 100)), None
            effects = np.percentile(values[:, index], percents, 0)
            axes.set_xlabel("Percentile of the rows", fontsize="small")
        else:
            shown = _shown(columns, model.encoder_.roles, table, values[:, index, 0])
            effects, some = values[shown.rows, index], table.take(shown.rows)
            reach = REACH * errors.of_contributions(name, some) if errors and len(effects) else None
        _draw(axes, shown, effects, reach)
        # One wide interval must not flatten every panel.
        margin = (
            0 if reach is None else np.nan_to_num(reach)[:, None].clip(max=np.ptp(values[:, strongest]) / 4)
        )
        ends += [np.min(effects - margin, initial=0), np.max(effects + margin, initial=0)]
    padding = 0.05 * (np.ptp(ends) or 1)
    for axes in figure.axes:
        axes.set_ylim(min(ends) - padding, max(ends) + padding)
    if len(outputs) > 1:
        names = list(map(drawable, model.classes_[: len(outputs)]))
        legend(figure, figure.axes[0].lines[: len(outputs)], names, "outside right upper")
    toward = "each class" if len(outputs) > 1 else drawable(model.positive_)
    unit = "log-odds" if hasattr(model, "predict_proba") else "score"
    intervals = ", with 95% intervals" * (errors is not None)
    figure.suptitle(f"Added to the {unit} of {toward}{intervals}", parse_math=False)
    return figure


def _draw(axes: Axes, shown: _Shown, effects: np.ndarray, reach: np.ndarray | None) -> None:
    if shown.along is not None:
        axes.plot(shown.along, effects, marker="." if len(effects) < 30 else "", lw=1.2)
        if reach is not None:
            axes.fill_between(shown.along, effects[:, 0] - reach, effects[:, 0] + reach, alpha=0.2, lw=0)
        if shown.along.dtype.kind == "M":
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            axes.locator_params("x", nbins=5)
    else:
        places = np.arange(len(effects))
        axes.plot(places, effects, "o", markersize=5)
        if reach is not None:
            axes.vlines(places, effects[:, 0] - reach, effects[:, 0] + reach)
        axes.set_xticks(places, shown.labels, parse_math=False, size="small", rotation=35, ha="right")
        axes.set_xlim(-0.6, max(len(places), 1) - 0.4)
        if not len(places):
            axes.text(0.5, 0.5, f"No value has {FEWEST_ROWS} rows", ha="center", transform=axes.transAxes)
            axes.set_axis_off()
            axes.set_yticks([])
    axes.axhline(0, color="0.6", linestyle=":")
    axes.grid(alpha=0.3)


def _shown(columns: list[Column], roles: dict[str, Role], table: Table, effects: np.ndarray) -> _Shown:
    """Of the columns that share a name, such as a number and its buckets."""
    column = columns[-1]
    inputs = list(dict.fromkeys(source for source, _ in column.inputs()))
    if columns == [column] and isinstance(column, Bucketized) and column.field_sizes <= [_LEVELS]:
        levels, first, counts = np.unique(column.fields(table)[0].levels(), True, return_counts=True)
        common = np.flatnonzero((counts >= FEWEST_ROWS) & (levels >= 0))
        return _labelled(bucket_names(column)[levels[common]], first[common], counts[common] / table.rows)
    role = roles[inputs[0]]
    if len(inputs) == 1 and role in (Role.NUMERIC, Role.DATE) and table.role(inputs[0]) == role:
        along = table.numbers(inputs[0]) if role == Role.NUMERIC else table.arrow(inputs[0]).to_numpy(False)
        return _along(np.asarray(along), getattr(column, "special", None) or [])
    cells = zip(*(table.arrow(name).to_pylist() for name in inputs), strict=True)
    texts = [
        " & ".join(MISSING if cell is None or cell != cell else str(cell) for cell in row) for row in cells
    ]
    names, first, counts = np.unique(np.array(texts, object), return_index=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[: min(_LEVELS, int((counts >= FEWEST_ROWS).sum()))]
    common = common[np.argsort(effects[first[common]], kind="stable")]
    if not isinstance(column, Crossed):
        common = common[reading_order(column, names[common])]
    return _labelled(names[common], first[common], counts[common] / table.rows)


def _words(
    model: LinearClassifier, place: Placement, table: Table, outputs: int
) -> tuple[_Shown, np.ndarray]:
    """For free text: its strongest words, and what each adds on average to the rows that hold it."""
    w = score_sign(model) * model._linear().stacked().cpu().numpy()[model.encoder_.numbers + 1 :, :outputs]
    words, shares, effects = strongest_words(place, table, w, _LEVELS, FEWEST_ROWS)
    return _labelled(np.array(words, object), np.empty(0, int), shares), effects


def _labelled(names: np.ndarray, rows: np.ndarray, shares: np.ndarray) -> _Shown:
    return _Shown(
        rows, labels=[f"{drawable(name)} ({share:.0%})" for name, share in zip(names, shares, strict=True)]
    )


def _along(inputs: np.ndarray, special: list[float]) -> _Shown:
    """Without special values or the outer hundredths, which would squeeze all else into a corner."""
    usable = np.flatnonzero((inputs == inputs) & ~(np.isin(inputs, special) if special else np.False_))
    order = usable[np.argsort(inputs[usable])]
    inner = order[len(order) // 100 : len(order) - len(order) // 100]
    inner = order if len(inner) and inputs[inner[0]] == inputs[inner[-1]] else inner
    rows = inner[np.unique(inputs[inner], return_index=True)[1]]
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _POINTS)).round().astype(int)]
    return _Shown(rows, inputs[rows])
