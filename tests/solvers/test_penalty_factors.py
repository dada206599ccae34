"""`penalty=` on columns, against glum and against the conditions for an optimum."""

import numpy as np
import pandas as pd
import pytest
from benchmarks.ours import estimator
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning

from tests.solvers.test_path import series
from tests.solvers.test_specialised import force
from torchlin import LogisticRegression, columns
from torchlin.errors import InputError
from torchlin.solvers.dual_cd import OneVsRestDescent, SoftmaxDescent
from torchlin.solvers.parts.costs import Costs


def drawn(seed, rows, levels=8, classes=2, free=True):
    """A table, its labels, and each column's factor. Two of its columns are collinear."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(rows, 3)), columns=list("abc"))
    X["twice"] = 2 * X["a"]
    shop, user = generator.integers(0, 4, rows), generator.integers(0, levels, rows)
    scores = X["a"] - X["b"] + np.sin(shop) + np.cos(user)
    y = (np.outer(scores, np.arange(classes)) + 2 * generator.gumbel(size=(rows, classes))).argmax(1)
    factors = dict(zip([*X, "shop", "user"], 10 ** generator.uniform(-1, 2, 6), strict=True))
    if free:
        factors |= dict.fromkeys([["a", "shop"], ["b"], ["shop"]][seed % 3], 0.0)
    return X.assign(shop=shop.astype(str), user=user.astype(str)), y, factors


def described(factors):
    kinds = {"shop": columns.Categorical, "user": columns.Categorical}
    return [kinds.get(name, columns.Numeric)(name, penalty=factor) for name, factor in factors.items()]


def design(model, X, factors):
    """The one-hot matrix, and the factor of each of its columns."""
    names = model.get_feature_names_out()
    matrix = pd.get_dummies(X, prefix_sep="=", dtype=float)[names].to_numpy(float)
    return matrix, np.array([factors[name.split("=")[0]] for name in names])


def objective(matrix, y, factors, coef, intercept, loss, C, l1_ratio):
    scores, own_class = matrix @ coef.T + intercept, y[:, None] == np.unique(y)[-len(coef) :]
    margins = np.where(own_class, scores, -scores)
    if loss != "logistic":
        losses = np.maximum(1 - margins, 0) ** (2 if loss == "squared_hinge" else 1)
    else:
        losses = np.logaddexp(0, -margins) if len(coef) == 1 else -special.log_softmax(scores, 1)[own_class]
    return losses.sum() + (factors * ((1 - l1_ratio) * coef**2 / 2 + l1_ratio * abs(coef))).sum() / C


def assert_equals_glum(model, X, y, factors):
    glum = pytest.importorskip("glum")
    matrix, each = design(model, X, factors)
    peer = glum.GeneralizedLinearRegressor(
        family="binomial", alpha=1 / (model.C * len(y)), l1_ratio=model.l1_ratio, P1=each, P2=each + 1e-9,
        gradient_tol=1e-7, max_iter=500,
    ).fit(sparse.csc_matrix(matrix), y)  # fmt: skip
    terms = ("logistic", model.C, model.l1_ratio)
    found = objective(matrix, y, each, model.coef_, model.intercept_, *terms)
    assert model.converged_ and model.objective_ == pytest.approx(found, rel=2e-5)
    assert found == pytest.approx(
        objective(matrix, y, each, peer.coef_[None], peer.intercept_, *terms), rel=1e-4
    )


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(("rows", "levels"), [(300, 8), (4000, 700), (12_000, 8)])
def test_the_optimum_is_that_of_glum(rows, levels, free, l1_ratio):
    X, y, factors = drawn(rows + int(2 * l1_ratio), rows, levels, free=free)
    model = LogisticRegression(C=0.3, l1_ratio=l1_ratio, scale=None, columns=described(factors))
    assert_equals_glum(model.fit(X, y), X, y, factors)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("free", [False, True])
def test_and_so_is_each_on_a_path(free, l1_ratio):
    X, y, factors = drawn(l1_ratio, 1000, free=free)
    model = LogisticRegression(l1_ratio=l1_ratio, scale=None, columns=described(factors))
    for fit in series(model, X, y, values=[0.01, 0.1, 10.0]):
        assert_equals_glum(fit.estimator(), X, y, factors)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("loss", "classes"), [("logistic", 3), ("squared_hinge", 2), ("squared_hinge", 3)])
def test_no_other_weights_do_better(loss, classes, seed):
    X, y, factors = drawn(seed, 200, classes=classes)
    model = estimator(loss, 1.0, scale=None, columns=described(factors)).fit(X, y)
    (matrix, each), w = design(model, X, factors), np.column_stack([model.coef_, model.intercept_])

    def value(flat):
        flat = flat.reshape(w.shape)
        return objective(matrix, y, each, flat[:, :-1], flat[:, -1], loss, 1.0, 0)

    assert model.converged_ and value(w) < optimize.minimize(value, w.ravel()).fun * (1 + 1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["newton-cg", "interior-point"])
def test_the_hinge_under_l1_equals_a_linear_program(monkeypatch, method, seed):
    monkeypatch.setattr(
        "torchlin.solvers.svrg_newton.passes_worth", lambda _: 0 if "point" in method else np.inf
    )
    X, y, factors = drawn(seed, 300)
    model = estimator("hinge", 1.0, l1_ratio=1, scale=None, columns=described(factors)).fit(X, y)
    matrix, each = design(model, X, factors)
    signed, costs = np.column_stack([matrix, np.ones(len(y))]) * (2 * y - 1)[:, None], np.append(each, 0)
    best = optimize.linprog(
        np.r_[costs, costs, np.ones(len(y))], np.hstack([-signed, signed, -np.eye(len(y))]), -np.ones(len(y))
    )
    found = objective(matrix, y, each, model.coef_, model.intercept_, "hinge", 1.0, 1)
    assert model.converged_ and found == pytest.approx(best.fun, rel=1e-3)


@pytest.mark.parametrize("rows", [300, 70_000])
def test_only_a_free_column_can_separate_the_classes(rows):
    X, y, factors = drawn(0, rows, free=False)
    X.loc[np.flatnonzero(y)[:3], "shop"] = X.loc[np.flatnonzero(y)[3:6], "user"] = "rare"
    assert LogisticRegression(columns=described(factors | {"b": 0})).fit(X, y).converged_
    with pytest.warns(ConvergenceWarning, match="shop"):
        model = LogisticRegression(columns=described(factors | {"b": 0, "shop": 0})).fit(X, y)
    assert model.separating_columns_ == ["shop"] and model.collinear_columns_ == []


@pytest.mark.filterwarnings("ignore:.*collinear")
def test_only_free_columns_are_reported_as_collinear():
    X, y, factors = drawn(0, 300, free=False)
    model = LogisticRegression(columns=described(factors | {"a": 0})).fit(X, y)
    assert model.collinear_columns_ == [] and abs(model.coef_[0, 3]) < 1e-3
    model.set_params(columns=described(factors | {"a": 0, "twice": 0})).fit(X, y)
    assert model.collinear_columns_ == ["a", "twice"]


def test_sgd_heeds_the_factors_and_pegasos_refuses_them():
    X, y, factors = drawn(1, 500)
    model = LogisticRegression(C=1.0, scale=None, columns=described(factors), solver="adagrad", tol=1e-2)
    wanted = LogisticRegression(C=1.0, scale=None, columns=described(factors)).fit(X, y)
    assert model.fit(X, y).objective_ == pytest.approx(wanted.objective_, rel=1e-2)
    with pytest.raises(InputError, match="penalty="):
        model.set_params(solver="pegasos").fit(X, y)


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("logistic", 3), ("hinge", 3)])
def test_dual_coordinate_descent_reaches_the_general_methods_optimum(monkeypatch, loss, classes):
    X, y, factors = drawn(classes, 600, 40, classes, free=False)
    X["tags"] = [[shop, f"t{row % 7}"][: row % 3] for row, shop in enumerate(X["shop"])]
    kinds = [*described(factors), columns.MultiValued("tags", combiner="mean", penalty=0.2)]
    wanted = estimator(loss, 0.05, columns=kinds, tol=1e-5).fit(X, y).objective_
    force(monkeypatch, SoftmaxDescent if (loss, classes) == ("logistic", 3) else OneVsRestDescent)
    monkeypatch.setattr(Costs, "general", np.inf)
    monkeypatch.setattr(Costs, "lbfgs", np.inf)
    model = estimator(loss, 0.05, columns=kinds, backend="numba", tol=1e-4).fit(X, y)
    assert model.solver_ == OneVsRestDescent.name and model.objective_ == pytest.approx(wanted, rel=1e-4)
