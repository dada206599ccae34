"""From labelled rows to batches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.columns import Column, Encoder
from torchlin.data.dataset import Dataset
from torchlin.encoding.blocks import encode_in_blocks
from torchlin.encoding.shuffle import shuffled_places
from torchlin.encoding.transition import Transition
from torchlin.errors import CellError, InputError
from torchlin.fitting.class_weights import ClassWeights
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.placement import scratch_folder
from torchlin.fitting.settings import FitSettings
from torchlin.fitting.zero_copy import zero_copy_batch
from torchlin.io.source import listed
from torchlin.model.devices import Placement
from torchlin.runtime.cuda import HOST
from torchlin.runtime.distributed import current_group

_MOST_WEIGHTS = 2**30


class Encoded(NamedTuple):
    """This rank's rows as batches, and what they were made with."""

    train: Batch
    held_out: list[Batch]
    encoder: Encoder
    weights: ClassWeights
    placement: Placement
    #: The training rows of all ranks.
    n_rows: int
    #: Whether `train` is block-shuffled; and whether it is the caller's array, and so not yet scaled.
    shuffled: bool
    zero_copy: bool
    in_memory: bool

    def sample_weighted(self, rows: Batch) -> Batch:
        """Without the class weights, which are for the loss alone."""
        if rows.weights is None or rows.targets is None:
            return rows
        return replace(
            rows, weights=rows.weights / torch.from_numpy(self.weights.factors).to(rows.weights)[rows.targets]
        )


def fit_encoder(
    settings: FitSettings, rows: Dataset, previous: PreviousFit | None = None
) -> tuple[Encoder, Transition | None]:
    """And for an update, the map from the previous encoder's features to this one's."""
    world, transition = current_group(), None
    if previous:
        _refuse_changes(settings, previous.encoder)
        extended = previous.encoder.decayed(previous.decay).extended(rows.table, rows.weights, world)
        encoder, transition = world.broadcast_object(extended)  # Each rank has rounded in its own way.
    else:
        encoder = Encoder(settings.columns, settings.scale, settings.bins)
        encoder.fit(rows.table, rows.weights, world, incremental=settings.incremental)
    n_classes = len(rows.classes)
    if n_classes > 2 and (n_weights := (encoder.numbers + encoder.levels) * n_classes) > _MOST_WEIGHTS:
        raise InputError(
            f"{n_classes:,} classes and these columns make {n_weights:,} weights; the limit is "
            f"{_MOST_WEIGHTS:,}. Use fewer buckets, or pool rare levels."
        )
    return encoder, transition


def _refuse_changes(settings: FitSettings, encoder: Encoder) -> None:
    """An update extends the fitted encoder, so settings that describe another one would be ignored."""
    changed = [name for name in ("scale", "bins") if getattr(settings, name) != getattr(encoder, name)]
    if settings.columns is not None:
        # Only these can be compared: fitting fills in other options, and a saved model keeps the result.
        declared, fitted = (
            {(c.name, c.penalty_factor) if isinstance(c, Column) else (str(c), 1.0) for c in columns}
            for columns in (settings.columns, encoder.columns_)
        )
        if names := sorted({name for name, _ in declared ^ fitted}):
            changed.append(f"the columns or their penalty= ({listed(names)})")
    if changed:
        raise InputError(
            f"partial_fit cannot change what the first fit has fixed: {', '.join(changed)}. "
            "Restore the earlier setting, or call fit to start again."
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
        size, generator = max(counts), np.random.default_rng(settings.seed)
        data = batch_of(train, shuffled_places(size, generator, device) if shuffled else None, size)
        data.blanks = None  # Only rows of no weight can have blanks that training has not seen.
    try:
        others = [batch_of(rows, None, len(rows)) for rows in held_out]
    except CellError as error:
        error.held_out = given_apart
        raise
    in_memory = not world.any(scratch_folder(settings, train.table) is not None)
    return Encoded(data, others, encoder, weights, placement, sum(counts), shuffled, zero_copy, in_memory)
