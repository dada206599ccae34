"""The loader of a `TableDataModule`."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from torchlin.batch import Batch


class Batches:
    """Cuts encoded rows into batches. Unlike a `DataLoader`, it does no work row by row.

    Args:
        seed: with it each epoch has a new order; with None the rows stay in theirs.
        rank, ranks: of each batch, give only this rank's part.
        averaged: whether to weight that part so that the mean of the ranks' losses is the batch's.

    Attributes:
        share: what the weights of the latest part were multiplied by.
    """

    batch_sampler = None  # Lightning reads it wherever there is a `sampler`.

    def __init__(
        self,
        dataset: Batch,
        batch_size: int,
        seed: int | None = None,
        rank: int = 0,
        ranks: int = 1,
        averaged: bool = False,
    ) -> None:
        self.dataset, self.batch_size = dataset, batch_size
        self._seed, self._rank, self._ranks, self._averaged = seed, rank, ranks, averaged
        self._epoch, self._done, self._resumed = -1, 0, False
        self.share = 1.0

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        if not (self._resumed and self._done < len(self)):
            self._epoch, self._done = self._epoch + 1, 0
        self._resumed, order = False, None
        if self._seed is not None:
            order = torch.from_numpy(
                np.random.default_rng([self._seed, self._epoch]).permutation(len(self.dataset))
            )
        for start in range(self._done * self.batch_size, len(self.dataset), self.batch_size):
            size = min(self.batch_size, len(self.dataset) - start)
            low, high = (start + size * rank // self._ranks for rank in (self._rank, self._rank + 1))
            # Every rank must take every step, so one with no rows gets a row of no weight.
            chosen = slice(low, max(high, low + 1))
            batch = self.dataset[chosen if order is None else order[chosen]]
            if self._ranks > 1:
                self.share = (high - low) * self._ranks / size if self._averaged else float(high > low)
                weights = batch.numbers.new_ones(len(batch)) if batch.weights is None else batch.weights
                batch.weights = weights * self.share
            self._done += 1
            yield batch

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Lightning loads no state into a loader when it resumes between two epochs."""
        if not (self._resumed and epoch == self._epoch):
            self._epoch, self._resumed = epoch - 1, False

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch, "done": self._done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._epoch, self._done, self._resumed = state["epoch"], state["done"], True
