"""Pictures of a run, as matplotlib figures. They are made without pyplot, so they need no display."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure

from torchlin.metrics.drawing import canvas, drawable, legend
from torchlin.metrics.scored import RocCurve, ScoredRows, Values

_COLOURS = 10  # in matplotlib's default cycle; more curves than this cannot be told apart
_MOST_TICKS = 25
_MOST_ANNOTATED_CLASSES = 12
_CURVE_POINTS = 1000


def learning_curve(steps: Sequence[float], curves: Mapping[str, Sequence[float]]) -> Figure:
    """Loss against passes over the data. Each curve has one value per step; NaN leaves a gap."""
    figure, axes = canvas("Learning curve", "Passes over the data", "Loss", (6.4, 4.2))
    marker = "." if len(steps) <= 50 else ""
    lines = [axes.plot(steps, values, marker=marker)[0] for values in curves.values()]
    axes.grid(alpha=0.3)
    legend(axes, lines, [drawable(name) for name in curves], "upper right")
    return figure


def roc_curve(
    targets: Values, scores: Values, class_names: Sequence[object], weights: Values | None = None
) -> Figure:
    """The ROC curve of the scores, one class against the rest where there are more than two.

    Shapes are as for `summarise`. Of more than ten classes, only the worst are coloured and named.
    """
    figure, axes = canvas("ROC curve", "False positive rate", "True positive rate", (5.6, 5.6))
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    rows = ScoredRows(targets, scores, weights)
    curves = [(curve.area, _thinned(curve)) for curve in rows.roc_curves(rows.scores)]
    if not curves:
        axes.text(0.5, 0.5, "Undefined: fewer than two classes are present", ha="center")
        return figure

    axes.plot([0, 1], [0, 1], color="0.6", linestyle=":")
    crowded = len(curves) > _COLOURS
    if crowded:
        curves.sort(key=lambda pair: pair[0])
    named = _COLOURS // 2 if crowded else len(curves)
    lines, labels = [], []
    for area, curve in curves[:named]:
        lines += axes.plot(curve.false_positive_rate.numpy(), curve.true_positive_rate.numpy(), zorder=3)
        labels.append(f"{drawable(class_names[curve.positive])} (AUC {area:.3f})")
    if crowded:
        for _, curve in curves[named:]:
            (grey,) = axes.plot(
                curve.false_positive_rate.numpy(), curve.true_positive_rate.numpy(), color="0.8", lw=0.6
            )
        lines.append(grey)
        labels.append(f"{len(curves) - named} better classes")
    legend(axes, lines, labels, "lower right")
    return figure


def confusion_matrix(
    targets: Values, scores: Values, class_names: Sequence[object], weights: Values | None = None
) -> Figure:
    """True against predicted classes, shaded by the share of the true class. Shapes as for `summarise`."""
    counts = ScoredRows(targets, scores, weights).confusion()
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    n_classes = len(counts)
    side = 4.6 if n_classes <= 4 else 7.0
    figure, axes = canvas("Confusion matrix", "Predicted class", "True class", (side + 1.2, side))
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=axes, label="Share of the true class", shrink=0.8)

    ticks = range(0, n_classes, -(-n_classes // _MOST_TICKS))
    names = [drawable(class_names[tick]) for tick in ticks]
    axes.set_yticks(ticks, names, parse_math=False)
    if max(map(len, names)) * len(names) > 40:
        axes.set_xticks(ticks, names, parse_math=False, rotation=60, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(ticks, names, parse_math=False)
    if n_classes <= _MOST_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            axes.text(
                column,
                row,
                f"{count:,.0f}" if 100 <= count < 1e7 else f"{count:.3g}",
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.5 else "black",
                fontsize=10 if n_classes <= 4 else 7,
            )
    return figure


def _thinned(curve: RocCurve) -> RocCurve:
    """Keep points evenly spaced along the curve: it has one per row, far more than there are pixels."""
    travelled = curve.false_positive_rate + curve.true_positive_rate
    marks = torch.linspace(0, 2, _CURVE_POINTS, dtype=travelled.dtype, device=travelled.device)
    after = torch.searchsorted(travelled, marks).clamp_(max=len(travelled) - 1)
    # Both ends of a long step, so that corners stay sharp.
    kept = torch.cat([after, (after - 1).clamp_(min=0)]).unique()
    return RocCurve(
        curve.positive, curve.false_positive_rate[kept].cpu(), curve.true_positive_rate[kept].cpu()
    )
