"""The log loss and its derivatives, row by row. Scores are those of each class less the reference class's."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np


class Fitted(NamedTuple):
    """Each row's probabilities. The arrays are (classes, rows), and the reference class is first."""

    logs: np.ndarray
    probabilities: np.ndarray
    #: One less each probability, with all its digits even where that is near 1.
    complements: np.ndarray

    @classmethod
    def at(cls, scores: np.ndarray) -> "Fitted":
        """`scores` are (classes - 1, rows)."""
        logs = np.vstack([np.zeros(scores.shape[1]), scores])
        logs -= logs.max(0)
        probabilities = np.exp(logs)
        totals = probabilities.sum(0)
        probabilities /= totals
        logs -= np.log(totals)
        # The sum of the classes before each, and of those after it.
        complements = np.zeros_like(logs)
        for place in range(1, len(logs)):
            complements[place] = complements[place - 1] + probabilities[place - 1]
        later = np.zeros(scores.shape[1])
        for place in reversed(range(1, len(logs))):
            later += probabilities[place]
            complements[place - 1] += later
        return cls(logs, probabilities, complements)

    def losses(self, targets: np.ndarray) -> np.ndarray:
        """(rows,)"""
        return -np.take_along_axis(self.logs, targets[None], 0)[0]

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        """(classes - 1, rows): the losses' derivatives by the scores."""
        own = targets == np.arange(1, len(self.logs))[:, None]
        return np.where(own, -self.complements[1:], self.probabilities[1:])

    def curvatures(self, first: int, second: int) -> np.ndarray:
        """(rows,): their second derivatives by two of the scores."""
        other = self.complements[1 + first] if first == second else -self.probabilities[1 + second]
        return self.probabilities[1 + first] * other


def by_class_pairs[T](block: Callable[[int, int], T], outputs: int) -> list[list[T]]:
    """The blocks of a matrix in which that of two classes does not depend on their order."""
    once = cache(block)
    return [[once(*sorted((first, second))) for second in range(outputs)] for first in range(outputs)]
