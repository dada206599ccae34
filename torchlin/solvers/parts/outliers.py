"""The features' usual values, and a guard against stopping while outliers hide what is left to gain.

A huge value on the right side of the boundary holds nearly all of its column's curvature, and loses
it as soon as the weight grows. Until then the quadratic model predicts almost nothing, however much
the other rows would gain. The gradient still shows it, when set against the column's usual size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.problem import Problem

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


class RobustScales(NamedTuple):
    """Each (features, 1): the median, and the square of the usual distance from it where that is not zero."""

    medians: Tensor
    squares: Tensor

    @classmethod
    def of(cls, problem: Problem, sample: Batch, scales: Scales) -> "RobustScales":
        peaks, width = scales.peak_squares[:, 0], problem.intercept
        medians, squares = torch.zeros_like(peaks), peaks.clone()
        if problem.has_coefficients:  # Other features are bounded, and have no outliers.
            count = min(max(_CELLS // max(width, 1), _FEWEST_ROWS), _ROWS)
            some = Batch(sample.numbers[:: max(1, len(sample) // count)], sample.codes)
            numbers = problem.backend.numbers(some)
            medians[:width] = middle = _medians(numbers)
            distances = (numbers - middle).abs_()
            squares[:width] = _medians(distances.masked_fill_(distances == 0, torch.nan)).square_()
            if ragged := sample[: 10 * _ROWS].ragged:
                # The table's usual values are geometric means, as a median of each would need a sort.
                logs, counts = ragged.values.new_zeros((2, 1 + problem.levels))
                present = (ragged.values != 0).to(logs.dtype)
                logs.scatter_add_(0, ragged.codes.long(), torch.xlogy(present, ragged.values.abs()))
                counts.scatter_add_(0, ragged.codes.long(), present)
                squares[width + 1 :] = (2 * logs / counts).exp_()
        squares = torch.where(squares > 0, squares, torch.where(peaks > 0, peaks, 1))
        return cls(*(problem.world.broadcast(part)[:, None] for part in (medians, squares)))

    def row_sizes(self, problem: Problem) -> Tensor:
        """(rows,): about how many times the usual size each row is, and at least 1."""
        # The probe is uneven, so that equal and opposite values do not cancel.
        probe = self.squares.rsqrt().to(problem.dtype)
        probe *= torch.linspace(1, 2, len(probe), device=probe.device)[:, None]
        probe[problem.unknown].zero_()
        sizes = problem.backend.scores(problem.data, probe).abs_()
        return (sizes / _medians(sizes).clamp(min=1)).clamp_(min=1)[:, 0]

    def centred(self, gradient: Tensor, intercept: int) -> Tensor:
        """The gradient if the medians were taken off the features."""
        return torch.addcmul(gradient, self.medians, gradient[intercept], value=-1)


class OutlierGuard:
    """For these rows, under any penalty."""

    def __init__(self, problem: Problem, scales: Scales, usual: RobustScales) -> None:
        inflated = torch.maximum(scales.mean_squares, scales.peak_squares / len(problem.data))
        suspect = inflated - usual.medians.square() > _INFLATED * usual.squares
        self._suspects = problem.world.broadcast(suspect[:, 0].byte()).nonzero()[:, 0]
        self._medians, self._usual = (part[self._suspects] for part in usual)

    def __len__(self) -> int:
        """How many features are suspect."""
        return len(self._suspects)

    def hidden(self, problem: Problem, gradient: Tensor, curvature: float) -> float:
        """Roughly the most that one suspect feature would gain without its outliers.

        `curvature` is the sum of the rows' curvatures.
        """
        if not self:
            return 0.0
        derivatives = gradient[self._suspects] - self._medians * gradient[problem.intercept]
        curvatures = curvature * self._usual + problem.penalty.curvature[self._suspects]
        return problem.number((derivatives.double().square() / (2 * curvatures)).max())
