"""Scoring with a model that was trained without compiling, and so must score a few rows without it too.

Sums are taken in float64 and then rounded to float32, which hides their order. So array operations and the
compiled loop agree, and a row's score depends on no other row.
"""

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.blanks import scores_with_blanks
from torchlin.kernels.cpu.backend import as_rows
from torchlin.kernels.reference import TorchBackend
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.jit import FEW_CELLS, Threaded, share, thread_count

_BLOCK_CELLS = 1 << 20


@Threaded
def _score(part: int, parts: int, job: tuple) -> None:
    """`w` is (outputs, features)."""
    rows, w, out = job
    width, (first, last) = np.uint64(rows.width), share(part, parts, len(out))
    table = width + np.uint64(1)
    for row in range(np.uint64(first), np.uint64(last)):
        for output in range(np.uint64(len(w))):
            total = w[output, width]
            for at in range(width):
                total += rows.numbers[row * width + at] * w[output, at]
            for field in range(np.uint64(rows.codes.shape[1])):
                total += w[output, table + rows.codes[row, field]]
            if len(rows.offsets):
                for entry in range(rows.offsets[row], rows.offsets[row + np.uint64(1)]):
                    total += rows.ragged_values[entry] * w[output, table + rows.ragged_codes[entry]]
            out[row, output] = total


class _Float64(TorchBackend):
    """Its `scores` take float32 rows and float64 weights."""

    def __init__(self, compiled: bool) -> None:
        self._compiled = compiled

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        if not self._compiled:
            return super().scores(batch.to(w.device, torch.float64), w)
        out = np.empty((len(batch), w.shape[1]))
        _score(thread_count(batch.cells * w.shape[1]), (as_rows(batch), w.T.contiguous().numpy(), out))
        return torch.from_numpy(out)


def float64_scores(batch: Batch, w: Tensor, levels: int, may_compile: bool) -> Tensor:
    """As `scores_with_blanks`, on the host."""
    backend, w = _Float64(may_compile and batch.cells > FEW_CELLS), w.double()
    size = _BLOCK_CELLS * len(batch) // (batch.cells + len(batch) * w.shape[1] + 1)
    blocks = (batch[rows] for rows in chunks_of(len(batch), size) or [slice(0)])
    return torch.cat([scores_with_blanks(backend, block, w, levels).float() for block in blocks])
