import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from torchlin import nn
from torchlin.columns import Categorical, Encoder, MultiValued, Numeric

FRAME = pd.DataFrame({"n": [1.0, 3.0], "a": ["x", "y"], "t": [["p", "q"], []], "u": [[1], [2, 1]]})
COLUMNS = [MultiValued("t", combiner="mean"), Numeric("n"), Categorical("a"), MultiValued("u")]


def test_each_field_is_its_levels_vectors_combined():
    encoder = Encoder(COLUMNS).fit(FRAME)
    layer = nn.ColumnEmbedding(encoder, 3)
    vector = dict(zip(encoder.feature_names()[1:], layer.weight[1:], strict=True))
    zero, one = torch.zeros(3), torch.ones(1)
    expected = [
        torch.cat([-one, vector["a=x"], (vector["t=p"] + vector["t=q"]) / 2, vector["u=1"]]),
        torch.cat([one, zero, zero, vector["u=1"] + vector["u=2"]]),
    ]
    torch.testing.assert_close(layer(encoder.encode(FRAME.assign(a=["x", "new"]))), torch.stack(expected))
    assert (layer.fields, layer.out_features) == (3, 10)


def test_a_sparse_matrix_is_one_field():
    matrix = sparse.random_array((9, 5), density=0.4, rng=0, dtype=np.float32)
    encoder = Encoder().fit(matrix)
    layer = nn.ColumnEmbedding(encoder, 2)
    torch.testing.assert_close(
        layer(encoder.encode(matrix)), torch.tensor(matrix.toarray()) @ layer.weight[1:]
    )


@pytest.mark.parametrize("sparse_gradient", [False, True])
def test_a_network_learns_what_a_linear_model_cannot(sparse_gradient):
    torch.manual_seed(0)
    frame = pd.DataFrame({"a": list("xxyyz"), "t": [["p"], ["q"], ["p"], ["q"], []]})
    encoder = Encoder([Categorical("a", ["x", "y"]), MultiValued("t")]).fit(frame)
    layer, batch, y = (
        nn.ColumnEmbedding(encoder, 4, sparse_gradient),
        encoder.encode(frame),
        torch.tensor([0, 1, 1, 0, 1]),
    )
    network = torch.nn.Sequential(layer, torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.SGD(network.parameters(), 0.3)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(batch), y).backward()
        optimizer.step()
    assert network(batch).argmax(1).equal(y) and not layer.weight[0].any()
