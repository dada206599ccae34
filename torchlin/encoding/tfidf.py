"""Counting each row's terms, and weighing them by TF-IDF."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlin.runtime.interpreted import Loop


class Bags(NamedTuple):
    """Row `i` has the distinct `keys[offsets[i]:offsets[i + 1]]`."""

    keys: np.ndarray
    #: How often each occurs in its row, and where it first does among all the terms.
    counts: np.ndarray
    firsts: np.ndarray
    offsets: np.ndarray


@Loop
def _merge_repeats(
    terms: np.ndarray,
    bounds: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
    firsts: np.ndarray,
    offsets: np.ndarray,
) -> None:
    size, mask = 0, len(slots) - 1
    for row in range(len(bounds) - 1):
        start = size
        for term in range(bounds[row], bounds[row + 1]):
            key = terms[term]
            slot = key & mask
            while slots[slot] >= start and keys[slots[slot]] != key:  # Those of earlier rows count as free.
                slot = (slot + 1) & mask
            if slots[slot] >= start:
                counts[slots[slot]] += 1
            else:
                slots[slot], keys[size], counts[size], firsts[size] = size, key, 1, term
                size += 1
        offsets[row + 1] = size


def bags_of(terms: np.ndarray, bounds: np.ndarray) -> Bags:
    """Of rows that have the keys `terms[bounds[i]:bounds[i + 1]]`."""
    slots = np.full(max(2048, 2 << int(np.diff(bounds).max()).bit_length()), -1)
    parts, offsets = [np.empty_like(terms) for _ in range(3)], np.zeros_like(bounds)
    _merge_repeats(len(terms) + len(bounds), terms, bounds, slots, *parts, offsets)
    keys, counts, firsts = (part[: offsets[-1]] for part in parts)
    return Bags(keys, counts, firsts, offsets)


def inverse_frequencies(totals: np.ndarray, rows: float) -> np.ndarray:
    """Smoothed by one more row, which holds every term. It is zero for a bucket that no row holds."""
    return np.where(totals > 0, np.log((1 + rows) / (1 + totals)) + 1, 0)


class Weighted(NamedTuple):
    """Rows of unit length, and how many entries each has."""

    values: np.ndarray
    levels: np.ndarray
    lengths: np.ndarray


@Loop
def _weigh(
    given: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    factors: np.ndarray,
    sublinear: bool,
    values: np.ndarray,
    levels: np.ndarray,
    lengths: np.ndarray,
) -> None:
    size = 0
    for row in range(len(lengths)):
        start, squares = size, 0.0
        for at in range(offsets[row], offsets[row + 1]):
            count = counts[at]
            value = factors[at] * (1 + math.log(count) if sublinear and count > 1 else count)
            values[size], levels[size] = value, given[at]
            size, squares = size + (value > 0), squares + value * value
        scale = 1 / math.sqrt(squares) if squares else 0.0
        for at in range(start, size):
            values[at] *= scale
        lengths[row] = size - start


def weighted(levels: np.ndarray, rows: Bags, factors: np.ndarray, sublinear: bool) -> Weighted:
    """Each count, or `1 + log(count)`, times its level's factor. A factor of zero leaves it out."""
    values, kept = np.empty(len(levels), np.float32), np.empty_like(levels)
    lengths = np.empty(len(rows.offsets) - 1, np.int64)
    steps = len(levels) + len(lengths)
    _weigh(steps, levels, rows.counts, rows.offsets, factors.take(levels), sublinear, values, kept, lengths)
    return Weighted(values[: lengths.sum()], kept[: lengths.sum()], lengths)


def stacked(parts: Sequence[Weighted], width: int) -> sparse.csr_array:
    values, levels, lengths = map(np.concatenate, zip(*parts, strict=True))
    offsets = np.append(0, lengths.cumsum()).astype(np.int32 if len(levels) < 2**31 else np.int64)
    return sparse.csr_array((values, levels, offsets), (len(lengths), width))
