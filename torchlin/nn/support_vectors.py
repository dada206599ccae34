"""The RBF kernel against support vectors: all of them, or those of a row's own cell."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.batch import Batch, Ragged
from torchlin.kernels.rbf import RBF, choose_rbf, geometry
from torchlin.kernels.wrappers.mapped import numbers_only
from torchlin.nn.cells import Tree
from torchlin.nn.linear import Linear
from torchlin.runtime.cuda import full_precision
from torchlin.runtime.threads import in_threads

# Where float32 could move a score by more than this, float64 is used.
_WORST_ROUNDING = 1e-3


class SupportVectors(nn.Module):
    """Turns a `Batch` into one whose `numbers` are its kernel values. A `Linear` over those is the SVM.

    Attributes:
        numbers, codes; offsets, entries, values: the support vectors as the parts of a `Batch`, cell by cell.
        starts: (cells + 1,), where each cell's begin. This class has one cell.
        centres: (cells, numbers). Each is taken off its cell's numbers, so that distances keep their digits.
        normals, table, slots, thresholds: the `Tree` that gives a row its cell.
        feature_type: has the type of the features, which is that of the weights.
    """

    kind: ClassVar[str] = "exact"
    gamma: Tensor
    numbers: Tensor
    codes: Tensor
    starts: Tensor
    centres: Tensor
    feature_type: Tensor

    def __init__(self, buffers: Mapping[str, Tensor]) -> None:
        """`buffers` is the `state_dict` of such a module."""
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    @classmethod
    def of(
        cls, vectors: Batch, starts: Tensor, centres: Tensor, tree: Tree, gamma: float, dtype: torch.dtype
    ) -> "SupportVectors":
        """`vectors` are already centred."""
        feature_type = {"feature_type": torch.zeros(1, dtype=dtype)}
        ragged = zip(("offsets", "entries", "values"), vectors.ragged or (), strict=False)
        parts = {"numbers": vectors.numbers, "codes": vectors.codes, "starts": starts, "centres": centres}
        return cls(
            {
                "gamma": torch.tensor(gamma, dtype=torch.float64),
                **parts,
                **feature_type,
                **dict(ragged),
                **tree._asdict(),
            }
        )

    @property
    def vectors(self) -> Batch:
        ragged = (self.get_buffer(name) for name in ("offsets", "entries", "values"))
        return Batch(self.numbers, self.codes, Ragged(*ragged) if hasattr(self, "offsets") else None)

    @property
    def tree(self) -> Tree:
        return Tree(*map(self.get_buffer, Tree._fields))

    @property
    def n_components(self) -> int:
        return len(self.numbers)

    def fits(self, n_numeric: int, n_categories: int) -> bool:
        """Whether it is for an encoder of these sizes."""
        return self.numbers.shape[1] == n_numeric and len(self.tree.slots) in (0, 1 + n_categories)

    def linear(self, coefficients: Tensor, intercepts: Tensor) -> Linear:
        """The module that follows this one, from (support vectors, outputs) and (cells, outputs) weights."""
        return Linear.from_stacked(torch.cat([coefficients, intercepts, 0 * intercepts]), self.n_components)

    def linear_sizes(self) -> tuple[int, int]:
        """Its numbers and levels."""
        return self.n_components, 0

    def weights_in(self, linear: Linear) -> tuple[Tensor, Tensor]:
        """The inverse of `linear`."""
        return linear.weight.detach(), linear.bias.detach()[None]

    def _by_cell(self, batch: Batch) -> Iterator[tuple[int, slice, Tensor | slice]]:
        """Each cell that has rows, with the place of its support vectors, and its rows."""
        starts = self.starts.tolist()
        if len(starts) == 2:
            yield 0, slice(*starts), slice(None)
            return
        cells = self.tree.to(batch.numbers.device).cells_of(batch).cpu().numpy()
        order = np.argsort(cells, kind="stable")
        held, firsts = np.unique(cells[order], return_index=True)
        for cell, rows in zip(held.tolist(), np.split(order, firsts[1:]), strict=False):
            yield cell, slice(starts[cell], starts[cell + 1]), torch.from_numpy(rows)

    def _centred(self, rows: Batch, cell: int) -> Batch:
        return geometry.centred(
            rows.to(rows.numbers.device, torch.float32), self.centres[cell].to(rows.numbers.device)
        )

    def _values(self, batch: Batch, cell: int, vectors: slice) -> Tensor:
        rbf = RBF(float(self.gamma), batch.numbers.device, torch.float64)
        return rbf.values(self.vectors[vectors], self._centred(batch, cell)).T.to(self.feature_type.dtype)

    @full_precision()
    def forward(self, batch: Batch) -> Batch:
        return numbers_only(self._values(batch, 0, slice(None)).contiguous(), batch)

    def scores(self, batch: Batch, linear: Linear, backend: str) -> Tensor:
        """`linear(self(batch))` on the rows' device, in far less time and memory."""
        (coefficients, intercepts), device = self.weights_in(linear), batch.numbers.device
        gamma, vectors, cells = float(self.gamma), self.vectors, list(self._by_cell(batch))
        threads = torch.get_num_threads()

        def of_cell(cell: int, place: slice, rows: Tensor | slice) -> Tensor:
            held, weights = vectors[place].to(device), coefficients[place].to(device)
            noises = geometry.rounding_errors(held, gamma).square() @ weights.float().square()
            is_delicate = float(noises.max()) > _WORST_ROUNDING**2 or geometry.is_flat(held, gamma)
            rbf = choose_rbf(backend, device, torch.float64 if is_delicate else torch.float32, gamma)
            sums = rbf.product(
                weights, held, self._centred(batch[rows], cell), threads if len(cells) == 1 else 1
            )
            return (sums.T + intercepts[cell].to(device)).float()

        scores = torch.empty((len(batch), intercepts.shape[1]), dtype=torch.float32, device=device)
        parts = in_threads(lambda cell: of_cell(*cell), cells, threads if device.type == "cpu" else 1)
        for (_, _, rows), part in zip(cells, parts, strict=True):
            scores[rows] = part
        return scores

    def extra_repr(self) -> str:
        return f"n_components={self.n_components}, cells={len(self.centres)}, gamma={float(self.gamma):.4g}"


