"""The models that are linear in their columns."""

import sys
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from torchlin.batch import UNKNOWN
from torchlin.data.arguments import ColumnLike, PathLike, TableLike, Validation
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.estimators.docstrings import with_inherited_sections
from torchlin.fitting.settings import Callbacks, Loggers
from torchlin.model.importances import importances
from torchlin.model.ordering import is_by_input, number_order

_BY_POSITION = ("sklearn.feature_selection.", "shap.")


def _is_incremental(model: Classifier) -> bool:
    calibrated = getattr(model, "probability", False) or getattr(model, "calibration_", None)
    if model.solver != "auto" or calibrated:
        raise AttributeError("partial_fit needs solver='auto', and no calibration.")
    return True


class LinearClassifier(Classifier):
    """A classifier with one weight for each feature and output.

    Attributes:
        coef_, intercept_: (1 or classes, features) and (1 or classes,), in the input's units.
        feature_importances_: (inputs,), the standard deviation of each one's contribution to the scores.
    """

    __metadata_request__partial_fit = {"groups": False, "times": False}  # noqa: RUF012

    @available_if(_is_incremental)
    def partial_fit(
        self,
        X: TableLike,
        y: ColumnLike | None,
        classes: ArrayLike | None = None,
        sample_weight: ColumnLike | None = None,
        *,
        decay: float = 1.0,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
        validation: Validation | None = None,
        resume: PathLike | None = None,
        callbacks: Callbacks = None,
        logger: Loggers = None,
    ) -> Self:
        """Train on further rows, keeping what the earlier ones taught. Other arguments are `fit`'s.

        The result is close to that of one `fit` on all the rows, however they are cut and ordered. Scaling,
        levels and buckets go on learning. A threshold and a sampling rate stay as they are. A `C` above
        about 10,000 counts as that, as early rows may be separable. `C="auto"` is settled by the first call.

        Args:
            classes: all labels that will ever come, if the first rows lack some.
            decay: what the weights of all earlier rows are multiplied by first: above 0, and at most 1.
        """
        if isinstance(classes, str):
            raise InputError(
                f"classes must be a list of labels. For a column of weights, pass sample_weight={classes!r}."
            )
        known = getattr(self, "classes_", None)
        if classes is not None and known is None:
            known = np.unique(classes)
        elif classes is not None and set(np.asarray(classes).tolist()) != set(self.classes_.tolist()):
            raise InputError(f"classes must stay {self.classes_.tolist()[:20]}.")
        return self._fit(
            X,
            y,
            sample_weight,
            groups,
            times,
            validation,
            resume,
            callbacks,
            logger,
            incremental=True,
            classes=known,
            decay=decay,
        )

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        if summary := state.get("_row_summary"):
            return state | {"_row_summary": summary.anonymised(self._linear().stacked().cpu().numpy())}
        return state

    def _in_input_units(self) -> tuple[np.ndarray, np.ndarray]:
        """`coef_` and `intercept_`."""
        check_is_fitted(self)
        w, n_numeric = self._linear().stacked().cpu().double().numpy(), self.encoder_.numbers
        shifts, factors, _ = self.encoder_.scalings()
        dense = w[:n_numeric] * factors[:, None]
        coefficients = np.concatenate([dense[number_order(self.encoder_)], w[n_numeric + 2 + UNKNOWN :]])
        return coefficients.T, w[n_numeric] - shifts @ dense

    @property
    def coef_(self) -> np.ndarray:
        """(1 or classes, features) weights in the input's units; see `get_feature_names_out`."""
        check_is_fitted(self)
        # These take column `i` for input `i` unchecked, and offer no hook. Selectors then try importances.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith(_BY_POSITION) and not is_by_input(self.encoder_):
            raise AttributeError(
                "This model's coef_ does not have one column for each input; see get_feature_names_out(). "
                "Use feature_importances_ or torchlin.reporting.contributions, or explain decision_function."
            )
        return self._in_input_units()[0]

    @property
    def feature_importances_(self) -> np.ndarray:
        """(inputs,): the standard deviation of each input's contribution to the training rows' scores.

        With more than two classes it is the root mean square over them.
        """
        check_is_fitted(self)
        return importances(self.encoder_, self.profile_, self._sample_sums, self._linear())

    @property
    def intercept_(self) -> np.ndarray:
        """(1 or classes,)."""
        return self._in_input_units()[1]


@with_inherited_sections
class LogisticRegression(LinearClassifier):
    """Logistic regression; softmax for more than two classes.

    It minimises `sum(weight * log loss) + penalty(w) / C`. The intercept is not penalised.
    """

    def _gives_log_odds(self) -> bool:
        return True
