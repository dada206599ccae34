"""What the kinds share that turn one input into several numeric features."""

from copy import copy
from typing import Self

from torchlin.columns.base import Column
from torchlin.encoding.moments import Moments
from torchlin.encoding.sample import Sample, Totals


class ByMoments(Column):
    """A column with no levels, which keeps the moments of each feature. They are all missing together."""

    _moments: list[Moments]

    @property
    def _has_missing(self) -> bool:
        return self._moments[0].absent > 0

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted._moments = [each.decayed(decay) for each in self._moments]
        return fitted

    def level_totals(self, sample: Sample) -> Totals:
        return Totals()
