"""Plots of a model's results, as matplotlib figures. They need neither pyplot nor a display.

Most take `(targets, scores, class_names, weights)`: class indices, the result of `decision_function`, and
optional weights. The positive class is then that of a new model: yes, or else the second. In place of the
targets and scores they take an `Evaluation`'s `outcomes`, which know the positive class and the threshold.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from torch import Tensor

from torchlin.data.labels import choose_positive
from torchlin.errors import InputError
from torchlin.metrics.drawing import COLOURS, canvas, drawable, legend
from torchlin.metrics.ranking import Ranking
from torchlin.metrics.scored import ScoredRows

_MOST_TICKS = 25
_MOST_ANNOTATED_CLASSES = 12
_CURVE_POINTS = 1000
_SQUARE = (5.6, 5.6)

type _Values = ArrayLike | Tensor
#: A curve's area, and its points' x and y.
type _Curve = tuple[float, np.ndarray, np.ndarray]


def _scored_rows(
    targets: _Values | ScoredRows,
    scores: _Values | None,
    class_names: Sequence[object],
    weights: _Values | None,
    positive: object = None,
) -> ScoredRows:
    if isinstance(targets, ScoredRows):
        return targets.cpu()
    if scores is None:
        raise InputError("Pass scores with the targets, or an evaluation's outcomes in their place.")
    names, index = list(map(str, class_names)), 1
    if len(names) == 2:
        index = names.index(str(choose_positive(names, None) if positive is None else positive))
    return ScoredRows.of(targets, scores, weights, positive=index).cpu()


def learning_curve(steps: Sequence[float], curves: Mapping[str, Sequence[float]]) -> Figure:
    """Loss against passes over the data. Each curve has one value per step; NaN leaves a gap."""
    figure, axes = canvas("Learning curve", "Passes over the data", "Loss", (6.4, 4.2))
    marker = "." if len(steps) <= 50 else ""
    lines = [axes.plot(steps, values, marker=marker)[0] for values in curves.values()]
    axes.grid(alpha=0.3)
    legend(axes, lines, [drawable(name) for name in curves], "upper right")
    return figure


def validation_curve(Cs: Sequence[float], losses: Sequence[float], chosen: object) -> Figure:
    """The held-out loss at each `C` that was tried: a model's `C_path_`, with its `C_`."""
    figure, axes = canvas(f"Chosen: C = {chosen}", "C", "Held-out loss", (6.4, 4.2))
    axes.semilogx(Cs, losses, marker=".")
    axes.grid(alpha=0.3)
    return figure


def roc_curve(
    targets: _Values | ScoredRows,
    scores: _Values | None = None,
    class_names: Sequence[object] = (),
    weights: _Values | None = None,
    positive: object = None,
) -> Figure:
    """One class against the rest. Of more than ten classes, only the worst are coloured and named.

    `positive` is one of two `class_names`.
    """
    figure, axes = canvas("ROC curve", "False positive rate", "True positive rate", _SQUARE)

    def curve(ranking: Ranking) -> _Curve:
        false, true = (np.append(0, rates) for rates in ranking.rates())
        kept = _thinned(false + true)
        return float(ranking.roc_auc()), false[kept], true[kept]

    axes.plot([0, 1], [0, 1], color="0.6", linestyle=":")
    rows = _scored_rows(targets, scores, class_names, weights, positive)
    _by_class(axes, rows, class_names, curve, "AUC", "lower right")
    return figure


def precision_recall_curve(
    targets: _Values | ScoredRows,
    scores: _Values | None = None,
    class_names: Sequence[object] = (),
    weights: _Values | None = None,
) -> Figure:
    """The same for precision against recall. For two classes, the dotted line is the base rate."""
    figure, axes = canvas("Precision and recall", "Recall", "Precision", _SQUARE)
    rows = _scored_rows(targets, scores, class_names, weights)

    def curve(ranking: Ranking) -> _Curve:
        (false, true), precisions = ranking.rates(), ranking.precisions()
        kept = _thinned(false + true)
        if rows.n_classes == 2:
            axes.axhline(precisions[-1], color="0.6", linestyle=":")
        recalls, precisions = np.append(0, true[kept]), precisions[np.append(kept[0], kept)]
        return float(ranking.average_precision()), recalls, precisions

    _by_class(axes, rows, class_names, curve, "AP", "lower left")
    return figure


