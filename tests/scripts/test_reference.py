import numpy as np
import pandas as pd
import pytest
from benchmarks import design, interior_point
from benchmarks.contestant import Fitted
from benchmarks.linalg import factorise
from benchmarks.problem import LOSSES
from benchmarks.reference import Reference, optimum
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, LinearSVC


def blobs(classes, rows=120):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    return rng.normal(size=(rows, 4)) + rng.normal(size=(classes, 4))[y], y


@pytest.mark.parametrize(
    ("loss", "classes", "l1_ratio", "peer"),
    [
        ("logistic", 2, 0, LogisticRegression(alpha=1 / 0.3, solver="newton-cg")),
        ("logistic", 3, 0, LogisticRegression(alpha=1 / 0.3, solver="newton-cg")),
        ("logistic", 2, 1, LogisticRegression(alpha=1 / 0.3, solver="saga", l1_ratio=1, max_iter=10**5)),
        ("logistic", 3, 0.5, LogisticRegression(alpha=1 / 0.3, solver="saga", l1_ratio=0.5, max_iter=10**5)),
        ("hinge", 2, 0, SVC(C=0.3, kernel="linear")),
        ("squared_hinge", 3, 0, LinearSVC(C=0.3, dual=False, intercept_scaling=1e3)),
    ],
)
def test_scikit_learn_ends_at_the_optimum(loss, classes, l1_ratio, peer):
    X, y = blobs(classes)
    weights = np.linspace(0.5, 2, len(y))
    peer.set_params(tol=1e-9).fit(X, y, sample_weight=weights)
    model = Fitted(peer.coef_[:, ::-1], peer.intercept_, lambda: list("3210"))
    assert -1e-8 < Reference(X, y, None, weights).gap(model, loss, 0.3, l1_ratio) < 1e-5


def test_design_follows_the_documented_encoding():
    frame = pd.DataFrame({"n": [1, np.nan, 5], "flag": [0, 1, 1], "c": pd.Categorical([7.0, None, 7.0])})
    built = design.build(frame)
    assert list(built.names) == ["n", "n is missing", "flag", "c=7", "c is missing"]
    expected = [[1, -1, 0, 0, 1, 0], [1, 0, 1, 1, 0, 1], [1, 1, 0, 1, 1, 0]]
    np.testing.assert_array_equal(built.matrix @ np.eye(6), expected)
    model = Fitted(np.array([[2.0, 3.0]]), np.array([1.0]), lambda: ["n", "c=7"])
    np.testing.assert_array_equal(built.matrix @ built.parameters(model), [[6], [7], [14]])
    with pytest.raises(ValueError, match=r"c=7\.0"):
        built.parameters(Fitted(np.ones((1, 1)), np.ones(1), lambda: ["c=7.0"]))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_a_weight_is_a_repeated_row(loss, l1_ratio):
    X, y = blobs(3)
    counts = np.arange(len(y)) % 3
    repeated = optimum(X.repeat(counts, axis=0), y.repeat(counts), loss, l1_ratio=l1_ratio)
    assert optimum(X, y, loss, l1_ratio=l1_ratio, sample_weight=counts) == pytest.approx(repeated, rel=1e-7)


def test_sparse_input_is_not_scaled():
    X, y = blobs(2)
    assert optimum(sparse.csr_array(X), y) == pytest.approx(optimum(X, y, scale=None), rel=1e-7)


def test_elimination_solves_a_sparse_system():
    rng = np.random.default_rng(0)
    rows = sparse.random_array((1_500, 1_500), density=0.002, rng=rng)
    system, x = rows.T @ rows + sparse.eye_array(1_500), rng.normal(size=1_500)
    np.testing.assert_allclose(factorise(system)(system @ x), x, atol=1e-10)


def test_merging_rows_keeps_the_optimum(monkeypatch):
    monkeypatch.setattr(interior_point, "_MERGE_ABOVE_ROWS", 1_000)
    lower, upper = Reference(*blobs(2, 4_000)).bounds("hinge")
    assert lower == pytest.approx(upper, rel=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_separation_is_found_by_linear_programming(classes):
    X, y = blobs(classes, 3000)
    frame = pd.DataFrame(X).assign(kind=pd.Categorical(np.arange(3000) < 50))
    assert Reference(frame, y).has_optimum("logistic", np.inf)
    y[:50] = np.maximum(y[:50], 1)
    assert not Reference(frame, y).has_optimum("logistic", np.inf)
    assert Reference(frame, y).has_optimum("logistic", 1e9)
