"""Pictures of a search, from its `cv_results_`."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchlin.metrics.drawing import canvas, drawable, legend
from torchlin.selection.results import shown, varied

_MOST_CELLS_A_SIDE, _MOST_ANNOTATED = 25, 150


def search_figure(
    results: Mapping[str, Any], measure: str = "Score", name: str = "score", loss: bool = False
) -> Figure:
    """A heat map if two parameters have a few values each, and otherwise the validation curve of the first.

    Each point is the best over any other parameters. `name` is the scorer's, if there were several.
    A `loss` is drawn without the minus sign that scikit-learn gives it.
    """
    values = varied(results["params"])
    ranked = sorted(values, key=lambda own: (not _numeric(values[own]), -len(values[own])))
    if len(ranked) > 1 and all(len(values[own]) <= _MOST_CELLS_A_SIDE for own in ranked[:2]):
        return heat_map(results, ranked[0], ranked[1], measure, name, loss)
    return validation_curve(results, next(iter(ranked or results["params"][0]), ""), measure, name, loss)


def _numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _axis(results: Mapping[str, Any], parameter: str) -> tuple[list[Any], np.ndarray]:
    """The parameter's distinct values, sorted if they are numbers; and each candidate's place among them."""
    given = [own.get(parameter) for own in results["params"]]
    distinct = list({repr(value): value for value in given}.values())
    distinct = sorted(distinct) if _numeric(distinct) else distinct
    places = {repr(value): place for place, value in enumerate(distinct)}
    return distinct, np.array([places[repr(value)] for value in given])


def _best_of(results: Mapping[str, Any], name: str, cells: np.ndarray, size: int) -> np.ndarray:
    """For each cell its best candidate, or -1."""
    best = np.full(size, -1)
    order = np.argsort(-results[f"rank_test_{name}"], kind="stable")
    best[cells[order]] = order
    return best


def validation_curve(
    results: Mapping[str, Any],
    parameter: str,
    measure: str = "Score",
    name: str = "score",
    loss: bool = False,
) -> Figure:
    """The mean score against one parameter, with a band of one deviation over the folds."""
    values, places = _axis(results, parameter)
    figure, axes = canvas("Validation curve", drawable(parameter), drawable(measure), (6.4, 4.2))
    best, numeric = (
        _best_of(results, name, places, len(values)),
        _numeric(values) and np.isfinite(values).all(),
    )
    at = np.array(values, float) if numeric else np.arange(len(values))
    if not numeric:
        axes.set_xticks(
            at, [drawable(shown(value)) for value in values], parse_math=False, rotation=30, ha="right"
        )
    elif at[0] > 0 and at[-1] >= 10 * at[0]:
        axes.set_xscale("log")
    splits, lines = [split for split in ("test", "train") if f"mean_{split}_{name}" in results], []
    for split in splits:
        mean, spread = (results[f"{kind}_{split}_{name}"][best] for kind in ("mean", "std"))
        mean = -mean if loss else mean
        lines += axes.plot(at, mean, marker="o", markersize=4)
        axes.fill_between(at, mean - spread, mean + spread, alpha=0.15)
    winner = int(results[f"rank_test_{name}"].argmin())
    lines += axes.plot(
        at[places[winner]], results[f"mean_test_{name}"][winner] * (-1 if loss else 1), "k*", markersize=12
    )
    axes.grid(alpha=0.3)
    legend(axes, lines, [*["validation", "train"][: len(splits)], "best"], "best")
    return figure


def heat_map(
    results: Mapping[str, Any],
    across: str,
    down: str,
    measure: str = "Score",
    name: str = "score",
    loss: bool = False,
) -> Figure:
    """The mean score for each pair of values. A cell whose candidates failed, or were not tried, is blank."""
    (columns, x), (rows, y) = _axis(results, across), _axis(results, down)
    best = _best_of(results, name, y * len(columns) + x, len(rows) * len(columns))
    scores = np.append(results[f"mean_test_{name}"], np.nan)[best].reshape(len(rows), -1)
    inches = (max(6.0, 2.8 + 0.6 * len(columns)), max(3.6, 1.6 + 0.45 * len(rows)))
    figure, axes = canvas("Cross-validated score", drawable(across), drawable(down), inches)
    # The worst candidates would otherwise leave one colour for all the good ones.
    poor, good = np.nanquantile(scores, [0.15, 1])
    bright, scores = scores > poor + 0.6 * (good - poor), -scores if loss else scores
    shading: dict[str, Any] = (
        {"vmax": -poor, "cmap": "viridis_r"} if loss else {"vmin": poor, "cmap": "viridis"}
    )
    image = axes.imshow(scores, aspect="auto", origin="lower", **shading)
    figure.colorbar(image, ax=axes, label=drawable(measure), extend="max" if loss else "min")
    axes.set_xticks(
        range(len(columns)),
        [drawable(shown(own)) for own in columns],
        parse_math=False,
        rotation=30,
        ha="right",
    )
    axes.set_yticks(range(len(rows)), [drawable(shown(own)) for own in rows], parse_math=False)
    winner = int(results[f"rank_test_{name}"].argmin())
    for (row, column), score in np.ndenumerate(scores):
        won = (row, column) == (y[winner], x[winner])
        if np.isfinite(score) and (won or scores.size <= _MOST_ANNOTATED):
            colour = "black" if bright[row, column] else "white"
            axes.text(
                column,
                row,
                f"{score:.3f}",
                ha="center",
                va="center",
                color=colour,
                fontsize=8,
                weight="bold" if won else None,
            )
    return figure
