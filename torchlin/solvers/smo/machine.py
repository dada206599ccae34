"""The rows of a kernel machine, in the cells that are each solved alone."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.rbf import RBF, geometry
from torchlin.nn import Linear
from torchlin.nn.cells import Tree
from torchlin.nn.support_vectors import SUPPORT_VECTORS, SupportVectors


@dataclass(frozen=True, eq=False)
class Cells:
    """Distinct rows in cells that may overlap. The exact machine has one cell."""

    #: Those of all ranks.
    rows: Batch
    tree: Tree
    #: The rows of each cell in turn, and (cells + 1,) where each cell's start.
    members: np.ndarray
    starts: np.ndarray
    #: For each member: the weight of all its copies, and whether this is the cell that scores it.
    weights: np.ndarray
    is_own: np.ndarray
    #: (cells, numbers), on the host.
    centres: Tensor

    def __len__(self) -> int:
        return len(self.centres)

    def span(self, cell: int) -> slice:
        return slice(*self.starts[cell : cell + 2])

    def centred(self, cell: int, members: np.ndarray) -> Batch:
        return geometry.centred(self.rows[members], self.centres[cell].to(self.rows.numbers.device))


@dataclass(frozen=True, eq=False)
class KernelMachine:
    """Its weights are a coefficient for each member of a cell, then an intercept for each cell."""

    #: "exact" or "local".
    kind: str
    cells: Cells
    rbf: RBF
    #: In bytes.
    cache_size: float

    @property
    def n_weights(self) -> int:
        return len(self.cells.members) + len(self.cells)

    def modules(self, w: Tensor) -> tuple[SupportVectors, Linear]:
        """On the host, with only the members that have a coefficient.

        They are float32 unless that would round `w`, whose terms all but cancel at a very large `C`.
        """
        cells, count, w = self.cells, len(self.cells.members), w.cpu()
        w = w.float() if w.float().double().equal(w) else w
        held = np.flatnonzero(w[:count].numpy().any(1))
        starts, vectors = np.searchsorted(held, cells.starts), cells.rows[cells.members[held]].to("cpu")
        for centre, (start, stop) in zip(cells.centres.numpy(), pairwise(starts), strict=True):
            vectors.numbers.numpy()[start:stop] -= centre
        kind, tree = SUPPORT_VECTORS[self.kind], cells.tree.to(torch.device("cpu"))
        module = kind.of(vectors, torch.from_numpy(starts), cells.centres, tree, self.rbf.gamma, w.dtype)
        return module, module.linear(w[torch.from_numpy(held)], w[count : self.n_weights])

    def scores(self, rows: Batch, w: Tensor) -> Tensor:
        module, linear = self.modules(w)
        return module.scores(rows.to(self.rbf.device), linear, self.rbf.name).to(rows.numbers.device)
