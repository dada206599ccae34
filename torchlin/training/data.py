"""A table as a `LightningDataModule`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from torchlin.batch import Batch
from torchlin.columns import Column, Encoder
from torchlin.columns.labelled import Labelled
from torchlin.errors import InputError


class Batches:
    """Cuts encoded rows into batches. Unlike a `DataLoader`, it does no work row by row.

    Args:
        seed: with it each epoch has a new order; with None the rows stay in theirs.
    """

    def __init__(self, rows: Batch, batch_size: int, seed: int | None = None) -> None:
        self.rows, self.batch_size = rows, batch_size
        self._generator = None if seed is None else np.random.default_rng(seed)

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        order = (
            None if self._generator is None else torch.from_numpy(self._generator.permutation(len(self.rows)))
        )
        for start in range(0, len(self.rows), self.batch_size):
            chosen = slice(start, start + self.batch_size)
            yield self.rows[chosen if order is None else order[chosen]]


class TableDataModule(LightningDataModule):
    """Fits the columns on the training rows, encodes all rows once, and serves `Batch`es.

    Args:
        X, y, sample_weight, validation: as for an estimator's `fit`.
        columns, scale, bins: as for an estimator.

    Attributes:
        encoder: encodes further tables in the same way.
        classes: the labels that targets and outputs are numbered by.
        train, validation: the encoded rows.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, ...] | None = None,
        columns: Sequence[Column | str | int] | None = None,
        scale: str | None = "standard",
        bins: int | str | None = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        random_state: int = 0,
    ) -> None:
        super().__init__()
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        rows = Labelled.of(X, y, sample_weight)
        rows.require_two_classes()
        self.classes = rows.classes
        self.encoder = Encoder(columns, scale, bins).fit(rows.table, rows.weights)
        self.train = rows.encode(self.encoder)
        self.validation = (
            None if validation is None else Labelled.held_out(validation, self.classes).encode(self.encoder)
        )
        self.batch_size, self._seed = batch_size, random_state if shuffle else None

    def train_dataloader(self) -> Batches:
        return Batches(self.train, self.batch_size, self._seed)

    def val_dataloader(self) -> Batches | list[Batches]:
        return [] if self.validation is None else Batches(self.validation, self.batch_size)
