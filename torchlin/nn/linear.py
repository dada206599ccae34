"""The linear model."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.batch import UNKNOWN, Batch
from torchlin.encoding.compaction import Compaction
from torchlin.kernels.reference import linear

# A table with more weights than this is searched for its zeros before it is copied.
_HUGE = 1 << 24


class Linear(nn.Module):
    """Scores a `Batch`: its numbers times a matrix, plus one embedding for each code, plus a bias.

    This equals a linear layer over the one-hot expansion, which is never built. All weights start
    at zero.

    Args:
        numbers: the width of `Batch.numbers`; see `Encoder.numbers`.
        levels: how many levels the codes point to; see `Encoder.levels`.
        outputs: 1 for two classes, and otherwise the number of classes.

    Attributes:
        weight: (numbers, outputs).
        bias: (outputs,).
        table: the (1 + levels, outputs) embedding. Row 0 stands for an unknown level, and stays zero.
    """

    def __init__(self, numbers: int, levels: int, outputs: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(numbers, outputs, dtype=torch.float32))
        self.bias = nn.Parameter(torch.zeros(outputs, dtype=torch.float32))
        # Given weights, because the default ones would draw on the caller's random state.
        zeros = torch.zeros(1 + levels, outputs, dtype=torch.float32)
        self.table = nn.EmbeddingBag.from_pretrained(zeros, freeze=False, mode="sum", padding_idx=UNKNOWN)

    @classmethod
    def from_stacked(cls, stacked: Tensor, n_numeric: int) -> Self:
        """A module with these weights. Its table is not a copy."""
        module = cls(n_numeric, 0, stacked.shape[1])
        if stacked.dtype == torch.float64:
            module.double()
        module.load_stacked(stacked[: n_numeric + 2])
        module.table.weight = nn.Parameter(stacked[n_numeric + 1 :])
        module.table.num_embeddings = len(module.table.weight)
        return module

    def forward(self, batch: Batch) -> Tensor:
        """(rows, outputs) scores."""
        scores = linear(batch.without_blanks(), self.weight, self.bias, self.table.weight)
        return scores + batch.blanks.scores(self.table.weight) if batch.blanks else scores

    def stacked(self, codes: Tensor | None = None) -> Tensor:
        """A copy of `weight`, `bias` and `table`, one above the other, as the kernels take them.

        Args:
            codes: the rows of `table` to take; by default all.
        """
        table = self.table.weight.detach()
        if codes is not None:
            table = table[codes.to(table.device)]
        elif table.numel() > _HUGE and table.is_cpu and table.count_nonzero() < table.numel() // 16:
            held = Compaction.of([torch.from_numpy(np.nonzero(table.numpy())[0])], len(table) - 1)
            return torch.from_numpy(held.expanded(self.stacked(held.codes).numpy()))
        return torch.cat([self.weight.detach(), self.bias.detach()[None], table])

    @torch.no_grad()
    def load_stacked(self, stacked: Tensor) -> None:
        """The inverse of `stacked`."""
        n_numeric = len(self.weight)
        self.weight.copy_(stacked[:n_numeric])
        self.bias.copy_(stacked[n_numeric])
        self.table.weight.copy_(stacked[n_numeric + 1 :])

    def extra_repr(self) -> str:
        return f"numbers={len(self.weight)}, outputs={len(self.bias)}"
