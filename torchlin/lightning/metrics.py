"""torchmetrics metrics that take sample weights, and scores as they are.

torchmetrics' own take no weights, and guess for each batch whether its scores are probabilities.
"""

from abc import abstractmethod

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from torchlin.metrics.scored import ScoredRows
from torchlin.objective.losses import loss_named, predicted_classes


def _weights(targets: Tensor, weights: Tensor | None) -> Tensor:
    return torch.ones(len(targets), device=targets.device) if weights is None else weights.float()


def _by_output(scores: Tensor) -> Tensor:
    """(rows, outputs), in at least float32."""
    scores = scores.detach().to(torch.promote_types(scores.dtype, torch.float32))
    return scores[:, None] if scores.dim() == 1 else scores


class _WeightedMean(Metric):
    """It keeps each batch's two sums, and adds them up on the host, as some devices have no float64."""

    full_state_update = False
    sums: list[Tensor]

    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        self.add_state("sums", [], dist_reduce_fx="cat")

    @abstractmethod
    def _of_rows(self, scores: Tensor, targets: Tensor) -> Tensor: ...

    def update(self, scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> None:
        """From (rows, outputs) scores, and (rows,) class indices and weights."""
        values, weights = self._of_rows(_by_output(scores), targets), _weights(targets, weights)
        self.sums.append(torch.stack([(values * weights).sum(), weights.sum()])[None])

    def compute(self) -> Tensor:
        total, weight = dim_zero_cat(self.sums).cpu().double().sum(0)
        return (total / weight).to(self.device, torch.float32)


class MeanLoss(_WeightedMean):
    """The weighted mean of "logistic", "hinge" or "squared_hinge". `options` are `Metric`'s."""

    higher_is_better = False

    def __init__(self, loss: str = "logistic", **options: object) -> None:
        super().__init__(**options)
        self.loss = loss

    def _of_rows(self, scores: Tensor, targets: Tensor) -> Tensor:
        return loss_named(self.loss, scores.shape[1]).of_rows(scores, targets)


class Accuracy(_WeightedMean):
    """The share of the weight whose highest score is its class's. A single score counts from zero."""

    higher_is_better = True

    def _of_rows(self, scores: Tensor, targets: Tensor) -> Tensor:
        return predicted_classes(scores.squeeze(1)) == targets


class RocAuc(Metric):
    """The exact weighted area; for more classes the mean of each against the rest. NaN if there is only one.

    Args:
        probabilistic: whether several scores are logits, which then rank rows as their softmax does.
        options: those of `Metric`.
    """

    higher_is_better, full_state_update = True, False
    scores: list[Tensor]
    targets: list[Tensor]
    weights: list[Tensor]

    def __init__(self, probabilistic: bool = True, **options: object) -> None:
        super().__init__(**options)
        self.probabilistic = probabilistic
        for name in ("scores", "targets", "weights"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> None:
        """From (rows, outputs) scores, and (rows,) class indices and weights."""
        self.scores.append(_by_output(scores))
        self.targets.append(targets)
        self.weights.append(_weights(targets, weights))

    def compute(self) -> Tensor:
        targets, scores, weights = map(dim_zero_cat, (self.targets, self.scores, self.weights))
        rows = ScoredRows.of(targets, scores, None if (weights == 1).all() else weights, self.probabilistic)
        return torch.tensor(rows.roc_auc(), device=self.device)
