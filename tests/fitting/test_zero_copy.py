import numpy as np
import pyarrow as pa
import pytest
from combinations import each_value

import torchlin
from torchlin.columns import Encoder
from torchlin.data.loading import read_dataset
from torchlin.fitting import zero_copy


@pytest.fixture
def fitted(monkeypatch):
    """A fit on an array, and whether it was used in place; after checking it against one on a copy."""
    monkeypatch.setattr(zero_copy, "FEWEST_CELLS", 0)
    used, original = [], zero_copy.zero_copy_batch
    monkeypatch.setattr(
        "torchlin.fitting.encoding.zero_copy_batch", lambda *given: used.append(original(*given)) or used[-1]
    )

    def fit(X, y, kind="LogisticRegression", **settings):
        before, model = np.array(X), getattr(torchlin, kind)(tol=1e-5, backend="numba", **settings)
        wanted = model.fit(before.astype(np.float64), y).objective_, model.profile_.means
        model.fit(X, y)
        np.testing.assert_array_equal(X, before)
        assert model.converged_ and model.objective_ == pytest.approx(wanted[0], rel=2e-5)
        np.testing.assert_allclose(model.profile_.means, wanted[1], atol=0.1)
        return used[-1] is not None

    return fit


def test_one_column_of_vectors_is_used_in_place(monkeypatch):
    monkeypatch.setattr(zero_copy, "FEWEST_CELLS", 0)
    X, y = rows()
    X = (X - X.mean(0)) / X.std(0) + 2
    dataset = read_dataset(pa.table({"v": list(X)}), y)
    assert zero_copy.zero_copy_batch(dataset, Encoder().fit(dataset.table), np.ones(2)) is not None
    model, copied = (torchlin.LogisticRegression(tol=1e-6).fit({"v": x}, y) for x in (X, X.astype(float)))
    np.testing.assert_allclose(model.coef_, copied.coef_, atol=5e-3)
    np.testing.assert_allclose(model.feature_importances_, copied.feature_importances_, rtol=0.1)
    edges = [each.profile_.outcomes.score_edges for each in (model, copied)]
    np.testing.assert_allclose(*edges, atol=0.5)


def rows(classes=2):
    generator = np.random.default_rng(classes)
    X = generator.normal(size=(20_000, 6)) @ generator.normal(size=(6, 6))
    y = (X @ generator.normal(0, 0.5, (6, classes)) + generator.gumbel(size=(20_000, classes))).argmax(1)
    return ((X + 4) * [1e-4, 1, 1, 10, 1, 1e5]).astype(np.float32), y


@each_value(
    {
        "classes": [2, 3],
        "settings": [
            {},
            {"l1_ratio": 0.5, "C": 0.01},
            {"kind": "LinearSVM", "class_weight": "balanced"},
            {"kind": "LinearSVM", "loss": "hinge", "scale": "minmax"},
        ],
    },
    ids=str,
)
def test_the_optimum_is_that_of_a_copy(fitted, classes, settings):
    X, y = rows(classes)
    assert fitted(X, y, **settings)


def test_what_is_in_order_far_from_zero_or_incomplete_is_copied(fitted):
    X, y = rows()
    for key in (y, X[:, 1], np.abs(X[:, 1] - 4)):
        order = np.argsort(key, kind="stable")
        assert not fitted(X[order], y[order])
    assert not fitted(X + np.float32(100), y)
    assert not fitted(np.where(np.eye(*X.shape), np.nan, X), y)
    assert not fitted(np.asfortranarray(X), y)
    assert not fitted(X, y, columns=[1, 0, 2, 3, 4, 5])
