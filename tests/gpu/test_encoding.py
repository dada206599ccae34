"""Encoding on a GPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import torchlin
from torchlin.columns import Categorical, Hashed, Numeric

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("blocks", [1, 7])
@pytest.mark.parametrize("source", ["host", "gpu"])
def test_encoding_equals_that_of_the_host(gpu, monkeypatch, source, blocks):
    generator, rows = np.random.default_rng(0), 333
    holes = np.where(generator.random(rows) < 0.2, np.nan, 1)
    holes[0] = np.nan
    frame = pd.DataFrame({f"x{i}": generator.normal(i, 2, rows).astype(np.float32) for i in range(130)})
    kinds = {
        "time": 1_760_000_000 + 20 * np.arange(rows),
        "holes": holes * generator.normal(size=rows),
        "empty": holes * np.nan,
        "flag": generator.random(rows) < 0.3,
        "small": generator.integers(-3, 3, rows, np.int8),
        "id": 9007199254740992 + generator.integers(4, size=rows),
        "halves": holes * generator.integers(-2, 3, rows) / 2,
    }
    frame = pd.concat([frame, pd.DataFrame(kinds)], axis=1)
    columns = [Numeric(name) for name in frame if name != "id"] + [
        Categorical("small", [2, -1]),
        Hashed("id", 9),
    ]
    columns += [Categorical(name) for name in ("flag", "id", "halves", "empty")]
    tensors = {name: torch.tensor(column.to_numpy(), device=gpu) for name, column in frame.items()}
    data, weights = frame if source == "host" else tensors, generator.integers(3, size=rows)
    monkeypatch.setattr("torchlin.encoding.pack_cpu.BLOCK_CELLS", rows * 139 // blocks)
    encoder, expected = (torchlin.columns.Encoder(columns).fit(each, weights) for each in (data, frame))
    np.testing.assert_allclose(encoder.scalings(), expected.scalings(), rtol=1e-10, atol=1e-12)
    assert sorted(encoder.feature_names()) == sorted(expected.feature_names())
    assert encoder.unseen_shares(data) == encoder.unseen_shares(frame)
    given = (np.arange(rows) % 2, weights, torch.from_numpy(generator.permutation(rows)).int())
    batch = encoder.encode(data, *given, device=gpu)
    assert all(tensor.is_cuda for tensor in batch.tensors())
    torch.testing.assert_close(batch.to("cpu").tensors(), encoder.encode(frame, *given).tensors())


def test_vectors_are_encoded_where_they_lie(gpu):
    generator = np.random.default_rng(0)
    host = {"x": generator.normal(size=50), "v": generator.normal(size=(50, 5)).astype(np.float16)}
    host["v"][::7] = np.nan
    tensors = {name: torch.tensor(values, device=gpu) for name, values in host.items()}
    weights = generator.integers(3, size=50)
    encoder, expected = (torchlin.columns.Encoder().fit(each, weights) for each in (tensors, host))
    numbers = encoder.encode(tensors).numbers
    assert numbers.is_cuda
    torch.testing.assert_close(numbers.cpu(), expected.encode(host).numbers)
    with pytest.raises(torchlin.errors.InputError, match="has 4 elements, but the model's have 5"):
        encoder.encode(tensors | {"v": tensors["v"][:, :4]})
