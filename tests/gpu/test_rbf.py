"""RBF SVMs on a GPU."""

from functools import partial

import numpy as np
import pytest
from torch.func import functional_call

from tests.gpu.tables import COLUMNS, as_tensors
from torchlin import RBFSVM
from torchlin.columns import Hashed
from torchlin.model import devices

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("whole_tiles")]


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"cache_size": 0, "batch_size": 150}),
        (3, {"probability": True, "backend": "torch"}),
        (3, {"feature_map": "fourier"}),
        (2, {"solver": "sgd", "shuffle": False, "max_epochs": 2}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_rbf_svm_is_that_of_the_cpu(gpu, table, monkeypatch, classes, options):
    monkeypatch.setattr("torchlin.model.fitted._FEW_VALUES", 0)
    X, y = table(300, classes)
    frame, tensors = as_tensors(X, gpu)
    make = partial(RBFSVM, columns=[*COLUMNS[:3], Hashed("shop", 9)], n_components=40, tol=1e-6, **options)
    model, expected = make(backend=options.get("backend", "triton")).fit(tensors, y), make().fit(frame, y)
    assert model.device_ == "cuda:0"
    assert not any(tensor.is_cuda for tensor in model.module_.state_dict().values())
    np.testing.assert_allclose(model.decision_function(tensors), expected.decision_function(frame), atol=2e-2)


@pytest.mark.parametrize(("feature_map", "classes"), [("exact", 2), ("exact", 3), ("local", 3)])
def test_support_vectors_are_those_of_the_cpu(gpu, table, small_cells, monkeypatch, feature_map, classes):
    monkeypatch.setattr("torchlin.solvers.smo.dual._READS_TO_STORE", 0)
    X, y = table(300, classes)
    frame, tensors = as_tensors(X, gpu)
    make = partial(RBFSVM, columns=[*COLUMNS[:3], Hashed("shop", 9)], feature_map=feature_map, tol=1e-6)
    model, expected = make().fit(tensors, y), make().fit(frame, y)
    assert model.device_ == "cuda:0" and model.converged_
    assert not any(tensor.is_cuda for tensor in model.module_.state_dict().values())
    np.testing.assert_allclose(model.decision_function(tensors), expected.decision_function(frame), atol=5e-3)
    there = {name: tensor.to(gpu) for name, tensor in model.module_.state_dict().items()}
    scores = functional_call(model.module_, there, model.encoder_.encode(frame).to(gpu)).cpu().squeeze(1)
    np.testing.assert_allclose(scores, expected.decision_function(frame), atol=5e-3)


def test_the_trial_runs_there_too(gpu, table, monkeypatch):
    monkeypatch.setattr("torchlin.fitting.kernel.features._FEW_ROWS", 100)
    monkeypatch.setattr("torchlin.fitting.kernel.trial._OVERFITTED", -1)
    X, y = table(1500)
    model, expected = (RBFSVM(30, device=device, backend="torch").fit(X, y) for device in (gpu, "cpu"))
    assert (model.device_, model.feature_map_) == ("cuda:0", expected.feature_map_)
    assert model.score(X, y) == pytest.approx(expected.score(X, y), abs=0.01)


def test_an_rbf_svm_is_streamed_too(gpu, table, monkeypatch):
    X, y = table(2000)
    expected = RBFSVM(n_components=40).fit(X, y)
    first = devices.first_that_fits
    monkeypatch.setattr("torchlin.fitting.steps.first_that_fits", lambda all, *rest: first(all[1:], *rest))
    model = RBFSVM(n_components=40, device=gpu, backend="torch").fit(X, y)
    assert model.backend_ == "torch, streamed"
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-3)
