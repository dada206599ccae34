"""Float64 arithmetic on rows that are kept in float32."""

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.base import Backend
from torchlin.kernels.reference import TorchBackend
from torchlin.kernels.wrappers.all_reduced import Summed
from torchlin.kernels.wrappers.blockwise import Blocks, Blockwise
from torchlin.kernels.wrappers.scaled import Scaled
from torchlin.runtime.chunks import chunks_of

_BLOCK_CELLS, _GPU_BLOCK_CELLS = 1 << 20, 1 << 24


class Widened(Blockwise):
    """Takes weights and derivatives in float64, and converts the rows a block at a time."""

    def __init__(self, narrow: Backend, device: torch.device) -> None:
        super().__init__(TorchBackend(), device)
        self.name, self._narrow = narrow.name, narrow

    def _blocks(self, batch: Batch, outputs: int, *by_row: Tensor | None, multiple: int = 1) -> Blocks:
        cells = _GPU_BLOCK_CELLS if self._device.type == "cuda" else _BLOCK_CELLS
        for rows in chunks_of(len(batch), len(batch) * cells // max(batch.cells + len(batch), 1), multiple):
            block = batch[rows].to(self._device, torch.float64)
            yield rows, block, [None if array is None else array[rows] for array in by_row]

    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        """It is summed in float64 anyway."""
        return self._narrow.gram(batch, weights.float(), subset, features)


def in_float64(backend: Backend, device: torch.device) -> Backend:
    """The same sums, for rows on `device`. `backend` must not map them to other features."""
    if isinstance(backend, Scaled | Summed):
        return backend.around(in_float64(backend.inner, device))
    return Widened(backend, device)
