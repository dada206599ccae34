"""What a stop promises: the objective, the coefficients, and the methods that take over when steps stall."""

import signal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from benchmarks.ours import estimator
from benchmarks.reference import Reference
from scipy import special

from tests.solvers.test_auto import assert_optimal
from torchlin import LogisticRegression
from torchlin.objective.penalties import Penalty
from torchlin.solvers import newton_cg, svrg_newton
from torchlin.solvers.interior_point import InteriorPoint
from torchlin.solvers.parts.duality_gap import duality_gap
from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.smoothing import Smoothed


def errors_in_standard_errors(model, design, y, weights, l2):
    """Of `coef_` and `intercept_`, from exact Newton steps. `design` has their columns, in that order."""
    design = np.column_stack([design, np.ones(len(y))]).astype(np.float64)
    found = np.column_stack([model.coef_, model.intercept_])
    w, ridge = found.copy(), np.tile(np.append(np.full(design.shape[1] - 1, l2), 0), len(found))
    for _ in range(4):
        scores = design @ w.T
        shares = special.expit(scores) if len(w) == 1 else special.softmax(scores, 1)
        residuals = shares - (y[:, None] == np.unique(y)[-len(w) :])
        blocks = [
            [(design.T * weights * p * ((j == k) - q)) @ design for k, q in enumerate(shares.T)]
            for j, p in enumerate(shares.T)
        ]
        covariance = np.linalg.pinv(np.block(blocks) + np.diag(ridge), rcond=1e-11, hermitian=True)
        gradient = ((residuals.T * weights) @ design).ravel() + ridge * w.ravel()
        w -= (covariance @ gradient).reshape(w.shape)
    return np.abs(found - w).ravel() / np.sqrt(covariance.diagonal())


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize(("rows", "classes", "weight"), [(300, 2, 1), (30_000, 2, 50), (20_000, 3, 1)])
def test_where_a_newton_step_is_cheap_the_coefficients_are_exact(rows, classes, weight, C):
    generator = np.random.default_rng(rows)
    X = pd.DataFrame({"x": generator.normal(size=rows), "shop": generator.choice(list("pqr"), rows)})
    y = (np.outer(X["x"], np.arange(classes)) + generator.gumbel(size=(rows, classes))).argmax(1)
    X.loc[:8, "shop"], y[:9] = "rare", np.arange(9) % classes
    weights = np.full(rows, weight)
    model = LogisticRegression(C=C, scale=None).fit(X, y, weights)
    design = pd.get_dummies(X, prefix_sep="=")[model.get_feature_names_out()].to_numpy(float)
    assert errors_in_standard_errors(model, design, y, weights, 1 / C).max() < 0.01


@pytest.mark.parametrize(("C", "limit"), [(1.0, 1), (np.inf, 0.01)])
@pytest.mark.parametrize("flags", [False, True])
def test_on_a_long_table_they_are_within_a_standard_error(C, limit, flags):
    generator = np.random.default_rng(flags)
    X = generator.standard_normal((1_500_000, 3), np.float32)
    X[:, 2] = X[:, 2] > 3.3 if flags else X[:, 2] + X[:, 1]
    y = generator.logistic(size=len(X)) < X @ [1, 0.5, -0.5] - 3
    model = LogisticRegression(C=C, scale=None).fit(X, y)
    assert errors_in_standard_errors(model, X, y, 1, 1 / C).max() < limit
    margins = (X @ model.coef_[0] + model.intercept_) * (2 * y - 1)
    objective = np.logaddexp(0, -margins).sum() + np.square(model.coef_).sum() / (2 * C)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize(("l2", "l1"), [(0.5, 0), (0.5, 2), (0, 2), (0, 0)])
def test_the_duality_gap_is_never_less_than_what_is_left(l2, l1):
    generator = torch.Generator().manual_seed(0)
    target, curvature = torch.randn((2, 20), generator=generator, dtype=torch.float64).abs()
    penalised = torch.arange(20) > 0
    best = (curvature * target - l1 * penalised).clamp(min=0) / (curvature + l2 * penalised)

    penalty = Penalty(l2, l1, penalised.double())
    problem = SimpleNamespace(intercept=0, penalty=penalty, strengths=(penalty.curvature, penalty.thresholds))

    def objective(w):
        return (curvature * (w - target) ** 2 / 2 + (l2 * w**2 / 2 + l1 * w.abs()) * penalised).sum()

    def gap(w):
        return duality_gap(problem, w, curvature * (w - target), 1e30 if l2 else 1.0)

    assert gap(best) == pytest.approx(0, abs=1e-12)
    for w in best + torch.rand((50, 20), generator=generator) * torch.logspace(-3, 0, 50)[:, None]:
        assert gap(w) >= objective(w) - objective(best) > 0


