"""Fits under signs, orders and offsets, against SciPy's solvers on a design matrix that is built here."""

import numpy as np
import pandas as pd
import pytest
from benchmarks.ours import estimator
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning

import torchlin
from tests.solvers.test_state import assert_resumable  # noqa: F401
from torchlin import LogisticRegression
from torchlin.columns import Bucketized, Categorical, Hashed, Identity, Numeric, Offset
from torchlin.objective.constraints import Chain, Constraints
from torchlin.solvers.constrained.quadratic_program import QuadraticProgram

EDGES = [-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 9]  # The last bucket is empty.
COLUMNS = [
    Numeric("a", sign=1),
    Numeric("b", sign=-1),
    Offset("known"),
    Bucketized("up", EDGES, monotone="increasing", special=[-999]),
    Bucketized("down", EDGES, monotone="decreasing"),
    Categorical("shop", vocabulary=list("pqrs")),
]
OFFSET, UP, DOWN = 2, slice(4, 13), slice(13, 22)


def rows(count, seed=0):
    """Correlated columns. The effect of `a` has the wrong sign, and those of the buckets are wavy."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        generator.normal(size=(count, 5)) * 0.8 + generator.normal(size=(count, 1)) * 0.6,
        columns=["a", "b", "known", "up", "down"],
    )
    shop, odd = generator.integers(4, size=count), generator.random(count) < 0.1
    scores = X.known - 0.5 * X.a - X.b + np.where(odd, 2, X.up + np.sin(4 * X.up)) - X.down**2 / 2 + shop / 4
    X = X.assign(up=X.up.mask(odd, -999), shop=np.array(list("pqrs"))[shop])
    return X, (scores > generator.logistic(size=count)).to_numpy(int)


def design(X):
    up = np.where(X.up == -999, 0, 1 + np.digitize(X.up, EDGES))
    hot = [np.eye(10)[up], np.eye(9)[np.digitize(X.down, EDGES)], X.shop.to_numpy()[:, None] == list("pqrs")]
    return np.column_stack([X.a, X.b, X.known, *hot, np.ones(len(X))]).astype(float)


def objective_and_gradient(matrix, y, weights, loss, C, l1_ratio, w, width=1e-12):
    """Without the L1 term. The hinge's corner is rounded over `width`."""
    margins = (signs := 2 * y - 1) * (matrix @ w)
    short, slope = np.maximum(1 - margins, 0), np.clip((1 - margins) / width, 0, 1)
    values, duals = {
        "logistic": (np.logaddexp(0, -margins), special.expit(-margins)),
        "squared_hinge": (short**2, 2 * short),
        "hinge": (slope * (short - slope * width / 2), slope),
    }[loss]
    ridge = np.where(np.isin(np.arange(len(w)), [OFFSET, len(w) - 1]), 0, (1 - l1_ratio) / C) * w
    return weights @ values + ridge @ w / 2, ridge - (weights * duals * signs) @ matrix


def objective(matrix, y, weights, loss, C, l1_ratio, w):
    lasso = l1_ratio / C * np.abs(np.delete(w, [OFFSET, -1])).sum()
    return objective_and_gradient(matrix, y, weights, loss, C, l1_ratio, w)[0] + lasso


def reference(matrix, y, weights, loss, C, l1_ratio):
    """By SLSQP, with each weight as the difference of two that are not negative."""
    size, eye = matrix.shape[1], np.eye(matrix.shape[1])
    split, lasso = np.hstack([eye, -eye]), np.tile(np.delete(eye, [OFFSET, -1], 0).sum(0), 2) * l1_ratio / C
    ordered = np.vstack([eye[0], -eye[1], np.diff(eye[UP], axis=0), -np.diff(eye[DOWN], axis=0)])
    constraints = [
        optimize.LinearConstraint(ordered @ split, 0),
        optimize.LinearConstraint(split[OFFSET], 1, 1),
    ]

    def scaled(parts, width):
        value, gradient = objective_and_gradient(matrix, y, weights, loss, C, l1_ratio, split @ parts, width)
        return (value + lasso @ parts) * 10 / len(y), (gradient @ split + lasso) * 10 / len(y)

    parts, options = np.zeros(2 * size), {"ftol": 1e-13, "maxiter": 1000}
    for width in (0.1, 1e-3) if loss == "hinge" else (1,):
        parts = optimize.minimize(
            scaled, parts, (width,), "SLSQP", True, bounds=[(0, None)] * 2 * size, constraints=constraints,
            options=options,
        ).x  # fmt: skip
    return split @ parts


