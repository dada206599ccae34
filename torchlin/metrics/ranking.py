"""One class against the rest, by falling score. Every curve and its area come from this."""

from typing import NamedTuple

import numpy as np


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is no whole."""
    with np.errstate(all="ignore"):
        return np.where(whole > 0, part / whole, np.nan)


class Ranking(NamedTuple):
    """The distinct scores, and for each the weight of the rows in the class and outside it.

    The weights may have a leading axis, of resamples.
    """

    scores: np.ndarray
    hits: np.ndarray
    misses: np.ndarray

    @classmethod
    def of(cls, chosen: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> "Ranking":
        return cls.with_places(chosen, scores, weights)[0]

    @classmethod
    def with_places(
        cls, chosen: np.ndarray, scores: np.ndarray, weights: np.ndarray | None
    ) -> tuple["Ranking", np.ndarray]:
        """Also each row's place among the distinct scores."""
        distinct, places = np.unique(-scores, return_inverse=True)
        misses, hits = (
            np.bincount(2 * places + chosen, weights, 2 * len(distinct)).reshape(-1, 2).T.astype(np.float64)
        )
        return cls(-distinct, hits, misses), places

    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """The false and true positive rates, if each score and all above it are taken."""
        false, true = self.misses.cumsum(-1), self.hits.cumsum(-1)
        return ratio(false, false[..., -1:]), ratio(true, true[..., -1:])

    def precisions(self) -> np.ndarray:
        return np.nan_to_num(ratio(self.hits.cumsum(-1), (self.hits + self.misses).cumsum(-1)))

    def roc_auc(self) -> np.ndarray:
        above = self.hits.cumsum(-1)
        return ratio((self.misses * (above - self.hits / 2)).sum(-1), above[..., -1] * self.misses.sum(-1))

    def average_precision(self) -> np.ndarray:
        return ratio((self.hits * self.precisions()).sum(-1), self.hits.sum(-1) * (self.misses.sum(-1) > 0))

    def ks(self) -> np.ndarray:
        return np.abs(np.subtract(*self.rates())).max(-1)

    def by_share(self, values: np.ndarray, parts: int = 10) -> np.ndarray:
        """The sums of `values`, one for each score, over parts of equal weight. A tie is shared out."""
        weights = np.append(0, (self.hits + self.misses).cumsum())
        return np.diff(
            np.interp(np.linspace(0, weights[-1], parts + 1), weights, np.append(0, values.cumsum()))
        )
