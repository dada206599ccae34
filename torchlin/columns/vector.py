"""A column of vectors, such as embeddings."""

import math
from collections.abc import Mapping
from copy import copy
from itertools import repeat
from typing import Self, cast

import numpy as np
from scipy import sparse
from torch import Tensor

from torchlin.columns.by_moments import ByMoments
from torchlin.columns.numeric import FAR, check_unscaled
from torchlin.data.roles import Role
from torchlin.data.strided import Values
from torchlin.data.table import Table
from torchlin.data.vectors import read_vectors
from torchlin.encoding.expressions import Call, Elements, Expressions, Inexpressible, Input
from torchlin.encoding.features import NumericFeature, Scaling
from torchlin.encoding.moments import Moments
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError


class Vector(ByMoments):
    """Lists of numbers of one length, such as embeddings, with a weight for each element.

    All elements share one scale, so distances and angles between vectors keep their meaning. Under
    `scale="standard"` each element is centred, and all are divided by the root of their mean variance. A
    missing vector takes the training mean. If training had any, it also sets an indicator.

    Args:
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    role = Role.VECTOR
    learns_from_moments = True
    #: Of each element, over all training rows. Until a row has a vector, there is one element.
    _moments: list[Moments]
    _shifts: np.ndarray
    _factor: float

    def __init__(self, name: str | int, *, penalty: float = 1.0) -> None:
        super().__init__(name, penalty)

    @property
    def size_(self) -> int:
        """How many elements each vector has."""
        return len(self._moments)

    @property
    def _is_empty(self) -> bool:
        return not self._moments[0].weight

    @property
    def _means(self) -> np.ndarray:
        return np.array([each.mean for each in self._moments])

    def _moments_over(self, sample: Sample, size: int | None) -> list[Moments]:
        matrix = read_vectors(sample.table, self.name, size)
        sizes = set(sample.world.all_gather(matrix.shape[1])) - {0}
        if len(sizes) > 1:
            raise InputError(f"The ranks' vectors in {self.name!r} have different lengths: {sorted(sizes)}.")
        if not matrix.shape[1]:
            matrix = np.broadcast_to(np.nan, (len(matrix), max(sizes, default=1)))
        return sample.moments_of(list(matrix.T))

    def _learn(self, sample: Sample) -> None:
        self._scale_by(self._moments_over(sample, None), sample.scale)

    def _scale_by(self, moments: list[Moments], scale: str | None) -> None:
        self._moments = moments if moments[0].weight else moments[:1]
        means, variances, lows, highs, *_ = np.array(self._moments).T
        deviation = math.sqrt(variances.mean())
        if not math.isfinite(deviation):
            raise InputError(f"Column {self.name!r} has values too large to square; divide it by a constant.")
        if scale == "standard" or deviation == 0:
            self._shifts, self._factor = means, 1 / (deviation or 1)
        elif scale == "minmax":
            self._shifts, self._factor = (
                np.full(len(means), lows.min()),
                float(1 / (highs.max() - lows.min())),
            )
        else:
            self._shifts, self._factor = np.where(abs(means) > FAR * np.sqrt(variances), means, 0.0), 1.0
            check_unscaled(self.name, np.maximum(highs - self._shifts, self._shifts - lows).max())

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted, more = copy(self), self._moments_over(sample, None if self._is_empty else self.size_)
        earlier = self._moments * len(more) if self._is_empty else self._moments
        fitted._scale_by(list(map(Moments.merged, zip(earlier, more, strict=True))), sample.scale)
        # By the old elements, the old indicator and the constant. A missing vector takes the new mean.
        means, shifts = (fitted._means,) * 2 if self._is_empty else (self._means, self._shifts)
        slopes = sparse.eye_array(fitted.size_, self.size_) * (0 if self._is_empty else 1 / self._factor)
        others = np.column_stack([fitted._means - means, shifts - fitted._shifts])
        elements = sparse.hstack([slopes, sparse.csr_array(others)]) * fitted._factor
        indicator = sparse.eye_array(int(fitted._has_missing), self.size_ + 2, k=self.size_)
        numeric = sparse.csr_array(sparse.vstack([elements, indicator]))
        kept = np.delete(np.arange(self.size_ + 2), [] if self._has_missing else [self.size_])
        numeric = sparse.csr_array(numeric[:, kept])
        numeric.eliminate_zeros()
        return fitted, Transition.identity(0, 0)._replace(numeric=numeric)

    def scalings(self) -> list[Scaling]:
        (means, variances, lows, highs, absent, weights), shifts = np.array(self._moments).T, self._shifts
        missing = float(absent[0] / (absent[0] + weights[0]))
        spreads = (
            np.maximum(highs - shifts, shifts - lows),
            means - shifts,
            np.sqrt(variances * (1 - missing)),
        )
        names = (f"{self.name}[{index}]" for index in range(self.size_))
        scaled = (np.array(spreads) * self._factor).tolist()
        elements = list(map(Scaling, names, shifts.tolist(), repeat(self._factor), *scaled))
        return elements + [Scaling.of_indicator(self.missing_name, missing)] * self._has_missing

    def numeric_features(self, table: Table) -> list[NumericFeature]:
        matrix: Values = read_vectors(table, self.name, None if self._is_empty else self.size_)
        if self._is_empty:
            on_gpu = isinstance(matrix, Tensor)
            matrix = matrix[:, :1] * math.nan if on_gpu else np.full((len(matrix), 1), math.nan)
        fills = ((self._means - self._shifts) * self._factor).tolist()
        elements = list(map(NumericFeature, matrix.T, self._shifts.tolist(), repeat(self._factor), fills))
        return elements + [NumericFeature(matrix[:, 0], fill=1)] * self._has_missing

    def expressions(self) -> Expressions:
        if self._is_empty:
            raise Inexpressible("no training row had a vector")
        source = Input(self.name, "vector", size=self.size_)
        indicator = [Call("if_no_vector", (source, 1.0, 0.0))] * self._has_missing
        return Expressions(indicator, [], elements=Elements(source, self._means, self._shifts, self._factor))

    def _state(self) -> dict[str, object]:
        return {"moments": np.ravel(self._moments), "shifts": self._shifts.copy(), "factor": self._factor}

    def _load(self, state: Mapping[str, object]) -> None:
        figures = cast(np.ndarray, state["moments"]).reshape(-1, len(Moments._fields))
        self._moments = [Moments(*row) for row in figures.tolist()]
        self._shifts, self._factor = cast(np.ndarray, state["shifts"]), cast(float, state["factor"])
