"""Scores beside their true classes: what every metric, curve and calibration is computed from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchlin.batch import Batch
from torchlin.metrics.ranking import Ranking, roc_auc
from torchlin.objective.losses import loss_named, predicted_classes
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.cuda import weighted_counts, where_float64_works
from torchlin.runtime.distributed import ProcessGroup

_BLOCK_CELLS = 1 << 20
_BY_ROW = ("targets", "scores", "weights", "thresholded")


@dataclass(frozen=True)
class ScoredRows:
    """Tensors on the CPU or a CUDA GPU, where the metrics are computed. An undefined metric is NaN.

    Attributes:
        targets: (rows,) class indices.
        scores: as from `decision_function`: (rows,) toward class 1, or (rows, classes).
        weights: (rows,) how many times each row counts.
        probabilistic: whether the scores are logits.
        positive: the positive one of two classes.
        thresholded: (rows,) predicted classes, if a threshold chooses them and not the highest score.
    """

    targets: Tensor
    scores: Tensor
    weights: Tensor | None = None
    probabilistic: bool = False
    positive: int = 1
    thresholded: Tensor | None = None

    @classmethod
    def of(
        cls,
        targets: ArrayLike | Tensor,
        scores: ArrayLike | Tensor,
        weights: ArrayLike | Tensor | None = None,
        probabilistic: bool = False,
        positive: int = 1,
        thresholded: ArrayLike | Tensor | None = None,
    ) -> Self:
        """From lists, arrays or tensors on any device. The scores of two classes may be (rows, 1)."""
        scores = _tensor(scores)
        scores = scores.squeeze(1) if scores.dim() == 2 else scores
        scores = scores if scores.dtype == torch.float64 else scores.float()
        weights, thresholded = (
            None if values is None else _tensor(values).to(scores.device) for values in (weights, thresholded)
        )
        targets = _tensor(targets).to(scores.device, torch.int32)
        return cls(targets, scores, weights, probabilistic, positive, thresholded)

    @classmethod
    def of_batch(cls, batch: Batch, scores: Tensor, loss: str) -> Self:
        """For the (rows, outputs) scores of a model that is trained with `loss`."""
        assert batch.targets is not None
        return cls.of(batch.targets, scores, batch.weights, loss == "logistic")

    @staticmethod
    def concat(parts: Sequence["ScoredRows"], group: ProcessGroup | None = None) -> "ScoredRows":
        """The rows of all `parts`, and of those on the group's other ranks."""
        if group and group.size > 1:  # A view would be pickled with all of its storage.
            copies = [part._mapped(lambda values: values.cpu().clone()) for part in parts]
            parts = list(chain(*group.all_gather(copies)))
        if len(parts) == 1:
            return parts[0]
        names = [name for name in _BY_ROW if getattr(parts[0], name) is not None]
        joined = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], **joined)  # type: ignore[arg-type]

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = {name: change(values) for name in _BY_ROW if (values := getattr(self, name)) is not None}
        return replace(self, **changed)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray | slice) -> Self:
        return self._mapped(lambda values: values[rows])

    def cpu(self) -> Self:
        return self._mapped(Tensor.cpu) if self.scores.is_cuda else self

    def thinned(self, most: int) -> Self:
        """Evenly spaced rows, each weighted for those that it stands for."""
        if (step := -(-len(self) // most)) == 1:
            return self
        some = self.take(slice(None, None, step))
        weights = torch.ones_like(some.targets) if some.weights is None else some.weights
        return replace(some, weights=weights * step)

    @property
    def n_classes(self) -> int:
        return 2 if self.scores.dim() == 1 else self.scores.shape[1]

    @property
    def one_vs_rest(self) -> list[int]:
        """The classes that metrics set against the rest: the positive one, or else all."""
        return [self.positive] if self.scores.dim() == 1 else list(range(self.n_classes))

    @property
    def predicted(self) -> Tensor:
        return predicted_classes(self.scores) if self.thresholded is None else self.thresholded

    def _blocks(self) -> list[Self]:
        """Working in float64 on all rows at once would take several times their memory."""
        size = _BLOCK_CELLS // len(self.one_vs_rest)
        return [self] if len(self) <= size else [self.take(rows) for rows in chunks_of(len(self), size)]

    def mean(self, of_rows: Callable[[Self], Tensor]) -> float:
        """The weighted mean of a value for each row."""
        total = weight = 0.0
        for block in self._blocks():
            values = of_rows(block).double()
            total += float((values if block.weights is None else values * block.weights).sum())
            weight += len(block) if block.weights is None else float(block.weights.sum(dtype=torch.float64))
        return total / weight if weight else math.nan

    def correct(self) -> Tensor:
        """(rows,) whether the predicted class is the true one."""
        return self.predicted == self.targets

    def losses(self, loss: str = "logistic") -> Tensor:
        """(rows,) values of a training loss. The logistic one is the log loss."""
        if loss == "logistic" and self.scores.dim() == 1:  # A search asks often, and this takes few calls.
            return logsigmoid(torch.where(self.targets == 1, self.scores, -self.scores).double()).neg_()
        scores = (self.scores[:, None] if self.scores.dim() == 1 else self.scores).double()
        return loss_named(loss, scores.shape[1]).of_rows(scores, self.targets)

    def accuracy(self) -> float:
        return self.mean(ScoredRows.correct)

    def mean_loss(self, loss: str = "logistic") -> float:
        return self.mean(lambda block: block.losses(loss))

    def roc_auc(self) -> float:
        """With more than two classes, the mean of the one-vs-rest areas that are defined."""
        areas = [area for label in self.one_vs_rest if not math.isnan(area := self._roc_auc(label))]
        return sum(areas) / len(areas) if areas else math.nan

    def _roc_auc(self, label: int) -> float:
        is_positive, scores = self.targets == label, self.toward(label)
        weights = None if self.weights is None else self.weights.double()
        if scores.is_cuda:
            return roc_auc(is_positive, scores, weights)
        # NumPy sorts ten times as fast as torch does on a CPU.
        return roc_auc(is_positive.numpy(), scores.numpy(), _array(weights))

    def summary(self) -> dict[str, float | None]:
        """`accuracy`, `roc_auc` and, with probabilities, `log_loss`; None where one is undefined."""
        metrics = {"accuracy": self.accuracy(), "roc_auc": self.roc_auc()}
        metrics |= {"log_loss": self.mean_loss()} if self.probabilistic else {}
        return {name: None if math.isnan(value) else value for name, value in metrics.items()}

    def logged_metrics(self, loss: str) -> dict[str, float]:
        """What training logs: `loss`, `accuracy` and, where it is defined, `roc_auc`."""
        metrics = {"accuracy": self.accuracy(), "roc_auc": self.roc_auc()}
        defined = {name: value for name, value in metrics.items() if not math.isnan(value)}
        return {"loss": self.mean_loss(loss), **defined}

    def toward(self, label: int) -> Tensor:
        """(rows,) scores that rank the rows for one class against the rest."""
        if self.scores.dim() == 1:
            return self.scores if label else -self.scores
        return (self._log_odds if self.probabilistic else self.scores)[:, label]

    @cached_property
    def _log_odds(self) -> Tensor:
        """These order rows as probabilities do, without rounding confident rows to a tie at 0 or 1."""
        log_odds = self.scores.to(torch.float64, copy=True)
        for scores in log_odds.split(_BLOCK_CELLS // self.n_classes):
            # Only the best class can have p near 1, where 1 - p cancels; sum the other classes instead.
            best, where = scores.max(dim=1, keepdim=True)
            others = scores.scatter(1, where, -torch.inf).logsumexp(dim=1, keepdim=True)
            log_p = scores.log_softmax(dim=1)
            scores.copy_(log_p - torch.log1p(-log_p.exp())).scatter_(1, where, best - others)
        return log_odds

    def against_rest(self, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The arguments of `Ranking.of`."""
        return (self.targets == label).cpu().numpy(), self.toward(label).cpu().numpy(), _array(self.weights)

    def ranking(self, label: int) -> Ranking:
        return Ranking.of(*self.against_rest(label))

    def _totals(self, cells: Tensor, size: int) -> np.ndarray:
        weights = None if self.weights is None else self.weights.double()
        return weighted_counts(cells, weights, size).cpu().numpy()

    def class_totals(self) -> np.ndarray:
        return self._totals(self.targets, self.n_classes)

    def confusion(self) -> np.ndarray:
        """(classes, classes): the weight of each true class, down, and predicted class, across."""
        size = self.n_classes
        return self._totals(self.targets.long() * size + self.predicted, size**2).reshape(size, size)

    def baseline(self) -> Self:
        """Rows with the metrics of a model that always gives these rows' class shares as probabilities."""
        totals = self.class_totals().astype(np.float64)
        logs = np.log(np.maximum(totals, 1e-100 * totals.sum()))
        scores = np.repeat(np.diff(logs), 2) if self.scores.dim() == 1 else np.tile(logs, (len(logs), 1))
        return self.of(np.arange(len(logs)), scores, totals, self.probabilistic, self.positive)


def _tensor(values: ArrayLike | Tensor) -> Tensor:
    if isinstance(values, Tensor):
        return where_float64_works(values.detach())
    # torch warns about read-only arrays, which Arrow and pandas hand out.
    return torch.from_numpy(np.require(np.asarray(values), requirements=["C", "W"]))


def _array(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else values.cpu().numpy()
