"""A back end over numbers as the caller gave them. The scaling goes into the weights, so no copy is made."""

from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.base import SHARP, Backend, Smoothing, Sums
from torchlin.objective.losses import Loss


class Scaled(Backend):
    """Each number stands for `(number - shift) * factor`. `shifts` and `factors` are (numbers, 1) float64."""

    def __init__(self, inner: Backend, shifts: Tensor, factors: Tensor) -> None:
        self.name, self.inner, self._shifts, self._factors = inner.name, inner, shifts, factors
        self._width, self.has_coordinates = len(shifts), inner.has_coordinates

    def around(self, inner: Backend) -> "Scaled":
        return Scaled(inner, self._shifts, self._factors)

    def numbers(self, batch: Batch) -> Tensor:
        return (batch.numbers - self._shifts.T.float()).mul_(self._factors.T.float())

    def scalings(self, width: int) -> tuple[Tensor, Tensor]:
        return self._shifts[:, 0], self._factors[:, 0]

    def _inward(self, w: Tensor) -> Tensor:
        raw = w.clone()
        raw[: self._width] *= self._factors.to(w)
        raw[self._width] -= self._shifts[:, 0] @ raw[: self._width].double()
        return raw

    def _outward(self, total: Tensor) -> Tensor:
        numbers = total[: self._width].addcmul_(self._shifts.to(total), total[self._width], value=-1)
        numbers.mul_(self._factors.to(total))
        return total

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        return self.inner.scores(batch, self._inward(w))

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
        total, sums = self.inner.gradient(batch, self._inward(w), loss, smoothing, baseline=baseline, out=out)
        return self._outward(total), sums

    def losses(
        self, batch: Batch, w: Tensor, loss: Loss, smoothing: Smoothing = SHARP, out: Tensor | None = None
    ) -> Tensor:
        return self.inner.losses(batch, self._inward(w), loss, smoothing, out)

    def transposed(self, batch: Batch, values: Tensor, zeros: Tensor) -> Tensor:
        return self._outward(self.inner.transposed(batch, values, zeros))

    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        return self._outward(self.inner.hessian_product(batch, self._inward(v), loss, sharpness, derivatives))

    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        return self.hessian_moments(batch, features, loss, sharpness, derivatives)[1]

    def hessian_moments(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> tuple[Tensor, Tensor]:
        sums, squares = self.inner.hessian_moments(batch, features, loss, sharpness, derivatives)
        width = self._width
        centred = squares[:width] - self._shifts * (2 * sums[:width] - self._shifts * sums[width])
        squares[:width] = centred.clamp_(min=0) * self._factors.square()
        return self._outward(sums), squares

    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        """`subset` must hold the intercept."""
        gram, numbers = self.inner.gram(batch, weights, subset, features), subset[subset < self._width]
        for side in (gram, gram.T):
            side[: len(numbers)].sub_(self._shifts[numbers] * side[len(numbers)]).mul_(self._factors[numbers])
        return gram
