"""A basis of natural cubic splines, as piecewise polynomials."""

from typing import NamedTuple

import numpy as np

from torchlin.encoding.binning import quantile_places
from torchlin.encoding.expressions import Expression, Ranges
from torchlin.runtime.chunks import chunks_of

# Values are evaluated a block at a time, which stays in cache.
_BLOCK = 1 << 14
# A function that keeps less than this share of its size beside the earlier ones depends on them.
_DEPENDENT = 1e-10


def quantile_knots(values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Up to so many of the distinct, ascending values: the two ends, and quantiles between them."""
    if len(values) <= count:
        return values
    # Quantiles coincide at a very common value. Then each distinct value counts once.
    for totals in (weights, np.ones(len(values))):
        places = np.union1d(quantile_places(totals, count - 1), [0, len(values) - 1])
        if len(places) == count:
            break
    return values[places]


class SplineBasis(NamedTuple):
    """Functions that are cubic between the knots, and linear beyond the first and the last."""

    knots: np.ndarray
    #: (functions, 4, knots + 1): for each piece a polynomial in the distance from its start, cube first.
    coefficients: np.ndarray

    @classmethod
    def zero(cls) -> "SplineBasis":
        """For a column that does not vary."""
        return cls(np.zeros(1), np.zeros((1, 4, 2)))

    @classmethod
    def through(cls, knots: np.ndarray) -> "SplineBasis":
        """The constant, the straight line, and for each inner knot the spline that is 1 there alone."""
        from scipy.interpolate import CubicSpline  # It is slow to import, and scoring does not need it.

        line = (knots - knots[0]) / (knots[-1] - knots[0])
        heights = np.column_stack([np.ones(len(knots)), line, np.eye(len(knots))[:, 1:-1]])
        spline, tails = CubicSpline(knots, heights, bc_type="natural"), np.zeros((4, 2, len(knots)))
        tails[2], tails[3] = spline(knots[[0, -1]], 1), heights[[0, -1]]
        return cls(knots, np.concatenate([tails[:, :1], spline.c, tails[:, 1:]], 1).transpose(2, 0, 1))

    def orthonormal(self, values: np.ndarray, weights: np.ndarray) -> "SplineBasis | None":
        """Gram-Schmidt over these values, without the constant; None if they cannot tell the functions apart.

        The functions then have mean 0 and variance 1, and are uncorrelated.
        """
        count, roots = len(self.coefficients), np.sqrt(weights / weights.sum())
        upper = np.zeros((count, count))
        for block in chunks_of(len(values), _BLOCK):
            upper = np.linalg.qr(np.vstack([upper, (self.at(values[block]) * roots[block]).T]), "r")
        if not (np.abs(upper.diagonal()) > _DEPENDENT * np.linalg.norm(upper, axis=0)).all():
            return None
        mixing = np.linalg.inv(upper) * np.sign(upper.diagonal())
        return self._replace(coefficients=np.tensordot(mixing.T[1:], self.coefficients, 1))

    @property
    def _starts(self) -> np.ndarray:
        return np.append(self.knots[0], self.knots)

    def at(self, values: np.ndarray) -> np.ndarray:
        """(functions, values) in float64; NaN where a value is."""
        found = np.empty((len(self.coefficients), len(values)))
        for block in chunks_of(len(values), _BLOCK):
            pieces = np.searchsorted(self.knots, values[block], "right")
            distances = values[block] - self._starts[pieces]
            for total, (cubic, *lower) in zip(found[:, block], self.coefficients, strict=True):
                cubic.take(pieces, out=total)
                for by_piece in lower:
                    total *= distances
                    total += by_piece.take(pieces)
        return found

    def expressions(self, value: Expression) -> list[Expression]:
        """The same as `at`."""

        def of_piece(by_piece: np.ndarray) -> Expression:
            return Ranges(value, self.knots, by_piece, np.nan)

        distance, functions = value - of_piece(self._starts), list[Expression]()
        for cubic, *lower in self.coefficients:
            total = of_piece(cubic)
            for by_piece in lower:
                total = total * distance + of_piece(by_piece)
            functions.append(total)
        return functions
