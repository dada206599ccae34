import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import processes  # noqa: F401
import pytest
from joblib import parallel_config
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from torchlin import RBFSVM, LinearSVM, LogisticRegression, columns


@parametrize_with_checks([LogisticRegression(), LinearSVM(), LinearSVM(loss="hinge"), RBFSVM()])
def test_conventions(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [LinearSVM(probability=True), RBFSVM(probability=True)],
    expected_failed_checks=lambda estimator: {
        "check_class_weight_classifiers": "Calibration restores the base rate that class weights shift.",
    },
)
@pytest.mark.slow
def test_conventions_with_probabilities(estimator, check):
    check(estimator)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_unscaled_is_scikit_learns_problem(class_weight):
    X, y = load_wine(return_X_y=True)
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y))
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, class_weight=class_weight)
    ours = LogisticRegression(C=0.3, scale=None, tol=1e-9, class_weight=class_weight).fit(X, y, weights)
    # scikit-learn is replacing `C` by `alpha`. Scaling the weights does the same in all its versions.
    np.testing.assert_allclose(ours.coef_, theirs.fit(X, y, 0.3 * weights).coef_, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_in_a_pipeline():
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(scale=None)).fit(X, y)
    np.testing.assert_allclose(
        pipeline.predict_proba(X), LogisticRegression().fit(X, y).predict_proba(X), atol=1e-5
    )


def test_in_a_parallel_search(table):
    X, y = table(900)
    model = LinearSVM(
        columns=[columns.Numeric("a"), columns.Categorical("shop"), columns.Hashed("colour", 4)]
    )
    with parallel_config("multiprocessing"):  # Its workers come from the warm server, and loky's would not.
        search = GridSearchCV(model, {"C": [1e-6, 1]}, cv=3, n_jobs=2, scoring="roc_auc").fit(X, y)
    assert search.best_params_ == {"C": 1}
    assert search.best_score_ == pytest.approx(cross_val_score(model, X, y, cv=3, scoring="roc_auc").mean())


def test_in_threads(table):
    X, y = table(60_000)
    models = [LogisticRegression(C=C) for C in (0.001, 0.01, 0.1, 1)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda model: clone(model).fit(X, y).decision_function(X), models))
    for model, scores in zip(models, together, strict=True):
        np.testing.assert_allclose(scores, model.fit(X, y).decision_function(X), atol=1e-4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_scoring_in_a_forked_worker(table):
    X, y = table(60_000)
    model = LogisticRegression().fit(X, y)
    expected = model.decision_function(X)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(not np.array_equal(model.decision_function(X), expected)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_pickle_scores_the_same(table):
    X, y = table(200, 3)
    model = LogisticRegression().fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
