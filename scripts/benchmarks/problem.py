"""The objective and its dual, in float64."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from benchmarks.linalg import Matrix

LOSSES = ("logistic", "hinge", "squared_hinge")


@dataclass(frozen=True)
class Problem:
    """`sum(weights * loss) + l2 * |w|^2 / 2 + l1 * |w|_1`.

    Parameters have shape (columns, outputs), and their row 0, the intercept, is free. `signs`, of shape
    (rows, outputs), is +1 where a row belongs to an output's class and -1 elsewhere.
    """

    matrix: Matrix
    signs: np.ndarray
    weights: np.ndarray
    loss: str
    l2: float
    l1: float

    @property
    def softmax(self) -> bool:
        return self.loss == "logistic" and self.signs.shape[1] > 1

    @cached_property
    def penalised(self) -> np.ndarray:
        """1 for a weight and 0 for an intercept, in the shape of the parameters."""
        return np.outer(np.arange(self.matrix.width) > 0, np.ones(self.signs.shape[1]))

    def parts(self) -> list["Problem"]:
        """The problems that can be solved apart: one-vs-rest has one for each class."""
        if self.softmax:
            return [self]
        return [replace(self, signs=np.ascontiguousarray(signs[:, None])) for signs in self.signs.T]

    def sample(self, share: float) -> "Problem":
        """A random share of the rows, weighted to stand for them all."""
        rows = np.flatnonzero(np.random.default_rng(0).random(len(self.matrix)) < share)
        weights = self.weights[rows] / share
        return replace(self, matrix=self.matrix[rows], signs=self.signs[rows], weights=weights)

    def objective(self, parameters: np.ndarray) -> float:
        scores, w = self.matrix @ parameters, parameters[1:]
        if self.softmax:
            losses = special.logsumexp(scores - scores[self.signs > 0][:, None], axis=1)
        elif self.loss == "logistic":
            losses = np.logaddexp(0, -self.signs * scores).sum(axis=1)
        else:
            losses = (np.maximum(0, 1 - self.signs * scores) ** (1 if self.loss == "hinge" else 2)).sum(
                axis=1
            )
        return float(self.weights @ losses + self.l2 * (w**2).sum() / 2 + self.l1 * np.abs(w).sum())

    def lower_bound(self, parameters: np.ndarray, derivatives: np.ndarray) -> float:
        """The dual objective at `derivatives`, each row's loss derivative by score, of shape (rows, outputs).

        A free intercept asks that the derivatives sum to zero. What they miss by is charged as if the best
        intercept were a whole unit from the one in `parameters`. With no penalty every weight is free, and is
        charged as if it were off by its own size.
        """
        gradient = self.matrix.transposed_times(self.weights[:, None] * derivatives)
        if self.l2:
            conjugate = (np.maximum(np.abs(gradient[1:]) - self.l1, 0) ** 2).sum() / (2 * self.l2)
        elif not self.l1:
            conjugate = (np.abs(gradient[1:] * parameters[1:]) - gradient[1:] * parameters[1:]).sum()
        else:
            shrink = self.l1 / np.abs(gradient[1:]).max(initial=self.l1)
            conjugate, derivatives, gradient = 0, derivatives * shrink, gradient * shrink
        duals = -self.signs * derivatives
        if self.softmax:
            terms = special.entr(np.clip(derivatives + (self.signs > 0), 0, 1))
        elif self.loss == "logistic":
            terms = special.entr(duals) + special.entr(1 - duals)
        else:
            terms = duals if self.loss == "hinge" else duals - duals**2 / 4
        intercept = gradient[0] @ parameters[0] - np.abs(gradient[0]).sum()
        return float(self.weights @ terms.sum(axis=1) - conjugate + intercept)
