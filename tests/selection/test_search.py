import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse, stats
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, UndefinedMetricWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from torchlin import RBFSVM, InputError, LinearSVM, LogisticRegression, SearchCV
from torchlin.columns import Categorical, Crossed, Numeric
from torchlin.data.loading import read_dataset
from torchlin.fitting import steps
from torchlin.selection.folds import Rows
from torchlin.selection.peers import tree_models
from torchlin.selection.trials import TrialRunner

GRID = {"C": [1.0, 0.01, 0.1]}


def splits(search, name="test_score"):
    return np.array([search.cv_results_[f"split{n}_{name}"] for n in range(search.n_splits_)])


SEARCHES = [
    (LogisticRegression(tol=1e-7), {**GRID, "bins": [None, 4], "scale": ["minmax"]}, 2, "neg_log_loss"),
    (
        LogisticRegression(tol=1e-7, class_weight="balanced"),
        [GRID, {"alpha": [0.1, 0.001]}],
        3,
        "neg_log_loss",
    ),
    (LogisticRegression(tol=1e-7), {**GRID, "l1_ratio": [1.0]}, 2, "neg_brier_score"),
    (
        LogisticRegression(tol=1e-7),
        {"columns": [["a", "shop"], [Numeric("b"), Crossed(["shop", "colour"])]]},
        3,
        "roc_auc_ovr",
    ),
    (LinearSVM(tol=1e-7), GRID, 2, "roc_auc"),
    (LinearSVM(tol=1e-7, probability=True), GRID, 2, "neg_log_loss"),
    (LinearSVM(solver="adagrad", tol=0.01), GRID, 3, None),
    (LogisticRegression(early_stopping=True), GRID, 2, "f1"),
    (RBFSVM(n_components=30, tol=1e-7), {**GRID, "gamma": ["scale", 0.5]}, 2, "average_precision"),
]


@pytest.mark.parametrize(
    ("model", "grid", "classes", "scoring", "weighted"),
    [*[(*search, True) for search in SEARCHES], *[(*search, False) for search in SEARCHES[1::3]]],
)
def test_results_are_those_of_separate_fits(table, model, grid, classes, scoring, weighted):
    X, y = table(400, classes)
    weights = {"sample_weight": np.random.default_rng(0).integers(1, 4, 400)} if weighted else {}
    ours, theirs = (
        kind(model, grid, cv=2, scoring=scoring, return_train_score=True).fit(X, y, **weights)
        for kind in (SearchCV, GridSearchCV)
    )
    assert set(ours.cv_results_) == {*theirs.cv_results_, "error", "converged"}
    assert repr(ours.cv_results_["params"]) == repr(theirs.cv_results_["params"])
    for name in ("test_score", "train_score"):
        np.testing.assert_allclose(splits(ours, name), splits(theirs, name), atol=1e-3)
    assert (ours.best_index_, ours.best_score_) == (
        theirs.best_index_,
        pytest.approx(theirs.best_score_, abs=1e-3),
    )
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize(
    "model", [LogisticRegression(), LinearSVM(probability=True), RBFSVM(n_components=50)], ids=repr
)
def test_noise_with_many_levels_scores_at_chance(model):
    """One table's AUC varies by 0.025, and a leak would give over 0.9."""
    grid = {"C": [0.1, 10], "columns": [[Categorical("id"), Categorical("user"), "x"]]}
    search, scores = SearchCV(model, grid, scoring="roc_auc", refit=False, cv=2), []
    for generator in map(np.random.default_rng, range(3)):
        X = pd.DataFrame(
            {"id": np.arange(2000).astype(str), "user": generator.integers(0, 600, 2000).astype(str)}
        )
        search.fit(X.assign(x=generator.normal(size=2000)), generator.integers(0, 2, 2000))
        scores.append(search.cv_results_["mean_test_score"])
    assert np.abs(np.mean(scores, 0) - 0.5).max() < 0.03


