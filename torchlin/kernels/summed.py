"""A back end over rows that are divided among ranks. Scores stay with their rank, and sums are shared."""

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.formulas.losses import Loss
from torchlin.kernels.base import SHARP, Backend, Rounding, Sums
from torchlin.team import Team


class Summed(Backend):
    def __init__(self, inner: Backend, team: Team) -> None:
        self.name, self._inner, self._team = f"{inner.name}, {team.size} ranks", inner, team

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        return self._inner.scores(batch, w)

    def gradient(
        self,
        batch: Batch,
        w: Tensor,
        loss: Loss,
        rounding: Rounding = SHARP,
        *,
        baseline: Tensor | None = None,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Sums]:
        total, sums = self._inner.gradient(batch, w, loss, rounding, baseline=baseline, out=out)
        return self._team.sum(total.contiguous()), Sums(*self._team.sum(torch.stack(sums)))

    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, slopes: Tensor
    ) -> Tensor:
        return self._team.sum(self._inner.hessian_product(batch, v, loss, sharpness, slopes).contiguous())

    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, slopes: Tensor
    ) -> Tensor:
        return self._team.sum(
            self._inner.hessian_diagonal(batch, features, loss, sharpness, slopes).contiguous()
        )

    def gram(self, batch: Batch, weights: Tensor, head: Tensor, features: int) -> Tensor:
        return self._team.sum(self._inner.gram(batch, weights, head, features).contiguous())

    def _intercept(self, batch: Batch) -> int:
        return self._inner._intercept(batch)
