"""The information matrix: the Hessian of the loss and the penalty."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlin.reporting.inference.absorbed import Absorbed
from torchlin.reporting.inference.cholesky import Cholesky, dependent
from torchlin.reporting.inference.design import Design
from torchlin.reporting.inference.likelihood import Fitted, by_class_pairs
from torchlin.reporting.inference.parameters import Parameters

# A row's curvature changes by at most this share when its scores move so far. No standard error then
# changes by more than half as much, so the row is not summed again.
_STALE = 5e-5
# From a move of this size all rows are, since taking their old terms away would cost digits.
_FAR = 0.1


class Covariance(NamedTuple):
    """Of the dense parameters. An aliased one has zeros."""

    matrix: np.ndarray
    #: What was added to the information's diagonal to invert it.
    ridge: np.ndarray

    def unbounded(self, contrasts: sparse.csr_array, earlier: "Covariance | None") -> np.ndarray:
        """Which contrasts have no finite variance, because the classes are separated along them.

        Such a variance grows by a factor of e with each Newton step, until only the ridge limits it.
        """
        products = contrasts @ self.matrix
        variances, limited = (contrasts * products).sum(1), np.square(products) @ self.ridge
        before = (contrasts * (contrasts @ earlier.matrix)).sum(1) if earlier else variances
        return variances - before + limited > 0.1 * variances


class Information:
    """At the scores that it was last moved to.

    Attributes:
        matrix: the block of the dense parameters.
        aliased: which of those are combinations of earlier ones, or of absorbed ones. They are held at zero.
    """

    def __init__(
        self, design: Design, weights: np.ndarray, parameters: Parameters, scores: np.ndarray
    ) -> None:
        self._design, self._weights, self._parameters = design, weights, parameters
        self.absorbed = Absorbed(design, parameters) if len(parameters.absorbed.features) else None
        self._sum_at(scores)
        self.aliased = dependent(self._reduced, self.matrix.diagonal())
        if self.aliased.any():  # Unless the rows that tell them apart are separated, and have no curvature.
            self._sum_at(np.zeros_like(scores))
            self.aliased = dependent(self._reduced, self.matrix.diagonal())
            self._sum_at(scores)
        self._factorise()

    def gram(self, weights: Callable[[int, int], np.ndarray]) -> np.ndarray:
        """Over the dense parameters, from the rows' weights for each pair of classes."""
        dense, _, outputs = self._parameters
        return np.block(by_class_pairs(lambda *pair: self._design.gram(weights(*pair), dense.basis), outputs))

    def _sum_at(self, scores: np.ndarray) -> None:
        self._scores, fitted = scores.copy(), Fitted.at(scores)
        self.matrix = self.gram(lambda *pair: self._weights * fitted.curvatures(*pair))
        self.matrix += self._parameters.dense.ridge.matrix()
        self._reduced = (
            self.matrix - self.absorbed.move_to(fitted, self._weights) if self.absorbed else self.matrix
        )

    def _factorise(self) -> None:
        free = ~self.aliased
        self._factor = Cholesky.of(self._reduced[np.ix_(free, free)], self.matrix.diagonal()[free])

    def move_to(self, scores: np.ndarray) -> None:
        moves = np.abs(scores - self._scores).max(0) * min(len(scores), 2)
        if not len(stale := np.flatnonzero(moves > _STALE)):
            return
        if self.absorbed or moves.max() > _FAR or len(stale) > len(moves) / 2:
            self._sum_at(scores)
        else:
            new, old = Fitted.at(scores[:, stale]), Fitted.at(self._scores[:, stale])

            def changes(first: int, second: int) -> np.ndarray:
                change = new.curvatures(first, second) - old.curvatures(first, second)
                return self._weights * np.bincount(stale, change, len(moves))

            self.matrix += self.gram(changes)  # With nothing absorbed, the reduced matrix is this one.
            self._scores[:, stale] = scores[:, stale]
        self._factorise()

    def newton_step(self, gradient: np.ndarray, w: np.ndarray) -> np.ndarray:
        """For stacked weights. It also hands any aliased weight over to the others."""
        dense, rest, outputs = self._parameters
        step, target = np.where(self.aliased, -dense.flat(w), 0), -dense.flat(gradient)
        if self.absorbed:
            target += rest.flat(gradient) @ self.absorbed.projection
        step[~self.aliased] = self._factor.solve((target - self._reduced @ step)[~self.aliased])
        if not self.absorbed:
            return dense.stacked(step, outputs)
        others = -(rest.flat(gradient) + self.absorbed.cross @ step)[:, None]
        return dense.stacked(step, outputs) + rest.stacked(self.absorbed.solve(others, 0 * others), outputs)

    def covariance(self) -> Covariance:
        free, matrix, ridge = ~self.aliased, np.zeros_like(self.matrix), np.zeros(len(self.matrix))
        matrix[np.ix_(free, free)] = self._factor.inverse()
        ridge[free] = self._factor.ridge * np.square(self._factor.sizes)
        return Covariance(matrix, ridge)
