"""The RBF kernel in torch: the readable reference, for any device and either float type."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.rbf import geometry
from torchlin.kernels.reference import allows_tf32
from torchlin.runtime.chunks import chunks_of

# The values that are computed at once, and the entries of a table of levels.
_BLOCK_CELLS, _GPU_BLOCK_CELLS, _TABLE_CELLS = 1 << 19, 1 << 26, 1 << 23


@dataclass(frozen=True)
class RBF:
    """`exp(-gamma * |x - y|^2)`, between `rows` and `columns`. Only `columns` may have blanks.

    Centre both on one point that is near them, as distances come from inner products. Arguments may be on
    the host or on `device`, where the results are.
    """

    gamma: float
    device: torch.device
    dtype: torch.dtype
    name = "torch"

    def _blocks(self, rows: Batch, columns: Batch) -> Iterator[tuple[slice, slice, Tensor]]:
        """Parts of the matrix, transposed."""
        cells = _GPU_BLOCK_CELLS if self.device.type == "cuda" else _BLOCK_CELLS
        dtype = torch.float64 if allows_tf32(torch.empty(0, device=self.device)) else self.dtype
        levels_each = (rows.cells - rows.numbers.numel()) / max(len(rows), 1)
        size = int(min(cells, _TABLE_CELLS / levels_each if levels_each else cells) ** 0.5)
        rows, columns = rows.to(self.device), columns.to(self.device)
        bags = columns.ragged, columns.blanks and columns.blanks.averages
        for chunk in chunks_of(len(rows), size):
            part = rows[chunk].to(self.device, dtype)
            slots = geometry.slots_of(part, columns.codes, *(bag.codes for bag in bags if bag))
            points = geometry.as_points(part, slots)
            compute = geometry.kernel_against(points, geometry.squared_lengths(part), slots, self.gamma)
            terms = columns.blanks and geometry.kernel_blank_terms(
                columns.blanks.averages, slots, points.table, self.gamma
            ).to(dtype)
            for others in chunks_of(len(columns), cells // len(part)):
                block = columns[others].to(self.device, dtype)
                added = None if block.blanks is None or terms is None else block.blanks.spread(terms)
                yield chunk, others, compute(block.without_blanks(), added)

    def empty(self, rows: int, columns: int) -> Tensor:
        return torch.empty((rows, columns), dtype=self.dtype, device=self.device)

    def write(self, rows: Batch, columns: Batch, out: Tensor, places: Tensor, threads: int) -> None:
        """Put each row's values in its place in `out`."""
        places = places.to(self.device)
        for chunk, others, block in self._blocks(rows, columns):
            out[places[chunk], others] = block.T.to(out.dtype)

    def values(self, rows: Batch, columns: Batch, threads: int = 1) -> Tensor:
        """The (rows, columns) matrix."""
        out = self.empty(len(rows), len(columns))
        self.write(rows, columns, out, torch.arange(len(rows)), threads)
        return out

    def product(self, weights: Tensor, rows: Batch, columns: Batch, threads: int = 1) -> Tensor:
        """`weights.T @ values(rows, columns)` in float64, without the matrix."""
        total = torch.zeros((weights.shape[1], len(columns)), dtype=torch.float64, device=self.device)
        weights = weights.to(self.device)
        for chunk, others, block in self._blocks(rows, columns):
            total[:, others] += weights[chunk].T.to(block.dtype) @ block.T
        return total

    def stored_product(self, weights: Tensor, stored: Tensor, places: Tensor, threads: int) -> Tensor:
        """`weights.T @ stored[places]` in float64."""
        total = torch.zeros((weights.shape[1], stored.shape[1]), dtype=torch.float64, device=self.device)
        weights, places = weights.to(self.device), places.to(self.device)
        dtype = torch.float64 if allows_tf32(stored) else stored.dtype
        cells = _GPU_BLOCK_CELLS if self.device.type == "cuda" else _BLOCK_CELLS
        for chunk in chunks_of(len(places), max(cells // stored.shape[1], 16)):
            total += weights[chunk].T.to(dtype) @ stored.index_select(0, places[chunk]).to(dtype)
        return total

    def gather(self, stored: Tensor, places: Tensor, columns: Tensor, out: Tensor) -> None:
        """Fill the first rows of `out` with `stored[places][:, columns]`."""
        out[: len(places)] = stored[places.to(self.device)[:, None], columns.to(self.device)]
