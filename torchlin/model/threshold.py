"""From scores to decisions: the positive class, a threshold, and the correction for dropped negatives."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from torchlin.errors import InputError
from torchlin.metrics.ranking import Ranking, ratio


@dataclass(frozen=True)
class Decision:
    """What has been settled for a model of two classes, besides its weights.

    Attributes:
        positive: the index of the class that is looked for.
        cut: that class is predicted where the score toward it is above this.
        rule: how the cut was chosen.
        negative_rate: the share of the other class's rows that training was given.
    """

    positive: int = 1
    cut: float = 0.0
    rule: str | None = None
    negative_rate: float = 1.0

    @property
    def sign(self) -> int:
        """What turns a score toward the second class into one toward the positive class."""
        return 1 if self.positive else -1

    @property
    def shift(self) -> float:
        """What the correction for sampling has added to the intercept."""
        return self.sign * math.log(self.negative_rate)

    def predicted(self, scores: np.ndarray) -> np.ndarray:
        """Class indices, from the result of `decision_function`."""
        if scores.ndim > 1:
            return scores.argmax(1)
        if self.rule is None:
            return (scores > 0).view(np.int8)
        return ((self.sign * scores > self.cut) == bool(self.positive)).view(np.int8)


def check_share(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name} must be a share above 0 and at most 1, not {value!r}.")
    return float(value)


def check_rule(costs: Sequence[float] | None, capacity: float | None) -> str:
    """The rule's name, if it is one."""
    if costs is not None and capacity is not None:
        raise InputError("A threshold is chosen by costs or by capacity, not by both.")
    if capacity is not None:
        return f"capacity of {100 * check_share('capacity', capacity):.4g}%"
    if costs is None:
        return "F1"
    if np.shape(costs) != (2,) or not all(isinstance(x, Real) and 0 < x < math.inf for x in costs):
        raise InputError(
            f"costs must be two numbers above 0, for a false positive and a false negative; not {costs!r}."
        )
    return f"costs of {costs[0]:g} for a false positive and {costs[1]:g} for a false negative"


def best_cut(ranking: Ranking, costs: Sequence[float] | None, capacity: float | None) -> float:
    """By the least cost, the most rows within the capacity, or else the best F1; between two scores."""
    ranking = Ranking(*(part[ranking.weights > 0] for part in ranking))
    positives, negatives = np.append(0, ranking.positives.cumsum()), np.append(0, ranking.negatives.cumsum())
    if capacity is not None:
        taken = (
            np.searchsorted(
                positives + negatives, capacity * (positives + negatives)[-1] * (1 + 1e-12), "right"
            )
            - 1
        )
        if not taken:
            warnings.warn(
                "More rows than the capacity share the highest score, so none is predicted positive.",
                stacklevel=3,
            )
    elif not (positives[-1] and negatives[-1]):
        raise InputError("Choosing a threshold needs rows of both classes.")
    elif costs is not None:
        taken = np.argmin(costs[0] * negatives - costs[1] * positives)
    else:
        taken = np.argmax(ratio(positives, positives + negatives + positives[-1]))
    scores = ranking.scores.astype(np.float64)
    return float(np.concatenate([scores[:1] + 1, scores, scores[-1:] - 1])[taken : taken + 2].mean())
