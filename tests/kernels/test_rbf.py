import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from torchlin.batch import Batch, Ragged
from torchlin.kernels.rbf import choose_rbf


def drawn(generator, rows, width, fields, density):
    """A batch, and its one-hot expansion. Code 0 is the unknown level."""
    numbers = generator.normal(size=(rows, width)).astype(np.float32)
    codes = generator.integers(0, 5, (rows, fields))
    one_hot = (codes[:, :, None] == np.arange(1, 5)).reshape(rows, 4 * fields)
    codes = np.where(codes, codes + 4 * np.arange(fields), 0).astype(np.int32)
    bag = sparse.random_array((rows, 900), density=density, rng=generator, dtype=np.float32).tocsr()
    parts = bag.indptr.astype(np.int64), (bag.indices + 1 + 4 * fields).astype(np.int32), bag.data
    ragged = Ragged(*map(torch.from_numpy, parts)) if density else None
    batch = Batch(torch.from_numpy(numbers), torch.from_numpy(codes), ragged)
    return batch, np.hstack([numbers, one_hot, bag.toarray()]).astype(float)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("seed", range(16))
def test_values_and_products_are_scikit_learns(backend, seed):
    generator = np.random.default_rng(seed)
    shape = generator.choice([0, 1, 7, 150]), generator.choice([0, 3]), generator.choice([0, 0.02])
    (rows, x), (columns, y) = (
        drawn(generator, generator.choice(n), *shape) for n in ([1, 6, 301], [1, 25, 1001])
    )
    gamma = 1 / (1 + shape[0])
    rbf, wanted = choose_rbf(backend, torch.device("cpu"), torch.float32, gamma), rbf_kernel(x, y, gamma)
    assert rbf.name == backend
    values = rbf.values(rows, columns, 2)
    np.testing.assert_allclose(values, wanted, atol=3e-6)
    weights = torch.from_numpy(generator.normal(size=(len(x), 3)) * (generator.random((len(x), 3)) < 0.5))
    np.testing.assert_allclose(rbf.product(weights, rows, columns, 2), weights.T.numpy() @ wanted, atol=1e-4)
    places = torch.from_numpy(generator.permutation(len(x)))
    found = rbf.stored_product(weights, values, places, 2)
    np.testing.assert_allclose(found, weights.T.numpy() @ wanted[places.numpy()], atol=1e-4)
