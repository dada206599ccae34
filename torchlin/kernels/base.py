"""What a back end computes.

Throughout, `w` is a (features, outputs) matrix. Its rows are the numeric columns' weights, then
the intercept, then the table that codes point into. `X` stands for the rows as a matrix with those
features, which is never built. Nothing is ever added to the table's `UNKNOWN` row. Under a
one-vs-rest loss of several outputs, a row's target may lie past them all, and it is then of the rest in each.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.objective.losses import HINGE, SQUARED_HINGE, Loss
from torchlin.objective.updates import adagrad_rate, clip_factor, shrink


class Smoothing(NamedTuple):
    """How a nonsmooth loss is smoothed. The default leaves it as it is, and gives a subgradient."""

    sharpness: float = 1e30
    #: (rows, outputs) derivatives, whose sizes are the multipliers. None stands for zeros.
    centers: Tensor | None = None
    #: The loss is reported for scores multiplied by this.
    score_scale: float = 1.0


SHARP = Smoothing()


class Sums(NamedTuple):
    """Weighted sums over rows, each (outputs,) float64. For a smooth loss the last two are zero."""

    loss: Tensor
    #: Of `dual * (1 - margin)`, which is at most the loss.
    tangent: Tensor
    #: Of `(dual - center) ** 2 / (2 * sharpness)`. The smoothed loss is `tangent - drift`.
    drift: Tensor


@dataclass(frozen=True)
class Rule:
    """An SGD update, on the scale of the mean loss."""

    batch_size: int
    #: The mean weight of a row, over all training rows.
    mean_weight: float
    l2: float
    l1: float
    clip_norm: float
    #: The penalised weights are projected into a ball of this radius.
    radius: float


class Backend(ABC):
    """Loops over rows. An instance may keep scratch memory, so each fit makes its own."""

    name: str
    #: Whether solvers may run compiled loops on the rows themselves, one row or column at a time.
    has_coordinates = False
    #: Set it to ask that a row's `scores` not depend on the other rows, even in their last digits.
    row_by_row = False

    @abstractmethod
    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        """`X @ w`."""

    @abstractmethod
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
        """`X.T @ (weights * (derivatives - baseline))`, where `derivatives` are the loss's, by score.

        The (rows, outputs) derivatives are written to `out`.
        """

    @abstractmethod
    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        """The summed loss's Hessian, at the point that has these derivatives, times `v`."""

    @abstractmethod
    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        """The (features, outputs) diagonal of that Hessian, if no row holds a code twice."""

    @abstractmethod
    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        """`X[:, subset].T @ diag(weights) @ X[:, subset]` in float64. `subset` ascends."""

    def losses(
        self, batch: Batch, w: Tensor, loss: Loss, smoothing: Smoothing = SHARP, out: Tensor | None = None
    ) -> Tensor:
        """As `gradient`, for `Sums.loss` and `out` alone."""
        return self.gradient(batch, w, loss, smoothing, out=out)[1].loss

    def transposed(self, batch: Batch, values: Tensor, zeros: Tensor) -> Tensor:
        """`X.T @ (weights * values)`, shaped as `zeros`. A hinge this blunt has no derivatives of its own."""
        return self.gradient(batch, zeros, HINGE, Smoothing(1e-30), baseline=-values)[0]

    def hessian_moments(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sums of the columns of `X` under the rows' curvatures, and `hessian_diagonal`.

        The features must be the batch's own, not mapped or projected ones.
        """
        squares = self.hessian_diagonal(batch, features, loss, sharpness, derivatives)
        if not (batch.numbers.shape[1] or batch.ragged):  # A code is its own square.
            return squares.clone(), squares
        curvatures, width = loss.curvature(derivatives.abs(), sharpness), batch.numbers.shape[1]
        if batch.ragged:
            return self.transposed(batch, curvatures, torch.zeros_like(squares)), squares
        numeric, zeros = replace(batch, codes=batch.codes[:, :0]), torch.zeros_like(squares[: width + 2])
        return torch.cat([self.transposed(numeric, curvatures, zeros)[:width], squares[width:]]), squares

    def column_squares(self, batch: Batch, features: int, dtype: torch.dtype) -> Tensor:
        """The (features, 1) weighted sums of the squares of `X`."""
        # Inside the margin, the squared hinge has a curvature of 2 in every row.
        inside = batch.numbers.new_ones((len(batch), 1), dtype=dtype)
        return self.hessian_diagonal(batch, features, SQUARED_HINGE, 1.0, inside).div_(2)

    def numbers(self, batch: Batch) -> Tensor:
        """The numeric columns of `X`."""
        return batch.numbers

    def scalings(self, width: int) -> tuple[Tensor, Tensor]:
        """The (numbers,) shifts and factors that make those columns of the batch's own."""
        return torch.zeros(width, dtype=torch.float64), torch.ones(width, dtype=torch.float64)

    def descend(
        self,
        batch: Batch,
        w: Tensor,
        loss: Loss,
        rule: Rule,
        rates: Tensor,
        factors: Tensor,
        squares: Tensor | None,
    ) -> Tensor:
        """Update `w` by one step for each `rule.batch_size` rows, and return the gradients' norms.

        `rates` has one entry a step, and `factors` the penalty's for each feature.
        With `squares`, the sums of squared gradients, this is Adagrad.
        """
        norms = []
        for step, rate in enumerate(rates.to(w)):
            rows = batch[step * rule.batch_size : (step + 1) * rule.batch_size]
            gradient = self.gradient(rows, w, loss)[0].div_(len(rows) * rule.mean_weight)
            norms.append(torch.linalg.vector_norm(gradient))
            gradient.mul_(clip_factor(norms[-1], rule.clip_norm)).addcmul_(w, factors, value=rule.l2)
            if squares is not None:
                rate = adagrad_rate(rate, squares.addcmul_(gradient, gradient))
            w.sub_(gradient.mul_(rate))
            if rule.l1:
                w.copy_(shrink(w, factors * rate * rule.l1))
            if rule.radius < torch.inf:
                factor = clip_factor(torch.linalg.vector_norm(w * factors), rule.radius)
                w.mul_(torch.where(factors > 0, factor, 1.0))
        return torch.stack(norms)
