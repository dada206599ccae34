"""Small tables are encoded and scored by array operations, and large ones by compiled loops."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import torchlin
from torchlin.columns import Encoder
from torchlin.runtime import jit

MODULES = ("encoding.moments", "encoding.pack_cpu", "encoding.ragged", "data.strided", "strings.interning")


def awkward(seed):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "time": 1.7e9 + generator.normal(size=300),
            "holes": np.where(generator.random(300) < 0.3, np.nan, generator.normal(size=300)).astype(
                "float32"
            ),
            "count": generator.integers(-100, 100, 300).astype("int8"),
            "flag": generator.random(300) < 0.2,
            "text": generator.choice(np.array(["a", "é", None, "longer than eight bytes"], object), 300),
            "kind": pd.Categorical.from_codes(generator.integers(-1, 127, 300), np.arange(127)),
        }
    )
    return X, generator.integers(2, size=300), generator.random(300) + 0.1


@pytest.mark.parametrize("seed", range(3))
def test_both_ways_give_one_batch(monkeypatch, seed):
    X, _, weights = awkward(seed)
    X = sparse.random_array((300, 40), density=0.1, rng=seed, format="csr") if seed == 2 else X
    places = torch.randperm(300, generator=torch.Generator().manual_seed(seed)).int()

    def encoded():
        batch = Encoder().fit(X, weights if seed else None).encode(X, None, None, places)
        return batch.numbers, batch.codes, batch.ragged

    few = encoded()
    for module in MODULES:
        monkeypatch.setattr(f"torchlin.{module}.FEW_CELLS", -1)
    torch.testing.assert_close(few, encoded())


def test_a_small_table_runs_no_compiled_loop(monkeypatch):
    def refuse(*_):
        raise AssertionError("This would be compiled.")

    monkeypatch.setattr(jit.Threaded, "__call__", refuse)
    for kernel in ("strings.interning._probe", "data.strided._count", "strings.hashing._hash"):
        monkeypatch.setattr(f"torchlin.{kernel}", refuse)
    X, y, _ = awkward(0)
    assert torchlin.LogisticRegression().fit(X, y).predict_proba(X).shape == (300, 2)