def test_a_fold_learns_from_its_training_rows_alone(table):
    X, y = table(300)
    changed, folds = X.copy(), [(np.arange(200), np.arange(200, 300))]
    changed.loc[200:, ["a", "shop"]] = [1e6, "new"]
    states = []

    def record(model, X, y):
        states.append((model.get_feature_names_out().tolist(), model.coef_.tolist()))
        return 0.0

    for own, labels in ((X, y), (changed, np.append(y[:200], 1 - y[200:]))):
        SearchCV(LogisticRegression(bins=4), {"C": [1]}, cv=folds, scoring=record, refit=False).fit(
            own, labels
        )
    assert states[0] == states[1]


@pytest.mark.parametrize(
    "model", [LogisticRegression(early_stopping=True), LinearSVM(probability=True)], ids=repr
)
@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=str)
def test_no_customer_is_on_both_sides_of_any_split(monkeypatch, model, cv):
    generator, sides, fit = np.random.default_rng(0), [], steps.fit
    X = pd.DataFrame({"customer": np.repeat(np.arange(50), 6), "x": generator.normal(size=300)})

    def watch(settings, *parts):
        sides.append([set(rows.table.numbers("customer")) for rows in parts[:2]])
        return fit(settings, *parts)

    def score(model, X, y):
        assert not set(X["customer"]) & set().union(*sides[-1])
        return 1.0

    monkeypatch.setattr(steps, "fit", watch)
    search = SearchCV(model, {"C": [1]}, cv=cv, scoring=score, error_score="raise")
    search.fit(X, generator.integers(0, 2, 300), groups=X["customer"].astype(str))
    assert len(sides) >= 4 and all(held and not train & held for train, held in sides)


