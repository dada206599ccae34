"""What the model so far leaves unexplained, as crosses are added to it one by one."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

# Of more classes than this, the commonest speak for all.
_MOST_OUTPUTS = 10
# A Newton step on a cell of rare events may overshoot.
_LONGEST_STEP = 2.0


class Residuals:
    """The derivatives of the log loss of each class against the rest.

    Weights and groups make rows worth fewer independent ones. The derivatives are divided by that
    `dispersion`, as in a quasi-likelihood, so that large weights or repeated customers are no evidence.

    Args:
        scores: (rows, outputs) of a logistic regression.

    Attributes:
        derivatives: (outputs, 3, rows) float32: gradients, their squares and curvatures.
    """

    def __init__(
        self,
        scores: Tensor,
        targets: Tensor,
        weights: Tensor,
        groups: np.ndarray | None = None,
    ) -> None:
        classes = torch.tensor([1])
        if scores.shape[1] > 1:
            classes = targets.bincount(weights, scores.shape[1]).argsort(descending=True, stable=True)
            classes = classes[:_MOST_OUTPUTS]
            scores = scores.double().softmax(1)[:, classes].logit(1e-12)
        self._scores = scores.T.float().contiguous()
        self._labels = (targets == classes[:, None]).float()
        errors = (self._scores.sigmoid() - self._labels).double()
        squares = max(float(((weights * errors) ** 2).sum()), 1e-300)
        design_effect = 1.0
        if groups is not None:
            owners = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
            by_group = sum(float(owners.bincount(weights * each).square().sum()) for each in errors)
            design_effect = max(by_group / squares, 1.0)
        self.dispersion = design_effect * squares / max(float((weights * errors**2).sum()), 1e-300)
        self._weights = (weights / self.dispersion).float()
        self._design_effect = design_effect
        self.derivatives = np.empty((len(classes), 3, len(targets)), np.float32)
        self._differentiate()

    def _differentiate(self) -> None:
        gradients, squares, curvatures = torch.from_numpy(self.derivatives).unbind(1)
        chances = self._scores.sigmoid()
        torch.sub(chances, self._labels, out=gradients).mul_(self._weights)
        torch.square(gradients, out=squares).mul_(self._design_effect)
        torch.addcmul(chances, chances, chances, value=-1, out=curvatures).mul_(self._weights)

    def loss(self) -> float:
        return float(
            binary_cross_entropy_with_logits(self._scores, self._labels, self._weights, reduction="sum")
        )

    def absorb(self, cells: np.ndarray, precision: float) -> None:
        """Give each cell a weight, by one Newton step. `cells` numbers the rows' cells from 0."""
        for scores, (gradients, _, curvatures) in zip(self._scores.numpy(), self.derivatives, strict=True):
            steps = np.bincount(cells, gradients) / (np.bincount(cells, curvatures) + precision)
            scores -= steps.clip(-_LONGEST_STEP, _LONGEST_STEP).astype(np.float32).take(cells)
        self._differentiate()

    def association(self, cells: np.ndarray) -> float:
        """Of the labels with these cells: Pearson's chi-squared, in standard deviations above chance."""
        weights = self._weights.numpy()
        totals, chi_squared = np.bincount(cells, weights), 0.0
        for labels in self._labels.numpy():
            hits = np.bincount(cells, weights * labels)
            share = hits.sum() / totals.sum()
            chi_squared += ((hits - share * totals) ** 2 / (share * (1 - share) * totals + 1e-30)).sum()
        freedom = len(self._labels) * (np.count_nonzero(totals) - 1)
        return float((chi_squared - freedom) / np.sqrt(2 * freedom + 1))
