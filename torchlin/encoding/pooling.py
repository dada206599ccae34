"""Rare levels share a weight, their pool. They are counted across updates, so that they can leave it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from torchlin.encoding.features import prefixed
from torchlin.encoding.transition import Moves
from torchlin.strings.hashing import murmur3

# Only so many of the heaviest are counted, in 2 MB.
_MOST = 1 << 17


def _hashes(texts: pa.Array) -> np.ndarray:
    """Of 64 bits, as a collision would give a weight and a name to a level that too few rows hold."""
    return murmur3(texts).astype(np.uint64) << np.uint64(32) | murmur3(prefixed("#", texts))


class HashedCounts(NamedTuple):
    """The weight so far of each of some texts, by its hash, so that no name is kept. The hashes ascend."""

    hashes: np.ndarray = np.empty(0, np.uint64)
    totals: np.ndarray = np.empty(0)

    def of(self, texts: pa.Array) -> np.ndarray:
        """Each text's total; zero if it has none."""
        if not (len(self.hashes) and len(texts)):
            return np.zeros(len(texts))
        hashes = _hashes(texts)
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return self.totals[places] * (self.hashes[places] == hashes)

    def replaced(self, texts: pa.Array, totals: np.ndarray) -> "HashedCounts":
        """With these totals for these texts. One of zero is forgotten."""
        if not len(texts):
            return self
        hashes, firsts = np.unique(np.append(_hashes(texts), self.hashes), return_index=True)
        totals = np.append(totals, self.totals)[firsts]
        kept = np.sort(np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), _MOST)])
        return HashedCounts(hashes[kept], totals[kept])

    def decayed(self, decay: float) -> "HashedCounts":
        return self._replace(totals=self.totals * decay)


def split_pools(
    new: np.ndarray,
    old: np.ndarray,
    totals: np.ndarray,
    leaving: np.ndarray,
    pools: np.ndarray,
    weights: np.ndarray,
) -> list[Moves]:
    """Each level that leaves a pool takes its share of the pool's earlier rows.

    Args:
        new, old: the level of each pool, now and before.
        totals: the weight of each old level; or nothing, and then the pools keep all their rows.
        leaving, pools, weights: the new level of each that leaves, its pool, and its weight there.
    """
    shares = np.zeros(len(leaving))
    if len(totals):
        shares = weights / np.maximum(totals[old], np.bincount(pools, weights, len(old))).clip(1e-300)[pools]
    remaining = 1 - np.bincount(pools, shares, len(old)).clip(max=1)
    return [Moves(leaving, old[pools], shares), Moves(new, old, remaining)]
