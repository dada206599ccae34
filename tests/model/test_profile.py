import numpy as np
import pytest

from torchlin.model.profile import binned


@pytest.mark.parametrize("equal", [True, False])
def test_wide_rows_are_binned_as_each_column_would_be(equal):
    rng = np.random.default_rng(0)
    numbers, edges = rng.integers(9, size=(600, 50)) * 1.0, np.sort(rng.integers(-1, 9, (4, 50)), 0) * 1.0
    weights = np.full(600, 0.5) if equal else rng.random(600)
    bins = map(np.searchsorted, edges.T, numbers.T)
    expected = np.column_stack([np.bincount(own, weights, 5) for own in bins])
    assert binned(numbers, weights, edges) == pytest.approx(expected)