@pytest.mark.parametrize(
    "times", [np.arange(90), np.arange(90) // 7, np.maximum(np.arange(90), 80)], ids=range(3)
)
@pytest.mark.parametrize("grouped", [False, True])
def test_folds_by_time_train_on_the_past(times, grouped):
    order = np.random.default_rng(0).permutation(90)
    times, groups = np.datetime64("2024-01-01") + times[order], (order // 3 if grouped else None)
    folds = Rows(read_dataset(np.zeros((90, 1)), order % 2, groups=groups, times=times), None).folds(4)
    assert len(folds) == 4 and len(folds[-1].train) + len(folds[-1].test) == 90
    for train, test in folds:
        if grouped:
            assert not set(groups[train]) & set(groups[test]) and times[train].max() <= times[test].max()
        else:
            assert times[train].max() < times[test].min()


def test_a_failed_candidate_is_listed_and_never_wins(table):
    X, y = table(100)
    scores = {1: 0.8, 2: np.nan, 3: 0.7}
    search = SearchCV(LogisticRegression(), {"C": [-1, 1, 2, 3]}, scoring=lambda model, X, y: scores[model.C])
    with pytest.warns(FitFailedWarning, match="2 of 4"):
        search.fit(X, y)
    assert search.best_params_ == {"C": 1} and search.cv_results_["rank_test_score"].tolist() == [3, 1, 3, 2]
    errors = search.cv_results_["error"]
    assert "C must be a number above 0" in errors[0] and errors[1::2] == [None, None] and "NaN" in errors[2]
    with pytest.raises(InputError, match="C must be"):
        search.set_params(error_score="raise").fit(X, y)
    with pytest.raises(InputError, match="Every candidate failed.* C must be"):
        SearchCV(LogisticRegression(), {"C": [-1]}).fit(X, y)
    with pytest.raises(InputError, match="X lacks 1 column"):
        SearchCV(LogisticRegression(), {"columns": [["nothing"]]}).fit(X, y)


def test_a_class_with_one_row(table):
    X, y = table(60)
    with pytest.raises(InputError, match="no training row of the class 2, which has 1 row"):
        SearchCV(LogisticRegression(), GRID, cv=3).fit(X, np.append(y[1:], 2))
    for model in (LogisticRegression(), make_pipeline(LogisticRegression())):
        search = SearchCV(model, {}, cv=3, scoring="neg_log_loss").fit(X, np.append(y[2:], [2, 2]))
        assert np.isfinite(splits(search)).all()


def test_a_fold_of_one_class_does_not_count_for_auc(table):
    X, y = table(90)
    y[:30] = 0
    with pytest.warns(UndefinedMetricWarning, match=r"fold\(s\) \[0\]"):
        search = SearchCV(LogisticRegression(), GRID, cv=KFold(3), scoring="roc_auc").fit(X, y)
    assert search.best_score_ == pytest.approx(splits(search)[1:, search.best_index_].mean())


def test_a_second_fit_remembers_nothing_and_weights_equal_repeats(table):
    (X, y), repeats = table(120), np.arange(120) % 3
    rows, folds = np.repeat(np.arange(120), repeats), np.arange(120) // 40
    search = SearchCV(
        LogisticRegression(tol=1e-7), GRID, scoring=["roc_auc", "accuracy", "neg_log_loss"], refit="roc_auc"
    )
    search.fit(*table(80, seed=1))

    def pairs(own):
        return [(np.flatnonzero(own != n), np.flatnonzero(own == n)) for n in range(3)]

    weighted = search.set_params(cv=pairs(folds)).fit(X, y, repeats).cv_results_
    repeated = clone(search).set_params(cv=pairs(folds[rows])).fit(X.iloc[rows], y[rows]).cv_results_
    for name in ("roc_auc", "accuracy", "neg_log_loss"):
        np.testing.assert_allclose(weighted[f"mean_test_{name}"], repeated[f"mean_test_{name}"], atol=1e-4)


def test_random_search_draws_as_scikit_learn_does(table):
    grid, options = (
        {"C": stats.loguniform(0.01, 10), "l1_ratio": [0, 0.5]},
        {"n_iter": 4, "random_state": 3, "cv": 2},
    )
    ours = SearchCV(LogisticRegression(), grid, strategy="random", **options).fit(*table(100))
    assert (
        ours.cv_results_["params"]
        == RandomizedSearchCV(LogisticRegression(), grid, **options).fit(*table(100)).cv_results_["params"]
    )


def test_halving_gives_the_best_few_more_rows(table):
    X, y = table(3000)
    grid, options = {"C": np.logspace(-7, 1, 9)}, {"cv": 3, "scoring": "neg_log_loss"}
    search, whole = (
        SearchCV(LogisticRegression(), grid, strategy=own, **options).fit(X, y) for own in ("halving", "grid")
    )
    results = pd.DataFrame(search.cv_results_)
    assert results.groupby("iter").size().tolist() == [9, 3]
    assert results.groupby("iter").n_resources.first().tolist() == [pytest.approx(667, abs=2), 2000]
    assert set(results[results["iter"] == 1].param_C) == set(
        results[:9].nlargest(3, "mean_test_score").param_C
    )
    assert (search.best_params_, search.best_score_) == (
        whole.best_params_,
        pytest.approx(whole.best_score_, abs=1e-4),
    )


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.DataFrame,
        torch.tensor,
        lambda X: pa.table(list(X.T), list("abc")),
        lambda X: dict(enumerate(X.T)),
        sparse.coo_array,
        np.ndarray.tolist,
    ],
    ids=range(7),
)
def test_every_input_type_and_a_scorer_of_ones_own(table, convert):
    X, y = table(90)
    X, y = X[["a", "b", "c"]].fillna(0).to_numpy(), np.array(["no", "yes"])[y]
    scoring = {"own": metrics.make_scorer(metrics.f1_score, pos_label="yes"), "named": "f1"}
    results = (
        SearchCV(LogisticRegression(scale=None), {}, scoring=scoring, refit=False)
        .fit(convert(X), y)
        .cv_results_
    )
    expected = cross_val_score(LogisticRegression(scale=None), X, y, scoring=scoring["own"]).mean()
    assert [results[f"mean_test_{name}"][0] for name in scoring] == pytest.approx([expected] * 2)


