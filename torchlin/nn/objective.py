"""The training objective, for autograd."""

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.batch import Batch
from torchlin.errors import InputError
from torchlin.nn.linear import Linear
from torchlin.objective.losses import LOSSES, loss_named
from torchlin.objective.updates import penalty


class Objective(nn.Module):
    """The mean weighted loss of a batch, plus `alpha` times the penalty. The bias is not penalised.

    Args:
        loss: "logistic" (softmax for several outputs), "hinge" or "squared_hinge".
        alpha: `1 / (C * total weight of the training rows)`.
        l1_ratio: the penalty is `(1 - l1_ratio) * |w|^2 / 2 + l1_ratio * |w|_1`.
        mean_weight: the mean weight of all training rows. Dividing by each batch's own weights
            instead would cancel them in small batches.
        penalty_factors: a factor on the penalty of each row of `Linear.stacked`, as
            `Encoder.penalty_factors` gives them. By default all are 1.
    """

    penalty_factors: Tensor | None

    def __init__(
        self,
        loss: str = "logistic",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        mean_weight: float = 1.0,
        penalty_factors: np.ndarray | Tensor | None = None,
    ) -> None:
        super().__init__()
        if loss not in LOSSES:
            raise InputError(f"loss must be one of {list(LOSSES)}, not {loss!r}.")
        self.loss, self.alpha, self.l1_ratio, self.mean_weight = loss, alpha, l1_ratio, mean_weight
        factors = None if penalty_factors is None else torch.as_tensor(penalty_factors, dtype=torch.float32)
        if factors is not None and not (factors.isfinite() & (factors >= 0)).all():
            raise InputError("penalty_factors must be finite numbers of 0 or more.")
        self.register_buffer("penalty_factors", factors, persistent=False)

    def forward(self, model: nn.Module, batch: Batch) -> Tensor:
        return self.mean_loss(model(batch), batch) + self.penalty(model)

    def mean_loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """The first term, from (rows, outputs) scores."""
        if batch.targets is None:
            raise InputError("The batch has no targets; pass them to Encoder.encode.")
        losses = loss_named(self.loss, scores.shape[1]).of_rows(scores, batch.targets)
        return losses.mean() if batch.weights is None else (losses * batch.weights).mean() / self.mean_weight

    def penalty(self, model: nn.Module) -> Tensor:
        """The second term, over each `Linear` in the model. Other layers have no penalty."""
        return sum(
            (self._of_layer(part) for part in model.modules() if isinstance(part, Linear)), torch.zeros(())
        )

    def _of_layer(self, model: Linear) -> Tensor:
        l2, l1 = self.alpha * (1 - self.l1_ratio), self.alpha * self.l1_ratio
        numeric, levels = penalty(model.weight, l2, l1), penalty(model.table.weight, l2, l1)
        if self.penalty_factors is None:
            return numeric.sum() + levels.sum()
        if self.penalty_factors.shape != (rows := len(numeric) + 1 + len(levels),):
            raise InputError(
                f"penalty_factors has shape {tuple(self.penalty_factors.shape)}, but the model has {rows} "
                "rows of weights. Take them from the encoder that gave the model its sizes."
            )
        factors = self.penalty_factors.to(numeric.device)[:, None]
        return (numeric * factors[: len(numeric)]).sum() + (levels * factors[len(numeric) + 1 :]).sum()