class LocalSupportVectors(SupportVectors):
    """Its features are sparse: a code for each support vector of the row's cell, and one for the cell."""

    kind = "local"

    def linear(self, coefficients: Tensor, intercepts: Tensor) -> Linear:
        bias_and_unknown = intercepts.new_zeros((2, intercepts.shape[1]))
        return Linear.from_stacked(torch.cat([bias_and_unknown, coefficients, intercepts]), 0)

    def linear_sizes(self) -> tuple[int, int]:
        return 0, self.n_components + len(self.centres)

    def weights_in(self, linear: Linear) -> tuple[Tensor, Tensor]:
        table = linear.table.weight.detach()[1:]
        return table[: self.n_components], table[self.n_components :] + linear.bias.detach()

    @full_precision()
    def forward(self, batch: Batch) -> Batch:
        device, by_cell = batch.numbers.device, list(self._by_cell(batch))
        cells = torch.empty(len(batch), dtype=torch.int64, device=device)
        for cell, _, rows in by_cell:
            cells[rows] = cell
        offsets = nn.functional.pad(self.starts.diff()[cells].cumsum(0), (1, 0))
        codes, values = batch.codes.new_empty(int(offsets[-1])), self.feature_type.new_empty(int(offsets[-1]))
        for cell, place, rows in by_cell:
            steps = torch.arange(place.stop - place.start, device=device)
            entries = offsets[:-1][rows][:, None] + steps
            codes[entries], values[entries] = (
                (1 + place.start + steps).int(),
                self._values(batch[rows], cell, place),
            )
        cell_codes = (1 + self.n_components + cells).int()[:, None]
        features = numbers_only(self.feature_type.new_empty((len(batch), 0)), batch)
        return replace(features, codes=cell_codes, ragged=Ragged(offsets, codes, values))


SUPPORT_VECTORS = {kind.kind: kind for kind in (SupportVectors, LocalSupportVectors)}
