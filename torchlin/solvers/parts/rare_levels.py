"""Levels so rare that the penalty has most of their curvature, which mini-batch steps can leave out.

One step on the Hessian's diagonal, from the exact gradient, does for them what a pass does for the others.
On 2M rows of clicks they are 91% of the weights, which ranks then need not all-reduce at every batch.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.preconditioner import Preconditioner
from torchlin.solvers.parts.smoothing import Smoothed

# The most curvature that a rare level's rows may have, over its penalty's. Each is tried in turn.
_LIMITS = (0.5, 0.125)


def rare_level_rates(smoothed: Smoothed, sample: slice) -> Tensor | None:
    """(features, 1): for each rare level, a step's length for a unit of gradient; and zero for the rest.

    None unless leaving them out pays: there are several ranks, and most weights are of rare levels.
    """
    problem, ridge = smoothed.problem, smoothed.ridge
    world, weights = problem.world, problem.level_weights
    if world.size == 1 or weights is None or problem.data.ragged or problem.nonsmooth or problem.prior:
        return None
    # No row has more curvature than one on the boundary.
    steepest = float(problem.loss.curvature(torch.tensor(0.5), 1.0))
    curvatures = torch.full_like(ridge, torch.inf)
    curvatures[problem.intercept + 1 :, 0] = torch.from_numpy(weights * steepest)
    shares = curvatures / ridge
    for limit in _LIMITS:
        rare = shares <= limit
        if 2 * int(rare.count_nonzero()) < problem.features:
            break
        # The steps of a row's levels add up, and overshoot once their shares come to more than one.
        loads = problem.backend.scores(problem.data[sample], torch.where(rare, shares, 0))[:, 0]
        squares, total = world.all_reduce(torch.stack([loads @ loads, loads.sum()]))
        if problem.number(squares - total) <= 0:
            return torch.where(rare, 1 / (curvatures + ridge), 0)
    return None


def rows_at(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix[rows]`. Torch gathers four times as fast from a vector as from one column."""
    return matrix.squeeze(1).index_select(0, rows).view(len(rows), -1)


@dataclass(frozen=True)
class Common:
    """The features that every batch updates, and a preconditioner for vectors of them alone."""

    #: They ascend, so the numbers and the intercept keep their places.
    features: Tensor
    preconditioner: Preconditioner
    ridge: Tensor
    #: Those of `rare_level_rates`, but for any level in the preconditioner's block.
    rare_rates: Tensor

    @classmethod
    def of(cls, preconditioner: Preconditioner, ridge: Tensor, rare_rates: Tensor) -> Self:
        rare_rates = rare_rates.index_fill(0, preconditioner.dense, 0)
        features = (rare_rates[:, 0] == 0).nonzero()[:, 0]
        dense, outside = torch.searchsorted(features, preconditioner.dense), preconditioner.outside
        outside = outside and (rows_at(outside[0], features), rows_at(outside[1], features))
        return cls(
            features,
            replace(preconditioner, dense=dense, outside=outside),
            rows_at(ridge, features),
            rare_rates,
        )

    def expanded(self, v: Tensor) -> Tensor:
        """With zeros for the rare levels."""
        return self.preconditioner.problem.zeros().index_copy_(0, self.features, v)

    def product(self, hessian: Hessian, v: Tensor) -> Tensor:
        """`hessian.times`, among these features."""
        problem, at = hessian.problem, (hessian.sharpness, hessian.derivatives)
        local = problem.local_backend.hessian_product(hessian.rows, self.expanded(v), problem.loss, *at)
        product = problem.world.all_reduce(rows_at(local, self.features)).mul_(hessian.scale)
        return product.addcmul_(v, rows_at(hessian.ridge, self.features))
