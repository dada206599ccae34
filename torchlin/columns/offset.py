"""A known term of the score."""

import math
from collections.abc import Mapping
from typing import cast

from torchlin.columns.base import Column
from torchlin.data.roles import Role
from torchlin.data.strided import Values, is_nan
from torchlin.data.table import Table
from torchlin.encoding.expressions import Expressions, Input
from torchlin.encoding.features import LARGEST_UNSCALED, NumericFeature, Scaling
from torchlin.encoding.moments import Moments
from torchlin.encoding.sample import Sample, Totals
from torchlin.errors import InputError


class Offset(Column):
    """A number that is added to each row's score as it stands: its weight is fixed at 1, and not penalised.

    It is on the scale of the score, so for a logistic regression in log-odds of the positive class. It is
    needed for scoring too, and may not be missing.
    """

    role = Role.NUMERIC
    learns_from_moments = True
    is_linear = True
    bounds = (1.0, 1.0)
    _moments: Moments

    def __init__(self, name: str | int) -> None:
        super().__init__(name)

    def _values(self, table: Table) -> Values:
        if (missing := is_nan(values := table.numbers(self.name))).any():
            problem = "an offset cannot be missing. Fill it in, with 0 for no offset."
            raise table.fault(self.name, int((missing * 1).argmax()), problem)
        return values

    def _learn(self, sample: Sample) -> None:
        self._moments = moments = sample.moments(self.name)
        if moments.absent or not max(-moments.low, moments.high) <= LARGEST_UNSCALED:
            NumericFeature(self._values(sample.table)).check_finite(self.name, sample.table)
            raise InputError(f"The offset {self.name!r} must be a number within ±{LARGEST_UNSCALED:g}.")

    def level_totals(self, sample: Sample) -> Totals:
        return Totals()

    def scalings(self) -> list[Scaling]:
        """It is centred, which moves only the intercept."""
        mean, variance, low, high, *_ = self._moments
        return [Scaling(self.name, mean, 1.0, max(high - mean, mean - low), 0.0, math.sqrt(variance))]

    def numeric_features(self, table: Table) -> list[NumericFeature]:
        return [NumericFeature(self._values(table), self._moments.mean, 1.0)]

    def expressions(self) -> Expressions:
        return Expressions([Input(self.name, "number") - self._moments.mean], [])

    def _state(self) -> dict[str, object]:
        return {"moments": self._moments}

    def _load(self, state: Mapping[str, object]) -> None:
        self._moments = Moments(*cast(list[float], state["moments"]))