@pytest.fixture
def newton_alone(monkeypatch, general_method):
    monkeypatch.setattr(svrg_newton, "passes_worth", lambda problem: np.inf)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.usefixtures("newton_alone")
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "hinge"])
@pytest.mark.parametrize("fault", ["no curvature", "no step"])
def test_a_failed_solve_or_a_stalled_step_is_no_convergence(table, monkeypatch, loss, fault):
    if fault == "no curvature":
        monkeypatch.setattr(Hessian, "times", lambda self, v: -v)
    else:
        monkeypatch.setattr(newton_cg, "line_search", lambda _, start, *rest: (start, np.zeros(1)))
    assert not estimator(loss, 1.0, max_epochs=20).fit(*table(300)).converged_


@pytest.mark.usefixtures("newton_alone")
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_a_penalty_gives_a_proof(table, loss):
    assert "duality gap" in assert_optimal(*table(3000, 3), loss, 1.0).stop_reason_


@pytest.fixture
def interior_point(monkeypatch, general_method):
    monkeypatch.setattr(svrg_newton, "passes_worth", lambda problem: 0)


@pytest.mark.usefixtures("interior_point")
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize(
    ("classes", "C", "l1_ratio"), [(2, 1e4, 0), (3, 0.1, 0.5), (2, 0.02, 1), (3, np.inf, 0)]
)
def test_the_interior_point_method_reaches_the_optimum(table, loss, classes, C, l1_ratio):
    X, y = table(1500, classes)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    model = estimator(loss, C, l1_ratio=l1_ratio, backend="numba").fit(X, y, weights)
    lower, upper = (reference := Reference(X, y, "standard", weights)).bounds(loss, C, l1_ratio)
    assert model.converged_ and model.n_iter_ < 50
    assert lower * (1 - 1e-6) <= reference.objective(model, loss, C, l1_ratio) <= upper * (1 + 2e-4)
    assert (model.coef_ == 0).any() or not l1_ratio


def unscaled_twins():
    """Their difference tells the class, and is too small for float32's Hessian."""
    generator = np.random.default_rng(0)
    common, difference = generator.normal(size=(2, 30_000))
    return np.column_stack([common * 1e4, common * 1e4 + difference]), difference > generator.logistic(
        size=30_000
    )


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "hinge"])
@pytest.mark.parametrize("rows", ["in memory", "on disk"])
def test_what_float32_cannot_see_is_found_in_float64(loss, rows, tmp_path):
    options = {"memory_limit": 1, "cache_dir": tmp_path} if rows == "on disk" else {}
    X, y = unscaled_twins()
    model = estimator(loss, 1.0, scale=None, **options).fit(X, y)
    assert model.converged_ and Reference(X, y, None).gap(model, loss) < (1e-3 if loss == "hinge" else 1e-4)


@pytest.mark.usefixtures("general_method", "no_figures")
@pytest.mark.parametrize(
    ("loss", "kind", "method"), [("logistic", Smoothed, "widen"), ("hinge", InteriorPoint, "end_epoch")]
)
def test_a_fit_is_resumed_bit_for_bit_after_it_has_changed_method(monkeypatch, tmp_path, loss, kind, method):
    monkeypatch.setattr(svrg_newton, "passes_worth", lambda problem: 0 if loss == "hinge" else np.inf)
    (X, y), original = unscaled_twins(), getattr(kind, method)
    model = estimator(loss, 1.0, scale=None)
    wanted = model.fit(X, y).coef_
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kind, method, lambda self: original(self) or signal.raise_signal(signal.SIGINT))
        model.set_params(log_dir=tmp_path / "logs").fit(X, y)
    np.testing.assert_array_equal(model.fit(X, y, resume=tmp_path / "logs/version_0").coef_, wanted)


def test_stopping_early_is_not_converging_and_no_cause_for_a_warning():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, 80))
    y = X[:, 0] + generator.normal(size=400) > 0
    model = LogisticRegression(C=1e4, early_stopping=True, patience=1).fit(
        X[:120], y[:120], validation=(X[120:], y[120:])
    )
    assert (
        not model.converged_
        and model.objective_ > 2 * LogisticRegression(C=1e4).fit(X[:120], y[:120]).objective_
    )


def test_a_last_step_is_checked_where_a_few_rows_hold_much_of_the_weight():
    """A sample has too few of them to know the Hessian, and so where its step would land."""
    generator = np.random.default_rng(5)
    X = generator.standard_normal((420_000, 20), np.float32)
    y, weights = generator.random(len(X)) < special.expit(X[:, 0]), np.ones(len(X))
    weights[:100] = 1000
    model = LogisticRegression(scale=None, tol=1e-5).fit(X, y, weights)
    losses = np.logaddexp(0, np.where(y, -1, 1) * (X @ model.coef_[0] + model.intercept_))
    assert model.objective_ == pytest.approx(weights @ losses + np.square(model.coef_).sum() / 2, rel=1e-6)
