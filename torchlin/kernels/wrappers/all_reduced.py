"""A back end over rows that are divided among ranks. Scores stay with their rank, and sums are shared."""

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.base import SHARP, Backend, Smoothing, Sums
from torchlin.objective.losses import Loss
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.distributed import ProcessGroup

# A share may hold one class alone. Its derivatives then cancel only against another rank's, and a float32
# sum of ten million of them was off by enough to hide the optimum.
_BLOCK_ROWS = 1 << 19


class Summed(Backend):
    def __init__(self, inner: Backend, world: ProcessGroup) -> None:
        self.name, self.inner, self._world = f"{inner.name}, {world.size} ranks", inner, world

    def around(self, inner: Backend) -> "Summed":
        return Summed(inner, self._world)

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        return self.inner.scores(batch, w)

    def gradient(
        self,
        batch: Batch,
        w: Tensor,
        loss: Loss,
        smoothing: Smoothing = SHARP,
        *,
        baseline: Tensor | None = None,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Sums]:
        def of_block(rows: slice) -> tuple[Tensor, Tensor]:
            centers, base, kept = (None if a is None else a[rows] for a in (smoothing.centers, baseline, out))
            some = smoothing._replace(centers=centers)
            part, terms = self.inner.gradient(batch[rows], w, loss, some, baseline=base, out=kept)
            return part.contiguous(), torch.stack(terms)

        blocks = map(of_block, chunks_of(len(batch), _BLOCK_ROWS) or [slice(None)])
        total, sums = next(blocks)
        for part, terms in blocks:
            total, sums = total.add_(part), sums + terms
        return self._world.all_reduce(total), Sums(*self._world.all_reduce(sums))

    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        return self._world.all_reduce(
            self.inner.hessian_product(batch, v, loss, sharpness, derivatives).contiguous()
        )

    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        return self._world.all_reduce(
            self.inner.hessian_diagonal(batch, features, loss, sharpness, derivatives).contiguous()
        )

    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        return self._world.all_reduce(self.inner.gram(batch, weights, subset, features).contiguous())