def test_any_classifier_can_be_searched_and_a_search_is_one(table):
    X, y = table(200)
    X = X[["a", "c"]]
    pipeline, grid = (
        make_pipeline(StandardScaler(), DecisionTreeClassifier(random_state=0)),
        {"decisiontreeclassifier__max_depth": [1, 3]},
    )
    search = SearchCV(pipeline, grid).fit(X, y)
    np.testing.assert_array_equal(splits(search), splits(GridSearchCV(pipeline, grid).fit(X, y)))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X)
    )
    assert not hasattr(search, "decision_function") and search.feature_names_in_.tolist() == ["a", "c"]
    assert (
        cross_val_score(SearchCV(LogisticRegression(), GRID, cv=2), X, y, cv=2, scoring="roc_auc").min() > 0.5
    )


def test_candidates_that_stop_short_are_named_once(table):
    with pytest.warns(ConvergenceWarning) as caught:
        search = SearchCV(LinearSVM(solver="sgd", max_epochs=1), GRID, refit=False).fit(*table(100))
    assert len(caught) == 1 and not search.cv_results_["converged"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": {"c": [1]}}, "Invalid parameter 'c'"),
        ({"param_grid": {"C": 1}}, "needs to be a list"),
        ({"param_grid": {"C": stats.uniform()}}, "needs strategy"),
        ({"param_grid": {"C": range(1, 1000), "tol": range(999)}}, "998,001 candidates"),
        ({"strategy": "bayes"}, "strategy must be"),
        ({"scoring": "auc"}, "scoring is not understood"),
        ({"scoring": ["f1", "accuracy"]}, "refit must be"),
        ({"cv": 500}, "cannot be split"),
    ],
)
def test_settings_that_cannot_work(table, options, message):
    with pytest.raises(InputError, match=message):
        SearchCV(LogisticRegression(), GRID).set_params(**options).fit(*table(50))


@pytest.mark.parametrize("name", ["tree", "forest", "boosting"])
def test_trees_learn_from_levels_and_lists(name):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "user": pd.Categorical(generator.zipf(1.5, 1500).astype(str)),
            "tags": [[n] for n in generator.integers(0, 3, 1500)],
        }
    )
    y = (X.user == "2") | (X.tags.str[0] == 1)
    assert tree_models()[name].fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.99


@pytest.mark.triton
def test_a_search_on_a_gpu(gpu, table):
    X, y = table(300)
    X = X[["a", "b", "c"]].assign(shop=X.shop.str[1:].astype(int))
    model = LogisticRegression(columns=["a", "b", "c", Categorical("shop")])
    tensors = {name: torch.tensor(X[name].to_numpy(), device=gpu) for name in X}
    found, expected = (
        SearchCV(model, GRID, cv=2, scoring="neg_log_loss").fit(own, y) for own in (tensors, X)
    )
    assert found.best_estimator_.device_ == "cuda:0"
    np.testing.assert_allclose(splits(found), splits(expected), atol=2e-3)


@pytest.mark.parametrize("model", [LogisticRegression(backend="numba"), LinearSVM(backend="numba")])
def test_folds_side_by_side_score_as_they_do_in_turn(table, monkeypatch, model):
    (X, y), grid = table(400, 2), {"C": [0.01, 1.0, -1.0]}
    search, results = SearchCV(model, grid, cv=4, scoring="f1_macro", refit=False), []
    for threads in (1, 3):
        monkeypatch.setattr(TrialRunner, "_threads", lambda *_, threads=threads: threads)
        with pytest.warns(FitFailedWarning):
            results.append([search.fit(X, y).cv_results_[f"split{fold}_test_score"] for fold in range(4)])
    np.testing.assert_array_equal(*results)
    assert np.isfinite(results[0])[:, :2].all()
