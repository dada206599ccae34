"""How large each feature is, so that the solver behaves the same in any units."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.problem import Problem


def clipping_units(diagonal: np.ndarray, intercept: int) -> np.ndarray:
    """Factors that bring large columns to unit scale, from the Hessian's diagonal at a constant.

    There it is in proportion to the columns' mean squares.
    """
    return np.maximum(diagonal / (diagonal[intercept] + 1e-30), 1) ** -0.5


class Scales(NamedTuple):
    """Each (features, 1). A feature that the sample lacks is taken to occur in one row."""

    mean_squares: Tensor
    peak_squares: Tensor

    @classmethod
    def of(cls, problem: Problem, sample: Batch) -> "Scales":
        peaks = sample.numbers.new_ones(problem.features)
        peaks[: problem.intercept] = torch.from_numpy(problem.peaks)
        if sample.ragged and problem.levels:
            codes, values = sample.ragged.codes.long(), sample.ragged.values.abs()
            peaks[problem.intercept + 1 :].scatter_reduce_(0, codes, values, "amax", include_self=False)
            # Outliers matter wherever they are, and are few enough to take from all rows.
            whole = problem.data.ragged or sample.ragged
            large = (whole.values.abs() > 10 * values[:10_000].nanmedian()).nonzero()[:, 0]
            peaks[problem.intercept + 1 :].scatter_reduce_(
                0, whole.codes[large].long(), whole.values[large].abs(), "amax"
            )
            peaks = torch.stack(problem.world.all_gather(peaks.cpu())).amax(0).to(peaks.device)
        sums = problem.backend.column_squares(sample, problem.features, problem.dtype)
        peaks = peaks.square_()[:, None]
        once = torch.where(peaks > 0, peaks, 1) / len(problem.data)
        return cls(
            torch.where(sums > 0, sums / sum(problem.world.all_gather(sample.total_weight)), once),
            peaks,
        )
