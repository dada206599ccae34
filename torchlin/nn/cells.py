"""Cutting the space of rows into cells that hold equally many, by a binary tree of hyperplanes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels.rbf import geometry
from torchlin.runtime.chunks import chunks_of

# Rounds of 2-means for each split.
_ROUNDS = 5
# The table of levels holds about this many entries. Other levels share its rows.
_MOST_ENTRIES, _FEWEST_SLOTS = 1 << 21, 256
# A row may spill over so many of the planes above it.
_SPILLS = 3
_BLOCK_ENTRIES, _GPU_BLOCK_ENTRIES = 1 << 19, 1 << 25


class Tree(NamedTuple):
    """A complete tree. A row goes from node `i` to `2 * i + 2` if it is above its plane, else to `2 * i + 1`.

    With no node there is one cell.
    """

    #: (nodes, numbers) and (slots, nodes): each plane's unit normal.
    normals: Tensor
    table: Tensor
    #: (1 + levels,), the row of `table` that each code looks up. Row 0 is zero.
    slots: Tensor
    #: (nodes,) float64.
    thresholds: Tensor

    @property
    def depth(self) -> int:
        return len(self.thresholds).bit_length()

    def to(self, device: torch.device) -> "Tree":
        return Tree(*(part.to(device) for part in self))

    def signed_distances(self, rows: Batch, nodes: Tensor) -> Tensor:
        """How far each row is above its node's plane. In float64, no row's cell depends on the device."""
        heights = torch.linalg.vecdot(rows.numbers.double(), self.normals.index_select(0, nodes).double())
        if rows.cells > rows.numbers.numel():
            owners, codes, values = geometry.entries(rows)
            heights.index_add_(0, owners, self.table[self.slots[codes], nodes[owners]].double() * values)
        return heights - self.thresholds[nodes]

    def _blocks(self, rows: Batch) -> list[slice]:
        cells = _GPU_BLOCK_ENTRIES if self.normals.is_cuda else _BLOCK_ENTRIES
        return chunks_of(len(rows), cells * len(rows) // (rows.cells + len(rows) + 1))

    def _path(self, rows: Batch, nodes: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Each row's cell below its node. And at each step its distance, and the node not taken."""
        distances, others, inner = [], [], len(self.thresholds)
        wide = self._replace(normals=self.normals.double())
        for _ in range(self.depth):
            heights = wide.signed_distances(rows, nodes.clamp(max=inner - 1))
            distances.append(heights.abs())
            others.append(2 * nodes + 2 - (heights > 0).long())
            nodes = torch.where(nodes < inner, 2 * nodes + 1 + (heights > 0), nodes)
        return nodes - inner, distances, others

    def _from_root(self, rows: Batch) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        return self._path(rows, self.slots.new_zeros(len(rows)))

    def cells_of(self, rows: Batch) -> Tensor:
        """(rows,). A blank counts as an unknown level."""
        rows = rows.without_blanks()
        blocks = (rows[block].to(self.slots.device, torch.float64) for block in self._blocks(rows))
        return torch.cat([self.slots[:0], *(self._from_root(block)[0] for block in blocks)])

    def reach_for(self, sample: Batch, overlap: float) -> float:
        """The `reach` at which each row is in `overlap` further cells, on average."""
        distances = torch.stack(self._from_root(sample)[1], 1)
        nearest = distances.topk(min(_SPILLS, self.depth), largest=False).values.flatten().sort().values
        return float(nearest[min(int(overlap * len(sample)), len(nearest) - 1)])

    def memberships(self, rows: Batch, reach: float) -> tuple[Tensor, Tensor]:
        """Pairs of a row and a cell: first each row's own, then those across planes within `reach` of it."""
        own, spilled = [], []
        for block in self._blocks(rows):
            part = rows[block].to(self.slots.device, torch.float64)
            cells, distances, others = self._from_root(part)
            nearest = torch.stack(distances, 1).topk(min(_SPILLS, self.depth), largest=False)
            near, rank = (nearest.values <= reach).nonzero().T
            across = torch.stack(others, 1)[near, nearest.indices[near, rank]]
            own.append(cells.cpu())
            spilled.append(torch.stack([near + block.start, self._path(part[near], across)[0]]).cpu())
        members, cells = torch.cat(spilled, 1)
        return torch.cat([torch.arange(len(rows)), members]), torch.cat([*own, cells])


def one_cell(width: int) -> Tree:
    nothing = torch.zeros((0, width), dtype=torch.float32)
    return Tree(nothing, nothing.new_zeros((1, 0)), torch.zeros(0).long(), torch.zeros(0).double())


def depth_for(rows: int, cell_rows: float) -> int:
    return max(round(math.log2(rows / cell_rows)), 0)


def build_tree(sample: Batch, n_categories: int, depth: int, seed: int) -> Tree:
    """Each plane is across the line between a node's two k-means centres, and halves its rows."""
    sample, device = Batch(sample.numbers, sample.codes, sample.ragged), sample.numbers.device
    generator, inner = np.random.default_rng(seed), 2**depth - 1
    slots = geometry.largest_slots(sample, n_categories, max(_MOST_ENTRIES // inner, _FEWEST_SLOTS))
    size = int(slots.max())
    if size:
        slots = torch.where(slots > 0, slots, 1 + torch.arange(len(slots), device=device) % size)
        slots[UNKNOWN] = 0
    width = sample.numbers.shape[1]
    normals = torch.from_numpy(generator.standard_normal((inner, width + 1 + size), np.float32)).to(device)
    normals[:, width] = 0
    tree = Tree(
        normals[:, :width], normals[:, width:].T, slots, normals.new_zeros(inner, dtype=torch.float64)
    )
    nodes = slots.new_zeros(len(sample))
    for level in range(depth):
        first, count = 2**level - 1, 2**level
        level_normals = normals[first : first + count]
        # A trace of the random direction stays, to part rows that the centres' difference does not.
        trace = level_normals * 1e-3 / math.sqrt(normals.shape[1])
        for _ in range(_ROUNDS):
            halves = 2 * (nodes - first) + _halved(tree, sample, nodes, first, count)
            centres = torch.cat(list(geometry.group_means(sample, halves, 2 * count, slots)[0])).T
            across = torch.nn.functional.normalize(centres[1::2] - centres[::2])
            level_normals.copy_(torch.nn.functional.normalize(across + trace))
        nodes = 2 * nodes + 1 + _halved(tree, sample, nodes, first, count)
    return Tree(*(part.contiguous() for part in tree))


def _halved(tree: Tree, rows: Batch, nodes: Tensor, first: int, count: int) -> Tensor:
    """Move the planes of so many nodes to the medians of their rows, and say which rows are above them."""
    heights = tree.signed_distances(rows, nodes)
    order = heights.argsort()
    ordered = heights[order[nodes[order].argsort(stable=True)]]
    sizes = torch.bincount(nodes - first, minlength=count)
    middles = (sizes.cumsum(0) - (sizes + 1) // 2).clamp(1, len(rows) - 1)
    medians = (ordered[middles - 1] + ordered[middles]) / 2
    tree.thresholds[first : first + count] += medians
    return heights > medians[nodes - first]
