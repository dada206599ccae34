"""How a linear model's coefficients change with the strength of its penalty."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from torchlin.columns.base import declared_inputs
from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.loading import read_dataset
from torchlin.errors import InputError
from torchlin.estimators.linear import LinearClassifier
from torchlin.estimators.path import Fit, can_follow_path, fit_path
from torchlin.metrics.scored import ScoredRows
from torchlin.model.inputs import storage_of
from torchlin.model.ordering import number_order
from torchlin.model.predictions import score_sign
from torchlin.reporting.display import Displayed, TextTable
from torchlin.reporting.explanation import Listing
from torchlin.runtime.distributed import current_group

_POINTS, _MOST_NAMED = 25, 4
# A search's tolerance is enough for scores, but would leave the curves of the coefficients ragged.
_TOL = 1e-7


@dataclass(frozen=True, repr=False)
class RegularisationPath(Displayed):
    """Each frame has a row for each `C`, ascending. It prints as a table.

    Attributes:
        coefficients: `coef_`, toward the positive class, with a column for each feature; or with more than
            two classes, for each class and feature.
        standardised: the same for numbers in standard deviations. Levels' weights stay as they are.
        steps: how many coefficients are `nonzero`, and the mean `loss` of the rows, without the penalty.
    """

    coefficients: pd.DataFrame
    standardised: pd.DataFrame
    steps: pd.DataFrame

    def _parts(self) -> list[TextTable]:
        sizes, rows = self.standardised.abs().to_numpy(), []
        for at, (strength, nonzero, loss) in enumerate(self.steps.itertuples()):
            entering = np.flatnonzero((sizes[at] > 0) & ~sizes[:at].any(0))
            first = entering[np.argsort(-sizes[at, entering], kind="stable")][:_MOST_NAMED]
            more = f" and {len(entering) - len(first):,} more" * (len(entering) > len(first))
            named = ", ".join(map(label_of, self.standardised.columns[first]))
            rows.append([f"{strength:.3g}", f"{nonzero:,}", f"{loss:.4f}", named + more])
        return [TextTable("Regularisation path", ["C", "Non-zero", "Training loss", "Entering"], rows, 4)]


def label_of(feature: str | tuple[object, str]) -> str:
    """For a column of a path's frames."""
    return f"{feature[1]} ({feature[0]})" if isinstance(feature, tuple) else feature


def regularisation_path(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    sample_weight: ColumnLike | None = None,
    *,
    Cs: Iterable[float] | None = None,
) -> RegularisationPath:
    """Fit a linear model at each `C`, each time starting from the last. `model` itself is left as it is.

    Args:
        Cs: by default 25 values, from one at which L1 leaves no standardised feature to a weak penalty.
    """
    if not isinstance(model, LinearClassifier):
        raise InputError(
            f"A path is of a LogisticRegression or a LinearSVM, not of a {type(model).__name__}."
        )
    if model.crosses:
        raise InputError(
            "A path needs the same columns at each C. Give a fitted model's columns_, and no crosses."
        )
    fitted = clone(model).set_params(C=1.0, alpha=None, tol=model.tol or _TOL)
    if not can_follow_path(fitted):
        raise InputError(
            "A path is of optima: it needs solver='auto', and no max_epochs, early_stopping or probability."
        )
    if current_group().size > 1:
        raise InputError("A path runs in one process. Call it outside `together`, on all the rows.")
    rows = read_dataset(X, y, sample_weight, inputs=declared_inputs(model.columns), storage=storage_of(model))
    rows.require_two_classes()
    if Cs is None:
        # A standardised feature's gradient is at most 1/2 for each row, or 2 under the squared hinge.
        total, first = float(rows.class_totals().sum()), 0.5 if hasattr(model, "loss") else 2
        Cs = np.geomspace(first / total, max(1e4 / total, 1), _POINTS)
    if not isinstance(Cs, Iterable) or not (strengths := sorted(set(Cs))):
        raise InputError(f"Cs must be a list of values of C, not {Cs!r}.")
    rows, classes = rows.weighted(), rows.classes.tolist()
    is_fitted = hasattr(model, "classes_") and model.classes_.tolist() == classes
    coefficients, losses, unconverged = dict[int, np.ndarray](), np.zeros(len(strengths)), []

    def record(at: int, fit: Fit | Exception) -> None:
        if isinstance(fit, Exception):
            raise fit
        nonlocal fitted
        fitted = cast(LinearClassifier, fit.estimator())
        sign = score_sign(model if is_fitted else fitted)
        coefficients[at] = sign * fitted.coef_.ravel() + 0.0  # Without negative zeros.
        scored = ScoredRows.of(rows.targets, fit.scores[0], rows.weights)
        losses[at] = scored.mean_loss(getattr(model, "loss", "logistic"))
        if not fit.converged:
            unconverged.append(f"{strengths[at]:.3g}")

    fit_path(fitted, [{"C": strength} for strength in strengths], rows, [rows], record)
    if unconverged:
        warnings.warn(f"The path did not converge at C = {', '.join(unconverged)}.", ConvergenceWarning, 2)

    encoder, names = fitted.encoder_, Listing.of(fitted).names[1:]
    deviations = (encoder.spreads()[1] / encoder.scalings()[1])[number_order(encoder)]
    features = pd.Index(names, name="feature")
    if len(classes) > 2:
        features = pd.MultiIndex.from_product([classes, names], names=["class", "feature"])
    values = np.array([coefficients[at] for at in range(len(strengths))])
    frame = pd.DataFrame(values, pd.Index(strengths, name="C"), features)
    scales = np.resize(np.append(deviations, np.ones(encoder.levels)), len(features))
    steps = pd.DataFrame({"nonzero": np.count_nonzero(values, 1), "loss": losses}, frame.index)
    return RegularisationPath(frame, frame * scales, steps)
