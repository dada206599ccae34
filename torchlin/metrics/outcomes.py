"""Labelled rows with a model's scores and decisions, on the host."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, logsumexp

from torchlin.metrics.ranking import Ranking


def on_host(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


@dataclass(frozen=True)
class Outcomes:
    """Attributes:
    targets, predicted: (rows,) class indices.
    scores: (rows,) toward class 1, or (rows, classes).
    probabilistic: whether they are log-odds.
    positive: of two classes, the one that is looked for.
    groups: (rows,) whole numbers; rows that share one are resampled together.
    """

    targets: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray | None = None
    probabilistic: bool = False
    positive: int = 1
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, targets: Any, scores: Any, weights: Any = None, probabilistic: bool = False) -> "Outcomes":
        """From arrays or tensors, deciding by the best score."""
        scores = on_host(scores)
        scores = scores.reshape(len(scores)) if scores.size == len(scores) else scores
        predicted = (scores > 0).astype(np.int8) if scores.ndim == 1 else scores.argmax(1)
        return cls(
            on_host(targets).astype(np.int32),
            scores,
            predicted,
            None if weights is None else on_host(weights).astype(np.float64),
            probabilistic,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> "Outcomes":
        own: dict[str, Any] = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return replace(
            self, **{name: part[rows] for name, part in own.items() if isinstance(part, np.ndarray)}
        )

    @property
    def n_classes(self) -> int:
        return 2 if self.scores.ndim == 1 else self.scores.shape[1]

    @property
    def judged(self) -> list[int]:
        """The classes that are each set against the rest."""
        return [self.positive] if self.scores.ndim == 1 else list(range(self.n_classes))

    @cached_property
    def _logs(self) -> np.ndarray:
        return log_softmax(self.scores.astype(np.float64), 1)

    def toward(self, label: int) -> np.ndarray:
        """(rows,) scores for one class. Log-odds keep apart the rows whose probabilities round to 1."""
        if self.scores.ndim == 1:
            return self.scores if label else -self.scores
        if not self.probabilistic:
            return self.scores[:, label]
        own = self._logs[:, label]
        rest, sure = np.log1p(-np.exp(np.minimum(own, -0.1))), own > -0.1
        rest[sure] = logsumexp(np.delete(self._logs[sure], label, 1), 1)
        return own - rest

    def ranking(self, label: int) -> Ranking:
        return Ranking.of(self.targets == label, self.toward(label), self.weights)

    def confusion(self) -> np.ndarray:
        """(classes, classes): the weight of each true class, down, and predicted class, across."""
        size = self.n_classes
        cells = self.targets.astype(np.int64) * size + self.predicted
        return np.bincount(cells, self.weights, size**2).reshape(size, size)

    def losses(self) -> dict[str, np.ndarray]:
        """Each row's log loss and Brier score, if there are probabilities."""
        if not self.probabilistic:
            return {}
        if self.scores.ndim == 1:
            wrong = self.scores.astype(np.float64) * (1 - 2 * self.targets)
            return {"log_loss": np.logaddexp(0, wrong), "brier": expit(wrong) ** 2}
        own = self._logs[np.arange(len(self)), self.targets]
        return {"log_loss": -own, "brier": np.exp(2 * self._logs).sum(1) - 2 * np.exp(own) + 1}

    def of_guessing(self) -> "Outcomes":
        """Those of always giving these rows' own shares of the classes, and deciding for the commonest."""
        totals = np.bincount(self.targets, self.weights, self.n_classes).astype(np.float64)
        logs = np.log(np.maximum(totals, 1e-100 * totals.sum()))
        scores = np.repeat(np.diff(logs), 2) if self.scores.ndim == 1 else np.tile(logs, (len(logs), 1))
        guessed = Outcomes.of(np.arange(len(logs)), scores, totals, self.probabilistic)
        return replace(guessed, positive=self.positive)
