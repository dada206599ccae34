"""Rows as points: their numbers beside the one-hot expansion of their codes, which is never built."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchlin.batch import UNKNOWN, Batch, Ragged
from torchlin.errors import InputError
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.cuda import weighted_counts
from torchlin.runtime.distributed import SINGLE_PROCESS, ProcessGroup

# A float64 copy of the numbers is made this many cells at a time.
_BLOCK_CELLS = 1 << 20
#: Smaller kernel values are raised to this, which keeps slow subnormal numbers out of later products.
LEAST_EXPONENT = -30.0
_WORST_ROUNDING, _FLAT = 1e-2, 1e-4


class Points(NamedTuple):
    """Each column is a point: its numbers, and its share of each level that has a slot."""

    dense: Tensor
    table: Tensor

    def squared_lengths(self) -> Tensor:
        return self.dense.square().sum(0) + self.table.square().sum(0)


def entries(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The row, code and value of everything that is not a number."""
    rows, columns = batch.codes.shape
    owners = torch.arange(rows, device=batch.codes.device).repeat_interleave(columns)
    parts = [(owners, batch.codes.flatten(), (batch.codes != UNKNOWN).flatten().to(batch.numbers.dtype))]
    if batch.ragged:
        parts.append((batch.ragged.owners(), batch.ragged.codes, batch.ragged.values))
    owners, codes, values = map(torch.cat, zip(*parts, strict=True))
    return owners, codes.long(), values


def squared_lengths(batch: Batch) -> Tensor:
    """(rows,). An unknown level has no length."""
    squares = batch.numbers.square().sum(1) + (batch.codes != UNKNOWN).sum(1)
    if batch.ragged:
        squares.index_add_(0, batch.ragged.owners(), batch.ragged.values.square())
    return squares


def products(batch: Batch, numbers: Tensor, dense: Tensor, slots: Tensor, table: Tensor) -> Tensor:
    """`numbers @ dense`, plus the row `slots[code]` of `table` for each of the batch's codes."""
    bags = []
    if batch.codes.numel():
        bags.append(embedding_bag(slots[batch.codes], table, mode="sum"))
    if batch.ragged:
        offsets, codes, values = batch.ragged
        bags.append(embedding_bag(slots[codes], table, offsets[:-1], mode="sum", per_sample_weights=values))
    return sum(bags[1:], bags[0]).addmm_(numbers, dense) if bags else numbers @ dense


