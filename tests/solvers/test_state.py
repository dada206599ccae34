"""A solver that is saved before any step, and loaded into a new one, ends at the very same weights."""

import io

import numpy as np
import pytest
import torch
from benchmarks.ours import estimator

from tests.solvers.test_specialised import CASES, force, rows
from tests.solvers.test_stopping import unscaled_twins
from torchlin import RBFSVM
from torchlin.solvers import Solver, solver_for, svrg_newton
from torchlin.solvers.state import packed, unpacked

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def assert_resumable(monkeypatch):
    """Checks the problem that a call solves, and returns the methods that ran."""

    def check(fit):
        def interrupt(solver, *given):
            raise StopFit(*given)

        with monkeypatch.context() as patch, pytest.raises(StopFit) as stop:
            patch.setattr(Solver, "__init__", interrupt)
            fit()
        solver, saves, epoch = solver_for(*stop.value.args), [], 0
        while solver.stop_reason is None and epoch < solver.max_epochs:
            for index in range(count := solver.begin_epoch()):
                torch.save(packed(solver.state_dict()), file := io.BytesIO())
                saves.append((file, epoch, range(index, count)))
                solver.step(index)
            solver.end_epoch()
            epoch += 1
        wanted = solver.result()[0]
        for place in np.unique(np.linspace(0, len(saves) - 1, 4).round()).astype(int):
            file, done, steps = saves[place]
            resumed, _ = solver_for(*stop.value.args), file.seek(0)
            resumed.load_state_dict(unpacked(torch.load(file, weights_only=True), wanted.device))
            for index in steps:
                resumed.step(index)
            resumed.end_epoch()
            resumed.max_epochs -= done + 1
            assert done + 1 + resumed.run() == epoch and resumed.methods == solver.methods
            assert resumed.result()[0].equal(wanted)
        return solver.method

    return check


class StopFit(Exception):
    pass


@pytest.mark.parametrize(("kind", "shape", "loss", "l1_ratio"), [*CASES[::3], CASES[-1]])
def test_the_specialised_methods(assert_resumable, monkeypatch, kind, shape, loss, l1_ratio):
    force(monkeypatch, kind)
    monkeypatch.setattr(kind, "iterations_in_an_epoch", 1)
    model = estimator(loss, 1.0, l1_ratio=l1_ratio, backend="numba")
    assert assert_resumable(lambda: model.fit(*rows(shape, 1))).startswith(kind.name)


@pytest.mark.usefixtures("general_method")
@pytest.mark.parametrize(
    ("loss", "classes", "l1_ratio"), [("logistic", 3, 0), ("hinge", 2, 0), ("squared_hinge", 2, 0.5)]
)
def test_passes_and_newton_steps(assert_resumable, table, monkeypatch, loss, classes, l1_ratio):
    monkeypatch.setattr("torchlin.solvers.svrg_newton._SAMPLE_ROWS", 2000)
    X, y = table(9000, classes)
    X = X.assign(user=[f"u{n}" for n in np.random.default_rng(0).zipf(1.1, len(X)) % 500])
    model = estimator(loss, 1.0, l1_ratio=l1_ratio)
    assert assert_resumable(lambda: model.fit(X, y)).startswith("svrg+newton-cg")


@pytest.mark.usefixtures("general_method")
@pytest.mark.parametrize(("loss", "last"), [("logistic", "newton-cg"), ("hinge", "interior-point")])
def test_a_change_to_float64(assert_resumable, monkeypatch, loss, last):
    monkeypatch.setattr(svrg_newton, "passes_worth", lambda problem: 0 if loss == "hinge" else np.inf)
    X, y = unscaled_twins()
    assert assert_resumable(lambda: estimator(loss, 1.0, scale=None).fit(X[:9000], y[:9000])).endswith(last)


@pytest.mark.parametrize("solver", ["sgd", "adagrad", "pegasos"])
def test_sgd(assert_resumable, table, solver):
    model = estimator("hinge", 1.0, solver=solver, max_epochs=10)
    assert assert_resumable(lambda: model.fit(*table(300))) == solver


def test_kernel_features(assert_resumable, table):
    assert assert_resumable(lambda: RBFSVM(n_components=64).fit(*table(9000))).startswith("svrg")


@pytest.mark.parametrize(
    ("rows", "options"),
    [(2500, {"C": 30, "cache_size": 4}), (300, {"C": 1e5, "gamma": 0.01}), (900, {"feature_map": "local"})],
    ids=str,
)
def test_smo(assert_resumable, table, small_cells, rows, options):
    assert assert_resumable(lambda: RBFSVM(loss="hinge", **options).fit(*table(rows, 3))) == "smo"
