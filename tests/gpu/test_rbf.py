"""RBF SVMs on a GPU."""

from functools import partial

import numpy as np
import pytest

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


def test_an_rbf_svm_is_streamed_too(gpu, table, monkeypatch):
    X, y = table(2000)
    expected = RBFSVM(n_components=40).fit(X, y)
    first = devices.first_that_fits
    monkeypatch.setattr("torchlin.fitting.steps.first_that_fits", lambda all, *rest: first(all[1:], *rest))
    model = RBFSVM(n_components=40, device=gpu, backend="torch").fit(X, y)
    assert model.backend_ == "torch, streamed"
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-3)
