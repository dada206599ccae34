"""Plots of a fitted model. Those of its results are in `torchlin.metrics.figures`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from torchlin.metrics import figures
from torchlin.metrics.drawing import COLOURS, canvas, drawable, legend
from torchlin.reporting.effects import main_effects
from torchlin.reporting.heat_maps import interactions
from torchlin.reporting.path import RegularisationPath, label_of
from torchlin.reporting.subject import Subject

__all__ = [
    "has_learning_curve",
    "importances",
    "interactions",
    "learning_curve",
    "main_effects",
    "regularisation_path",
]

_BARS, _CURVES = 25, 200


def _curves(model: BaseEstimator) -> dict[str, list[float]]:
    history = Subject.of(model).model.history_
    keys = {"train, with the penalty": "mean_objective", "validation": "validation_loss"}
    keys = {name: key for name, key in keys.items() if history and key in history[0]}
    return {
        name: [epoch[key] for epoch in history] for name, key in (keys or {"objective": "objective"}).items()
    }


def has_learning_curve(model: BaseEstimator) -> bool:
    """Whether there is one to see. A fit that is at its optimum after an epoch or two has none."""
    curves = _curves(model).values()
    return any(len(curve) > 2 and np.ptp(curve) > 1e-3 * abs(curve[0]) for curve in curves)


def learning_curve(model: BaseEstimator) -> Figure:
    """From the model's `history_`."""
    epochs = [record["epoch"] for record in Subject.of(model).model.history_]
    return figures.learning_curve(epochs, _curves(model))


def importances(table: pd.DataFrame) -> Figure:
    """Of the result of `permutation_importance`."""
    table = table[:_BARS][::-1]
    figure, axes = canvas("Permutation importance", "Fall in ROC AUC", "", (7, 1.2 + 0.28 * len(table)))
    axes.barh(range(len(table)), table["importance"], xerr=table["spread"])
    axes.set_yticks(range(len(table)), list(map(drawable, table["column"])), parse_math=False)
    return figure


def regularisation_path(path: RegularisationPath) -> Figure:
    """Each standardised coefficient against `C`. The ten that stay largest are coloured and named."""
    table = path.standardised
    figure, axes = canvas("Regularisation path", "C (a weaker penalty to the right)", "", (9, 5))
    ranked = np.argsort(-table.abs().mean().to_numpy(), kind="stable")[:_CURVES]
    named, others = ranked[:COLOURS], ranked[COLOURS:]
    for at in others:
        axes.plot(table.index, table.iloc[:, at], color="0.8", lw=0.7)
    lines = axes.plot(table.index, table.iloc[:, named], marker=".")
    axes.axhline(0, color="0.6", linestyle=":")
    axes.set(xscale="log", ylabel="Standardised coefficient")
    legend(
        figure, lines, [drawable(label_of(name), 32) for name in table.columns[named]], "outside right upper"
    )
    return figure
