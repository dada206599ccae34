"""The plot of interactions: what each cross of two columns adds to the score, all on one scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from torchlin.columns import Bucketized, Column, Crossed, Date
from torchlin.columns.layout import Placement
from torchlin.data.arguments import TableLike
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.estimators.linear import LinearClassifier
from torchlin.metrics.drawing import drawable
from torchlin.model.inputs import feature_table
from torchlin.model.predictions import score_sign
from torchlin.reporting.buckets import bucket_names, reading_order
from torchlin.reporting.explanation import require_linear
from torchlin.reporting.privacy import FEWEST_ROWS, rare_levels
from torchlin.reporting.subject import Subject

# At most so many: panels, levels along a side that has no order, and labels along any side.
_PANELS, _LEVELS, _LABELS = 6, 16, 16


class _Side(NamedTuple):
    part: Column
    #: The levels that are drawn, and a row that has each.
    levels: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, part: Column, table: Table) -> "_Side":
        levels, rows, counts = np.unique(part.fields(table)[0].levels(), True, return_counts=True)
        shown = np.flatnonzero((counts >= FEWEST_ROWS) & (levels >= 0))
        if not isinstance(part, Bucketized | Date):
            shown = np.sort(shown[np.argsort(-counts[shown], kind="stable")[:_LEVELS]])
        shown = shown[reading_order(part, bucket_names(part)[levels[shown]])]
        return cls(part, levels[shown], rows[shown])

    def places(self, table: Table) -> np.ndarray:
        """Of each row along this side, or -1."""
        places = np.full(self.part.n_categories + 1, -1)
        places[self.levels] = np.arange(len(self.levels))
        return places[self.part.fields(table)[0].levels()]

    def label(self, axis: Axis, **style: object) -> None:
        ticks = np.arange(0, len(self.levels), -(-len(self.levels) // _LABELS))
        names = map(drawable, bucket_names(self.part)[self.levels[ticks]])
        axis.set_ticks(ticks, list(names), parse_math=False, size="x-small", **style)  # type: ignore[arg-type]
        axis.set_label_text(drawable(self.part.name, 40), parse_math=False)


class _Panel(NamedTuple):
    down: _Side
    across: _Side
    grid: np.ndarray
    #: Of the class that it is toward, if there are more than two.
    label: object


def _parts(place: Placement) -> Sequence[Column]:
    return place.column.fitted_parts if isinstance(place.column, Crossed) else ()


def pairs_of(model: LinearClassifier) -> list[list[Placement]]:
    """The crosses that have a heat map. Those of the same numbers on other grids share one, finest first."""
    pairs = dict[tuple[str, ...], list[Placement]]()
    for place in model.encoder_.layout():
        if [(part.is_bag, len(part.crossed_sizes)) for part in _parts(place)] == [(False, 1)] * 2:
            key = tuple(part.name if isinstance(part, Bucketized) else repr(part) for part in _parts(place))
            pairs.setdefault(key, []).append(place)
    return [sorted(places, key=lambda place: -len(place.codes)) for places in pairs.values()]


def interactions(model: BaseEstimator, X: TableLike) -> Figure:
    """Heat maps of the six crosses of two columns that move these rows' scores most.

    A combination of fewer than 20 rows is left grey. With more than two classes, each map is of the class
    that it moves most.
    """
    subject = Subject.of(model)
    model = require_linear(subject.model, "interactions")
    figure = heat_maps(model, feature_table(model, subject.transformed(X)))
    if figure is None:
        raise InputError(f"The model has no cross of two columns whose levels have {FEWEST_ROWS} rows of X.")
    return figure


def heat_maps(model: LinearClassifier, table: Table) -> Figure | None:
    if not (pairs := pairs_of(model)):
        return None
    encoder = model.encoder_
    table = encoder.matched(table.on_host()).sharing()
    weights = score_sign(model) * model._linear().stacked().cpu().double().numpy()[encoder.numbers + 1 :]
    counts = np.bincount(encoder.encode(table, device="cpu").codes.numpy().ravel(), minlength=len(weights))
    is_rare = np.append(True, rare_levels(model, counts[1:]))

    def codes(place: Placement, rows: Table) -> np.ndarray:
        levels = place.column.fields(rows)[0].levels()
        return np.where(levels < 0, 0, place.codes.start + levels)

    def effects(places: list[Placement], rows: Table) -> np.ndarray:
        return np.sum([weights[codes(place, rows)] for place in places], 0)

    panels, by_pair = list[_Panel](), [effects(places, table) for places in pairs]
    for at in np.argsort([-found.var(0).sum() for found in by_pair], kind="stable"):
        down, across = (_Side.of(part, table) for part in _parts(pairs[at][0]))
        if len(panels) == _PANELS or not (len(down.levels) and len(across.levels)):
            continue
        rows, output = _every_combination(down, across, table), int(by_pair[at].var(0).argmax())
        values = effects(pairs[at], rows)[:, output] - by_pair[at][:, output].mean()
        i, j = down.places(rows), across.places(rows)
        shown = (i >= 0) & (j >= 0) & ~is_rare[codes(pairs[at][0], rows)]
        grid = np.full((len(down.levels), len(across.levels)), np.nan)
        grid[i[shown], j[shown]] = values[shown]
        panels.append(_Panel(down, across, grid, model.classes_[output] if weights.shape[1] > 1 else None))
    return _drawn(model, panels) if panels else None


def _every_combination(down: _Side, across: _Side, table: Table) -> Table:
    """Rows that pair each level with each. Two parts of one input, as of a date, pair only as they occur."""
    first, second = ([name for name, _ in side.part.inputs()] for side in (down, across))
    if set(first) & set(second):
        return table
    i, j = (rows.ravel() for rows in np.meshgrid(down.rows, across.rows))
    cells = {
        name: table.arrow(name).take(rows) for names, rows in ((first, i), (second, j)) for name in names
    }
    return Table(pa.table(cells))


def _drawn(model: LinearClassifier, panels: list[_Panel]) -> Figure:
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5.5 * columns + 1, 4.4 * rows + 0.4), layout="constrained")
    reach = max(np.nanmax(np.abs(grid), initial=1e-9) for _, _, grid, _ in panels)
    for place, (down, across, grid, label) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place, facecolor="0.75")
        image = axes.imshow(grid, "RdBu_r", aspect="auto", vmin=-reach, vmax=reach, origin="lower")
        down.label(axes.yaxis)
        across.label(axes.xaxis, rotation=45, ha="right")
        if label is not None:
            axes.set_title(f"Toward {drawable(label)}", parse_math=False, fontsize="medium")
    figure.colorbar(image, ax=figure.axes, shrink=1 / rows, aspect=30)
    toward = "a class" if len(model.classes_) > 2 else drawable(model.positive_)
    unit = "log-odds" if hasattr(model, "predict_proba") else "score"
    figure.suptitle(f"Added to the {unit} of {toward}; grey is too few rows", parse_math=False)
    return figure
