"""Numbering distinct texts, in a hash table that lasts. Arrow builds its own afresh at every call.

A slot is two words: a key, and the text's length above its number plus one. The key of a text of up to eight
bytes is those bytes, so finding it reads one cache line. A longer text's key is a hash, and its bytes are
compared.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.runtime.jit import FEW_CELLS, inlined, kernel
from torchlin.runtime.simd import peek, prefetch
from torchlin.strings.buffers import TEXT, views_of

_TILE, _PIECE = 32, 4096
_ODD = -0x61C8864680B583EB  # 2**64 over the golden ratio, as an int64


@inlined
def _word(data: np.ndarray, start: int, count: int) -> int:
    """Up to eight bytes."""
    if start + 8 <= len(data):
        word = peek(data.ctypes.data, start, np.int64)
        return word if count >= 8 else word & ((1 << (8 * count)) - 1)
    word = 0
    for byte in range(min(count, 8)):
        word |= np.int64(data[start + byte]) << (8 * byte)
    return word


@inlined
def _mixed(word: int) -> int:
    word = (word ^ ((word >> 32) & 0xFFFFFFFF)) * _ODD
    return (word ^ ((word >> 29) & 0x7FFFFFFFF)) * _ODD


@inlined
def _same(first: np.ndarray, start: int, second: np.ndarray, other: int, length: int) -> bool:
    differences = 0
    for at in range(0, length, 8):
        differences |= _word(first, start + at, length - at) ^ _word(second, other + at, length - at)
    return differences == 0


@kernel
def _probe(table: tuple, count: int, sought: tuple, mode: tuple, keys: np.ndarray, out: np.ndarray) -> int:
    (bounds, letters, slots), (offsets, data), (adding, shortest) = table, sought, mode
    mask = len(slots) - 2
    for first in range(0, len(out), _TILE):
        size = min(_TILE, len(out) - first)
        for i in range(size):
            start, stop = offsets[first + i], offsets[first + i + 1]
            key = _word(data, start, stop - start)
            for at in range(start + 8, stop, 8):
                key = _mixed(key) + _word(data, at, stop - at)
            keys[2 * i], keys[2 * i + 1] = key, (_mixed(key) >> 31) & mask
            prefetch(slots, keys[2 * i + 1])
        for i in range(size):
            start, key, slot = offsets[first + i], keys[2 * i], keys[2 * i + 1]
            length = offsets[first + i + 1] - start
            while slots[slot + 1]:
                likely = slots[slot] == key and slots[slot + 1] >> 32 == length
                other = (slots[slot + 1] & 0xFFFFFFFF) - 1
                if likely and (length <= 8 or _same(letters, bounds[other], data, start, length)):
                    break
                slot = (slot + 2) & mask
            entry = slots[slot + 1]
            if adding and not entry and length >= shortest:
                for at in range(length):
                    letters[bounds[count] + at] = data[start + at]
                bounds[count + 1] = bounds[count] + length
                count += 1
                entry = length << 32 | count
                slots[slot], slots[slot + 1] = key, entry
            out[first + i] = (entry & 0xFFFFFFFF) - 1
    return count


class Interned:
    """Texts, numbered in the order in which they were first added. A null counts as the empty text.

    Args:
        blank: whether the empty text can be added like any other.
    """

    def __init__(self, blank: bool = False) -> None:
        self._shortest = int(not blank)
        # Until the work has grown to `FEW_CELLS` texts, Arrow does it, and there is no table.
        self._few: pa.Array | None = pa.array([], TEXT)
        self._work = 0
        self._count, self._table = 0, (np.zeros(1, np.int64), np.empty(0, np.uint8), np.zeros(2, np.int64))

    def __len__(self) -> int:
        return self._count if self._few is None else len(self._few)

    @property
    def texts(self) -> pa.Array:
        if self._few is not None:
            return self._few
        return pa.Array.from_buffers(TEXT, self._count, [None, *map(pa.py_buffer, self._table[:2])])

    def find(self, texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The number of each text, or -1."""
        return self._numbers(texts, False)

    def add(self, texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The number of each text, new or not."""
        return self._numbers(texts, True)

    def _make_room(self, texts: int, size: int) -> None:
        bounds, letters, slots = self._table
        count, size = self._count + texts, int(bounds[self._count]) + size
        if size > len(letters):
            self._table = (bounds, np.pad(letters, (0, 2 * size - len(letters))), slots)
        if count >= len(bounds):
            known, room, self._count = self.texts, 1 << count.bit_length(), 0
            self._table = (np.zeros(room + 1, np.int64), self._table[1], np.zeros(4 * room, np.int64))
            self._numbers(known, True)

    def _among_few(self, few: pa.Array, texts: pa.Array | pa.ChunkedArray, adding: bool) -> np.ndarray:
        texts = texts.cast(TEXT).fill_null("")
        if adding:
            new = pc.unique(texts)
            self._few = few = pc.unique(
                pa.concat_arrays([few, new.filter(pc.not_equal(new, "")) if self._shortest else new])
            )
        return np.array(pc.index_in(texts, few).fill_null(-1), np.int32)

    def _numbers(self, texts: pa.Array | pa.ChunkedArray, adding: bool) -> np.ndarray:
        if (few := self._few) is not None:
            self._work += len(few) + len(texts)
            if self._work <= FEW_CELLS:
                return self._among_few(few, texts, adding)
            # Built aside, since other threads may be finding texts.
            built = Interned(blank=True)
            built._few = None
            built._numbers(few, True)
            self._count, self._table, self._few = built._count, built._table, None
        out, keys, done = np.empty(len(texts), np.int32), np.empty(2 * _TILE, np.int64), 0
        for chunk in texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]:
            offsets, data = views_of(chunk)
            # Any of a piece's texts may be new, so pieces grow only as the table does.
            while len(offsets) > 1:
                size = min(len(offsets) - 1, max(_PIECE, self._count // 4) if adding else len(out))
                if adding:
                    self._make_room(size, int(offsets[size] - offsets[0]))
                count = _probe(
                    self._table,
                    self._count,
                    (offsets[: size + 1], data),
                    (adding, self._shortest),
                    keys,
                    out[done:][:size],
                )
                if adding:
                    self._count = count
                offsets, done = offsets[size:], done + size
        return out
