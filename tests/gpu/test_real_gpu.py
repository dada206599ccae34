"""What only a real GPU can show."""

import lightning
import numpy as np
import pytest
import torch
from benchmarks import ours
from benchmarks.reference import Reference

import torchlin
from torchlin.batch import Batch
from torchlin.kernels import choose_backend
from torchlin.objective.losses import LOGISTIC

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("loss", "classes"), [("logistic", 2), ("logistic", 3), ("hinge", 2), ("squared_hinge", 2)]
)
def test_large_fits_reach_the_optimum(table, loss, classes):
    X, y = table(120_000, classes)
    model = ours.estimator(loss, 1.0, device="cuda").fit(X, y)
    assert (model.backend_, model.converged_) == ("triton", True)
    assert Reference(X, y).gap(model, loss) < (1e-3 if loss == "hinge" else 1e-4)


@pytest.mark.parametrize("outputs", [1, 3])
def test_offsets_past_two_billion(outputs):
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB on the GPU")
    rows, backend = 2**31 // 100 + 1000, choose_backend("triton", torch.device("cuda"))
    numbers = torch.empty((rows, 100), device="cuda").normal_()
    targets = torch.zeros(rows, dtype=torch.int32, device="cuda")
    weights = (torch.arange(rows, device="cuda") >= rows - 500).float()
    batch = Batch(numbers, targets.new_empty((rows, 0)), None, targets, weights)
    w = torch.randn(102, outputs, device="cuda") / 10
    expected = choose_backend("torch", w.device).gradient(batch[-500:], w, LOGISTIC)[0]
    torch.testing.assert_close(backend.gradient(batch, w, LOGISTIC)[0], expected, rtol=1e-4, atol=1e-3)


def test_a_table_larger_than_the_gpu_is_streamed():
    generator = np.random.default_rng(0)
    X = generator.random((3_000_000, 100), np.float32)
    y = X[:, 0] + X[:, 1] > 2 * generator.random(len(X))
    expected = torchlin.LogisticRegression(device="cuda").fit(X, y)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.8 * X.nbytes / torch.cuda.mem_get_info()[1])
    try:
        model = torchlin.LogisticRegression(device="cuda").fit(X, y)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (expected.backend_, model.backend_) == ("triton", "triton, streamed")
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-4)


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_the_callers_tf32_and_autocast_change_nothing(monkeypatch, backend):
    X = torch.randn(30_000, 64, device="cuda")
    y = (X[:, :3] + torch.randn(30_000, 3, device="cuda")).argmax(1)
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    with torch.autocast("cuda"):
        model = torchlin.LogisticRegression(backend=backend, tol=1e-6).fit(X, y)
        scores = model.decision_function(X)
    assert model.converged_
    np.testing.assert_allclose(scores, X.cpu().numpy() @ model.coef_.T + model.intercept_, atol=2e-5)


@pytest.mark.filterwarnings("ignore")
def test_your_own_trainer(table):
    X, y = table(3000)
    data = torchlin.TableDataModule(X, y, validation=(X, y), batch_size=256)
    trainer = lightning.Trainer(
        accelerator="cuda", devices=1, max_epochs=10, logger=False, enable_checkpointing=False
    )
    trainer.fit(torchlin.ClassifierModule.for_data(data), data)
    best = torchlin.LogisticRegression().fit(X, y).score(X, y)
    assert trainer.callback_metrics["validation/accuracy"] == pytest.approx(best, abs=0.02)


def test_a_caller_who_asked_for_determinism_can_still_fit(tmp_path):
    X = {"level": torch.randint(3000, (60_000,), device="cuda"), "x": torch.randn(60_000, device="cuda")}
    y, weights = X["x"] > torch.randn_like(X["x"]), torch.rand_like(X["x"])
    columns = [torchlin.columns.Categorical("level"), torchlin.columns.Numeric("x")]
    expected = torchlin.LogisticRegression(columns=columns).fit(X, y, weights)
    torch.use_deterministic_algorithms(True)
    try:
        model = torchlin.LogisticRegression(columns=columns, log_dir=tmp_path).fit(X, y, weights)
    finally:
        torch.use_deterministic_algorithms(False)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-4)
