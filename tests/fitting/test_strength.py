"""`C="auto"` against the weights' true variance, and against fresh rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold

import torchlin
from torchlin import RBFSVM, LinearSVM, LogisticRegression
from torchlin.errors import InputError
from torchlin.fitting import strength
from torchlin.lightning import ClassifierModule
from torchlin.reporting import regularisation_path, summary
from torchlin.selection import SearchCV


def rows(variance, count=800, width=40, seed=0):
    """The weights have this variance, which is then the best C of a logistic regression."""
    rng, w = np.random.default_rng(seed), np.random.default_rng(99).normal(size=width)
    X = rng.normal(size=(count, width))
    return X, rng.random(count) < expit(X @ w * np.sqrt(variance / np.mean(w**2)))


@pytest.fixture(scope="module")
def model():
    return LogisticRegression("auto").fit(*rows(0.05))


@pytest.fixture
def one_fold(monkeypatch):
    """As on a long table. Small ones take five, and five times as long."""
    monkeypatch.setattr(strength, "_ENOUGH_ROWS", 1)
    monkeypatch.setattr(strength, "_ENOUGH_RARER", 1)


@pytest.mark.parametrize("variance", [0.004, 0.05, 1])
def test_it_finds_the_variance_of_the_weights(variance):
    assert 1 / 3 < LogisticRegression("auto").fit(*rows(variance, 1200)).C_ / variance < 3


def test_the_model_is_the_optimum_for_its_choice(model):
    X, y = rows(0.05)
    residuals, scales = y - model.predict_proba(X)[:, 1], X.std(0)
    gradient = residuals @ (X - X.mean(0)) / scales - model.coef_[0] * scales / model.C_
    assert np.abs(gradient).max() < 0.1 and abs(residuals.sum()) < 0.1
    assert model.C == "auto" and min(model.C_path_["C"]) < model.C_ < max(model.C_path_["C"])


def test_noise_gets_a_model_that_is_nearly_constant():
    X, y = rows(0)
    for l1_ratio in (0, 1):
        assert LogisticRegression("auto", l1_ratio=l1_ratio).fit(X, y).decision_function(X).std() < 0.15


def test_sparse_input_of_any_scale(one_fold):
    X, y = rows(0.05)
    dense = LogisticRegression("auto").fit(X, y).C_
    for size in (1e-3, 1, 100):
        assert 1 / 2 < LogisticRegression("auto").fit(sparse.csr_array(X * size), y).C_ * size**2 / dense < 2


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(l1_ratio=1), LinearSVM(class_weight="balanced"), LinearSVM(loss="hinge")],
    ids=repr,
)
def test_no_other_value_does_much_better_on_fresh_rows(estimator):
    (X, y), fresh = rows(0.05, 300), rows(0.05, 4000, seed=1)

    def accuracy(C):
        return clone(estimator).set_params(C=C).fit(X, y).score(*fresh)

    assert accuracy("auto") > max(map(accuracy, (0.01, 0.1, 10))) - 0.02


def test_many_classes_with_one_of_a_single_late_row():
    X, y = rows(0.3, 400, 5)
    y = np.append(y[:-1], 9)
    for times in (None, np.arange(400)):
        model = LogisticRegression("auto").fit(X, y, times=times)
        assert 0.03 < model.C_ < 3 and max(model.C_path_["loss"]) < 0.7


@pytest.mark.parametrize("estimator", [LogisticRegression("auto"), LinearSVM("auto")], ids=repr)
def test_a_class_that_comes_late_is_not_learned_from_the_future(estimator, one_fold):
    """Its rows would teach the fold that every late row is one of them."""
    (X, y), times = rows(1, 400, 5), np.arange(400)
    X, y = np.column_stack([X, times >= 320]), np.where(times >= 380, 2, y)
    assert clone(estimator).fit(X, y, times=times).C_ > 0.03


def test_the_scale_of_the_weights_changes_nothing(model):
    X, y = rows(0.05)
    found = LogisticRegression("auto").fit(X, y, np.full(len(y), 1000.0))
    assert pytest.approx(model.C_, rel=0.1) == found.C_ * 1000


def customers():
    """Each has six rows and one label, which nothing but its id predicts."""
    ids = np.arange(600) // 6
    return pd.DataFrame({"id": [f"c{n}" for n in ids], "who": ids, "y": ids % 2 == 0})


def test_without_them_a_customers_other_rows_give_its_label_away(one_fold):
    assert min(LogisticRegression("auto").fit(customers()[["id", "y"]], "y").C_path_["loss"]) < 0.1


@pytest.mark.parametrize("key", ["groups", "times"])
def test_held_out_rows_respect_groups_and_times(key, tmp_path, one_fold):
    frame, estimator = customers(), LogisticRegression("auto", columns=[torchlin.columns.Categorical("id")])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert min(clone(estimator).fit(frame, "y", **{key: frame["who"]}).C_path_["loss"]) > 0.65
    assert min(clone(estimator).fit(tmp_path / "rows.csv", "y", **{key: "who"}).C_path_["loss"]) > 0.65
    search = SearchCV(estimator, {"l1_ratio": [0.0]}, cv=2).fit(
        frame[["id"]], frame["y"], **{key: frame["who"]}
    )
    assert min(search.best_estimator_.C_path_["loss"]) > 0.65


def test_routed_groups_go_to_the_splitter_alone():
    X, y = rows(0.05, 100, 3)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2), scoring="accuracy")
        assert search.fit(X, y, groups=np.arange(100) // 5).best_estimator_.C_ == 1


def test_a_search_may_have_it_among_numbers(one_fold):
    search = SearchCV(LogisticRegression(), {"C": [1e-5, "auto"]}, cv=2, scoring="neg_log_loss")
    assert search.fit(*rows(0.3, 200, 5)).best_params_ == {"C": "auto"}


def test_rows_on_disk_and_a_sample_of_them_choose_alike(model, tmp_path, monkeypatch):
    X, y = rows(0.05)
    pd.DataFrame(X).rename(columns=str).assign(y=y).to_parquet(tmp_path / "rows.parquet")
    on_disk = LogisticRegression("auto", memory_limit=1000).fit(tmp_path / "rows.parquet", "y")
    assert pytest.approx(model.C_, rel=0.15) == on_disk.C_
    monkeypatch.setattr(strength, "_SAMPLE_ROWS", 600)
    monkeypatch.setattr(strength, "_SAMPLE_RARER", 10)
    X, y = rows(0.05, 1200)
    order = np.argsort(y, kind="stable")
    assert 1 / 3 < LogisticRegression("auto").fit(X[order], y[order]).C_ / 0.05 < 3


def test_all_that_reads_c_takes_the_choice(model, tmp_path):
    X, y = rows(0.05)
    model.save(tmp_path / "model")
    fixed = LogisticRegression(model.C_).fit(X, y)
    for copy in (torchlin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.C, copy.C_, copy.C_path_) == ("auto", model.C_, model.C_path_)
    assert str(summary(copy, X, y)) == str(summary(fixed, X, y))
    assert copy.to_module().hparams["C"] == model.C_
    assert len(regularisation_path(copy, X, y, Cs=[0.1, 1]).coefficients) == 2
    more = rows(0.05, 200, seed=1)
    assert copy.partial_fit(*more).coef_ == pytest.approx(fixed.partial_fit(*more).coef_, abs=1e-3)
    assert (copy.C_, copy.C_path_) == (model.C_, model.C_path_)


def test_a_first_update_may_lack_a_class(one_fold):
    X, y = rows(0.3, 300, 5)
    assert 0.05 < LogisticRegression("auto").partial_fit(X, y * 1, classes=[0, 1, 2]).C_ < 20


def test_calibration_and_early_stopping_follow_the_choice(one_fold):
    (X, y), fresh = rows(0.05, 400), rows(0.05, 2000, seed=1)
    svm = LinearSVM("auto", probability=True).fit(X, y)
    assert svm.calibration_["slope"] == pytest.approx(
        LinearSVM(svm.C_, probability=True).fit(X, y).calibration_["slope"], rel=0.02
    )
    stopped = LogisticRegression("auto", early_stopping=True).fit(X, y)
    assert log_loss(fresh[1], stopped.predict_proba(fresh[0])) < 0.65


@pytest.mark.triton
def test_rows_on_a_gpu_choose_alike(gpu, one_fold):
    X, y = rows(0.3, 300, 5)
    estimator = LogisticRegression("auto", bins="auto", tol=0.01, backend="torch")
    X[:, 0] = np.arange(300) % 150  # It is tested for being a code.
    found = clone(estimator).fit(torch.tensor(X).to(gpu), torch.tensor(y).to(gpu))
    assert found.device_ == "cuda:0"
    assert pytest.approx(estimator.set_params(device="cpu").fit(X, y).C_, rel=0.15) == found.C_


def test_alpha_replaces_it():
    model = LogisticRegression("auto", alpha=0.1).fit(*rows(0.05, 50, 3))
    assert model.C_ is model.C_path_ is None


def test_refusals():
    X, y = rows(0.05, 50, 3)
    for message, action in {
        "RBFSVM has no C='auto'": lambda: RBFSVM("auto").fit(X, y),
        "solver='sgd'": lambda: LogisticRegression("auto", solver="sgd").fit(X, y),
        "too few rows, groups or times": lambda: LogisticRegression("auto").fit(X, y, groups=np.zeros(50)),
        "too few rows": lambda: LogisticRegression("auto").fit(X[:2], [0, 1]),
        "number above 0, or 'auto'": lambda: LogisticRegression("best").fit(X, y),
        "needs validation rows": lambda: LinearSVM(probability=True).fit(X, y, groups=np.arange(50) // 5),
        "module's C must be a number": lambda: ClassifierModule(C="auto"),
    }.items():
        with pytest.raises(InputError, match=message):
            action()