def mean_and_square(
    batch: Batch, n_categories: int, world: ProcessGroup = SINGLE_PROCESS
) -> tuple[Tensor, float]:
    """The weighted mean row in float64, as numbers and then codes, and the mean squared length."""
    width = batch.numbers.shape[1]
    sums = batch.numbers.new_zeros(width + 1 + n_categories, dtype=torch.float64)
    square, size = sums.new_zeros(()), max(1, len(batch) * _BLOCK_CELLS // max(batch.cells, 1))
    for rows in chunks_of(len(batch), size):
        block = batch[rows].to(sums.device, torch.float64)
        weights = sums.new_ones(len(block)) if block.weights is None else block.weights
        owners, codes, values = entries(block)
        sums[:width] += weights @ block.numbers
        sums[width:].index_add_(0, codes, values * weights[owners])
        square += weights @ squared_lengths(block)
    weight = sum(world.all_gather(batch.total_weight))
    return world.all_reduce(sums) / weight, sum(world.all_gather(float(square))) / weight


def scale_gamma(
    batch: Batch, n_categories: int, shifts: Tensor | None = None, world: ProcessGroup = SINGLE_PROCESS
) -> float:
    """scikit-learn's `1 / (features * X.var())`, for one-hot rows with `shifts` added to their numbers."""
    mean, square = mean_and_square(batch, n_categories, world)
    within, width = max(square - float(mean @ mean), 0), batch.numbers.shape[1]
    means = torch.cat([mean[:width] if shifts is None else mean[:width] + shifts, mean[width + 1 :]])
    spread = within + float((means - means.mean()).square().sum())
    return 1 / spread if spread > 1e-12 * square else 1.0


def centred(batch: Batch, centre: Tensor) -> Batch:
    return replace(batch, numbers=batch.numbers - centre.to(batch.numbers.dtype))


def largest_slots(batch: Batch, n_categories: int, most: int) -> Tensor:
    """For each code its row, from 1, in a table of the `most` with the largest squares; or else 0."""
    _, codes, values = entries(batch)
    sizes = weighted_counts(codes, values.double().square(), 1 + n_categories)
    present = sizes.nonzero()[:, 0]
    kept = present[sizes[present].argsort(descending=True, stable=True)[:most]].sort().values
    slots = torch.zeros_like(sizes, dtype=torch.int64)
    return slots.index_copy_(0, kept, torch.arange(1, len(kept) + 1, device=kept.device))


def slots_of(rows: Batch, *other_codes: Tensor) -> Tensor:
    """A row of a table for each level that `rows` hold, and 0 for the other codes, up to the largest."""
    held = (rows.codes, *(rows.ragged or ())[1:2], *other_codes)
    n_categories = max((int(codes.max()) for codes in held if codes.numel()), default=0)
    return largest_slots(rows, n_categories, n_categories)


def probe_for(rows: Batch, n_categories: int, generator: np.random.Generator) -> Tensor:
    """A random direction, for `row_hashes`."""
    size = rows.numbers.shape[1] + 1 + n_categories
    return torch.from_numpy(generator.standard_normal(size)).to(rows.numbers.device)


def row_hashes(rows: Batch, probe: Tensor) -> Tensor:
    """(rows,) float64 projections, which are equal only for equal rows."""
    width = rows.numbers.shape[1]
    owners, codes, values = entries(rows)
    hashes = torch.cat([(block * probe[:width]).sum(1) for block in rows.numbers.split(1024)])
    return hashes.index_add_(0, owners, values * probe[width + codes])


def group_means(rows: Batch, groups: Tensor, count: int, slots: Tensor) -> tuple[Points, Tensor]:
    """The weighted mean of each group of rows, and whether the group has any."""
    weights = rows.numbers.new_ones(len(rows)) if rows.weights is None else rows.weights
    totals = weights.new_zeros(count).index_add_(0, groups, weights)
    shares = weights / totals[groups].clamp(min=1e-30)
    dense = weights.new_zeros((count, rows.numbers.shape[1]))
    dense.index_add_(0, groups, rows.numbers * shares[:, None])
    owners, codes, values = entries(rows)
    table = weights.new_zeros((int(slots.max()) + 1, count))
    table.view(-1).index_add_(0, slots[codes] * count + groups[owners], values * shares[owners])
    table[0].zero_()
    return Points(dense.T, table), totals > 0


def as_points(rows: Batch, slots: Tensor) -> Points:
    alone = torch.arange(len(rows), device=slots.device)
    return group_means(Batch(rows.numbers, rows.codes, rows.ragged), alone, len(rows), slots)[0]


def as_rows(points: Points, slots: Tensor) -> Batch:
    """The inverse of `as_points`. Every row of the table but the first is the slot of one code."""
    owners, held = points.table.T.nonzero().T
    offsets = torch.searchsorted(
        owners.contiguous(), torch.arange(points.dense.shape[1] + 1, device=slots.device)
    )
    ragged = Ragged(offsets, slots.nonzero()[held - 1, 0].int(), points.table[held, owners])
    return Batch(points.dense.T.contiguous(), ragged.codes.new_empty((len(offsets) - 1, 0)), ragged)


def kernel_against(
    points: Points, squares: Tensor, slots: Tensor, gamma: float
) -> Callable[[Batch, Tensor | None], Tensor]:
    """A function to (rows, points) kernel values, from rows and any sum of each one's `blank_terms`."""
    halves = squares.to(points.dense.dtype)[None] / -2
    # Two more numbers bring in the squared lengths, so that one product gives the whole distance.
    dense = torch.cat([points.dense, halves, torch.full_like(halves, -0.5)])

    def compute(rows: Batch, terms: Tensor | None) -> Tensor:
        lengths = squared_lengths(rows)[:, None]
        numbers = torch.cat([rows.numbers, torch.ones_like(lengths), lengths], 1)
        exponents = products(rows, numbers, dense, slots, points.table).mul_(2 * gamma)
        if terms is not None:
            exponents += terms
        return exponents.clamp_(LEAST_EXPONENT, 0).exp_()

    return compute


def blank_terms(
    averages: Ragged, slots: Tensor, table: Tensor, of_level: Callable[[Tensor], Tensor]
) -> Tensor:
    """(fields, features): the logarithm of what each field's blank multiplies a feature by.

    A level multiplies it by `exp(of_level(its row of the table))`, and a blank by the mean of that over the
    training rows, so that it gets the mean of the scores that the column's levels would give its row.
    """
    offsets, codes, values = (part.to(table.device) for part in averages)
    terms = []
    for start, stop in pairwise(offsets.tolist()):
        shares = weighted_counts(slots[codes[start:stop]], values[start:stop].double().abs(), len(table))
        # A list is taken as so many independent levels. Some rows may have none.
        count = max(float(shares.sum()), 1.0)
        rest = math.log(max(1 - float(shares.sum()) / count, 1e-300))
        logs = [torch.full_like(of_level(table[0].double()), rest)]
        for part in shares.nonzero()[:, 0].split(1024):
            logs.append((of_level(table[part].double()) + (shares[part, None] / count).log()).logsumexp(0))
        terms.append(count * torch.stack(logs).logsumexp(0))
    return torch.stack(terms)


def kernel_blank_terms(averages: Ragged, slots: Tensor, table: Tensor, gamma: float) -> Tensor:
    """`blank_terms` for the kernel against the points that have this table."""
    return blank_terms(averages, slots, table, lambda shares: (2 * shares - 1) * gamma)


def rounding_errors(rows: Batch, gamma: float) -> Tensor:
    """(rows,): about how far float32 moves each row's kernel values. The exponent's terms cancel."""
    return (1 + gamma * squared_lengths(rows)) * 2.0**-24


def is_flat(rows: Batch, gamma: float) -> bool:
    """Whether the kernel among centred rows is so near 1 that float32 would keep few digits of the rest."""
    return gamma * float(squared_lengths(rows).sum()) < _FLAT * len(rows)


def check_spread(gamma: float, largest_square: float, count: int = 1) -> float:
    """How far float64's rounding may move the kernel matrix of so many points, unless that is too far."""
    rounding = 2e-15 * gamma * largest_square * math.sqrt(count)
    if rounding > _WORST_ROUNDING:
        raise InputError(
            f"gamma={gamma:g} is too large for rows {largest_square**0.5:.1e} from their centre. "
            "Use scale='standard', or a smaller gamma."
        )
    return rounding
