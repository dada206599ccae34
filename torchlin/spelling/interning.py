"""Numbering distinct texts, in a hash table that lasts. Arrow builds its own afresh at every call."""

import numpy as np
import pyarrow as pa

from torchlin.jit import kernel
from torchlin.spelling.buffers import TEXT, buffers_of
from torchlin.spelling.murmur import murmur3


@kernel
def _probe(table: tuple, count: int, sought: tuple, hashes: np.ndarray, adding: bool, out: np.ndarray) -> int:
    (bounds, letters, slots), (offsets, data) = table, sought
    mask = len(slots) - 1
    for i in range(len(out)):
        slot, start, length = hashes[i] & mask, offsets[i], offsets[i + 1] - offsets[i]
        while slots[slot] >= 0:
            other, same = bounds[slots[slot]], 0
            if bounds[slots[slot] + 1] - other == length:
                while same < length and letters[other + same] == data[start + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & mask
        if adding and slots[slot] < 0:
            for at in range(length):
                letters[bounds[count] + at] = data[start + at]
            slots[slot], bounds[count + 1] = count, bounds[count] + length
            count += 1
        out[i] = slots[slot]
    return count


class Interned:
    """Texts, numbered in the order in which they were first added."""

    def __init__(self) -> None:
        self._count, self._table = 0, (np.zeros(1, np.int64), np.empty(0, np.uint8), np.full(1, -1, np.int32))

    def __len__(self) -> int:
        return self._count

    @property
    def texts(self) -> pa.Array:
        return pa.Array.from_buffers(TEXT, self._count, [None, *map(pa.py_buffer, self._table[:2])])

    def find(self, texts: pa.Array) -> np.ndarray:
        """The number of each text, or -1."""
        return self._numbers(texts, False)

    def add(self, texts: pa.Array) -> np.ndarray:
        """The number of each text, new or not."""
        bounds, letters, _ = self._table
        count, size = self._count + len(texts), int(bounds[self._count]) + texts.nbytes
        if count >= len(bounds) or size > len(letters):
            known, room, self._count = self.texts, 1 << count.bit_length(), 0
            self._table = (
                np.zeros(room + 1, np.int64),
                np.empty(2 * size, np.uint8),
                np.full(2 * room, -1, np.int32),
            )
            self._numbers(known, True)
        return self._numbers(texts, True)

    def _numbers(self, texts: pa.Array, adding: bool) -> np.ndarray:
        out, texts = np.empty(len(texts), np.int32), texts.cast(TEXT)
        count = _probe(self._table, self._count, buffers_of(texts), murmur3(texts), adding, out)
        self._count = count if adding else self._count
        return out
