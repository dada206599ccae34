"""Whole fits on a GPU: a real one if there is one, and otherwise one that is pretended."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch
from benchmarks import ours
from benchmarks.reference import Reference

from tests.gpu.tables import COLUMNS, as_tensors
from torchlin import LogisticRegression
from torchlin.columns import Categorical

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("whole_tiles")]


@pytest.mark.parametrize(
    ("loss", "classes", "l1_ratio"),
    [("logistic", 2, 0), ("logistic", 3, 0), ("hinge", 2, 0), ("squared_hinge", 3, 0), ("logistic", 2, 0.5)],
)
def test_a_fit_through_triton_reaches_the_optimum(gpu, table, loss, classes, l1_ratio):
    X, y = table(600, classes)
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    model = ours.estimator(loss, 1.0, l1_ratio=l1_ratio, device=gpu, backend="triton", batch_size=150)
    model.fit(X, y, weights)
    gap = Reference(X, y, sample_weight=weights).gap(model, loss, 1.0, l1_ratio)
    assert (model.backend_, model.device_, model.converged_) == ("triton", "cuda:0", True)
    assert -1e-6 < gap < (1e-3 if loss == "hinge" else 1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_many_rare_levels_take_the_steps_of_the_cpu(gpu, table, classes, monkeypatch):
    monkeypatch.setattr("torchlin.solvers.auto.SPECIALISED", ())  # A GPU has only the general method.
    X, y = table(5000, classes)
    X = X.assign(user=np.random.default_rng(0).zipf(1.2, 5000) % 900, item=np.arange(5000) % 400)
    columns = [*COLUMNS, Categorical("user"), Categorical("item", range(300))]
    model, expected = (
        LogisticRegression(columns=columns, backend="torch", device=device).fit(X, y)
        for device in (gpu, "cpu")
    )
    objectives = ([record["objective"] for record in each.history_][:2] for each in (model, expected))
    np.testing.assert_allclose(*objectives, rtol=1e-4)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-4)


@pytest.mark.parametrize("rows", [300, 12_000])
def test_the_torch_back_end_reaches_the_optimum(gpu, table, rows):
    X, y = table(rows, 3)
    model = LogisticRegression(device="cuda", backend="torch").fit(X, y)
    assert Reference(X, y).gap(model, "logistic") < 1e-4


@pytest.mark.parametrize("solver", ["sgd", "adagrad", "pegasos"])
def test_textbook_solvers_take_the_steps_of_the_cpu(gpu, table, solver):
    X, y = table(150)
    make = partial(LogisticRegression, solver=solver, shuffle=False, max_epochs=3, tol=0, l1_ratio=0.1)
    with warnings.catch_warnings(action="ignore"):
        model, expected = (make(device=device).fit(X, y) for device in (gpu, "cpu"))
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-3, atol=1e-5)


def test_curves_and_early_stopping(gpu, table, tmp_path):
    X, y = table(400, 3)
    _, tensors = as_tensors(X, gpu)
    model = LogisticRegression(columns=COLUMNS, early_stopping=True, log_dir=tmp_path, backend="triton")
    model.fit(tensors, y, np.arange(400) % 3)
    assert model.history_[-1]["validation_loss"] < np.log(3)
    weights = torch.load(model.run_dir_ / "last.ckpt", weights_only=True)["state_dict"]
    assert not any(tensor.is_cuda for tensor in weights.values())
