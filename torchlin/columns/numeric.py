"""Columns of numbers."""

import math
from collections.abc import Mapping
from copy import copy
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from torchlin.columns.base import Column
from torchlin.data.roles import Role
from torchlin.data.strided import Values
from torchlin.data.table import Table
from torchlin.encoding.expressions import Call, Expression, Expressions, Input
from torchlin.encoding.features import LARGEST_UNSCALED, NumericFeature, Scaling
from torchlin.encoding.moments import Moments
from torchlin.encoding.sample import Sample, Totals
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError

SCALES = ("standard", "minmax", None)

# An unscaled column whose mean is this many deviations from zero is still centred: in float32 it
# would lose its digits. That moves only the intercept, which is not penalised.
FAR = 32
_BOUNDS = {1: (0.0, math.inf), -1: (-math.inf, 0.0)}
_NO_LEVELS = Transition.identity(0, 0).levels


def check_unscaled(name: str, peak: float) -> None:
    if peak > LARGEST_UNSCALED:
        raise InputError(
            f"Column {name!r} spans more than {LARGEST_UNSCALED:g}, too much for scale=None; "
            "use scale='standard'."
        )


class _Fitted(NamedTuple):
    mean: float
    shift: float
    factor: float
    peak: float
    has_missing: bool
    #: Whether training had no value at all. Every row is then read as missing.
    empty: bool = False


class Numeric(Column):
    """A column of numbers, scaled as the model's `scale` says unless it holds only 0 and 1.

    A missing number takes the training mean. If training had any, it also sets an indicator.

    Args:
        log: whether to take `sign(x) * log(1 + |x|)` first, which tames counts and amounts.
        sign: 1 if a larger value may only raise the score of the positive class, or -1 if it may only lower
            it. Where the rows disagree, the weight is exactly zero. The indicator stays free.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
            The buckets that an estimator's `bins` adds for this column take the same factor and direction.
    """

    role = Role.NUMERIC
    learns_from_moments = True
    sign: int | None = None
    _fitted: _Fitted
    #: Of all its training rows. None if an old file does not say, and then the scaling stays as it is.
    moments: Moments | None

    def __init__(
        self, name: str | int, *, log: bool = False, sign: int | None = None, penalty: float = 1.0
    ) -> None:
        super().__init__(name, penalty)
        self.log = self._flag("log", log)
        self.is_linear = not log
        if sign is not None and (isinstance(sign, bool) or not isinstance(sign, Real) or sign not in _BOUNDS):
            raise self._invalid("sign", "1, -1 or None", sign)
        self.sign = None if sign is None else int(sign)
        self.bounds = None if self.sign is None else _BOUNDS[self.sign]

    def _values(self, table: Table) -> Values:
        values = table.numbers(self.name)
        if not self.log:
            return values
        if isinstance(values, Tensor):
            return values.double().abs().log1p_().copysign_(values)
        return np.copysign(np.log1p(np.abs(values, dtype=np.float64)), values)

    def _moments(self, sample: Sample) -> Moments:
        return sample.moments_of([self._values(sample.table)])[0] if self.log else sample.moments(self.name)

    def fit(self, sample: Sample) -> Self:
        fitted = object.__new__(type(self))  # A table may have thousands, whose options need no second check.
        vars(fitted).update(vars(self))
        fitted._learn(sample)
        return fitted

    def _learn(self, sample: Sample) -> None:
        self._scale_by(self._moments(sample), sample)

    def _scale_by(self, moments: Moments, sample: Sample) -> None:
        mean, variance, low, high, absent, weight = self.moments = moments
        deviation = math.sqrt(variance)
        if math.isinf(low) or math.isinf(high):
            NumericFeature(sample.table.numbers(self.name)).check_finite(self.name, sample.table)
        if not math.isfinite(deviation):
            raise InputError(f"Column {self.name!r} has values too large to square; divide it by a constant.")
        if low == high or deviation == 0:
            mean, shift, factor = low, low, 1.0
        elif (low, high) == (0, 1) and moments.has_two_values:
            shift, factor = 0.0, 1.0
        elif sample.scale == "standard":
            shift, factor = mean, 1 / deviation
        elif sample.scale == "minmax":
            shift, factor = low, 1 / (high - low)
        else:
            shift, factor = (mean if abs(mean) > FAR * deviation else 0.0), 1.0
            check_unscaled(self.name, max(high - shift, shift - low))
        peak = max(high - shift, shift - low) * factor
        self._fitted = _Fitted(mean, shift, factor, peak, absent > 0, empty=not weight)

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted, more, old = copy(self), self._moments(sample), self._fitted
        if self.moments:
            fitted._scale_by(Moments.merged([self.moments, more]), sample)
        else:
            far = max(more.high - old.shift, old.shift - more.low) * old.factor if more.weight else 0.0
            has_missing = old.has_missing or more.absent > 0
            fitted._fitted = old._replace(peak=max(old.peak, far), has_missing=has_missing)
        new = fitted._fitted
        mean, shift = (new.mean, new.mean) if old.empty else (old.mean, old.shift)
        # By the old value, the old indicator and the constant. A missing value takes the new mean.
        value = np.array([1 / old.factor, new.mean - mean, shift - new.shift]) * new.factor
        numeric = np.array([value, [0, 1, 0]][: 1 + new.has_missing])
        return fitted, Transition(numeric if old.has_missing else numeric[:, [0, 2]], _NO_LEVELS)

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted.moments = self.moments and self.moments.decayed(decay)
        return fitted

    def without_indicator(self) -> Self | None:
        """A copy that only fills in the mean; or None unless training had both blanks and values."""
        if not self._fitted.has_missing or self._fitted.empty:
            return None
        bare = copy(self)
        bare._fitted = self._fitted._replace(has_missing=False)
        return bare

    def level_totals(self, sample: Sample) -> Totals:
        return Totals()

    def scalings(self) -> list[Scaling]:
        (mean, shift, factor, peak, has_missing, _), moments = self._fitted, self.moments
        missing = moments.absent / (moments.absent + moments.weight) if moments else math.nan
        deviation = math.sqrt(moments.variance * (1 - missing)) if moments else math.nan
        spread = (mean - shift) * factor if moments else math.nan, deviation * factor
        value = Scaling(f"log({self.name})" if self.log else self.name, shift, factor, peak, *spread)
        if not has_missing:
            return [value]
        return [value, Scaling.of_indicator(self.missing_name, missing)]

    def numeric_features(self, table: Table) -> list[NumericFeature]:
        values, (mean, shift, factor, _, has_missing, empty) = self._values(table), self._fitted
        if empty:
            NumericFeature(values).check_finite(self.name, table)
            values = values * math.nan
        value = NumericFeature(values, shift, factor, (mean - shift) * factor)
        return [value, NumericFeature(values, fill=1)] if has_missing else [value]

    def expressions(self) -> Expressions:
        return Expressions(self.expressions_of(Input(self.name, "number")), [])

    def expressions_of(self, value: Expression) -> list[Expression]:
        mean, shift, factor, _, has_missing, empty = self._fitted
        value = value * math.nan if empty else value
        filled = Call("fill", (Call("signed_log", (value,)) if self.log else value, mean))
        return [(filled - shift) * factor, *[Call("if_missing", (value, 1.0, 0.0))] * has_missing]

    def _state(self) -> dict[str, object]:
        return {**self._fitted._asdict(), "moments": self.moments}

    def _load(self, state: Mapping[str, Any]) -> None:
        self._fitted = _Fitted(**{name: state[name] for name in _Fitted._fields if name in state})
        self.moments = Moments(*state["moments"]) if state.get("moments") else None
