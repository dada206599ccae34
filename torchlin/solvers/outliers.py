"""A guard against stopping while outliers hide what is left to gain.

A huge value on the right side of the boundary holds nearly all of its column's curvature, and loses
it as soon as the weight grows. Until then the quadratic model promises almost nothing, however much
the other rows would gain. The gradient still shows it, when set against the column's usual size.
"""

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.base import Problem
from torchlin.solvers.sizes import Sizes

# Medians are of so many rows, or of fewer if they are wide.
_ROWS, _FEWEST_ROWS, _CELLS = 1000, 100, 200_000
# A feature is suspect if its mean square is this many times its usual square.
_INFLATED = 100


def _medians(values: Tensor) -> Tensor:
    """Of each column, without its NaNs."""
    if not values.is_cuda:
        return values.nanmedian(0).values
    # There `nanmedian` is refused if the caller has asked torch for determinism.
    middles = ((~values.isnan()).sum(0, keepdim=True) - 1).clamp_(min=0) // 2
    return values.sort(0).values.gather(0, middles)[0]


class OutlierGuard:
    def __init__(self, problem: Problem, sample: Batch, sizes: Sizes) -> None:
        self._problem = problem
        count = min(max(_CELLS // max(problem.intercept, 1), _FEWEST_ROWS), _ROWS)
        numbers = problem.backend.numbers(
            Batch(sample.numbers[:: max(1, len(sample) // count)], sample.codes)
        )
        medians = _medians(numbers)
        distances = (numbers - medians).abs_()
        usual = _medians(distances.masked_fill_(distances == 0, torch.nan)).square_()
        if ragged := sample[: 10 * _ROWS].ragged:
            # The table's usual values are geometric means, as a median of each would need a sort.
            logs, counts = usual.new_zeros((2, 1 + problem.levels))
            present = (ragged.values != 0).to(usual.dtype)
            logs.scatter_add_(0, ragged.codes.long(), torch.xlogy(present, ragged.values.abs()))
            counts.scatter_add_(0, ragged.codes.long(), present)
            usual = torch.cat([usual, usual.new_ones(1), (2 * logs / counts).exp_()])
            medians = torch.cat([medians, medians.new_zeros(2 + problem.levels)])
        inflated = torch.maximum(sizes.mean_squares, sizes.peak_squares / len(problem.data))[: len(usual), 0]
        self._suspects = (inflated - medians.square() > _INFLATED * usual).nonzero()[:, 0]
        self._medians, self._usual = medians[self._suspects, None], usual[self._suspects, None]
        if problem.team.size > 1:
            own = problem.team.first([part.cpu() for part in (self._suspects, self._medians, self._usual)])
            self._suspects, self._medians, self._usual = (part.to(usual.device) for part in own)

    def __len__(self) -> int:
        """How many features are suspect."""
        return len(self._suspects)

    def hidden(self, gradient: Tensor, curvature: float) -> float:
        """Roughly the most that one suspect feature would gain without its outliers.

        `curvature` is the sum of the rows' curvatures.
        """
        if not self:
            return 0.0
        slopes = gradient[self._suspects] - self._medians * gradient[self._problem.intercept]
        return float((slopes.double().square() / (2 * (curvature * self._usual + self._problem.l2))).max())
