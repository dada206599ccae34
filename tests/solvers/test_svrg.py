"""The passes' shortcuts: one compiled loop for a step, and rare levels left out of the batches."""

import numpy as np
import pandas as pd
import pytest
from benchmarks.ours import estimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from tests.solvers.test_path import series
from tests.solvers.test_state import assert_resumable  # noqa: F401
from torchlin.runtime.distributed import ProcessGroup
from torchlin.solvers.parts import momentum

pytestmark = pytest.mark.usefixtures("general_method")


class WithIdleRank(ProcessGroup):
    """The second rank adds nothing to any sum."""

    size = 2

    def __init__(self):
        self.sent = []

    def all_reduce(self, tensor):
        self.sent.append(tensor.numel())
        return tensor


@pytest.fixture
def ranks(monkeypatch):
    monkeypatch.setattr("torchlin.fitting.problem.current_group", lambda: group)
    monkeypatch.setattr("torchlin.solvers.svrg_newton._SAMPLE_ROWS", 2000)
    return (group := WithIdleRank())


def visits(classes, columns=2, power=1.2):
    rng = np.random.default_rng(0)
    codes = rng.zipf(power, (9000, columns)) % 5000
    scores = rng.normal(size=(5000, classes))[codes].sum(1) + rng.gumbel(size=(9000, classes))
    return pd.DataFrame({f"c{n}": pd.Categorical(codes[:, n]) for n in range(columns)}), scores.argmax(1)


@pytest.mark.parametrize(("classes", "class_weight"), [(2, {0: 1, 1: 3}), (3, None)])
def test_ranks_leave_rare_levels_out_of_their_steps(ranks, classes, class_weight):
    X, y = visits(classes)
    model = estimator("logistic", 0.05, class_weight=class_weight, tol=1e-6).fit(X, y)
    one_hot = OneHotEncoder().fit_transform(X)
    wanted = LogisticRegression(class_weight=class_weight, tol=1e-9, solver="newton-cg")
    wanted.fit(one_hot, y, sample_weight=np.full(len(y), 0.05))
    np.testing.assert_allclose(model.predict_proba(X), wanted.predict_proba(one_hot), atol=3e-3)
    assert model.solver_ == "svrg" and max(ranks.sent) < one_hot.shape[1] / 3


@pytest.mark.parametrize("classes", [2, 3])
def test_ranks_follow_a_path_in_one_pass_a_point(ranks, classes):
    model = estimator("logistic", 1.0, backend="numba")
    fits = series(model, *visits(classes), values=[0.002, 0.005, 0.012, 0.03])
    assert [(fit.solver, fit.estimator().n_iter_) for fit in fits[2:]] == [("svrg", 1)] * 2


def test_many_rare_levels_in_each_row_stay_in_the_steps(ranks):
    X, y = visits(2, columns=40, power=1.01)
    model = estimator("logistic", 0.1).fit(X, y)
    assert model.converged_ and max(ranks.sent) > model.coef_.size


def test_ranks_resume_without_rare_levels(ranks, assert_resumable):  # noqa: F811
    assert assert_resumable(lambda: estimator("squared_hinge", 0.01).fit(*visits(2))).startswith("svrg")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("loss", "classes", "l1_ratio"), [("logistic", 2, 0.5), ("squared_hinge", 3, 0)])
def test_the_compiled_step_is_that_of_array_operations(monkeypatch, loss, classes, l1_ratio):
    monkeypatch.setattr("torchlin.solvers.svrg_newton._SAMPLE_ROWS", 2000)
    models = []
    for few_cells in (0, np.inf):
        monkeypatch.setattr(momentum, "FEW_CELLS", few_cells)
        model = estimator(loss, 0.1, l1_ratio=l1_ratio, max_epochs=2, backend="numba")
        models.append(model.fit(*visits(classes)))
        assert model.solver_ == "svrg"
    np.testing.assert_allclose(*(model.coef_ for model in models), atol=1e-4)
