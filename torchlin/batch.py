"""Encoded rows: the one data structure that modules, kernels and solvers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree
from torch.utils.data._utils.collate import default_collate_fn_map

#: The code of a level that the model does not know. Its row of the table is always zero.
UNKNOWN = 0
#: Rows for the default solver are block-shuffled into this many shards. Each is a fair sample of them all.
SHARDS = 64


class Ragged(NamedTuple):
    """A varying number of valued codes per row: row `i` owns entries `offsets[i]:offsets[i + 1]`."""

    offsets: Tensor  # (rows + 1,) int64, starting at 0
    codes: Tensor  # (entries,) int32
    values: Tensor  # (entries,) float32

    def owners(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.codes.shape[0])

    def sums(self, table: Tensor) -> Tensor:
        """(rows, width): each row's values times its codes' rows of the table. They add up in float64."""
        bag = Ragged(*(part.to(table.device) for part in self))
        entries = table[bag.codes] * bag.values[:, None].double()
        sums = entries.new_zeros((bag.offsets.shape[0] - 1, table.shape[1]))
        return sums.index_add(0, bag.owners(), entries).to(table.dtype)

    def take(self, rows: slice | Tensor) -> "Ragged":
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self.offsets) - 1)
            entries = slice(int(self.offsets[start]), int(self.offsets[stop]))
            offsets = self.offsets[start : stop + 1] - entries.start
            return Ragged(offsets, self.codes[entries], self.values[entries])
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        places = torch.repeat_interleave(starts - offsets[:-1], lengths)
        places += torch.arange(len(places), device=places.device)
        return Ragged(offsets, self.codes.index_select(0, places), self.values.index_select(0, places))


class Blanks(NamedTuple):
    """The missing values of columns that had none in training. Each stands for its column's average row.

    A field is a column of `Batch.codes`, or after those a multi-valued column. A blank's code is not used.
    """

    mask: Tensor  # (rows, fields) bool
    averages: Ragged  # For each field, its codes with their mean values over the training rows

    def spread(self, by_field: Tensor) -> Tensor:
        """(rows, width): the sum of the (fields, width) values of each row's blank fields."""
        return self.mask.to(by_field) @ by_field

    def scores(self, table: Tensor) -> Tensor:
        """(rows, outputs): what the blanks add to the scores of a linear model with this table."""
        return self.spread(self.averages.sums(table))


