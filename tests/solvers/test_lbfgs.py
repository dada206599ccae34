"""The passes that L-BFGS makes. `test_specialised.py` has its optima."""

import numpy as np
import pandas as pd
import pytest
from benchmarks.ours import estimator
from benchmarks.reference import Reference

from tests.solvers.test_auto import assert_optimal
from tests.solvers.test_path import series
from tests.solvers.test_specialised import force
from tests.solvers.test_state import assert_resumable  # noqa: F401
from torchlin.kernels.cpu import NumbaBackend
from torchlin.solvers.lbfgs import LBFGS
from torchlin.solvers.parts import accuracy


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """The outputs of each gradient, in a fit that stops as one on a long table does."""
    force(monkeypatch, LBFGS)
    monkeypatch.setattr(accuracy, "LONG_TABLE", 0)
    outputs, gradient = [], NumbaBackend.gradient

    def counted(self, batch, w, *given, **options):
        outputs.append(w.shape[1])
        return gradient(self, batch, w, *given, **options)

    monkeypatch.setattr(NumbaBackend, "gradient", counted)
    return outputs


def two_rare_classes_among_noise():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(1200, 12)), generator.integers(2, 16, 1200)
    y[X[:, 0] + X[:, 1] > 2.5], y[X[:, 2] - X[:, 3] > 2.5] = 0, 1
    return X, y


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_settled_outputs_sit_out_the_later_passes(passes, l1_ratio):
    model = assert_optimal(*two_rare_classes_among_noise(), "squared_hinge", 3.0, l1_ratio=l1_ratio)
    assert model.solver_ == "lbfgs"
    assert np.mean(passes) < 16 * 0.7


def test_a_fit_with_outputs_that_sit_out_is_resumed(assert_resumable):  # noqa: F811
    model = estimator("squared_hinge", 3.0)
    assert assert_resumable(lambda: model.fit(*two_rare_classes_among_noise())) == "lbfgs"


@pytest.mark.parametrize("seed", range(2))
def test_columns_that_follow_each_other_take_few_passes(passes, seed):
    generator, count = np.random.default_rng(seed), 6000
    codes = (600 ** generator.random((count, 6))).astype(int)
    codes[:, 1::2] = np.where(generator.random((count, 3)) < 0.7, codes[:, ::2] % 50, codes[:, 1::2] % 500)
    y = np.digitize(np.sin(codes).sum(1) + generator.logistic(size=count), [0, 2])
    assert_optimal(pd.DataFrame(codes).add_prefix("c").astype("category"), y, "squared_hinge", 0.3)
    assert len(passes) <= 14


@pytest.mark.parametrize("seed", range(6))
def test_the_intercept_need_not_be_proved(passes, seed):
    """Short rows under a strong penalty, where little but the intercepts matters."""
    generator = np.random.default_rng(seed)
    X = generator.normal(1, 1, (1000, 140)) / 16
    y = (X[:, :3] * 16 + generator.gumbel(size=(1000, 3)) + [0, 1, 3 * generator.random()]).argmax(1)
    assert_optimal(X, y, "logistic", 0.03, scale=None)
    assert len(passes) <= 4


@pytest.mark.parametrize("seed", [3, 21])
def test_outliers_hide_nothing_on_a_path_from_a_strong_penalty(seed):
    generator, values = np.random.default_rng(seed), [1e-5, 1e-2, 1e2, 1e6]
    X = generator.normal(size=(6000, 10))
    y = X[:, 0] * generator.choice([0.03, 0.06, 0.1, 0.3]) + X[:, 1] + generator.logistic(size=len(X)) > 0
    X[np.flatnonzero(y)[:2], 0] = 10.0 ** generator.integers(3, 7)
    reference, fits = Reference(X, y), series(estimator("logistic", 1.0), X, y, None, values)
    for C, fit in zip(values, fits, strict=True):
        assert fit.converged and reference.gap(fit.estimator(), "logistic", C) < 1e-4


def skewed_numbers(seed):
    """They follow each other, and a third are log-normal."""
    generator, count = np.random.default_rng(seed), 1500
    X = generator.normal(size=(count, 12)) + generator.normal(size=(count, 1)) * generator.uniform(0, 2, 12)
    y = (X @ generator.normal(size=(12, 5)) / 2 + generator.gumbel(size=(count, 5))).argmax(1)
    X[:, ::3] = np.exp(X[:, ::3])
    return X, y


@pytest.mark.parametrize("seed", [0, 4])
def test_long_tails_do_not_end_a_lasso_that_is_still_gaining(seed):
    """These seeds need over ten epochs, after which L-BFGS may hand over."""
    X, y = skewed_numbers(seed)
    X[:, ::3] **= 2
    assert assert_optimal(X, y, "logistic", 10.0, l1_ratio=1).solver_ == "lbfgs"


@pytest.mark.parametrize("seed", range(2))
def test_a_looser_tol_takes_no_more_passes(passes, monkeypatch, seed):
    monkeypatch.setattr(accuracy, "LONG_TABLE", 10_000)
    estimator("logistic", 1.0).fit(*skewed_numbers(seed))
    by_default = len(passes)
    estimator("logistic", 1.0, tol=0.01).fit(*skewed_numbers(seed))
    assert 0 < len(passes) - by_default <= by_default
