"""The table's part of a Gram matrix. The numbers' part is a matrix product, which BLAS does."""

import numpy as np

from torchlin.runtime.jit import Threaded, share


@Threaded
def table_gram(part: int, parts: int, job: tuple) -> None:
    """Sum, over rows, the products of each level of the subset with the row's other features in it.

    `lead` holds the rows' numbers of the subset and ones, and `slots` each level's place among its
    levels, or -1. A pair of levels is added on one side of the diagonal only.
    """
    rows, weights, lead, slots, all_places, all_values, results = job
    _, _, codes, offsets, ragged_codes, ragged_values, _ = rows
    out, places, values, width = results[part], all_places[part], all_values[part], np.uint64(lead.shape[1])
    first, last = share(part, parts, len(weights))
    for row in range(first, last):
        found = 0
        for j in range(codes.shape[1]):  # Apart from the next loop, so that the cache misses overlap.
            places[j] = slots[codes[row, j]]
        for j in range(codes.shape[1]):
            slot = places[j]
            places[found], values[found] = slot, 1.0
            found += int(np.int64(slot) >= 0)
        if len(offsets):
            for entry in range(offsets[row], offsets[row + 1]):
                slot = slots[ragged_codes[entry]]
                places[found], values[found] = slot, ragged_values[entry]
                found += slot >= 0
        for a in range(found):
            place, value = places[a], weights[row] * values[a]
            for j in range(width):
                out[place, j] += value * lead[row, j]
            for b in range(a):
                out[place, width + places[b]] += value * values[b]
            out[place, width + place] += value * values[a] / 2