def assert_optimal(model, X, y, loss="logistic", weights=None):
    w, weights = np.append(model.coef_, model.intercept_), np.ones(len(y)) if weights is None else weights
    assert w[0] >= 0 >= w[1] and w[OFFSET] == 1
    assert (np.diff(w[UP]) >= 0).all() and (np.diff(w[DOWN]) <= 0).all()
    problem = design(X), y, weights, loss, model.C, model.l1_ratio
    best, tol = reference(*problem), 1e-3 if loss == "hinge" else 1e-4
    assert model.converged_ and model.objective_ == pytest.approx(objective(*problem, w), rel=1e-5)
    assert objective(*problem, w) == pytest.approx(objective(*problem, best), rel=tol)
    return w, best


@pytest.mark.parametrize(
    ("loss", "l1_ratio"),
    [
        ("logistic", 0),
        ("logistic", 1),
        ("squared_hinge", 0),
        ("squared_hinge", 0.5),
        ("hinge", 0),
        ("hinge", 1),
    ],
)
def test_every_loss_and_penalty_reaches_the_constrained_optimum(loss, l1_ratio):
    (X, y), weights = rows(400), np.random.default_rng(1).integers(1, 4, 400)
    model = estimator(loss, 0.3, l1_ratio=l1_ratio, columns=COLUMNS, scale=None).fit(X, y, weights)
    w, best = assert_optimal(model, X, y, loss, weights)
    if l1_ratio == 0 and loss != "hinge":
        np.testing.assert_allclose(w, best, atol=2e-3)
        assert w[0] == 0 and ((np.diff(w[UP]) == 0) == (np.diff(best[UP]) < 1e-6)).all()
    if l1_ratio == 1 and loss != "hinge":
        assert (w == 0).any()


@pytest.mark.parametrize(("C", "options"), [(np.inf, {}), (1, {"memory_limit": 20_000})], ids=str)
def test_in_float32_with_no_penalty_and_on_disk(C, options):
    X, y = rows(9000, seed=2)
    assert_optimal(LogisticRegression(C=C, columns=COLUMNS, scale=None, **options).fit(X, y), X, y)


def test_chains_that_do_not_fit_in_the_block(monkeypatch):
    monkeypatch.setattr("torchlin.solvers.constrained.faces._MOST_BUCKETS", 0)
    monkeypatch.setattr("torchlin.solvers.parts.sketch.block_size", lambda *given: 10)
    X, y = rows(2000, seed=3)
    assert_optimal(LogisticRegression(columns=COLUMNS, scale=None).fit(X, y), X, y)


def test_rare_levels_under_l1_meet_the_optimality_conditions():
    (X, y), users = rows(2000, seed=4), np.random.default_rng(0).integers(400, size=2000)
    columns = [*COLUMNS, Identity("user", 400)]
    model = LogisticRegression(l1_ratio=1, columns=columns, tol=1e-6).fit(X.assign(user=users), y)
    margins, w = model.decision_function(X.assign(user=users)) * (2 * y - 1), model.coef_[0, 26:426]
    residuals = np.bincount(users, special.expit(-margins) * (2 * y - 1))
    assert 10 < np.count_nonzero(w) < 390 and np.abs(residuals).max() < 1.01
    np.testing.assert_allclose(residuals[w != 0], np.sign(w[w != 0]), atol=0.01)


@pytest.mark.triton
def test_on_a_gpu(gpu):
    X, y = rows(300)
    assert_optimal(LogisticRegression(columns=COLUMNS, scale=None, device="cuda").fit(X, y), X, y)


