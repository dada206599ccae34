import numpy as np
import pandas as pd
import pytest
import torch
from benchmarks import kernel_data
from benchmarks.reference import Reference
from combinations import each_pair, each_value
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin
from torchlin import RBFSVM, InputError, nn
from torchlin.kernels.wrappers import mapped


@each_pair({"rows": [80, 500], "classes": [2, 3], "feature_map": ["exact", "nystroem"]})
def test_exact_or_with_every_row_a_landmark_it_is_svc(table, rows, classes, feature_map):
    X, y = table(rows + 50, classes)
    X = X.fillna({"b": 30}).drop(columns="colour").assign(b=lambda X: X["b"] / 10 + 1000)
    X = X[X["shop"].isin(X["shop"][:rows])]
    one_hot, weights = pd.get_dummies(X).to_numpy(float), 1 + np.arange(rows) % (1 + (classes == 2))
    model = RBFSVM(C=3, loss="hinge", gamma=0.3, scale=None, tol=1e-6, feature_map=feature_map).fit(
        X[:rows], y[:rows], weights
    )
    exact = SVC(C=3, gamma=0.3, tol=1e-8)
    if classes == 2:
        exact.fit(one_hot[:rows], y[:rows], weights)
    else:
        exact = OneVsRestClassifier(exact).fit(one_hot[:rows], y[:rows])
    np.testing.assert_allclose(model.decision_function(X), exact.decision_function(one_hot), atol=5e-3)


@pytest.mark.parametrize("gamma", ["scale", "auto"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_gamma_is_scikit_learns(gamma, kind):
    X, y = np.random.default_rng(0).normal([0, 5, 900], [1, 2, 1], (60, 3)), np.arange(60) % 3 == 0
    model = RBFSVM(gamma=gamma, scale=None, class_weight="balanced").fit(kind(X), y)
    assert model.gamma_ == pytest.approx(SVC(gamma=gamma).fit(X, y)._gamma, rel=1e-6)


@each_value(
    {
        "loss": ["squared_hinge", "hinge"],
        "rows, classes, options": [
            (3000, 2, {"C": 100}),
            (3000, 3, {"cache_size": 0}),
            (3000, 2, {"feature_map": "fourier"}),
            (110_000, 2, {"n_components": 60, "cache_size": 0}),
            (1000, 2, {"l1_ratio": 0.5, "backend": "torch"}),
        ],
    },
    ids=str,
)
def test_the_fit_is_the_optimum_over_its_features(table, tmp_path, monkeypatch, loss, rows, classes, options):
    monkeypatch.setenv("TORCHLIN_BENCHMARK_CACHE", str(tmp_path))
    X, y = table(rows, classes)
    model = RBFSVM(**{"n_components": 300, "loss": loss, "tol": 1e-3, **options}).fit(X, y)
    batch, feature_map = model.encoder_.encode(X).to("cpu", torch.float64), model.module_[0]
    features = feature_map(batch).numbers.numpy()
    if model.feature_map_ == "nystroem":
        points = torch.cat([feature_map.dense, feature_map.table]).T.double()
        kernel = rbf_kernel(points, gamma=model.gamma_) + 1e-6 * np.eye(len(points))
        features = np.linalg.solve(np.linalg.cholesky(kernel), features.T).T
    optimum = Reference(features, y, None).optimum(loss, model.C, model.l1_ratio, tol=1e-5)
    assert model.converged_
    assert -2e-5 < model.objective_ / optimum - 1 < 1e-3


@pytest.mark.parametrize("block", [25, 150])
@pytest.mark.parametrize("solver", ["sgd", "adagrad", "pegasos"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_textbook_solvers_step_on_the_features(monkeypatch, solver, block):
    monkeypatch.setattr(mapped, "_BLOCK_CELLS", block * 20)
    X, y = make_moons(300, noise=0.2, random_state=0)
    options = {"solver": solver, "max_epochs": 3, "shuffle": False, "scale": None}
    model = RBFSVM(n_components=20, gamma=1.0, **options).fit(X, y)
    batch = model.encoder_.encode(X, y)
    features = nn.Nystroem.for_rows(batch, 0, 20, 1.0)(batch).numbers
    expected = torchlin.LinearSVM(**options).fit(features, y).decision_function(features)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-3 * np.abs(expected).max())


def test_features_are_kept_only_within_the_budget(table, monkeypatch):
    sizes, numbers_only = [], mapped.numbers_only
    monkeypatch.setattr(mapped, "_BLOCK_CELLS", 50_000)
    monkeypatch.setattr(
        mapped,
        "numbers_only",
        lambda numbers, *rest: sizes.append(numbers.nbytes) or numbers_only(numbers, *rest),
    )
    X, y = table(6000)
    scores = []
    for cache_size, largest in ((2, 4 * 50_000), (3, 4 * 6000 * 100)):
        sizes.clear()
        model = RBFSVM(n_components=100, cache_size=cache_size, tol=1e-6).fit(X, y)
        assert max(sizes) == largest
        scores.append(model.decision_function(X))
    np.testing.assert_allclose(*scores, atol=1e-2)


@pytest.mark.parametrize("feature_map", ["exact", "local", "nystroem", "fourier"])
@pytest.mark.parametrize("rows", [50, 5000])
def test_loaded_is_saved_and_the_module_scores_alike(table, tmp_path, feature_map, rows):
    X, y = table(rows, 3)
    size = "auto" if feature_map in ("exact", "local") else 250
    model = RBFSVM(feature_map=feature_map, n_components=size, probability=rows == 50).fit(X, y)
    model.save(tmp_path / "model")
    loaded = torchlin.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.calibration_) == (model.get_params(), model.calibration_)
    assert (loaded.gamma_, loaded.n_components_) == (model.gamma_, model.n_components_)
    assert loaded.feature_map_ == feature_map and not hasattr(loaded, "coef_")
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    scores = loaded.module_(loaded.encoder_.encode(X)).detach()
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("options", [{"n_components": 100}, {"C": 30}, {"feature_map": "local"}], ids=str)
def test_validation_rows_early_stopping_and_curves(table, tmp_path, small_cells, options):
    X, y = table(1500)
    model = RBFSVM(early_stopping=True, log_dir=tmp_path, **options)
    model.fit(X[:1000], y[:1000], validation=(X[1000:], y[1000:]))
    losses = np.maximum(1 - model.decision_function(X[1000:]) * (2 * y[1000:] - 1), 0) ** 2
    assert losses.mean() == pytest.approx(min(epoch["validation_loss"] for epoch in model.history_), rel=1e-3)
    assert len(EventAccumulator(str(model.run_dir_)).Reload().Scalars("validation/loss")) > 3


@pytest.mark.parametrize("X", [np.ones((30, 2)), sparse.csr_array((30, 2))], ids=["constant", "empty"])
def test_rows_that_are_all_alike_give_the_larger_class(X):
    assert RBFSVM().fit(X, np.arange(30) < 20).predict(X).all()


@pytest.mark.parametrize(
    "options",
    [{"gamma": 0}, {"gamma": "wide"}, {"n_components": 0}, {"n_components": 10**6}, {"feature_map": "x"}],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        RBFSVM(**options).fit([[0], [1]], [0, 1])


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    ("name", "options", "least"), [("usps", {"C": 10, "scale": None}, 0.95), ("adult", {}, 0.855)]
)
@pytest.mark.slow
def test_accuracy_on_real_data(name, options, least):
    split = getattr(kernel_data, name)()
    assert RBFSVM(**options).fit(split.X, split.y).score(split.test_X, split.test_y) >= least
