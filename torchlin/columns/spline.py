"""A smooth curve of a number."""

import math
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Self, cast

import numpy as np

from torchlin.columns.by_moments import ByMoments
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.expressions import Call, Expression, Expressions, Input, first_of
from torchlin.encoding.features import NumericFeature, Scaling
from torchlin.encoding.moments import Moments, moments
from torchlin.encoding.sample import Sample
from torchlin.encoding.splines import SplineBasis, quantile_knots
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError
from torchlin.runtime.chunks import chunks_of

MAX_DF = 50
_USUAL_DF = 4
# The training rows' features are summarised so many rows at a time.
_ROWS = 1 << 18


class Spline(ByMoments):
    """A natural cubic spline of a number: cubic between its knots, and linear beyond the outer two.

    Over the training rows its features have mean 0 and variance 1 and are uncorrelated, whatever the model's
    `scale`; the first is the straight line. So the L2 penalty is on the variance of the curve, as it is for a
    standardised `Numeric`. A missing number scores as the curve's mean. If training had any, it also sets an
    indicator.

    Args:
        df: the degrees of freedom, which is the number of features; 4 by default, and fewer if the column has
            too few values. The knots are the least and greatest training values, and quantiles between them.
        knots: or else all the knots, ascending. There is one feature fewer.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    role = Role.NUMERIC
    works_on_gpu = False
    _basis: SplineBasis
    #: Of each feature over all training rows.
    _moments: list[Moments]

    def __init__(
        self,
        name: str | int,
        df: int | None = None,
        *,
        knots: Iterable[float] | None = None,
        penalty: float = 1.0,
    ) -> None:
        super().__init__(name, penalty)
        if df is not None and knots is not None:
            raise InputError(f"{self.name!r} takes df or knots, not both.")
        self.df = None if df is None else self._whole("df", df, 1, MAX_DF)
        hint = "For a number of features, give df."
        self.knots = None if knots is None else self._ascending("knots", knots, 2, MAX_DF + 1, hint)

    @property
    def knots_(self) -> np.ndarray:
        """Those that it was fitted with."""
        return self._basis.knots

    def _learn(self, sample: Sample) -> None:
        values, weights = sample.distinct(self.name)
        knots = np.array(self.knots or quantile_knots(values, weights, (self.df or _USUAL_DF) + 1))
        if len(values) < 2:
            self._basis = SplineBasis.zero()
        elif basis := SplineBasis.through(knots).orthonormal(values, weights):
            self._basis = basis
        else:
            raise InputError(
                f"Column {self.name!r} has too few values between the knots {knots.tolist()}. "
                "Use fewer knots, or take the logarithm of a very skewed column."
            )
        self._moments = self._moments_over(sample)

    def _moments_over(self, sample: Sample) -> list[Moments]:
        values, weights = self._values(sample.table), sample.weights
        parts = [
            moments(list(self._basis.at(values[rows])), None if weights is None else weights[rows])
            for rows in chunks_of(len(values), _ROWS)
        ]
        return list(map(Moments.merged, zip(*parts, strict=True)))

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        """The knots and the features stay. An indicator may join them."""
        fitted, before = copy(self), len(self.scalings())
        fitted._moments = list(
            map(Moments.merged, zip(self._moments, self._moments_over(sample), strict=True))
        )
        numeric = np.eye(len(fitted.scalings()), before + 1)
        numeric[:, -1] = 0
        return fitted, Transition.identity(0, 0)._replace(numeric=numeric)

    def scalings(self) -> list[Scaling]:
        first, scalings = self._moments[0], []
        missing = first.absent / (first.absent + first.weight)
        for number, (mean, variance, low, high, *_) in enumerate(self._moments, 1):
            spread = mean * (1 - missing), math.sqrt((variance + missing * mean**2) * (1 - missing))
            scalings.append(Scaling(f"spline({self.name})[{number}]", 0.0, 1.0, max(-low, high), *spread))
        return scalings + [Scaling.of_indicator(self.missing_name, missing)] * self._has_missing

    def _values(self, table: Table) -> np.ndarray:
        values = np.asarray(table.numbers(self.name), np.float64)
        if np.isinf(values).any():
            NumericFeature(values).check_finite(self.name, table)
        return values

    def numeric_features(self, table: Table) -> list[NumericFeature]:
        values = self._values(table)
        features = [NumericFeature(function, factor=1.0) for function in self._basis.at(values)]
        return features + [NumericFeature(values, fill=1)] * self._has_missing

    def expressions(self) -> Expressions:
        value = Input(self.name, "number")
        features: list[Expression] = [first_of(function, 0.0) for function in self._basis.expressions(value)]
        return Expressions(features + [Call("if_missing", (value, 1.0, 0.0))] * self._has_missing, [])

    def _state(self) -> dict[str, object]:
        knots, coefficients = self._basis
        return {
            "fitted_knots": knots,
            "coefficients": coefficients.ravel(),
            "moments": np.ravel(self._moments),
        }

    def _load(self, state: Mapping[str, object]) -> None:
        knots, coefficients, figures = (
            cast(np.ndarray, state[name]) for name in ("fitted_knots", "coefficients", "moments")
        )
        self._basis = SplineBasis(knots, coefficients.reshape(-1, 4, len(knots) + 1))
        self._moments = [Moments(*row) for row in figures.reshape(-1, len(Moments._fields)).tolist()]
