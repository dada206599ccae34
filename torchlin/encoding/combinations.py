"""Combinations of levels, for crosses. Each has a key: a number with a digit for each of its levels."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse


def place_values(sizes: Sequence[int]) -> list[int]:
    """What each digit of a key is worth, if the digits run to below these sizes."""
    return [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]


def keys_of(digits: Sequence[np.ndarray], sizes: Sequence[int], dtype: type = np.int64) -> np.ndarray:
    keys: np.ndarray = np.zeros(len(digits[0]), dtype)
    for digit, size in zip(digits, sizes, strict=True):
        keys *= size
        keys += digit
    return keys


def row_products(matrices: Sequence[sparse.csr_array]) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """The row-wise Kronecker product: each entry's row, its column in each matrix, and its value."""
    owners, columns = np.arange(matrices[0].shape[0]), list[np.ndarray]()
    values = np.ones(len(owners), matrices[0].dtype)
    for matrix in matrices:
        counts = np.diff(matrix.indptr)[owners]
        sources = np.repeat(np.arange(len(owners)), counts)
        entries = np.arange(len(sources)) + (matrix.indptr[owners] - counts.cumsum() + counts)[sources]
        columns = [*(earlier[sources] for earlier in columns), matrix.indices[entries]]
        owners, values = owners[sources], values[sources] * matrix.data[entries]
    return owners, columns, values


class KeyIndex:
    """Distinct keys, in order: what a `Vocabulary` is to texts."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys

    @cached_property
    def ascending(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys and their positions, followed by one that no search goes beyond."""
        order = np.argsort(self.keys)
        return np.append(self.keys[order], 2**63 - 1), np.append(order, -1)

    def find(self, keys: np.ndarray, default: int = -1) -> np.ndarray:
        """Each key's position."""
        (known, positions), order, places = self.ascending, np.argsort(keys), np.empty(len(keys), np.intp)
        places[order] = np.searchsorted(known, keys[order])  # In order, the searches stay in cache.
        return np.where(known[places] == keys, positions[places], default)
