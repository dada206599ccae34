"""A quick fit outside Lightning, from which codes, `C` or crosses are chosen for the real one."""

from torch import Tensor

from torchlin.fitting.encoding import Encoded, training_places
from torchlin.fitting.features import linear_features
from torchlin.fitting.problem import build_problem
from torchlin.fitting.settings import FitSettings
from torchlin.runtime.cuda import HOST
from torchlin.solvers.path import Path


class RoughFit:
    """Steps 8 to 10, with settings from `FitSettings.for_rough_fit`.

    Attributes:
        places: where each row of this rank's `Dataset` is in `problem.data`, and after those any padding.
    """

    def __init__(self, settings: FitSettings, encoded: Encoded) -> None:
        self.options = settings.for_solver(None)
        self.features = linear_features(settings, encoded)
        self.problem = build_problem(settings, encoded, self.features)
        self.places = training_places(settings, encoded)

    def solve(self) -> Tensor:
        return Path().solve(self.problem, self.options).outcome.w

    def scores(self, w: Tensor) -> Tensor:
        """(rows, outputs) on the host, in the order of the `Dataset`."""
        return self.problem.scores(self.problem.data, w.to(self.problem.dtype)).to(HOST)[self.places]
