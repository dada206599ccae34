"""Which input a weight or an importance belongs to."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_selection import RFE, SelectFromModel

import torchlin
from torchlin import LinearSVM, LogisticRegression, SearchCV
from torchlin.columns import Categorical, Crossed, MultiValued


def mixed(rows, classes=2):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": generator.choice(list("abcd"), rows, p=[0.7, 0.1, 0.1, 0.1]),
            "unused": generator.normal(size=rows),
            "age": generator.normal(40, 9, rows),
            "tags": [list(generator.choice(list("pqrs"), 2, replace=False)) for _ in range(rows)],
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(300, size=rows), "D"),
        }
    )
    effect = (frame.city == "a") + frame.age / 9 + frame["at"].dt.month / 4 + frame.tags.str[0].eq("p") - 7
    scores = np.outer(effect, np.arange(classes)) + generator.gumbel(size=(rows, classes))
    return frame.assign(age=frame.age.mask(frame.index % 9 == 0)), scores.argmax(1)


def deviations(model, frame, weights=None):
    """With one input left as it is and the others fixed, the scores vary by its contribution alone."""
    fixed, found = frame.iloc[[1] * len(frame)].set_axis(frame.index), []
    for name in frame:
        scores = model.decision_function(fixed.assign(**{name: frame[name]})).reshape(len(frame), -1)
        found.append(np.average(np.square(scores - np.average(scores, 0, weights)), 0, weights).mean() ** 0.5)
    return found


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (LogisticRegression(bins=5), 2),
        (LogisticRegression(class_weight="balanced", scale="minmax"), 3),
        (LinearSVM(probability=True), 2),
    ],
    ids=range(3),
)
def test_an_importance_is_the_deviation_of_an_inputs_contribution(model, classes, tmp_path):
    (frame, y), weights = mixed(500, classes), np.arange(500) % 3
    model.set_params(columns=["at", "age", MultiValued("tags"), Categorical("city", ["a", "b"])])
    model.fit(frame, y, weights).save(tmp_path / "model")
    np.testing.assert_allclose(model.feature_importances_, deviations(model, frame, weights), 1e-4, 1e-6)
    assert model.feature_importances_[1] == 0
    np.testing.assert_array_equal(
        torchlin.load(tmp_path / "model").feature_importances_, model.feature_importances_
    )


def test_importances_of_a_long_table_an_update_and_a_search():
    frame, y = mixed(9000)
    frame, model = frame[["city", "age", "at"]], LogisticRegression(bins=5)
    searched = SearchCV(model, {"C": [1]}, cv=2).fit(frame, y).best_estimator_
    for rows in (slice(6000), slice(6000, None)):
        model.partial_fit(frame[rows], y[rows])
    for fitted in (searched, model):
        np.testing.assert_allclose(fitted.feature_importances_, deviations(fitted, frame), rtol=0.05)


def test_a_cross_is_shared_equally_by_its_inputs():
    frame, y = mixed(300)
    frame = frame.assign(old=frame.age > 40)[["city", "age", "old"]]
    model = LogisticRegression(columns=[Crossed(["old", "city"])]).fit(frame, y)
    half = model.decision_function(frame).std() / 2
    np.testing.assert_allclose(model.feature_importances_, [half, 0, half], rtol=1e-5)


def test_importances_of_a_sparse_matrix():
    X = sparse.random_array((300, 20), density=0.2, format="csr", rng=0)
    model = (
        LogisticRegression().partial_fit(X[:100], np.arange(100) % 2).partial_fit(X[100:], np.arange(200) % 2)
    )
    np.testing.assert_allclose(model.feature_importances_, (X.toarray() * model.coef_).std(0), rtol=1e-4)


def numeric():
    """Input 2 decides."""
    X = np.random.default_rng(0).normal(size=(400, 4))
    X[:, 0] = X[:, 0] > 0
    return X, X[:, 2] > 0


@pytest.mark.parametrize("columns", [None, [3, 0, 2, 1]], ids=str)
def test_coefficients_start_with_numeric_inputs_in_their_order(columns):
    X, y = numeric()
    X[::7, 1] = np.nan
    model = LogisticRegression(columns=columns, bins=2).fit(X, y)
    assert model.get_feature_names_out()[:5].tolist() == ["0", "1", "2", "3", "1 is missing"]
    scores = model.decision_function(X[1] + np.vstack([np.zeros(4), np.eye(4) / 100]))
    np.testing.assert_allclose(model.coef_[0, :4], (scores[1:] - scores[0]) * 100, atol=1e-3)
    table = torchlin.reporting.coefficients(model)[1:]
    assert table.column[:4].tolist() == list("0123")
    assert table.column[table.feature == "1 is missing"].tolist() == ["1"]
    filled = np.where(np.isnan(X), np.nanmean(X, 0), X)
    np.testing.assert_allclose(table.impact[:4], (filled * model.coef_[0, :4]).std(0), rtol=1e-4)


MISALIGNED = [[2], [Categorical(0), 3, 2], [Categorical(0), 1, 2, 3]]


@pytest.mark.parametrize("columns", [None, [3, 2, 1, 0], *MISALIGNED], ids=str)
def test_a_selector_finds_the_right_input(columns):
    model, (X, y) = LogisticRegression(columns=columns), numeric()
    for selector in (SelectFromModel(model), RFE(model, n_features_to_select=1, step=3)):
        if isinstance(selector, RFE) and columns:  # Its last fit lacks inputs that `columns` names.
            with pytest.raises(torchlin.InputError):
                selector.fit(X, y)
        else:
            np.testing.assert_array_equal(selector.fit(X, y).transform(X), X[:, [2]])


def test_a_selector_with_blanks_buckets_and_text():
    X, y = numeric()
    X[::7, 1] = np.nan
    assert RFE(LogisticRegression(bins=3), n_features_to_select=1).fit(X, y).get_support(True).tolist() == [2]
    frame = pd.DataFrame(X).rename(columns=str).astype({"0": str})
    assert SelectFromModel(LogisticRegression()).fit(frame, y).get_feature_names_out().tolist() == ["2"]


@pytest.mark.parametrize("columns", MISALIGNED, ids=str)
def test_shap_is_refused_weights_that_are_not_by_input(columns):
    """shap takes seconds to import, so this is its own test for a linear model, run under its name."""
    X, y = numeric()

    def is_linear(model):
        return eval("hasattr(model, 'coef_')", {"__name__": "shap.explainers._linear", "model": model})

    model = LogisticRegression(columns=columns).fit(X, y)
    assert hasattr(model, "coef_") and not is_linear(model) and is_linear(LogisticRegression().fit(X, y))
