from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from torchlin.strings.interning import Interned


@pytest.mark.parametrize("seed", range(4))
def test_it_numbers_texts_as_a_dict_does(seed):
    """Few letters, NUL among them, make texts that differ only in their length or last byte."""
    generator = np.random.default_rng(seed)
    ends = generator.integers(0, 30, 30_000).cumsum().tolist()
    letters = "".join("a\0é"[n] for n in generator.choice(3, ends[-1], p=[0.8, 0.1, 0.1]).tolist())
    words = [letters[start:end] for start, end in pairwise([0, *ends])]
    table, known = Interned(blank=bool(seed % 2)), {}
    for part in (words[:5], words[5:20_000], [], words[10_000:25_000], words[:40]):
        wanted = [known.setdefault(word, len(known)) if word or seed % 2 else -1 for word in part]
        assert (
            table.add(pa.chunked_array([part[:3], pa.array(["x", *part[3:]])[1:]], pa.string())).tolist()
            == wanted
        )
    assert table.texts.to_pylist() == list(known)
    assert table.find(pa.array(words)).tolist() == [known.get(word, -1) for word in words]


@pytest.mark.parametrize("few", [0, 100])
def test_a_null_is_blank_whatever_lies_under_it(monkeypatch, few):
    monkeypatch.setattr("torchlin.strings.interning.FEW_CELLS", few)
    texts = pa.array(["a", "b", "a"])
    masked = pa.Array.from_buffers(texts.type, 3, [pa.py_buffer(b"\x05"), *texts.buffers()[1:]])
    assert Interned().add(masked).tolist() == [0, -1, 0]
