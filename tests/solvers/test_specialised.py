"""Each specialised method against independent tight solves, alone and when it hands over."""

import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from benchmarks.ours import estimator
from benchmarks.reference import Reference
from combinations import each_value
from scipy import sparse
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.solvers.test_auto import assert_optimal
from torchlin.solvers import auto
from torchlin.solvers.dual_cd import OneVsRestDescent, SoftmaxDescent
from torchlin.solvers.lbfgs import LBFGS
from torchlin.solvers.newton_cholesky import NewtonCholesky
from torchlin.solvers.parts import sketch
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.prox_newton import ProximalNewton


@pytest.fixture
def taken(monkeypatch):
    """The solvers that are made."""
    made, original = [], auto.AutoSolver.__init__
    monkeypatch.setattr(
        auto.AutoSolver, "__init__", lambda self, *given: made.append(self) or original(self, *given)
    )
    return made


def force(monkeypatch, kind):
    """Begin with this method, and hand over to the general one."""
    monkeypatch.setattr(
        auto, "_cheapest", lambda *given: kind if kind in given[-1] and len(given[-1]) > 1 else None
    )


def rows(shape, seed):
    """A shape may end in a number of classes."""
    shape, classes = shape.split()[0], int((shape + " 2").split()[1])
    generator, count = np.random.default_rng(seed), {"long": 10_000, "numbers": 1100}.get(shape, 1500)
    if shape == "sparse":
        X = sparse.random_array((count, 700 // (classes - 1)), density=0.03, rng=seed, format="csr")
        scores = X @ generator.normal(0, 2, X.shape[1])
    elif shape == "numbers":
        X = np.hstack([generator.normal(size=(count, 10)), generator.random((count, 190)) < 0.01])
        X = X[:, : 200 // (classes - 1)]
        scores = X[:, :4].sum(1)
    else:
        sizes = (3, 40, 9) if shape == "long" else (3, 40, 900, 901) if classes == 2 else (3, 40)
        X = pd.DataFrame({f"c{size}": (size ** generator.random(count)).astype(int) for size in sizes})
        scores, X = np.sin(X).sum(axis=1).to_numpy(), X.astype(str).astype("category")
        if shape == "long":
            X["x"] = scores + generator.normal(size=count)
    edges = np.quantile(scores, np.linspace(0.8, 0.1, classes - 1))
    y = np.digitize(scores - generator.logistic(size=count), np.sort(edges))
    return X, y, generator.lognormal(size=count) if seed % 2 else None


CASES = [
    *[
        (OneVsRestDescent, shape, loss, 0)
        for shape in ("levels", "sparse")
        for loss in ("logistic", "hinge", "squared_hinge")
    ],
    (OneVsRestDescent, "long", "hinge", 0),
    *[(ProximalNewton, shape, "logistic", 1) for shape in ("levels", "sparse")],
    (ProximalNewton, "levels", "squared_hinge", 1),
    (ProximalNewton, "levels", "logistic", 0.5),
    *[
        (NewtonCholesky, "long", loss, ratio)
        for loss in ("logistic", "squared_hinge")
        for ratio in (0, 0.5, 1)
    ],
    (OneVsRestDescent, "sparse 10", "squared_hinge", 0),
    (OneVsRestDescent, "numbers 4", "hinge", 0),
    (SoftmaxDescent, "levels 4", "logistic", 0),
    (SoftmaxDescent, "sparse 10", "logistic", 0),
    (LBFGS, "numbers 10", "squared_hinge", 0.5),
    (LBFGS, "sparse", "logistic", 1),
    (LBFGS, "levels 4", "logistic", 1),
    (LBFGS, "numbers 10", "logistic", 0),
    (ProximalNewton, "sparse 4", "logistic", 1),
    (ProximalNewton, "sparse 4", "squared_hinge", 0.5),
    *[(LBFGS, "numbers", loss, 0) for loss in ("squared_hinge", "logistic")],
]


@each_value({"kind, shape, loss, l1_ratio": CASES, "seed": range(2)})
def test_a_method_reaches_the_optimum_alone(taken, monkeypatch, kind, shape, loss, l1_ratio, seed):
    force(monkeypatch, kind)
    monkeypatch.setattr(Costs, "general", np.inf)
    monkeypatch.setattr(Costs, "lbfgs", np.inf)
    X, y, weights = rows(shape, seed)
    assert_optimal(X, y, loss, 0.2, weights, l1_ratio=l1_ratio, backend="numba")
    assert taken[0].method == kind.name


@pytest.mark.parametrize(("kind", "shape", "loss", "l1_ratio"), CASES)
def test_the_general_method_finishes_what_a_method_gives_up(taken, monkeypatch, kind, shape, loss, l1_ratio):
    monkeypatch.setattr(kind, "_pays", lambda *_: False)
    force(monkeypatch, kind)
    monkeypatch.setattr(kind, "iterations_in_an_epoch", 1)
    X, y, weights = rows(shape, 1)
    assert_optimal(X, y, loss, 3.0, weights, l1_ratio=l1_ratio, backend="numba")
    assert taken[0].methods[:2] == [kind.name, "newton-cg"]


@pytest.mark.parametrize(("kind", "shape", "loss", "l1_ratio"), [*CASES[::3], CASES[-1]])
@pytest.mark.usefixtures("no_figures")
def test_a_method_is_resumed_bit_for_bit(monkeypatch, tmp_path, kind, shape, loss, l1_ratio):
    force(monkeypatch, kind)
    monkeypatch.setattr(kind, "iterations_in_an_epoch", 1)
    X, y, _ = rows(shape, 0)
    model = estimator(loss, 1.0, l1_ratio=l1_ratio, backend="numba")
    wanted = model.fit(X, y).coef_
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kind, "_pays", lambda *_: signal.raise_signal(signal.SIGINT) or True)
        model.set_params(log_dir=tmp_path / "logs").fit(X, y)
    assert (tmp_path / "logs/version_0/resume.pt").exists()
    np.testing.assert_array_equal(model.fit(X, y, resume=tmp_path / "logs/version_0").coef_, wanted)


@pytest.mark.parametrize(("kind", "shape", "loss", "l1_ratio"), [*CASES[::4], CASES[-1]])
def test_watching_draws_every_curve_and_changes_nothing(monkeypatch, tmp_path, kind, shape, loss, l1_ratio):
    force(monkeypatch, kind)
    X, y, _ = rows(shape, 0)
    model = estimator(loss, 1.0, l1_ratio=l1_ratio, backend="numba")
    wanted = model.fit(X, y).coef_
    np.testing.assert_array_equal(model.set_params(log_dir=tmp_path).fit(X, y).coef_, wanted)
    log = EventAccumulator(str(model.run_dir_)).Reload()
    for tag in ("train/loss", "solver/gradient_norm", "solver/clipped_share", "solver/rows_per_second"):
        assert len(log.Scalars(tag)) >= (5 if kind is NewtonCholesky else model.n_iter_)


@pytest.mark.parametrize("seed", range(18))
def test_duals_that_do_not_cancel_prove_nothing(monkeypatch, seed):
    """Short rows, a rare class and a strong penalty leave the intercept far from its optimum."""
    generator, loss = np.random.default_rng(seed), ["logistic", "hinge", "squared_hinge"][seed % 3]
    X = sparse.random_array((400, 3000), density=0.002, rng=seed, format="csr")
    if loss == "hinge" and seed % 2:
        X = generator.normal(0, 0.003, (400, 8))
    y, C = np.arange(400) < generator.integers(4, 60), 10 ** generator.uniform(-3, 0.5)
    if seed % 4 == 3:
        X, y = X[:, :300], y + (np.arange(400) > 200) * 2
    force(monkeypatch, SoftmaxDescent if loss == "logistic" and y.max() > 1 else OneVsRestDescent)
    assert_optimal(X, y, loss, C, scale=None, backend="numba")


def test_a_checkpoint_holds_no_copy_of_the_rows(monkeypatch):
    X, y, _ = rows("sparse", 0)
    states = []
    force(monkeypatch, ProximalNewton)
    monkeypatch.setattr(ProximalNewton, "_pays", lambda self: states.append(self.state_dict()) or True)
    estimator("logistic", 1.0, l1_ratio=1, backend="numba").fit(X, y)
    assert len(pickle.dumps(states[0])) < 4 * X.nnz


@pytest.mark.parametrize("classes", [2, 3])
def test_many_correlated_numbers_get_a_full_block_once_it_pays(monkeypatch, classes):
    generator, blocks, choose = np.random.default_rng(classes), [], sketch.Sketcher._dense_features
    monkeypatch.setattr(
        sketch.Sketcher, "_dense_features", lambda *given: blocks.append(choose(*given)) or blocks[-1]
    )
    monkeypatch.setattr(sketch, "MOST_NUMBERS", 100)
    monkeypatch.setattr(auto, "SPECIALISED", ())
    factors = generator.normal(size=(3000, 300)) / np.arange(1, 301)
    X = factors @ generator.normal(size=(300, 300))
    y = (factors @ generator.normal(0, 3, (300, classes)) + generator.gumbel(size=(3000, classes))).argmax(1)
    assert_optimal(X, y, "logistic", 1e-5)
    assert all(len(block) < 300 for block in blocks)
    for C in (1.0, 10.0):
        assert_optimal(X, y, "logistic", C)
        assert len(blocks.pop()) == 301


@pytest.mark.parametrize(("l1_ratio", "width"), [(1, 40), (0, 40), (0, 140)])
def test_lbfgs_does_not_stop_short_of_a_signal_between_nearly_collinear_columns(monkeypatch, l1_ratio, width):
    force(monkeypatch, LBFGS)
    generator = np.random.default_rng(0)
    hidden = generator.normal(size=(1500, width))
    y = (hidden[:, :10].sum(1) + generator.logistic(size=1500)) > 0
    X = generator.normal(size=(1500, 6)) @ generator.normal(size=(6, width)) + 1e-3 * hidden
    options = {"l1_ratio": l1_ratio, "scale": None, "backend": "numba"}
    loose = estimator("logistic", 100, tol=1e-3, **options).fit(X, y)
    assert Reference(X, y, None).gap(loose, "logistic", 100, l1_ratio) < 1e-3


def test_a_weight_that_underflows_counts_for_nothing(monkeypatch):
    force(monkeypatch, OneVsRestDescent)
    X, y, _ = rows("sparse 4", 0)
    weights = np.repeat([1, 1e-60], len(y))
    twice = estimator("hinge", 1.0, backend="numba").fit(sparse.vstack([X, X]), np.tile(y, 2), weights)
    assert twice.solver_ == OneVsRestDescent.name
    assert Reference(X, y).gap(twice, "hinge") < 1e-3


def test_dual_coordinate_descent_gives_up_long_before_max_epochs(monkeypatch):
    force(monkeypatch, OneVsRestDescent)
    monkeypatch.setattr(Costs, "general", np.inf)
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(400, 30)), generator.integers(2, size=400)
    model = estimator("hinge", 3000.0, backend="numba").fit(X, y)
    assert model.converged_ and model.n_iter_ < 300


@pytest.mark.parametrize("classes", [2, 5])
def test_the_dual_finishes_separable_rows_whose_margins_rounding_leaves_short(taken, monkeypatch, classes):
    force(monkeypatch, OneVsRestDescent)
    monkeypatch.setattr(Costs, "general", np.inf)
    generator = np.random.default_rng(classes)
    X, y = generator.normal(size=(100, 200)), generator.integers(classes, size=100)
    assert assert_optimal(X, y, "hinge", 1000.0, backend="numba").n_iter_ < 15
    assert taken[0].method == OneVsRestDescent.name


def test_momentum_finishes_dual_coordinate_descent_under_a_weak_penalty(taken, monkeypatch):
    force(monkeypatch, OneVsRestDescent)
    monkeypatch.setattr(Costs, "general", np.inf)
    X, y, _ = rows("levels", 2)
    assert_optimal(X, y, "hinge", 100.0, None, backend="numba")
    assert taken[0].method == OneVsRestDescent.name
