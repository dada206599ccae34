"""A `Batch` goes wherever torch takes tensors."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from torchlin import columns, nn


@pytest.fixture(scope="module")
def rows(table):
    """With lists, and with blanks in a column that had none."""
    X, y = table(40)
    X["tags"] = [["a", "b", "c"][: row % 4] for row in range(40)]
    encoder = columns.Encoder().fit(X)
    return encoder, encoder.encode(X.assign(shop=X.shop.mask(X.a > 1)), y, np.arange(40.0))


class Network(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.wide, self.deep = nn.Linear(encoder.numbers, encoder.levels), nn.ColumnEmbedding(encoder, 2)
        torch.nn.init.normal_(self.wide.table.weight)

    def forward(self, batch):
        return self.wide(batch) + self.deep(batch).sum(1, keepdim=True)


def test_an_exported_network_is_saved_and_takes_any_number_of_rows(rows, tmp_path):
    network, batch = Network(rows[0]), rows[1]
    assert batch.blanks and batch.ragged
    shapes = torch.export.AdditionalInputs()
    for example in (batch[:10], batch[:23]):
        shapes.add((example,))
    torch.export.save(torch.export.export(network, (batch[:10],), dynamic_shapes=shapes), tmp_path / "a.pt2")
    torch.testing.assert_close(torch.export.load(tmp_path / "a.pt2").module()(batch), network(batch))


def test_a_network_compiles_to_one_graph(rows):
    network = Network(rows[0])
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(rows[1]), network(rows[1]))


@pytest.mark.parametrize(
    "wrap", [lambda b: b, lambda b: Subset(b, range(40)), lambda b: [b[i] for i in range(40)]]
)
def test_a_data_loader_gives_batches(rows, wrap):
    network, batch = Network(rows[0]), rows[1]
    parts = list(DataLoader(wrap(batch), batch_size=16, shuffle=True))
    order = torch.cat([part.weights for part in parts]).long()
    assert [len(part) for part in parts] == [16, 16, 8] and sorted(order.tolist()) == list(range(40))
    torch.testing.assert_close(torch.cat(list(map(network, parts))), network(batch)[order])
