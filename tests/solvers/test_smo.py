"""The exact kernel machine. Its objective and a lower bound are worked out anew from the saved weights."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import torchlin
from torchlin import RBFSVM, InputError, SearchCV
from torchlin.solvers.smo import dual, working_set
from torchlin.training import resuming


def certificate(model, X, y, weights):
    """The objective of a model of plain numbers, and the dual objective near its weights."""
    vectors, linear = model.module_
    points = (model.encoder_.encode(X).numbers - vectors.centres).double().numpy()
    beta, held = linear.weight.detach().double().numpy(), vectors.numbers.double().numpy()
    kernel, objective, bound = rbf_kernel(held, gamma=model.gamma_), 0, 0
    against, same = rbf_kernel(points, held, model.gamma_), (points[:, None] == held).all(2)
    for output, label in enumerate(model.classes_[-beta.shape[1] :]):
        signs, b = np.where(y == label, 1, -1), beta[:, output]
        shortfalls = np.maximum(1 - signs * (against @ b + linear.bias[output].item()), 0)
        objective += b @ kernel @ b / 2 / model.C + weights @ shortfalls ** (1 + (model.loss != "hinge"))
        # A support vector stands for all the rows at its point that are on its side.
        costs = model.C * weights @ (same & (signs[:, None] == np.sign(b)))
        # Two support vectors at one point are of different classes, which may be on the same side.
        keys = 2 * same.argmax(0) + (b > 0)
        alphas = np.bincount(keys, np.abs(b))[keys[b != 0]]
        firsts = np.unique(keys[b != 0], return_index=True)[1]
        alphas, costs = alphas[firsts], costs[b != 0][firsts]
        assert abs(b.sum()) <= 1e-6 * alphas.sum()
        if model.loss == "hinge":
            share = min((costs / alphas).min(), alphas.sum() / max(b @ kernel @ b, 1e-30))
            bound += (share * alphas.sum() - share**2 * (b @ kernel @ b) / 2) / model.C
        else:
            bound += alphas.sum() ** 2 / (2 * b @ kernel @ b + (alphas**2 / costs).sum()) / model.C
    return objective, bound


def assert_optimal(model, X, y, weights, tol):
    objective, bound = certificate(model, X, y, weights)
    assert model.converged_ and model.solver_ == "smo"
    assert model.objective_ == pytest.approx(objective, rel=tol)
    assert -1e-7 <= objective / bound - 1 <= tol


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(seed):
    generator = np.random.default_rng(seed)
    rows, width, classes = (
        generator.choice([12, 90, 350]),
        generator.choice([1, 3, 30]),
        generator.choice([2, 2, 4]),
    )
    X = generator.normal(size=(rows, width)) * generator.choice([1, 20]) + generator.choice([0, 1000])
    X = X[
        generator.integers(rows // generator.choice([1, 3]), size=rows)
    ]  # Repeats, perhaps of other classes.
    scores = np.sin((X - X.mean(0)) / X.std() @ generator.normal(size=(width, classes)))
    y = (scores + generator.choice([0, 0.5]) * generator.gumbel(size=scores.shape)).argmax(1)
    y[:classes], weights = (
        range(classes),
        generator.choice([0, 0.1, 1, 30], rows) if seed % 2 else np.ones(rows),
    )
    weights[:classes] = 1
    loss, C = generator.choice(["hinge", "squared_hinge"]), generator.choice([1e-3, 1, 30, 1e3, 1e5])
    gamma = generator.choice([0.1, 1, 30]) / width / X.var(0).mean()
    model = RBFSVM(C, loss=loss, gamma=gamma, scale=None, feature_map="exact").fit(X, y, weights)
    assert_optimal(model, X, y, weights, 1e-3 if loss == "hinge" else 1e-4)


@pytest.mark.parametrize("cache_size", [0, 0.3, 100])
@pytest.mark.parametrize(("loss", "classes"), [("hinge", 2), ("squared_hinge", 3)])
def test_any_cache_and_shrinking_give_the_optimum(monkeypatch, cache_size, loss, classes):
    sizes, activate = [], dual.Dual._activate
    monkeypatch.setattr(
        dual.Dual, "_activate", lambda self, rows: sizes.append(len(rows)) or activate(self, rows)
    )
    monkeypatch.setattr(working_set, "_SMALL_SET", 100)
    monkeypatch.setattr(dual, "_READS_TO_STORE", 0)
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1200, 3))
    y = np.digitize(X[:, 0] + np.sin(2 * X[:, 1]) + generator.normal(0, 0.1, 1200), [0, 1][: classes - 1])
    model = RBFSVM(30, loss=loss, cache_size=cache_size, feature_map="exact", tol=1e-4).fit(X, y)
    assert min(sizes) < 600
    assert_optimal(model, X, y, np.ones(1200), 1e-4)


def test_it_has_the_objective_and_about_the_support_vectors_of_svc():
    X, y = make_moons(2500, noise=0.3, random_state=0)
    model, svc = (
        RBFSVM(10, loss="hinge", scale=None, feature_map="exact").fit(X, y),
        SVC(C=10, tol=1e-6).fit(X, y),
    )
    beta = svc.dual_coef_[0]
    optimum = np.abs(beta).sum() - beta @ rbf_kernel(svc.support_vectors_, gamma=svc._gamma) @ beta / 2
    assert 0 <= 10 * model.objective_ / optimum - 1 < 1e-3
    assert model.n_components_ == pytest.approx(len(beta), rel=0.05)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_sparse_columns_are_exact_however_many(backend):
    generator = np.random.default_rng(0)
    X = sparse.random_array((300, 200_000), density=1e-4, rng=generator) + sparse.eye_array(300, 200_000)
    X = sparse.hstack([X, generator.normal(size=(300, 2))], format="csr")
    y = X[:, [-1]].toarray()[:, 0] > generator.normal(size=300)
    model = RBFSVM(3, loss="hinge", gamma=0.1, scale=None, tol=1e-6, backend=backend).fit(X[:250], y[:250])
    svc = SVC(C=3, kernel="precomputed", tol=1e-8).fit(rbf_kernel(X[:250], gamma=0.1), y[:250])
    np.testing.assert_allclose(
        model.decision_function(X), svc.decision_function(rbf_kernel(X, X[:250], 0.1)), atol=5e-3
    )


def test_a_wild_outlier_does_not_spoil_the_other_rows():
    X, y = make_moons(300, noise=0.2, random_state=0)
    X[0] = 3e5
    model, svc = RBFSVM(loss="hinge", gamma=1.0, scale=None, tol=1e-5), SVC(gamma=1.0, tol=1e-8)
    np.testing.assert_allclose(*(each.fit(X, y).decision_function(X) for each in (model, svc)), atol=5e-3)


def test_a_tiny_gamma_still_ranks_the_rows():
    X, y = make_moons(400, noise=0.25, random_state=0)
    assert roc_auc_score(y, RBFSVM(gamma=1e-9).fit(X, y).decision_function(X)) > 0.88


def test_a_gamma_beyond_float64_is_refused():
    with pytest.raises(InputError, match="gamma=1e\\+15 is too large"):
        RBFSVM(gamma=1e15).fit(*make_moons(30))


def test_weights_that_need_float64_keep_it_in_a_file(tmp_path):
    X, y = make_moons(200, noise=0.5, random_state=0)
    RBFSVM(1e7, loss="hinge", gamma=0.1).fit(X, y).save(tmp_path / "model")
    model = torchlin.load(tmp_path / "model")
    assert_optimal(model, X, y, np.ones(200), 1e-3)
    np.testing.assert_allclose(
        model.module_(model.encoder_.encode(X)).detach()[:, 0], model.decision_function(X), atol=1e-4
    )


@pytest.mark.parametrize("feature_map", ["exact", "local"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_warm_search_gives_the_scores_of_separate_fits(small_cells, feature_map, loss):
    X = np.random.default_rng(0).normal(size=(400, 40))
    y, grid = X[:, 0] * X[:, 1] + X[:, 2] > 0, {"C": [0.3, 3, 30], "gamma": [0.002, "scale", 0.008, 0.1]}
    model, seen = RBFSVM(loss=loss, feature_map=feature_map, tol=1e-7), []

    def scorer(fitted, rows, _):
        seen.append((fitted.get_params(), fitted.decision_function(rows)))
        return 0

    SearchCV(model, grid, cv=[(np.arange(300), np.arange(300, 400))], scoring=scorer, refit=False).fit(X, y)
    assert len(seen) == 12
    for parameters, scores in seen:
        np.testing.assert_allclose(
            scores, RBFSVM(**parameters).fit(X[:300], y[:300]).decision_function(X[300:]), atol=5e-3
        )


def test_threads_change_nothing(table, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    (X, y), scores = table(2000, 3), []
    for count in (1, 2):
        torch.set_num_threads(count)
        models = [RBFSVM(feature_map=kind).fit(X, y) for kind in ("exact", "local")]
        scores.append([model.decision_function(X) for model in models])
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(
    "options", [{"n_components": 9}, {"solver": "sgd"}, {"l1_ratio": 0.5}, {"C": np.inf}], ids=str
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_what_the_dual_cannot_follow_is_refused_or_means_nystroem(options):
    X, y = make_moons(30, random_state=0)
    assert RBFSVM(max_epochs=3, **options).fit(X, y).feature_map_ == "nystroem"
    with pytest.raises(InputError, match=f"feature_map='local' cannot be used with .*{next(iter(options))}"):
        RBFSVM(feature_map="local", **options).fit(X, y)


def test_too_many_distinct_rows_are_refused(monkeypatch):
    monkeypatch.setattr("torchlin.fitting.kernel.features.MAX_EXACT_ROWS", 40)
    X, y = make_moons(41, random_state=0)
    assert RBFSVM(feature_map="exact").fit(X[1:].repeat(3, 0), y[1:].repeat(3)).n_components_ <= 40
    with pytest.raises(InputError, match="up to 40 distinct rows.*41"):
        RBFSVM(feature_map="exact").fit(X, y)


@pytest.mark.parametrize("feature_map", ["exact", "local"])
def test_a_fit_resumes_with_other_threads_and_less_memory(
    tmp_path, small_cells, monkeypatch, request, feature_map
):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    X = np.random.default_rng(0).normal(size=(1000, 30))
    y, model = X[:, 0] * X[:, 1] > 0, RBFSVM(10, feature_map=feature_map, tol=1e-6, log_dir=tmp_path)
    wanted, write = model.fit(X, y).decision_function(X), resuming.Checkpoints._write

    def interrupt_after_a_step(self, ranks):
        write(self, ranks)
        if ranks and ranks[0]["log"]["step"]:
            raise MemoryError

    torch.set_num_threads(2)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(resuming, "_SECONDS", 0)
        patch.setattr(resuming, "_PATIENCE", 0)
        patch.setattr(resuming.Checkpoints, "_write", interrupt_after_a_step)
        model.fit(X, y)
    torch.set_num_threads(1)
    model.set_params(memory_limit="1MB").fit(X, y, resume=tmp_path / "version_1")
    np.testing.assert_allclose(model.decision_function(X), wanted, atol=5e-3)
