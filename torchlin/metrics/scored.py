"""Scored rows, and the counts that every metric and figure is made from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchmetrics.functional.classification import binary_roc, multiclass_confusion_matrix

Values: TypeAlias = ArrayLike | torch.Tensor


@dataclass(frozen=True)
class RocCurve:
    """One class against the rest."""

    positive: int
    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray

    @property
    def area(self) -> float:
        return float(np.trapezoid(self.true_positive_rate, self.false_positive_rate))


class ScoredRows:
    """Class indices (n,), raw scores (n, 1) for two classes or (n, K), and optional weights (n,).

    Counting is done by torchmetrics, or by scikit-learn where there are weights, which torchmetrics lacks.
    """

    def __init__(self, targets: Values, scores: Values, weights: Values | None = None) -> None:
        self.targets = _copy(targets, np.int64)
        self.scores = _copy(scores, np.float64)
        if self.scores.ndim == 1:
            self.scores = self.scores[:, None]
        self.weights = None if weights is None else _copy(weights, np.float64)
        self.binary = self.scores.shape[1] == 1
        self.n_classes = 2 if self.binary else self.scores.shape[1]
        self.class_totals = np.bincount(self.targets, self.weights, minlength=self.n_classes)

    def confusion(self) -> np.ndarray:
        """The total weight (K, K) of each true class, down, and predicted class, across."""
        if not self.class_totals.any():
            return np.zeros((self.n_classes, self.n_classes))
        predicted = (self.scores[:, 0] > 0).astype(np.int64) if self.binary else self.scores.argmax(axis=1)
        if self.weights is None:
            return multiclass_confusion_matrix(
                torch.from_numpy(predicted),
                torch.from_numpy(self.targets),
                self.n_classes,
                validate_args=False,
            ).numpy()
        from sklearn.metrics import confusion_matrix

        labels = np.arange(self.n_classes)
        return confusion_matrix(self.targets, predicted, labels=labels, sample_weight=self.weights)

    def log_odds(self) -> np.ndarray:
        """Each class's log(p / (1 - p)), in the shape of the scores.

        These order rows as probabilities do, without rounding confident rows to a tie at 0 or 1.
        """
        if self.binary:
            return self.scores
        scores = torch.from_numpy(self.scores)
        log_p = scores.log_softmax(dim=1)
        odds = log_p - torch.log1p(-log_p.exp())
        # Only the best class can have p near 1, where 1 - p cancels; sum the other classes instead.
        best, where = scores.max(dim=1, keepdim=True)
        others = scores.scatter(1, where, -torch.inf).logsumexp(dim=1, keepdim=True)
        return odds.scatter_(1, where, best - others).numpy()

    def roc_curves(self, ranking: np.ndarray) -> Iterator[RocCurve]:
        """A curve for each column of `ranking` whose class has rows both in it and outside it."""
        if np.count_nonzero(self.class_totals) < 2:
            return
        for column, positive in enumerate([1] if self.binary else range(self.n_classes)):
            if self.class_totals[positive] > 0:
                yield RocCurve(positive, *self._rates(self.targets == positive, ranking[:, column]))

    def _rates(self, positives: np.ndarray, ranking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranking = _into_unit_interval(ranking)
        if self.weights is None:
            false, true, _ = binary_roc(
                torch.from_numpy(ranking), torch.from_numpy(positives), validate_args=False
            )
            return false.double().numpy(), true.double().numpy()
        from sklearn.metrics import roc_curve

        return roc_curve(positives, ranking, sample_weight=self.weights, drop_intermediate=False)[:2]


def _copy(values: Values, dtype: type) -> np.ndarray:
    # A copy, because torch warns about read-only arrays, and Arrow and pandas hand those out.
    return np.array(values.detach().numpy() if isinstance(values, torch.Tensor) else values, dtype=dtype)


def _into_unit_interval(values: np.ndarray) -> np.ndarray:
    """Map float64 values into [0, 1], keeping their order at every magnitude.

    torchmetrics applies a sigmoid to anything outside [0, 1], which ties all large scores. The bits of a
    positive float, read as an integer, rise with its value; 40 bits of the mantissa survive the division.
    """
    return 0.5 + np.copysign(np.abs(values).view(np.int64) / 2.0**64, values)
