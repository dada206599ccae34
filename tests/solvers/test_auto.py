"""The default solver against independent tight solves. `scripts/benchmark.py sweep` runs the whole grid."""

import gc
import weakref

import numpy as np
import pytest
import torch
from benchmarks.datasets import AWKWARD, REAL
from benchmarks.ours import estimator
from benchmarks.reference import Reference
from benchmarks.verdicts import TOLERANCES as GAPS
from combinations import each_pair, each_value
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from torchlin import LinearSVM, LogisticRegression, columns
from torchlin.datasets.synthetic import clicks
from torchlin.solvers.auto import AutoSolver

METHODS = ["default", "general"]


@pytest.fixture(params=METHODS)
def either_method(request, monkeypatch):
    if request.param == "general":
        monkeypatch.setattr("torchlin.solvers.auto.SPECIALISED", ())


def assert_optimal(X, y, loss, C, weights=None, **options):
    model = estimator(loss, C, **options).fit(X, y, weights)
    reference = Reference(X, y, model.scale, weights)
    objective = reference.objective(model, loss, C, model.l1_ratio)
    assert model.converged_
    assert -1e-6 <= objective / reference.optimum(loss, C, model.l1_ratio) - 1 <= (model.tol or GAPS[loss])
    assert model.objective_ == pytest.approx(objective, rel=2e-5)
    return model


@pytest.mark.usefixtures("either_method")
@each_pair(
    {
        "name": AWKWARD,
        "loss": GAPS,
        "scale, C": [("standard", 0.01), (None, 100.0)],
        "either_method": METHODS,
    },
    indirect=["either_method"],
)
def test_awkward_inputs(name, loss, scale, C):
    assert_optimal(*AWKWARD[name](), loss, C, scale=scale)


@pytest.mark.parametrize(
    ("name", "loss", "scale", "C"),
    [
        ("saheart", "hinge", None, 100.0),
        ("titanic", "logistic", "standard", 1.0),
        ("adult", "hinge", "standard", 1.0),
        ("adult", "logistic", None, 100.0),
        ("a9a", "squared_hinge", None, 1.0),
        ("credit", "logistic", None, 0.01),
        ("covertype-binary", "logistic", "standard", 0.01),
    ],
)
@pytest.mark.usefixtures("data_dir")
def test_real_data(name, loss, scale, C):
    assert_optimal(*REAL[name](), loss, C, scale=scale)


@pytest.mark.parametrize(
    ("name", "loss", "scale", "C"),
    [
        ("criteo", "squared_hinge", "standard", 100.0),
        ("criteo", "hinge", None, 0.01),
        ("faces", "hinge", None, 0.01),
    ],
)
@pytest.mark.usefixtures("data_dir")
@pytest.mark.slow
def test_a_third_of_real_data_that_is_nearly_separable(name, loss, scale, C):
    X, y = REAL[name]()
    assert_optimal(X[::3], y[::3], loss, C, scale=scale)


@each_value({"loss": GAPS, "backend, classes": [("numba", 3), ("torch", 2)]})
def test_mini_batch_passes_on_sorted_weighted_rows(table, loss, backend, classes):
    X, y = table(120_000, classes)
    X, y = X.iloc[np.argsort(y)], np.sort(y)
    assert_optimal(X, y, loss, 1.0, 0.5 + (X["a"].to_numpy() > 0), backend=backend)


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("seed", range(12))
def test_random_problems(table, seed):
    generator = np.random.default_rng(seed)
    X, y = table(int(10 ** generator.uniform(1.5, 4.2)), generator.choice([2, 2, 3, 5]), seed)
    if seed % 4 == 0:
        X = sparse.random_array((len(y), 300), density=0.03, rng=seed) * 10 ** generator.uniform(-1, 2)
    assert_optimal(
        X,
        y,
        list(GAPS)[seed % 3],
        10 ** generator.uniform(-2, 2),
        generator.lognormal(size=len(y)) if seed % 2 else None,
        l1_ratio=generator.choice([0, 0.5, 1]),
        scale=["standard", None][generator.integers(2)],
    )


@pytest.mark.usefixtures("either_method")
@each_value({"seed": range(8), "either_method": METHODS}, indirect=["either_method"])
def test_rows_that_cease_to_dual_hide_nothing(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(80 + 10 * seed, 400)) + generator.normal(size=(80 + 10 * seed, 1))
    assert_optimal(X, X[:, :5].sum(1) > 0, "squared_hinge", 100.0, scale=None, backend="numba")


def test_l1_gives_exact_zeros():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(20_000, 30))
    y = X[:, 0] - X[:, 1] > generator.logistic(size=len(X))
    model = assert_optimal(X, y, "logistic", 0.002, l1_ratio=1.0)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1]


@pytest.mark.usefixtures("either_method")
@each_pair(
    {"clip_norm": [1e-6, 1e-2, None], "loss": GAPS, "either_method": METHODS}, indirect=["either_method"]
)
def test_clipping_does_not_move_the_optimum(table, loss, clip_norm):
    assert_optimal(*table(20_000), loss, 0.001, clip_norm=clip_norm)


@pytest.mark.parametrize("batch_size", [1, 5000, 10**9])
def test_batch_size_does_not_move_the_optimum(table, batch_size):
    assert_optimal(*table(20_000), "logistic", 1.0, batch_size=batch_size)
    assert_optimal(*table(20), "hinge", 1.0, batch_size=batch_size)


def test_a_tighter_tolerance_is_met(table):
    assert_optimal(*table(20_000), "logistic", 1.0, tol=1e-6)
    assert_optimal(*table(20_000), "hinge", 1.0, tol=2e-5)


