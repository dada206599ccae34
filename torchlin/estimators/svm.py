"""The support vector machines."""

from dataclasses import dataclass
from typing import cast

from torchlin.estimators.base import Classifier
from torchlin.estimators.docstrings import with_inherited_sections
from torchlin.estimators.linear import LinearClassifier
from torchlin.nn import FeatureMap, SupportVectors


@dataclass(eq=False, repr=False, kw_only=True)
class SVM(Classifier):
    """What the SVMs share.

    Args:
        loss: "squared_hinge" or "hinge".
        probability: whether to calibrate, on the `validation` rows or else on folds of the training rows.
            The scores and weights are then those of the log-odds, and there is a `predict_proba`.

    Attributes:
        calibration_: None, or the `slope` and `offsets` that turned the margins into log-odds.
    """

    loss: str = "squared_hinge"
    probability: bool = False

    def _gives_log_odds(self) -> bool:
        return self.calibration_ is not None if hasattr(self, "classes_") else bool(self.probability)


@with_inherited_sections
class LinearSVM(SVM, LinearClassifier):
    """A linear support vector machine; one-vs-rest for more than two classes.

    It minimises `sum(weight * loss) + penalty(w) / C`. The intercept is not penalised.
    """


@with_inherited_sections
@dataclass(eq=False, repr=False, kw_only=True)
class RBFSVM(SVM):
    """An SVM with the kernel `exp(-gamma * |x - y|^2)`; one-vs-rest for more than two classes.

    It minimises `sum(weight * loss) + penalty(w) / C`, where `w` weighs the kernel's features.

    Args:
        gamma: a number, "scale" for `1 / (features * X.var())` or "auto" for `1 / features`, where `X` is
            scaled and one-hot.
        feature_map: "exact" for the true kernel machine; "local" for one in each of many overlapping cells;
            "nystroem" or "fourier" for features that approximate the kernel; or "auto", which chooses among
            the first three by size and by a trial on held-out rows.
        n_components: how many approximate features. For "nystroem" and "fourier", "auto" is 2,048, or 4,096
            from 50,000 rows on. A number makes `feature_map="auto"` mean "nystroem".
        cache_size: MB of kernel values to keep.

    Attributes:
        gamma_, feature_map_: the values used.
        n_components_: the number of support vectors, or of approximate features.
    """

    gamma: float | str = "scale"
    n_components: int | str = "auto"
    feature_map: str = "auto"
    cache_size: float = 2048

    def _kernel(self) -> FeatureMap | SupportVectors:
        return cast(FeatureMap | SupportVectors, self._feature_map())

    @property
    def gamma_(self) -> float:
        return float(self._kernel().gamma)

    @property
    def feature_map_(self) -> str:
        return self._kernel().kind

    @property
    def n_components_(self) -> int:
        return self._kernel().n_components
