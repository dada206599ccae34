"""What a model's earlier rows mean for its next ones.

Near its optimum, the loss on the earlier rows is about a parabola around the weights. Its curvature, one
number for each feature, is kept with the model. New rows are fitted to the optimum of their own loss plus
that parabola.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import UNKNOWN
from torchlin.columns import Encoder
from torchlin.columns.profile import Profile
from torchlin.formulas.losses import SQUARED_HINGE
from torchlin.solvers import Problem
from torchlin.solvers.base import Prior

# After a plain fit the curvature is measured on about this many rows or numbers, which costs little.
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 100_000, 10_000_000


class Earlier(NamedTuple):
    """A model to go on from. Before the first rows there are only classes, and perhaps not those."""

    classes: np.ndarray | None = None
    encoder: Encoder | None = None
    w: Tensor | None = None
    #: (features,), or None if the model was saved without it.
    curvature: np.ndarray | None = None
    profile: Profile | None = None

    def prior(self, problem: Problem, moves: np.ndarray | None, unit: float) -> Prior:
        """`moves` has the present code of each earlier one."""
        centre, precision = problem.zeros(), problem.zeros()[:, :1].clone()
        if self.w is None or moves is None:
            # A class with no rows would drive its intercept to minus infinity.
            precision[problem.intercept] = float(not problem.class_totals.all()) / unit
            return Prior(centre, precision)
        assert moves[UNKNOWN] == UNKNOWN
        places = torch.from_numpy(
            np.append(np.arange(problem.intercept + 1), problem.intercept + 1 + moves)
        ).to(centre.device)
        centre[places] = self.w.to(centre)
        if self.curvature is None:  # As if it had seen as many rows as these.
            known = torch.zeros_like(precision).index_fill_(0, places, 1)
            return Prior(centre, known * curvature_at(problem, centre, whole=True))
        precision[places, 0] = torch.tensor(self.curvature / unit).to(precision)
        return Prior(centre, precision)


def curvature_at(problem: Problem, w: Tensor, whole: bool) -> Tensor:
    """(features, 1): the diagonal of the loss's Hessian, as the mean over the outputs."""
    parts = (
        1
        if whole
        else max(1, len(problem.data) // _SAMPLE_ROWS, problem.data.numbers.numel() // _SAMPLE_NUMBERS)
    )
    rows = problem.data[: len(problem.data) // parts]
    slopes = rows.numbers.new_empty((len(rows), problem.outputs))
    loss: Any = SQUARED_HINGE if problem.loss.kinked else problem.loss  # The hinge has none but on its kink.
    problem.backend.gradient(rows, w, loss, out=slopes)
    return (
        problem.backend.hessian_diagonal(rows, problem.features, loss, 1.0, slopes).mean(1, keepdim=True)
        * parts
    )