@pytest.mark.slow
def test_many_rare_levels_need_few_passes():
    rows = clicks(200_000)
    X, y = rows.drop_columns("click"), rows["click"]
    model = LogisticRegression(C=0.1).fit(X, y)
    # At the optimum the gradient vanishes, and |gradient|^2 * C / 2 bounds what is left to gain.
    tight = LogisticRegression(C=0.1, tol=1e-7).fit(X, y)
    module, batch = tight.module_.double(), tight.encoder_.encode(X, y).to("cpu", torch.float64)
    losses = torch.nn.functional.softplus(module(batch)[:, 0] * (1 - 2 * batch.targets))
    objective = losses.sum() + (module.weight.square().sum() + module.table.weight.square().sum()) / 0.2
    objective.backward()
    bound = objective.item() - 0.05 * sum(weight.grad.square().sum().item() for weight in module.parameters())
    assert 0 <= model.objective_ / bound - 1 <= 1e-4
    assert model.n_iter_ <= 6


def test_levels_outside_a_given_vocabulary_stay_out():
    generator = np.random.default_rng(0)
    levels = generator.integers(900, size=5000)
    y = generator.logistic(size=5000) < np.sin(levels) + 2 * (levels >= 600)
    model = LogisticRegression(columns=[columns.Categorical(0, range(600))]).fit(levels[:, None], y)
    one_hot = sparse.eye_array(900).tocsr()[levels][:, :600]
    assert model.objective_ == pytest.approx(Reference(one_hot, y).optimum("logistic"), rel=1e-4)


def test_running_out_of_epochs_warns(table):
    with pytest.warns(ConvergenceWarning, match="reached max_epochs=1"):
        model = LinearSVM(loss="hinge", max_epochs=1).fit(*table(300))
    assert not model.converged_ and np.isfinite(model.coef_).all()


def test_an_unreachable_tolerance_says_so(table):
    with pytest.warns(ConvergenceWarning, match="rounding errors"):
        model = LogisticRegression(tol=0).fit(*table(20_000))
    assert model.n_iter_ < 50


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@each_pair({"backend": ["numba", "torch"], "C": [1e-300, 1e12, np.inf], "loss": GAPS})
def test_extreme_penalties_give_finite_models(loss, C, backend):
    X, y = AWKWARD["separable"]()
    model = estimator(loss, C, backend=backend, max_epochs=200).fit(X, y)
    assert model.score(X, y) == (1 if C > 1 else max(y.mean(), 1 - y.mean()))


@pytest.mark.parametrize("classes", [3, 2])
def test_the_rows_are_freed_when_fit_returns(table, monkeypatch, classes):
    held, begin = [], AutoSolver.begin_epoch
    monkeypatch.setattr(
        AutoSolver, "begin_epoch", lambda self: held.append(weakref.ref(self.problem.data)) or begin(self)
    )
    gc.disable()
    try:
        LogisticRegression().fit(*table(20_000, classes))
        assert held[0]() is None
    finally:
        gc.enable()


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("effect", np.linspace(0.02, 0.12, 6))
def test_an_outlier_that_hides_only_a_few_times_tol(effect):
    generator = np.random.default_rng(0)
    X = np.tile(generator.normal(size=(100, 2)), (2, 1))
    y = np.tile(X[:100, 1] + generator.logistic(size=100) > 0, 2)
    X[100:, 0] *= -1  # So the first column tells nothing but the effect.
    X[:, 0] += effect * y
    optimum = Reference(X, y, None).optimum("logistic", 1.0)
    model = LogisticRegression(scale=None).fit(np.vstack([X, [1e6, 0]]), [*y, True])
    assert model.converged_
    assert model.objective_ == pytest.approx(optimum, rel=1e-4)


@each_pair(
    {
        "loss": GAPS,
        "rows, outliers, size, scale, C": [
            (200, [5], 1e5, None, 1.0),
            (200, [5], 1e9, "sparse", 1.0),
            (30_000, [5], 1e6, None, 1.0),
            (30_000, [5], 1e6, "standard", 100.0),
            (30_000, slice(0, 300), 999_999, "sparse", 1.0),
            (20_000, slice(0, 50), 2e7, None, 1.0),
            (120_000, [7, 70, 700], 3e5, "sparse", 1.0),
            (120_000, [7], 1e6, "standard", 100.0),
            (110_000, slice(0, 50), 1e6, None, 1.0),
        ],
        "either_method": METHODS,
    },
    indirect=["either_method"],
)
@pytest.mark.usefixtures("either_method")
def test_an_outlier_on_the_right_side_hides_nothing(loss, rows, outliers, size, scale, C):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, 4))
    y = X[:, 0] + generator.normal(size=rows) > 0
    X[outliers, 0], y[outliers] = size, True
    # Any good fit scores the outliers at no loss, so the optimum is that of the other rows.
    others = np.delete(np.arange(rows), outliers)
    unit = X.std(0) if scale == "standard" else 1
    optimum = Reference(X[others] / unit, y[others], None).optimum(loss, C)
    model = estimator(loss, C, scale=scale if scale == "standard" else None)
    model.fit(sparse.csr_array(X) if scale == "sparse" else X, y)
    assert model.objective_ == pytest.approx(optimum, rel=GAPS[loss])


def test_an_outlier_does_not_slow_newton_steps_under_l1(general_method):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(60, 8))
    y = X[:, 0] + X[:, 1] + generator.logistic(size=60) / 3 > 0
    model = LogisticRegression(C=300, l1_ratio=1, scale=None, max_epochs=60)
    model.fit(np.vstack([X, 1e7 * np.eye(8)[0]]), [*y, True])
    assert model.objective_ == pytest.approx(Reference(X, y, None).optimum("logistic", 300, 1), rel=1e-4)