def test_a_search_reaches_each_optimum():
    (X, y), grid = rows(600), {"C": [0.01, 1, 100]}
    model, folds = LogisticRegression(columns=COLUMNS), [(np.arange(400), np.arange(400, 600))]
    search = torchlin.SearchCV(model, grid, cv=folds, scoring="neg_log_loss").fit(X, y)
    for C, score in zip(grid["C"], search.cv_results_["mean_test_score"], strict=True):
        chances = model.set_params(C=C).fit(X[:400], y[:400]).predict_proba(X[400:])
        assert score == pytest.approx(np.log(chances[np.arange(200), y[400:]]).mean(), abs=2e-3)


@pytest.mark.parametrize("flipped", [False, True])
def test_auto_takes_the_direction_that_fits_given_the_other_columns(flipped):
    """Alone, `b` goes the other way, since it follows `a`."""
    generator = np.random.default_rng(0)
    a = generator.normal(size=2000)
    X = pd.DataFrame({"a": a, "b": a + generator.normal(size=2000) / 2})
    y = (3 * X.a - X.b > generator.logistic(size=2000)) != flipped
    up, down, auto = (
        LogisticRegression(columns=["a", Bucketized("b", bins=8, monotone=way)]).fit(X, y)
        for way in ("increasing", "decreasing", "auto")
    )
    assert (up.objective_ < down.objective_) == flipped
    np.testing.assert_allclose(auto.coef_, (up if flipped else down).coef_, atol=2e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"max_epochs": 1}, {"early_stopping": True, "patience": 1}], ids=str)
def test_a_fit_that_is_cut_short_keeps_the_constraints(options):
    w = estimator("hinge", 1, l1_ratio=0.5, columns=COLUMNS, **options).fit(*rows(400)).coef_[0]
    assert w[0] >= 0 >= w[1] and w[OFFSET] == 1 and min(np.diff(w[UP])) >= 0 >= max(np.diff(w[DOWN]))


def test_an_empty_bucket_keeps_its_place_beside_a_sparse_hash():
    X, y = rows(300)
    model = LogisticRegression(columns=[COLUMNS[3], Hashed("shop", 2**17)]).fit(X, y)
    assert model.coef_[0, 9] == model.coef_[0, 8] > 0


def test_only_separation_that_the_order_allows_leaves_no_optimum():
    """Positives are so rare that no negative row is in doubt. The second bucket has none."""
    X, y = pd.DataFrame({"x": np.arange(3).repeat(1000)}), np.zeros(3000, int)
    y[[0, 1, 2000, 2001, 2002]] = 1
    model = LogisticRegression(C=np.inf, columns=[Bucketized("x", [1, 2], monotone="increasing")])
    chances = model.fit(X, y).predict_proba(X[::1000])[:, 1]
    np.testing.assert_allclose(chances, [0.001, 0.001, 0.003], rtol=0.01)
    y[:2] = 0
    with pytest.warns(ConvergenceWarning, match="'x' separate"):
        model.fit(X, y)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_it_resumes_exactly(assert_resumable, loss):  # noqa: F811
    model = estimator(loss, 0.1, columns=COLUMNS)
    assert assert_resumable(lambda: model.fit(*rows(150))) == "projected-newton"


@pytest.mark.parametrize("seed", range(20))
def test_the_quadratic_program_on_nearly_singular_matrices(seed):
    """In the steps between neighbours, it is least squares with bounds."""
    generator = np.random.default_rng(seed)
    root = generator.normal(size=(14, 12)) / 20 + generator.normal(size=(14, 3)) @ generator.normal(
        size=(3, 12)
    )
    wanted, centre = generator.normal(size=14), generator.normal(size=12)
    constraints = Constraints.of({0: (0, np.inf), 1: (-np.inf, 0)}, [Chain(2, 7, 1), Chain(7, 12, -1)])
    x = QuadraticProgram(root.T @ root, root.T @ (root @ centre - wanted), centre, constraints).minimum()
    sums = np.diag([1.0, -1] + [0] * 10)
    sums[2:7, 2:7], sums[7:, 7:] = np.tri(5), -np.tri(5)
    lower = np.where(np.isin(np.arange(12), [2, 7]), -np.inf, 0)
    steps = optimize.lsq_linear(root @ sums, wanted, (lower, np.inf), "bvls").x
    np.testing.assert_allclose(x, sums @ steps, atol=1e-6)
