"""The distinct training rows, as one cell or as many."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from torchlin.batch import Batch
from torchlin.kernels.rbf import geometry
from torchlin.nn.cells import Tree, build_tree, depth_for, one_cell
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.distributed import current_group
from torchlin.solvers.smo.machine import Cells

#: A cell scores about this many rows.
CELL_ROWS = 1000
# It also trains on this share more, from across its borders.
_OVERLAP = 0.8
# Planes part near neighbours more often in wide rows, and each class needs its examples. So cells grow with
# the entries of a row and with the classes beyond these counts, up to a point.
_NARROW, _FEW_CLASSES, _MOST_GROWTH = 100, 25, 8
# The tree is grown on so many rows for each cell, and at least so many. A centre is the median of so many.
_SAMPLE_EACH, _LEAST_SAMPLE, _CENTRE_ROWS = 48, 4096, 63
_BLOCK_ENTRIES = 1 << 20


class Distinct(NamedTuple):
    """Rows that have weight, without repeats. Their order is random, and does not depend on the table's."""

    #: All rows of all ranks.
    rows: Batch
    #: Each distinct row's place among them, and the weight of all its copies.
    places: np.ndarray
    weights: np.ndarray

    def take(self, chosen: slice | np.ndarray) -> Batch:
        weights = torch.from_numpy(self.weights[chosen]).to(self.rows.numbers)
        return replace(self.rows[self.places[chosen]], weights=weights)


def distinct_rows(data: Batch, n_categories: int, seed: int) -> Distinct:
    """Equal rows could not be parted into cells, and one variable serves them all."""
    world = current_group()
    if world.size > 1:
        data = Batch.joined(world.all_gather(data.to("cpu").map(torch.clone))).to(data.numbers.device)
    return Distinct(data, *world.on_rank_zero(lambda: _distinct(data, n_categories, seed)))


def _distinct(data: Batch, n_categories: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    assert data.targets is not None
    probe = geometry.probe_for(data, n_categories, np.random.default_rng(seed))
    blocks = chunks_of(len(data), _BLOCK_ENTRIES * len(data) // (data.cells + 1))
    hashes = np.concatenate([geometry.row_hashes(data[block], probe).cpu().numpy() for block in blocks])
    weights = np.ones(len(data)) if data.weights is None else data.weights.cpu().double().numpy()
    # The product scrambles the order. Rows that differ only in their class stay side by side.
    keys = (hashes + 0.0).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + data.targets.cpu().numpy().astype(
        np.uint64
    )
    weighted = np.flatnonzero(weights)
    order = weighted[np.argsort(keys[weighted])]
    firsts = np.flatnonzero(np.append(True, np.diff(keys[order])))
    return order[firsts], np.add.reduceat(weights[order], firsts)


def _cells(distinct: Distinct, tree: Tree, members: np.ndarray, cells: np.ndarray) -> Cells:
    """From pairs of a distinct row and a cell, which begin with each row's own."""
    rows, count = distinct.rows, len(distinct.places)
    order = np.argsort(cells * count + members)
    starts, members = np.searchsorted(cells[order], np.arange(2**tree.depth + 1)), members[order]
    places = distinct.places[members]
    firsts = (torch.from_numpy(places[start:stop][:_CENTRE_ROWS]) for start, stop in pairwise(starts))
    centres = torch.stack(
        [rows.numbers[chosen].median(0).values if len(chosen) else rows.numbers[0] for chosen in firsts]
    ).cpu()
    return Cells(rows, tree, places, starts, distinct.weights[members], order < count, centres)


def as_one_cell(distinct: Distinct) -> Cells:
    count = len(distinct.places)
    return _cells(distinct, one_cell(distinct.rows.numbers.shape[1]), np.arange(count), np.zeros(count, int))


def cell_growth(rows: Batch, n_classes: int) -> float:
    """What `CELL_ROWS` is multiplied by."""
    return min(max(1, rows.cells / len(rows) / _NARROW, n_classes / _FEW_CLASSES), _MOST_GROWTH)


def as_many_cells(
    distinct: Distinct, n_categories: int, seed: int, device: torch.device, growth: float = 1
) -> Cells:
    count = len(distinct.places)
    if not (depth := depth_for(count, CELL_ROWS * growth)):
        return as_one_cell(distinct)

    def divided() -> tuple[Tree, np.ndarray, np.ndarray]:
        sample = distinct.take(slice(max(_SAMPLE_EACH << depth, _LEAST_SAMPLE))).to(device)
        tree = build_tree(sample, n_categories, depth, seed)
        # All rows in their order, which on disk is far quicker than the distinct ones in theirs.
        places, cells = (
            pairs.numpy() for pairs in tree.memberships(distinct.rows, tree.reach_for(sample, _OVERLAP))
        )
        members = np.full(len(distinct.rows), -1)
        members[distinct.places] = np.arange(count)
        kept = members[places] >= 0
        return tree.to(torch.device("cpu")), members[places[kept]], cells[kept]

    return _cells(distinct, *current_group().on_rank_zero(divided))
