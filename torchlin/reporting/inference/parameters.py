"""The weights that are estimated, and their penalty.

A fit has a weight for every level and class, which the rows determine only up to a shift. Here the reference
level's and the reference class's are zero. The penalty of the others is the least that any shift would give,
so the optimum is the same model.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlin.columns import Encoder
from torchlin.errors import InputError
from torchlin.reporting.contrasts import Factor, factors
from torchlin.solvers.problem import MOST_ENTRIES

#: So many parameters get standard errors. Their covariance is 200 MB, and takes seconds to compute.
MOST_PARAMETERS = 5000


class Ridge(NamedTuple):
    """The penalty's Hessian: `sparse_part - left.T @ right`, whose second term has a low rank."""

    sparse_part: sparse.csr_array
    left: sparse.csr_array
    right: sparse.csr_array

    def times(self, v: np.ndarray) -> np.ndarray:
        return self.sparse_part @ v - self.left.T @ (self.right @ v)

    def matrix(self) -> np.ndarray:
        return (self.sparse_part - self.left.T @ self.right).toarray()


class Part(NamedTuple):
    """Some features' weights as one vector, class after class."""

    features: np.ndarray
    #: (all features, these), which picks them out.
    basis: sparse.csr_array
    ridge: Ridge

    @classmethod
    def of(cls, features: np.ndarray, strengths: np.ndarray, complete: list[Factor], outputs: int) -> "Part":
        """`strengths` are those of all features' L2 penalties, and zero for a level that no row has."""
        entries = np.ones(len(features)), (features, np.arange(len(features)))
        basis = sparse.csr_array(entries, (len(strengths), len(features)))
        # The best shift of a column's levels takes their mean from each, and so does that of the classes.
        means = [sparse.csr_array((0, len(features)))]
        for span in (slice(factor.features.start, factor.features.stop) for factor in complete):
            if total := strengths[span].sum():
                means.append(sparse.csr_array(strengths[None, span] / np.sqrt(total)) @ basis[span])
        classes, centring = np.eye(outputs) - (outputs > 1) / (outputs + 1), sparse.vstack(means)
        pairs = (
            (classes, sparse.diags_array(strengths[features])),
            (np.eye(outputs), centring),
            (classes, centring),
        )
        return cls(features, basis, Ridge(*(sparse.csr_array(sparse.kron(*pair, "csr")) for pair in pairs)))

    def flat(self, w: np.ndarray) -> np.ndarray:
        return w[self.features].T.ravel()

    def stacked(self, vector: np.ndarray, outputs: int) -> np.ndarray:
        """The inverse of `flat`, with zeros for all other features."""
        return self.basis @ vector.reshape(outputs, len(self.features)).T


def _absorbed(encoder: Encoder, features: np.ndarray, outputs: int) -> np.ndarray:
    """Which features are levels of the largest columns: as few as leave the others a matrix that fits."""
    absorbed, first = np.zeros(len(features), bool), encoder.numbers + 1
    spans = [*encoder.spans, *encoder.bag_spans] if encoder.columns_ else []
    members = [(features >= first + span.start) & (features < first + span.stop) for span in spans]
    for levels in sorted(members, key=np.count_nonzero, reverse=True):
        inside, outside = outputs * int((~absorbed).sum()), outputs * int(absorbed.sum())
        if inside <= MOST_PARAMETERS and inside * outside <= MOST_ENTRIES:
            break
        absorbed |= levels
    if (count := outputs * int((~absorbed).sum())) > MOST_PARAMETERS:
        raise InputError(
            f"This model has {count:,} coefficients of numbers, and standard errors are limited to "
            f"{MOST_PARAMETERS:,}. Use fewer columns{' or classes' * (outputs > 1)}."
        )
    return absorbed


class Parameters(NamedTuple):
    """The `absorbed` ones are allowed for, but get no standard errors. The intercept is first of `dense`."""

    dense: Part
    absorbed: Part
    outputs: int

    @classmethod
    def of(cls, encoder: Encoder, free: np.ndarray, strengths: np.ndarray, outputs: int) -> "Parameters":
        """`free` are the features that a fit estimates, in the order in which collinear ones are kept."""
        complete = [factor for factor in factors(encoder) if factor.complete]
        features = free[~np.isin(free, np.array([factor.reference for factor in complete], int))]
        absorbed = _absorbed(encoder, features, outputs)
        dense, rest = (
            Part.of(features[mask], strengths, complete, outputs) for mask in (~absorbed, absorbed)
        )
        return cls(dense, rest, outputs)

    @property
    def are_penalised(self) -> bool:
        return bool(self.dense.ridge.sparse_part.sum() + self.absorbed.ridge.sparse_part.sum())

    def penalty_gradient(self, w: np.ndarray) -> np.ndarray:
        dense, absorbed = (part.stacked(part.ridge.times(part.flat(w)), self.outputs) for part in self[:2])
        return dense + absorbed


def against_references(encoder: Encoder, w: np.ndarray) -> np.ndarray:
    """The stacked weights that give the training rows the same scores, with zero for each reference level."""
    w = w.copy()
    for levels, reference, complete in factors(encoder):
        if complete:
            w[encoder.numbers] += (shift := w[reference].copy())
            w[levels.start : levels.stop] -= shift
    return w