def _by_class(
    axes: Axes,
    rows: ScoredRows,
    names: Sequence[object],
    curve: Callable[[Ranking], _Curve],
    metric: str,
    corner: str,
) -> None:
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    totals = rows.class_totals()
    present = [label for label in rows.one_vs_rest if totals[label] and np.count_nonzero(totals) > 1]
    curves = [(*curve(rows.ranking(label)), label) for label in present]
    if not curves:
        axes.text(0.5, 0.5, "Undefined: fewer than two classes are present", ha="center")
        return
    if crowded := len(curves) > COLOURS:
        curves.sort(key=itemgetter(0))
    named = COLOURS // 2 if crowded else len(curves)
    lines = [axes.plot(x, y, zorder=3)[0] for _, x, y, _ in curves[:named]]
    labels = [
        f"{drawable(names[label] if len(names) else label)} ({metric} {area:.3f})"
        for area, _, _, label in curves[:named]
    ]
    if crowded:
        lines += [axes.plot(x, y, color="0.8", lw=0.6)[0] for _, x, y, _ in curves[named:]][:1]
        labels.append(f"{len(curves) - named} better classes")
    legend(axes, lines, labels, corner)


def _thinned(travelled: np.ndarray) -> np.ndarray:
    """Points evenly spaced along a curve: it has one per row, far more than there are pixels."""
    after = np.searchsorted(travelled, np.linspace(0, 2, _CURVE_POINTS)).clip(max=len(travelled) - 1)
    return np.union1d(after, (after - 1).clip(min=0))  # Both ends of a long step, so that corners stay sharp.


def calibration_curve(
    targets: _Values | ScoredRows,
    scores: _Values | None = None,
    class_names: Sequence[object] = (),
    weights: _Values | None = None,
) -> Figure:
    """Observed against predicted rates in tenths of the rows. With many classes, of each row's likeliest."""
    rows = _scored_rows(targets, scores, class_names, weights)
    if rows.n_classes == 2:
        name = drawable(class_names[rows.positive] if len(class_names) else rows.positive)
        happened, probabilities = rows.targets == rows.positive, rows.toward(rows.positive).double().sigmoid()
    else:
        name, happened, probabilities = "the likeliest class", rows.correct(), rows.scores.softmax(1).amax(1)
    row_weights = None if rows.weights is None else rows.weights.numpy()
    ranking = Ranking.of(happened.numpy(), probabilities.numpy(), row_weights)
    predicted, observed = (
        ranking.by_decile(totals) * 10 / ranking.weights.sum()
        for totals in (ranking.weights * ranking.scores, ranking.positives)
    )
    figure, axes = canvas("Calibration", "", "Observed rate", _SQUARE)
    axes.set_xlabel(f"Predicted probability of {name}", parse_math=False)
    ends = [min(predicted.min(), observed.min()), max(predicted.max(), observed.max())]
    axes.plot(ends, ends, color="0.6", linestyle=":")
    axes.plot(predicted, observed, marker="o")
    axes.grid(alpha=0.3)
    return figure


def confusion_matrix(
    targets: _Values | ScoredRows,
    scores: _Values | None = None,
    class_names: Sequence[object] = (),
    weights: _Values | None = None,
) -> Figure:
    """True against predicted classes, shaded by the share of the true class."""
    counts = _scored_rows(targets, scores, class_names, weights).confusion()
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    n_classes = len(counts)
    side = 4.6 if n_classes <= 4 else 7.0
    figure, axes = canvas("Confusion matrix", "Predicted class", "True class", (side + 1.2, side))
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(image, ax=axes, label="Share of the true class", shrink=0.8)

    ticks = range(0, n_classes, -(-n_classes // _MOST_TICKS))
    names = [drawable(class_names[tick] if len(class_names) else tick) for tick in ticks]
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
