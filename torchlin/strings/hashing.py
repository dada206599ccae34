"""MurmurHash3 (x86, 32 bits, seed 0)."""

import numpy as np
import pyarrow as pa

from torchlin.runtime.jit import helper, inlined, kernel
from torchlin.strings.buffers import buffers_of

_MASK = 0xFFFFFFFF


@helper
def _rotate(word: int, bits: int) -> int:
    return ((word << bits) | (word >> (32 - bits))) & _MASK


@inlined
def _hash_between(data: np.ndarray | bytes, start: int, stop: int) -> int:
    state = 0
    for at in range(start, stop, 4):
        word = 0
        for byte in range(min(4, stop - at)):
            word |= int(data[at + byte]) << (8 * byte)
        state ^= (_rotate((word * 0xCC9E2D51) & _MASK, 15) * 0x1B873593) & _MASK
        if stop - at >= 4:
            state = (_rotate(state, 13) * 5 + 0xE6546B64) & _MASK
    state ^= stop - start
    state = ((state ^ (state >> 16)) * 0x85EBCA6B) & _MASK
    state = ((state ^ (state >> 13)) * 0xC2B2AE35) & _MASK
    return state ^ (state >> 16)


@kernel
def _hash(offsets: np.ndarray, data: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = _hash_between(data, offsets[i], offsets[i + 1])


@kernel
def murmur3_of_bytes(data: bytes) -> int:
    return _hash_between(data, 0, len(data))


def murmur3(texts: pa.Array) -> np.ndarray:
    """The unsigned hash of each text's UTF-8 bytes."""
    out = np.empty(len(texts), np.uint32)
    _hash(*buffers_of(texts), out)
    return out


def murmur3_of_words(words: np.ndarray) -> np.ndarray:
    """The unsigned hash of each row of a matrix, as little-endian 32-bit words."""
    out, data = np.empty(len(words), np.uint32), np.ascontiguousarray(words, "<u4").view(np.uint8).ravel()
    _hash(np.arange(len(words) + 1) * (4 * words.shape[1]), data, out)
    return out
