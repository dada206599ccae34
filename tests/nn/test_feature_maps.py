import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from torchlin import InputError, nn
from torchlin.columns import Encoder
from torchlin.nn import feature_maps

MAPS = [nn.Nystroem, nn.RandomFourier]


def encoded(X, scale=None):
    encoder = Encoder(scale=scale).fit(X)
    return encoder.encode(X), encoder.levels


def kernel_of(feature_map, batch):
    features = feature_map(batch).numbers.double()
    return (features @ features.T).numpy()


@pytest.fixture(params=["numbers", "mixed", "levels", "sparse"])
def rows(request):
    """An input, and its one-hot expansion."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(400, 3)), columns=list("abc"))
    frame["shop"], frame["colour"] = (generator.integers(size, size=400).astype(str) for size in (40, 6))
    if request.param == "sparse":
        X = sparse.random_array((400, 12), density=0.4, rng=0).tocsr()
        return X, X.toarray()
    X = frame[{"numbers": list("abc"), "mixed": list(frame), "levels": ["shop", "colour"]}[request.param]]
    return X, pd.get_dummies(X).to_numpy(float)


@pytest.mark.parametrize(
    ("kind", "sizes"), [(nn.Nystroem, (8, 32, 128)), (nn.RandomFourier, (50, 500, 5000))]
)
def test_the_error_falls_as_components_grow(rows, kind, sizes):
    batch, levels = encoded(rows[0])
    exact = rbf_kernel(rows[1], gamma=0.2)
    errors = [
        np.abs(kernel_of(kind.for_rows(batch, levels, size, 0.2), batch) - exact).mean() for size in sizes
    ]
    assert errors[0] > 1.5 * errors[1] > 2.25 * errors[2]
    assert errors[2] < 0.02


def test_with_every_row_a_landmark_the_kernel_is_exact(rows):
    batch, levels = encoded(rows[0])
    feature_map = nn.Nystroem.for_rows(batch, levels, 1000)
    assert feature_map.n_components == len(np.unique(rows[1], axis=0))
    gamma = SVC().fit(rows[1], np.arange(400) % 2)._gamma
    assert float(feature_map.gamma) == pytest.approx(gamma, rel=1e-6)
    np.testing.assert_allclose(kernel_of(feature_map, batch), rbf_kernel(rows[1], gamma=gamma), atol=2e-5)


def test_k_means_beats_sampling():
    batch, levels = encoded(np.random.default_rng(0).normal(size=(1500, 8)))
    exact = rbf_kernel(batch.numbers, gamma=0.1)
    clustered, sampled = (
        np.abs(
            kernel_of(nn.Nystroem.for_rows(batch, levels, 100, 0.1, cluster=cluster), batch) - exact
        ).mean()
        for cluster in (True, False)
    )
    assert clustered < 0.85 * sampled


def test_fourier_features_have_the_right_width():
    batch, levels = encoded(np.array([[0.0], [1.0]]))
    assert kernel_of(nn.RandomFourier.for_rows(batch, levels, 30_000, 0.5), batch)[0, 1] == pytest.approx(
        0.607, abs=0.015
    )


@pytest.mark.parametrize("kind", MAPS)
def test_an_unknown_level_is_a_row_of_zeros(kind):
    encoder = Encoder().fit(known := pd.DataFrame({"shop": list("ab")}))
    feature_map = kind.for_rows(encoder.encode(known), encoder.levels, 30_000, 0.5)
    kernel = kernel_of(feature_map, encoder.encode(pd.DataFrame({"shop": list("abz")})))
    np.testing.assert_allclose(kernel[0], np.exp([0, -1, -0.5]), atol=0.02)


@pytest.mark.parametrize("kind", MAPS)
def test_the_table_of_levels_is_bounded(monkeypatch, kind):
    monkeypatch.setattr(feature_maps, "_MOST_ENTRIES", 200_000)
    ids = np.random.default_rng(0).zipf(1.3, 3000) % 2000
    batch, levels = encoded(pd.DataFrame({"id": ids.astype(str)}))
    feature_map = kind.for_rows(batch, levels, 4000, 0.5)
    assert levels > 300
    assert feature_map.table[1:].numel() <= 200_000
    assert len(feature_map.table) < 70
    common = np.flatnonzero(ids < 8)[:200]
    exact = np.exp(-1.0 * (ids[common, None] != ids[common]))
    assert np.abs(kernel_of(feature_map, batch[common]) - exact).mean() < 0.05


def test_large_numbers_keep_their_digits():
    X = np.concatenate([np.arange(50.0), 3000 + np.arange(50.0)])[:, None]
    batch, levels = encoded(X)
    kernel = kernel_of(nn.Nystroem.for_rows(batch, levels, 100, 1.0), batch)
    np.testing.assert_allclose(kernel, rbf_kernel(X, gamma=1.0), atol=1e-5)


@pytest.mark.parametrize("kind", MAPS)
def test_before_logistic_regression_in_your_own_loop(kind):
    X = np.random.default_rng(0).normal(size=(500, 2))
    encoder = Encoder().fit(X)
    batch = encoder.encode(X, (X**2).sum(1) > 1.4)
    feature_map = kind.for_rows(batch, encoder.levels, 100)
    linear, objective = nn.Linear(feature_map.n_components, 0), nn.Objective("logistic", 1e-4)
    optimizer = torch.optim.Adam(linear.parameters(), lr=0.3)
    features = feature_map(batch)
    for _ in range(100):
        optimizer.zero_grad()
        objective(linear, features).backward()
        optimizer.step()
    copy = torch.nn.Sequential(kind(feature_map.state_dict()), linear)
    assert ((copy(batch)[:, 0] > 0) == batch.targets).float().mean() > 0.97


def test_few_distinct_rows_are_all_landmarks_however_rare():
    batch, levels = encoded(pd.DataFrame({"id": np.append(np.zeros(20_000, int), np.arange(30)).astype(str)}))
    kernel = kernel_of(nn.Nystroem.for_rows(batch, levels, 50, 0.5), batch[-30:])
    np.testing.assert_allclose(kernel, np.exp(np.eye(30) - 1), atol=1e-5)


def test_a_rare_class_gets_landmarks():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    X[:10] += 30
    batch = Encoder(scale=None).fit(X).encode(X, np.arange(50_000) < 10)
    kernel = kernel_of(nn.Nystroem.for_rows(batch, 0, 100, 0.5), batch[:10])
    np.testing.assert_allclose(kernel, rbf_kernel(X[:10], gamma=0.5), atol=1e-3)


def test_few_wide_rows_keep_every_column(monkeypatch):
    monkeypatch.setattr(feature_maps, "_MOST_ENTRIES", 20_000)
    X = sparse.random_array((20, 1000), density=0.1, rng=0).tocsr()
    batch, levels = encoded(X)
    kernel = kernel_of(nn.Nystroem.for_rows(batch, levels, 2048, 0.02), batch)
    np.testing.assert_allclose(kernel, rbf_kernel(X, gamma=0.02), atol=1e-5)


@pytest.mark.parametrize("kind", MAPS)
def test_autocast_changes_nothing(kind):
    batch, levels = encoded(np.random.default_rng(0).normal(size=(300, 3)))
    expected = kind.for_rows(batch, levels, 20)(batch).numbers
    with torch.autocast("cpu"):
        torch.testing.assert_close(kind.for_rows(batch, levels, 20)(batch).numbers, expected)


def test_bad_arguments_are_named():
    batch, levels = encoded(pd.DataFrame({"x": [0, 1e9, 1e9], "y": [0, 1, 2], "shop": list("abc")}))
    for arguments, message in [
        ((batch.numbers, levels, 3), "from a Batch"),
        ((batch, levels, "auto"), "n_components must"),
        ((batch, levels, 3, -1), "gamma must"),
        ((batch, levels - 1, 3), "codes beyond"),
        ((batch, levels, 3, 1.0), "gamma=1 is too large"),
    ]:
        with pytest.raises(InputError, match=message):
            nn.Nystroem.for_rows(*arguments)
    with pytest.raises(InputError, match="has 1 numbers, but the map 2"):
        nn.Nystroem.for_rows(batch, levels, 3)(encoded(np.ones((2, 1)))[0])
