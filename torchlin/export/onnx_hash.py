"""The hash of a cross's levels in an ONNX graph. The runtime's `MurmurHash3` takes no rows of words."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torchlin.export.graph import Graph


def _murmur3(graph: "Graph", words: Sequence[str]) -> str:
    """As `strings.hashing.murmur3_of_words`, in int64, for which every runtime has arithmetic."""
    node, number = graph.node, graph.integers

    def low_bits(word: str) -> str:
        return node("BitwiseAnd", word, number(2**32 - 1))

    def times(word: str, factor: int) -> str:
        # Taken as signed, a factor gives the same low bits, and a product that fits.
        return low_bits(node("Mul", word, number(np.uint32(factor).view(np.int32))))

    def shifted(word: str, bits: int) -> str:
        return node("Div", word, number(2**bits))

    def rotated(word: str, bits: int) -> str:
        return node("Add", times(word, 2**bits), shifted(word, 32 - bits))

    def mixed(word: str, bits: int) -> str:
        return node("BitwiseXor", word, shifted(word, bits))

    state = number(0)
    for word in words:
        state = node("BitwiseXor", state, times(rotated(times(word, 0xCC9E2D51), 15), 0x1B873593))
        state = low_bits(node("Add", times(rotated(state, 13), 5), number(0xE6546B64)))
    state = node("BitwiseXor", state, number(4 * len(words)))
    return mixed(times(mixed(times(mixed(state, 16), 0x85EBCA6B), 13), 0xC2B2AE35), 16)


def hash_levels(graph: "Graph", buckets: str, *levels: str) -> str:
    """See `expressions.Call`."""
    node, zero = graph.node, graph.constant(0)
    known = [node("GreaterOrEqual", level, zero) for level in levels]
    words = [graph.whole(node("Where", *pair, zero)) for pair in zip(known, levels, strict=True)]
    bucket = graph.real(node("Mod", _murmur3(graph, words), graph.whole(buckets)))
    bucket = node("Where", reduce(partial(node, "And"), known), bucket, graph.constant(-1))
    total = reduce(partial(node, "Add"), levels)
    return node("Where", node("IsNaN", total), total, bucket)
