"""The models that are linear in their columns."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from torchlin.batch import UNKNOWN
from torchlin.estimators.base import Classifier


class LinearClassifier(Classifier):
    """A classifier with one weight for each feature and output."""

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        w, numbers = self.module_.stacked().cpu().double().numpy(), self.encoder_.numbers
        shifts, factors, _ = self.encoder_.units()
        dense = w[:numbers] * factors[:, None]
        return np.concatenate([dense, w[numbers + 2 + UNKNOWN :]]).T, w[numbers] - shifts @ dense

    @property
    def coef_(self) -> np.ndarray:
        """(1 or classes, features) weights in the input's units; see `get_feature_names_out`."""
        return self._weights()[0]

    @property
    def intercept_(self) -> np.ndarray:
        """(1 or classes,)."""
        return self._weights()[1]


class LogisticRegression(LinearClassifier):
    """Logistic regression; softmax for more than two classes. See `Classifier` for the arguments."""

    def _loss_name(self) -> str:
        return "logistic"

    def _gives_log_odds(self) -> bool:
        return True
