"""Looking texts up in a list of levels, in a time that does not depend on the list's length."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.spelling.buffers import TEXT
from torchlin.spelling.folding import meanings, unshared
from torchlin.spelling.interning import Interned

# Arrow builds a table at every call, which for this few texts costs less than loading compiled code.
_FEW = 2000
_DIGITS = {"true": "1", "false": "0"}


class Vocabulary:
    """Distinct texts, in order. What lookups need is built at the first of them."""

    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    def __reduce__(self) -> tuple[type, tuple[pa.Array]]:
        return type(self), (self.texts,)

    def find(self, texts: pa.Array, exact: np.ndarray | None = None) -> np.ndarray:
        """Each text's position, or that of the only level with its meaning, or -1.

        `exact` has the positions of the texts as they are written, if those are known.
        """
        positions = self._exact(texts) if exact is None else exact
        if len(unseen := np.flatnonzero(positions < 0)) and len(self):
            (keys, places), meant = self._meant, meanings(strange := texts.take(unseen))
            if keys is not self or not meant.equals(strange):
                positions = positions.copy()
                positions[unseen] = places[keys._exact(meant)]
        return positions

    def _exact(self, texts: pa.Array) -> np.ndarray:
        if len(self) <= _FEW:
            return pc.index_in(texts, self.texts).fill_null(-1).to_numpy(zero_copy_only=False, writable=True)
        return self._table.find(texts)

    @cached_property
    def _table(self) -> Interned:
        table = Interned(blank=True)
        table.add(self.texts)
        return table

    @cached_property
    def _meant(self) -> tuple["Vocabulary", np.ndarray]:
        """The meanings that one level has to itself, and those levels' positions followed by -1."""
        keys = meanings(self.texts)
        if len(self) > 2 and keys.equals(self.texts):
            return self, np.append(np.arange(len(self), dtype=np.int32), np.int32(-1))
        places = unshared(keys)
        keys = keys.take(places)
        # A flag is the same flag when it comes as 0 and 1, or as words.
        if len(self) <= 2:
            known = keys.to_pylist()
            others = {digit: word for word, digit in _DIGITS.items()} if set(known) == {"0", "1"} else _DIGITS
            if set(known) <= set(others):
                keys, places = pa.array(known + [others[key] for key in known], TEXT), np.tile(places, 2)
        return Vocabulary(keys), np.append(places, -1)
