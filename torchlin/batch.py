"""Encoded rows: the one data structure that modules, kernels and solvers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

#: The code of a level that the model does not know. Its row of the table is always zero.
UNKNOWN = 0
#: Rows for the default solver are dealt onto this many piles. Each pile is a fair sample of them all.
PILES = 64


class Ragged(NamedTuple):
    """A varying number of valued codes per row: row `i` owns entries `offsets[i]:offsets[i + 1]`."""

    offsets: Tensor  # (rows + 1,) int64, starting at 0
    codes: Tensor  # (entries,) int32
    values: Tensor  # (entries,) float32

    def owners(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.codes))

    def take(self, rows: slice | Tensor) -> "Ragged":
        entries: slice | Tensor
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self.offsets) - 1)
            entries = slice(int(self.offsets[start]), int(self.offsets[stop]))
            offsets = self.offsets[start : stop + 1] - entries.start
        else:
            starts = self.offsets[rows]
            lengths = self.offsets[rows + 1] - starts
            offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
            entries = torch.repeat_interleave(starts - offsets[:-1], lengths)
            entries += torch.arange(len(entries), device=entries.device)
        return Ragged(offsets, self.codes[entries], self.values[entries])


# Not frozen, because Lightning's precision plugins rebuild a batch field by field.
@dataclass
class Batch:
    """Encoded rows. `batch[a:b]` is a view, and `batch[indices]` a copy.

    Attributes:
        numbers: (rows, numbers) float32.
        codes: (rows, categorical columns) int32 rows of the table that all such columns share.
        ragged: further rows of that table, each with a value. Sparse input is held here.
        targets: (rows,) int32 class indices.
        weights: (rows,) float32. None means that every row counts once.
    """

    numbers: Tensor
    codes: Tensor
    ragged: Ragged | None = None
    targets: Tensor | None = None
    weights: Tensor | None = None

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: Any) -> "Batch":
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

    def to(
        self, device: torch.device | str, dtype: torch.dtype | None = None, non_blocking: bool = False
    ) -> "Batch":
        """The same rows on `device`, with the floating-point parts as `dtype`."""

        return self.map(
            lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None, non_blocking)
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """A batch of each tensor's `change`."""
        return self._map(change, self.ragged and Ragged(*map(change, self.ragged)))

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
        numbers, codes, targets, weights = (None if own[0] is None else torch.cat(own) for own in fields)
        return cls(numbers, codes, ragged, targets, weights)  # type: ignore[arg-type]

    def tensors(self) -> list[Tensor]:
        parts = (self.numbers, self.codes, *(self.ragged or ()), self.targets, self.weights)
        return [part for part in parts if part is not None]

    @property
    def cells(self) -> int:
        """How many numbers and codes the rows hold: the work of one pass."""
        return self.numbers.numel() + self.codes.numel() + (len(self.ragged.codes) if self.ragged else 0)

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum(dtype=torch.float64))

    def _map(self, change: Callable[[Tensor], Tensor], ragged: Ragged | None) -> "Batch":
        targets, weights = (None if part is None else change(part) for part in (self.targets, self.weights))
        return type(self)(change(self.numbers), change(self.codes), ragged, targets, weights)
