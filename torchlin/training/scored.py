"""Scores beside their targets, and the measures that are logged of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.formulas.losses import loss_named
from torchlin.metrics import summarise


class Scored(NamedTuple):
    targets: Tensor
    scores: Tensor
    weights: Tensor | None

    @classmethod
    def of(cls, scores: Tensor, batch: Batch) -> "Scored":
        assert batch.targets is not None
        weights = None if batch.weights is None else batch.weights.float()
        return cls(batch.targets, scores.float(), weights)

    @classmethod
    def joined(cls, parts: list["Scored"]) -> "Scored":
        targets, scores, weights = zip(*parts, strict=True)
        return cls(torch.cat(targets), torch.cat(scores), None if weights[0] is None else torch.cat(weights))

    def mean_loss(self, loss: str) -> float:
        losses = loss_named(loss, self.scores.shape[1]).of_rows(self.scores, self.targets)
        return float(
            losses.mean() if self.weights is None else (losses * self.weights).sum() / self.weights.sum()
        )

    def measures(self, loss: str) -> dict[str, float]:
        """The mean loss, the accuracy and, where it is defined, the area under the ROC curve."""
        summary = summarise(*self, probabilistic=loss == "logistic")
        defined = {name: value for name in ("accuracy", "roc_auc") if (value := summary[name]) is not None}
        return {"loss": self.mean_loss(loss), **defined}
