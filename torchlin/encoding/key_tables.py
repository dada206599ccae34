"""Hash tables from keys, which are whole numbers below 2**62, to their totals or their places."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchlin.runtime.interpreted import Loop, scrambled
from torchlin.runtime.simd import prefetch

# A slot's memory is asked for so many keys ahead.
_AHEAD = 32
_MOST_LOAD = 0.6


def among_greatest(totals: np.ndarray, most: int | None) -> np.ndarray:
    """Whether each is among the `most` greatest. Ties at the limit all go, so that order does not matter."""
    if most is None or len(totals) <= most:
        return np.ones(len(totals), bool)
    return np.asarray(totals > np.sort(totals)[-most - 1])


class Counts(NamedTuple):
    """Distinct keys, with a total for each."""

    keys: np.ndarray = np.empty(0, np.int64)
    totals: np.ndarray = np.empty(0)

    def heaviest(self, most: int) -> "Counts":
        kept = np.sort(np.argpartition(-self.totals, most)[:most]) if len(self.keys) > most else slice(None)
        return Counts(self.keys[kept], self.totals[kept])


@Loop
def _probe(
    keys: np.ndarray, values: np.ndarray, adding: bool, slots: np.ndarray, totals: np.ndarray, shift: int
) -> None:
    """Adds the `values` to their keys' totals, or else reads the totals into them."""
    mask, last, new = len(slots) - 4, len(keys) - 1, 0
    for index in range(len(keys)):
        prefetch(slots, scrambled(keys[min(index + _AHEAD, last)]) >> shift << 1)
        slot, sought = scrambled(keys[index]) >> shift << 1, keys[index] + 1
        # Whether the key is new cannot be predicted, so both ends of the search take one branch.
        while min(slots[slot], slots[slot] ^ sought):
            slot = (slot + 2) & mask
        if adding:
            new += slots[slot] == 0
            slots[slot] = sought
            totals[slot + 1] += values[index]
        else:
            values[index] = totals[slot + 1]
    if adding:
        slots[-1] += new


class KeyTable:
    """Open addressing. A slot is two words, its key plus one and its total. The last word counts the keys."""

    def __init__(self) -> None:
        self._allocate(1)

    def _allocate(self, bits: int) -> None:
        self._bits, self._slots = bits, np.zeros((2 << bits) + 2, np.int64)

    def _probe(self, keys: np.ndarray, values: np.ndarray, adding: bool) -> None:
        _probe(len(keys), keys, values, adding, self._slots, self._slots.view(np.float64), 62 - self._bits)

    def add(self, keys: np.ndarray, values: np.ndarray) -> None:
        if (needed := int((self._slots[-1] + len(keys)) / _MOST_LOAD)) >= 1 << self._bits:
            earlier = self.counts()
            self._allocate(needed.bit_length())
            self._probe(*earlier, adding=True)
        self._probe(keys, values, adding=True)

    def totals(self, keys: np.ndarray) -> np.ndarray:
        """Zero for a key that was never added."""
        self._probe(keys, found := np.empty(len(keys)), adding=False)
        return found

    def counts(self) -> Counts:
        held = 2 * np.flatnonzero(self._slots[::2] != 0)
        return Counts(self._slots.take(held) - 1, self._slots[1:].view(np.float64).take(held))


def summed(parts: Sequence[Counts]) -> Counts:
    filled = [part for part in parts if len(part.keys)]
    if len(filled) < 2:
        return filled[0] if filled else Counts()
    table = KeyTable()
    for part in filled:
        table.add(*part)
    return table.counts()


class Places:
    """Finds keys in a list of distinct ones. Its table is built at the first lookup, and is not pickled."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return type(self), (self._keys,)

    @cached_property
    def _table(self) -> KeyTable:
        table = KeyTable()
        table.add(self._keys, np.arange(1.0, len(self._keys) + 1))
        return table

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The int32 place of each, or -1."""
        return self._table.totals(keys).astype(np.int32) - 1
