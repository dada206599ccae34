"""From labelled rows to batches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.columns import Encoder
from torchlin.data.dataset import Dataset
from torchlin.encoding.blocks import encode_in_blocks
from torchlin.encoding.shuffle import shuffled_places
from torchlin.errors import CellError
from torchlin.fitting.class_weights import ClassWeights
from torchlin.fitting.placement import scratch_folder
from torchlin.fitting.settings import FitSettings
from torchlin.fitting.zero_copy import zero_copy_batch
from torchlin.model.devices import Placement
from torchlin.runtime.cuda import HOST
from torchlin.runtime.distributed import current_group


class Encoded(NamedTuple):
    """This rank's rows as batches, and what they were made with."""

    train: Batch
    held_out: list[Batch]
    encoder: Encoder
    weights: ClassWeights
    placement: Placement
    #: The training rows of all ranks.
    n_rows: int
    #: Whether `train` is block-shuffled; and whether it is the caller's array.
    shuffled: bool
    zero_copy: bool
    in_memory: bool

    @property
    def unscaled(self) -> bool:
        """Whether the numbers of `train` have yet to be shifted or scaled."""
        if not self.zero_copy:
            return False
        shifts, factors, _ = self.encoder.scalings()
        return bool(shifts.any() or (factors != 1).any())

    def sample_weighted(self, rows: Batch) -> Batch:
        """Without the class weights, which are for the loss alone."""
        if rows.weights is None or rows.targets is None:
            return rows
        return replace(
            rows, weights=rows.weights / torch.from_numpy(self.weights.factors).to(rows.weights)[rows.targets]
        )


def encode(
    settings: FitSettings,
    placement: Placement,
    encoder: Encoder,
    weights: ClassWeights,
    train: Dataset,
    held_out: Sequence[Dataset],
    given_apart: bool = False,
) -> Encoded:
    """`given_apart` says that `held_out` was not taken from the training rows, which errors then say."""
    world, factors, device = current_group(), weights.row_factors, placement.data_device

    def encoded(rows: Dataset, places: Tensor | None, where: torch.device) -> Batch:
        by_row = rows.weights
        if (factors != 1).any():
            by_row = rows.by_class(factors).mul_(1 if by_row is None else by_row)
        return encoder.encode_unmarked(rows.table, rows.targets, by_row, places, where)

    def batch_of(rows: Dataset, places: Tensor | None, size: int) -> Batch:
        folder, count = scratch_folder(settings, rows.table), len(rows)
        if folder is None and world.size == 1:
            return encoded(rows, places, device)
        rows, weighted = rows.on_host(), world.any(count < size or rows.weights is not None)
        if weighted and rows.weights is None:
            rows = replace(rows, weights=torch.ones(1, dtype=torch.float64).expand(count))
        places = torch.arange(count, dtype=torch.int32) if places is None else places.cpu()
        if folder is None and not encoder.bag_spans:
            return encoded(rows, places, HOST).to(device)
        rows = replace(rows, table=rows.table.sharing())
        return encode_in_blocks(
            rows.table, lambda chosen, at: encoded(rows.take(chosen), at, HOST), places, size, folder
        ).to(device)

    auto, counts = settings.solver == "auto", world.all_gather(len(train))
    plain = auto and world.size == 1 and not (settings.kernel or settings.incremental or held_out)
    data = zero_copy_batch(train, encoder, factors) if plain and placement.device == HOST else None
    zero_copy, shuffled = data is not None, auto or world.size > 1
    if data is None:
        # Every rank holds as many rows as the largest share, so that all take the same steps. The extra ones
        # have no weight, and the shuffle spreads them evenly.
        size = max(counts)
        data = batch_of(train, _shuffled(settings, size, device) if shuffled else None, size)
        data.blanks = None  # Only rows of no weight can have blanks that training has not seen.
    try:
        others = [batch_of(rows, None, len(rows)) for rows in held_out]
    except CellError as error:
        error.held_out = given_apart
        raise
    in_memory = not world.any(scratch_folder(settings, train.table) is not None)
    return Encoded(data, others, encoder, weights, placement, sum(counts), shuffled, zero_copy, in_memory)


def _shuffled(settings: FitSettings, size: int, device: torch.device = HOST) -> Tensor:
    return shuffled_places(size, np.random.default_rng(settings.seed), device)


def training_places(settings: FitSettings, encoded: Encoded) -> Tensor:
    """Where each training row is in `encoded.train`; and after those, any rows that only fill it up."""
    size = len(encoded.train)
    return _shuffled(settings, size) if encoded.shuffled and not encoded.zero_copy else torch.arange(size)
