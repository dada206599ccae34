"""Choosing the points that Nyström features are measured against."""

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.rbf.geometry import Points, as_points, group_means, probe_for, products, row_hashes
from torchlin.kernels.wrappers.mapped import nearest
from torchlin.runtime.chunks import chunks_of

# Landmarks are chosen from a sample with this many rows for each, in this many rounds.
_ROWS_EACH, _ROUNDS = 12, 3
# A rare class still gets this many, unless that would take over a quarter of them all.
_FEWEST_OF_A_CLASS = 32
_BLOCK_CELLS = 1 << 21


def _distinct(rows: Batch, n_categories: int, generator: np.random.Generator) -> Tensor:
    """One of each distinct row, in a random order that does not depend on the order of the rows."""
    hashes = row_hashes(rows, probe_for(rows, n_categories, generator))
    firsts = np.unique(hashes.cpu().numpy(), return_index=True)[1]
    return torch.from_numpy(generator.permutation(firsts)).to(hashes.device)


def _first_of_each_class(targets: Tensor, count: int) -> Tensor:
    """A mask of the rows that come early enough in their class to be sure of a landmark."""
    ordered, order = targets.sort(stable=True)
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(ordered, ordered)
    fewest = min(_FEWEST_OF_A_CLASS, count // (4 * (int(ordered[-1]) + 1)))
    return torch.empty_like(ranks).index_copy_(0, order, ranks) < fewest


def sample_of(batch: Batch, n_categories: int, count: int, seed: int) -> Batch:
    """Rows to choose `count` landmarks from. None of the rare classes, or of few distinct rows, is missed."""
    size, generator = _ROWS_EACH * count, np.random.default_rng([seed, 1])
    if len(batch) <= size:
        return batch
    parts = [torch.from_numpy(generator.choice(len(batch), size, replace=False)).to(batch.numbers.device)]
    if len(_distinct(batch[parts[0]], n_categories, generator)) < count:
        parts.append(_distinct(batch, n_categories, generator)[:size])
    if batch.targets is not None:
        sampled = torch.bincount(batch.targets[parts[0]], minlength=int(batch.targets.max()) + 1)
        rare = (sampled < _FEWEST_OF_A_CLASS)[batch.targets].nonzero()[:, 0]
        parts += [rare[_first_of_each_class(batch.targets[rare], count)]] if len(rare) else []
    return batch[torch.cat(parts).unique()]


def _k_means(rows: Batch, points: Points, slots: Tensor) -> Points:
    count = points.dense.shape[1]
    size = max(1, _BLOCK_CELLS // count)
    for _ in range(_ROUNDS):
        dense, groups = torch.cat([points.dense, points.squared_lengths()[None] / -2]), []
        for chunk in chunks_of(len(rows), size):
            block = rows[chunk]
            numbers = torch.nn.functional.pad(block.numbers, (0, 1), value=1.0)
            closeness = products(block, numbers, dense, slots, points.table)
            groups.append(nearest(closeness))
        means, used = group_means(rows, torch.cat(groups), count, slots)
        points = Points(*(torch.where(used, new, old) for new, old in zip(means, points, strict=True)))
    return points


def choose_landmarks(
    sample: Batch, n_categories: int, count: int, slots: Tensor, generator: np.random.Generator, cluster: bool
) -> Points:
    """Up to `count` points, in a random order: k-means centres, or all distinct rows if they are so few.

    Where the rows have targets each class is clustered alone, which costs less and keeps classes apart.
    """
    distinct = _distinct(sample, n_categories, generator)
    chosen = distinct[:count]
    if sample.targets is not None:
        later = ~_first_of_each_class(sample.targets[distinct], count)
        chosen = distinct[later.int().argsort(stable=True)[:count].sort().values]
    first = sample[chosen]
    points = as_points(first, slots)
    if len(distinct) <= count or not cluster:
        return points
    if sample.targets is None or first.targets is None:
        return _k_means(sample, points, slots)
    for target in first.targets.unique().tolist():
        members = first.targets == target
        starts = Points(*(part[:, members] for part in points))
        points.dense[:, members], points.table[:, members] = _k_means(
            sample[sample.targets == target], starts, slots
        )
    return points