# Not frozen, because Lightning's precision plugins rebuild a batch field by field.
@dataclass
class Batch:
    """Encoded rows. `batch[a:b]` is a view, and `batch[indices]` a copy.

    It is a pytree, for `torch.compile` and `torch.export`, and a data set for a `DataLoader`.

    Attributes:
        numbers: (rows, numbers) float32.
        codes: (rows, categorical columns) int32 rows of the table that all such columns share.
        ragged: further rows of that table, each with a value. Sparse input is held here.
        targets: (rows,) int32 class indices.
        weights: (rows,) float32. None means that every row counts once.
        blanks: None unless a row lacks a value that every training row had.
        fingerprint: that of the encoder, if it has one. A module refuses rows that another has encoded.
    """

    numbers: Tensor
    codes: Tensor
    ragged: Ragged | None = None
    targets: Tensor | None = None
    weights: Tensor | None = None
    blanks: Blanks | None = None
    # No field, so that it is no part of the pytree.
    fingerprint = cast(str | None, None)

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: slice | Tensor | np.ndarray | Sequence[int] | int) -> "Batch":
        device = self.numbers.device
        if not isinstance(rows, slice):
            rows = torch.as_tensor(rows, device=device).flatten()
            rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows.long()
        elif rows.step not in (None, 1):
            rows = torch.arange(*rows.indices(len(self)), device=device)
        ragged = self.ragged and self.ragged.take(rows)
        if isinstance(rows, slice):
            return self._map(lambda tensor: tensor[rows], ragged)
        return self._map(lambda tensor: tensor.index_select(0, rows), ragged)

    def __getitems__(self, rows: Sequence[int]) -> "Batch":
        """A `DataLoader` then takes all the rows of a batch at once."""
        return self[rows]

    def pin_memory(self) -> "Batch":
        return self.map(Tensor.pin_memory)

    def sample(self, size: int) -> "Batch":
        """At most so many rows at random, in their order. They are the same each time."""
        generator = np.random.default_rng(0)
        return self[np.sort(generator.choice(len(self), size, replace=False))] if size < len(self) else self

    def without_blanks(self) -> "Batch":
        """The same rows, with an unknown level for each blank."""
        if not self.blanks:
            return self
        codes = self.codes.masked_fill(self.blanks.mask[:, : self.codes.shape[1]], UNKNOWN)
        return replace(self, codes=codes, blanks=None)

    def to(
        self, device: torch.device | str, dtype: torch.dtype | None = None, non_blocking: bool = False
    ) -> "Batch":
        """The same rows on `device`, with the floating-point parts as `dtype`."""
        return self.map(
            lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None, non_blocking)
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """A batch of each tensor's `change`."""
        batch = self._map(change, self.ragged and Ragged(*map(change, self.ragged)))
        if batch.blanks:
            batch.blanks = batch.blanks._replace(averages=Ragged(*map(change, batch.blanks.averages)))
        return batch

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """The rows of each part in turn."""
        ragged = None
        if bags := [part.ragged for part in parts if part.ragged]:
            lengths = torch.cat([bags[0].offsets[:1], *(bag.offsets.diff() for bag in bags)])
            ragged = Ragged(lengths.cumsum(0), *(torch.cat([bag[index] for bag in bags]) for index in (1, 2)))
        fields = (
            [getattr(part, name) for part in parts] for name in ("numbers", "codes", "targets", "weights")
        )
        numbers, codes, targets, weights = (None if each[0] is None else torch.cat(each) for each in fields)
        if blanks := next((part.blanks for part in parts if part.blanks), None):
            none = blanks.mask.new_zeros((1, blanks.mask.shape[1]))
            masks = [part.blanks.mask if part.blanks else none.expand(len(part), -1) for part in parts]
            blanks = blanks._replace(mask=torch.cat(masks))
        batch = cls(numbers, codes, ragged, targets, weights, blanks)  # type: ignore[arg-type]
        batch.fingerprint = parts[0].fingerprint
        return batch

    def tensors(self) -> list[Tensor]:
        parts = (self.numbers, self.codes, *(self.ragged or ()), self.targets, self.weights)
        blanks = (self.blanks.mask, *self.blanks.averages) if self.blanks else ()
        return [part for part in (*parts, *blanks) if part is not None]

    @property
    def cells(self) -> int:
        """How many numbers and codes the rows hold: the work of one pass."""
        return self.numbers.numel() + self.codes.numel() + (len(self.ragged.codes) if self.ragged else 0)

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum(dtype=torch.float64))

    def _map(self, change: Callable[[Tensor], Tensor], ragged: Ragged | None) -> "Batch":
        targets, weights = (None if part is None else change(part) for part in (self.targets, self.weights))
        blanks = self.blanks and self.blanks._replace(mask=change(self.blanks.mask))
        batch = type(self)(change(self.numbers), change(self.codes), ragged, targets, weights, blanks)
        batch.fingerprint = self.fingerprint
        return batch


def _collated(rows: Batch | Sequence[Batch], **_: object) -> Batch:
    return rows if isinstance(rows, Batch) else Batch.joined(rows)


default_collate_fn_map[Batch] = _collated
torch.export.register_dataclass(Batch, serialized_type_name="torchlin.Batch")
# `torch.export.save` needs a name for each type, and `torch.export.load` their leave to unpickle its example.
for _kind in (Ragged, Blanks):
    _pytree._register_namedtuple(_kind, serialized_type_name=f"torchlin.{_kind.__name__}")
torch.serialization.add_safe_globals([Batch, Ragged, Blanks])
