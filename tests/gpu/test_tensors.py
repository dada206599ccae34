"""Inputs that are on a GPU already."""

import fake_gpu
import numpy as np
import pytest
import torch
from scipy import sparse

from tests.gpu.tables import COLUMNS, as_tensors
from torchlin import InputError, LogisticRegression

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("whole_tiles")]


def test_tensors_train_and_score_where_they_are(gpu, table, monkeypatch):
    monkeypatch.setattr("torchlin.fitting.assembly.sample_size", lambda numbers: 20)  # The profile's rows.
    monkeypatch.setattr("torchlin.fitting.outcomes._SCORED_ROWS", 20)
    monkeypatch.setattr("torchlin.fitting.incremental.summary._DRAWS", 50)
    X, y = table(12_000)
    frame, tensors = as_tensors(X, gpu)
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    model = LogisticRegression(columns=COLUMNS, class_weight="balanced", tol=1e-6)
    expected = LogisticRegression(**model.get_params()).fit(frame, y * 3 - 1, weights)
    labels, there = torch.tensor(y * 3 - 1, device=gpu), torch.tensor(weights, device=gpu)
    fake_gpu.state.largest_download = 0
    model.fit(tensors, labels, there)
    assert fake_gpu.state.largest_download <= 20**2  # Of the summary that updates start from.
    assert (model.backend_, model.device_) == ("triton", "cuda:0")
    assert list(model.get_feature_names_out()[:4]) == ["a", "b", "b is missing", "c"]
    assert model.objective_ == pytest.approx(expected.objective_, rel=3e-6)
    np.testing.assert_allclose(model.predict_proba(tensors), expected.predict_proba(frame), atol=3e-3)
    np.testing.assert_allclose(model.decision_function(tensors), model.decision_function(frame), atol=1e-5)
    np.testing.assert_array_equal(
        model.predict(tensors), np.where(model.decision_function(tensors) > 0, 2, -1)
    )


@pytest.mark.parametrize("layout", ["rows", "columns", "sparse"])
def test_a_matrix_on_the_gpu_gives_the_model_of_the_host(gpu, layout):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 7)) * (generator.random((200, 7)) < 0.5)
    y = X @ generator.normal(size=7) > generator.logistic(size=200)
    there = torch.tensor(X, device=gpu)
    there = {"rows": there, "columns": there.T.contiguous().T, "sparse": there.to_sparse_coo()}[layout]
    expected = LogisticRegression(tol=1e-8).fit(sparse.csr_array(X) if layout == "sparse" else X, y)
    model = LogisticRegression(tol=1e-8).fit(there, torch.tensor(y, device=gpu))
    assert model.device_ == "cuda:0"
    assert model.classes_.dtype == bool
    assert model.score(there, torch.tensor(y, device=gpu)) == np.mean(model.predict(there) == y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    np.testing.assert_allclose(
        model.decision_function(there), X @ model.coef_[0] + model.intercept_, atol=1e-5
    )


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("a", np.inf, "'a' is inf in row 7"),
        ("y", np.nan, "y is missing .* row 7"),
        ("y", 0.5, "continuous"),
        ("weights", -1, "sample_weight is -1.0 in row 7"),
    ],
)
def test_bad_tensors_are_named(gpu, part, value, message):
    given = {name: torch.arange(20.0, device=gpu) % 2 for name in ("a", "y", "weights")}
    given["weights"] += 1
    given[part][7] = value
    with pytest.raises(InputError, match=message):
        LogisticRegression().fit({"a": given["a"]}, given["y"], given["weights"])
