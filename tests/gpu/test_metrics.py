"""Metrics of scores that are on a GPU."""

import fake_gpu
import pytest
import torch
from sklearn.metrics import roc_auc_score

import torchlin
from torchlin.metrics import figures
from torchlin.metrics.scored import ScoredRows

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("outputs", [1, 4])
def test_metrics(gpu, outputs, weighted):
    torch.manual_seed(0)
    rows = [torch.randint(max(outputs, 2), (500,)), torch.randn(500, outputs).round(decimals=1)]
    rows += [torch.rand(500)] * weighted
    there = [tensor.to(gpu) for tensor in rows]
    found, wanted = (ScoredRows.of(*tensors, probabilistic=True).summary() for tensors in (there, rows))
    assert found == pytest.approx(wanted)
    curves = figures.roc_curve(*there[:2], range(4), *there[2:]).axes[0].lines
    assert len(curves) == outputs + 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs the pretend GPU")
def test_validation_metrics_on_a_device_without_float64(gpu, monkeypatch):
    fake_gpu.as_mps(monkeypatch)
    torch.manual_seed(0)
    scores, y, weights = torch.randn(100, 1), torch.randint(2, (100,)), torch.rand(100)
    batch = torchlin.Batch(scores, y[:, None], None, y, weights).to(gpu)
    found = ScoredRows.of_batch(batch, batch.numbers, "logistic").logged_metrics("logistic")
    assert found["roc_auc"] == pytest.approx(roc_auc_score(y, scores, sample_weight=weights))
