"""A series of warm fits against the independent reference solver."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import ours
from benchmarks.random_problems import draw
from benchmarks.reference import Reference
from benchmarks.verdicts import TOLERANCES
from scipy import sparse

from torchlin import columns
from torchlin.data.dataset import Dataset
from torchlin.estimators.path import fit_path
from torchlin.solvers import newton_path, path, svrg_newton
from torchlin.solvers.parts.path_loops import dithered

STRENGTHS = [3.0, 0.001, 0.01, 0.03, 0.03, 0.1, 1.0, 100.0]


def series(model, X, y, weights=None, values=STRENGTHS):
    fits, rows = {}, Dataset.of(X, y, weights).weighted()
    fit_path(model, [{"C": C} for C in values], rows, [rows], fits.__setitem__)
    return [fits[index] for index in range(len(values))]


@pytest.mark.parametrize(
    ("loss", "classes", "l1_ratio"),
    [("logistic", 2, 0), ("logistic", 3, 0), ("squared_hinge", 3, 0), ("hinge", 2, 0), ("logistic", 2, 0.5)],
)
@pytest.mark.parametrize("shape", ["tiny", "narrow", "many levels", "passes"])
def test_each_fit_reaches_its_optimum(table, monkeypatch, loss, classes, l1_ratio, shape):
    rows = {"tiny": 40, "narrow": 1500, "many levels": 1500, "passes": 17_000}[shape]
    X, y = table(rows, classes)
    generator = np.random.default_rng(0)
    if shape in ("many levels", "passes"):
        X = X.assign(user=[f"u{n}" for n in generator.zipf(1.1, rows) % (900 // (classes - 1))])
        monkeypatch.setattr(svrg_newton, "_SAMPLE_ROWS", 2000)
    weights, values = generator.integers(0, 3, rows), STRENGTHS[: None if shape != "passes" else -1]
    reference = Reference(X, y, sample_weight=weights)
    fits = series(ours.estimator(loss, 1.0, l1_ratio=l1_ratio), X, y, weights, values)
    for C, fit in list(zip(values, fits, strict=True))[:: 1 if rows < 2000 else 3]:
        model = fit.estimator()
        assert fit.converged and model.C == C
        assert reference.gap(model, loss, C, l1_ratio) < (1e-3 if loss == "hinge" else 1e-4)
        np.testing.assert_allclose(fit.scores[0], model.decision_function(X[weights > 0]), atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_outliers_and_separable_rows_do_not_stop_a_narrow_path_short(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(int(generator.choice([30, 300, 5000])), 4)) * [1, 10, 0.1, 1]
    y = X[:, 0] + generator.logistic(size=len(X)) * (seed % 2) > 0
    X[np.flatnonzero(y)[:2], 0] *= 10.0 ** generator.integers(0, 6)
    scale, values = [None, "standard"][seed // 4], np.logspace(-3, 4, 8)
    reference = Reference(X, y, scale=scale)
    for C, fit in zip(
        values, series(ours.estimator("logistic", 1.0, scale=scale), X, y, None, values), strict=True
    ):
        assert reference.gap(fit.estimator(), "logistic", C) < 1e-4


@pytest.mark.parametrize("seed", [30137, *range(6)])
@pytest.mark.slow
def test_a_series_on_a_random_problem_stops_truly(seed):
    problem, values = draw(seed, 2e9 if seed > 100 else 1e8), np.logspace(-3, 4, 8)
    fit = series(problem.estimator(), problem.X, problem.y, problem.weights, values)[-1]
    reference = Reference(problem.table, problem.y, problem.scale, problem.weights)
    objective = (problem.loss, values[-1], problem.l1_ratio)
    gap = reference.objective(fit.estimator(), *objective) / reference.bounds(*objective)[1] - 1
    assert fit.converged and gap < 2 * TOLERANCES[problem.loss]


def narrow_table(kind):
    generator = np.random.default_rng(5)
    X = generator.normal(size=(2500, 9)) * (generator.random((2500, 9)) < 0.5)
    levels = generator.zipf(1.6, (2500, 6)) % 12
    y = X[:, 0] - X[:, 1] + (levels[:, 0] == 2) + generator.logistic(size=len(X)) > 0.5
    X[3, 0] *= 1e4 if kind == "outlier" else 1
    if kind == "sparse":
        return sparse.csr_array(X), y, generator.integers(0, 3, len(y))
    frame = (
        pd.DataFrame(X[:, :4]).add_prefix("x").join(pd.DataFrame(levels).map("L{}".format).add_prefix("c"))
    )
    return frame, y, None


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize("kind", ["mixed", "outlier", "sparse"])
def test_a_compiled_path_reaches_each_optimum(monkeypatch, kind, loss):
    monkeypatch.setattr(path, "solver_for", None)  # No other method may come to its aid.
    monkeypatch.setattr(path, "AutoSolver", None)
    (X, y, weights), values = narrow_table(kind), [1e-4, 0.01, 0.01, 1.0, 100.0]
    reference = Reference(X, y, sample_weight=weights)
    fits = series(ours.estimator(loss, 1.0, backend="numba"), X, y, weights, values)
    for C, fit in zip(values, fits, strict=True):
        model = fit.estimator()
        assert fit.converged and reference.gap(model, loss, C) < 1e-4
        assert model.objective_ == pytest.approx(reference.objective(model, loss, C), rel=1e-4)


def test_what_a_compiled_path_leaves_goes_to_the_other_methods(monkeypatch):
    monkeypatch.setattr(newton_path, "PATIENCE", 1)
    (X, y, _), values = narrow_table("sparse"), [1e-6, 1e-5, 10.0, np.inf]
    fits = series(ours.estimator("logistic", 1.0, backend="numba"), X, y, None, values)
    for C, fit in zip(values, fits, strict=True):
        assert fit.converged and Reference(X, y).gap(fit.estimator(), "logistic", C) < 1e-4


def test_lists_and_unknown_levels_on_a_compiled_path():
    X, y, _ = narrow_table("mixed")
    X["tags"] = [list({*row}) for row in X[["c0", "c1", "c2"]].to_numpy()]
    known = [columns.Categorical(name, ["L1", "L2", "L3"]) for name in ("c0", "c3")]
    model = ours.estimator("logistic", 1.0, backend="numba", columns=["x0", "x1", "tags", *known])
    for C, fit in zip([0.01, 10], series(model, X, y, None, [0.01, 10]), strict=True):
        assert fit.estimator().objective_ == pytest.approx(
            model.set_params(C=C).fit(X, y).objective_, rel=1e-4
        )


def test_dithered_curvatures_are_each_near_and_right_in_sum():
    dithers = np.random.default_rng(0).integers(0, 2**23, 100_000, np.uint32)
    for value in np.float32([1e-30, 0.003, 0.19, 0.25]):
        ratios = dithered(np.full(len(dithers), value).view(np.uint32), dithers).view(np.float32) / value
        assert ratios.min() > 1 / 1.5 and ratios.max() <= 1.5 and abs(ratios.mean() - 1) < 0.07
