import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score

from torchlin import InputError, LinearSVM, LogisticRegression, columns


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("scale", ["standard", "minmax", None])
def test_coefficients_are_in_the_inputs_units(table, classes, scale):
    X, y = table(400, classes)
    model = LinearSVM(scale=scale).fit(X, y)
    one_hot = pd.get_dummies(X, prefix_sep="=", dtype=float).fillna(X["b"].mean())
    one_hot[["b is missing", "colour is missing"]] = X[["b", "colour"]].isna().astype(float)
    expected = one_hot[model.get_feature_names_out()].to_numpy() @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(model.decision_function(X).reshape(400, -1), expected, atol=1e-5)
    by_module = model.module_(model.encoder_.encode(X)).detach()
    np.testing.assert_allclose(by_module, expected, atol=1e-5)


@pytest.mark.parametrize(("trained", "classes"), [(30_000, 3), (300, 3), (3000, 20)])
def test_a_rows_score_depends_on_no_other_row(table, trained, classes):
    X, y = table(30_000, classes)
    if classes > 3:
        X = np.random.default_rng(0).normal(size=(30_000, 40))
    model = LogisticRegression().fit(X[:trained], y[:trained])
    scores = model.decision_function(X)
    for rows in (slice(0, 1), slice(12_345, 12_350), slice(None, None, -7)):
        np.testing.assert_array_equal(model.decision_function(X[rows]), scores[rows])


def test_an_unseen_level_adds_nothing():
    model = LogisticRegression().fit(pd.DataFrame({"c": list("aabbb")}), [0, 0, 1, 1, 0])
    assert model.decision_function(pd.DataFrame({"c": ["new"]})).tolist() == [model.intercept_[0]]


def test_units_do_not_matter(table):
    X, y = table(500)
    cents = X.assign(b=X["b"] * 100)
    expected = LogisticRegression().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(LogisticRegression().fit(cents, y).predict_proba(cents), expected, atol=1e-6)


@pytest.mark.parametrize("scale", ["standard", None])
def test_timestamps_are_told_apart(scale):
    X, y = 1_760_000_000 + np.array([[0], [20], [40], [60]]), [0, 0, 1, 1]
    assert roc_auc_score(y, LogisticRegression(scale=scale).fit(X, y).decision_function(X)) == 1


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_weights_equal_repeats(table, unit):
    X, y = table(300, 3)
    counts = np.random.default_rng(0).integers(0, 4, 300)
    repeated = LogisticRegression().fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    weighted = LogisticRegression(C=1 / unit).fit(X, y, counts * unit)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-5)
    assert weighted.objective_ == pytest.approx(repeated.objective_ * unit)


@pytest.mark.parametrize(("class_weight", "expected"), [(None, 0.02), ("balanced", 0.5), ({1: 7}, 0.125)])
def test_the_intercept_is_free(class_weight, expected):
    X, y = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) < 2
    model = LogisticRegression(C=1e-8, class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected, atol=1e-5)


def test_alpha_replaces_c(table):
    X, y = table(200)
    by_alpha = LinearSVM(C=123, alpha=0.01).fit(X, y, np.full(200, 5))
    assert by_alpha.objective_ == pytest.approx(LinearSVM(C=0.1).fit(X, y, np.full(200, 5)).objective_)


def test_extreme_scores_give_probabilities():
    scores, model = np.array([[-900.0, -950, -990]]), LogisticRegression().fit([[0], [1], [2]], list("abc"))
    np.testing.assert_allclose(model.probabilities_from_scores(scores), [[1, 0, 0]], atol=1e-20)
    assert model.labels_from_scores(scores).tolist() == ["a"]
    assert np.isfinite(model.predict_log_proba([[1e6]])).all()


def test_a_second_fit_remembers_nothing():
    X, y = pd.DataFrame({"id": [f"u{i}" for i in range(100)]}), np.random.default_rng(0).integers(2, size=100)
    model = LogisticRegression(C=100, columns=[columns.Categorical("id")]).fit(X, y)
    assert model.score(X, y) == 1
    assert roc_auc_score(y[50:], model.fit(X[:50], y[:50]).decision_function(X[50:])) == 0.5
    assert cross_val_score(model, X, y, scoring="roc_auc").mean() == 0.5


@pytest.mark.parametrize("kind", ["frame", "array", "sparse"])
def test_input_is_not_modified(table, kind):
    frame, y = table(5000)
    array = frame[["a", "c"]].to_numpy(np.float32)
    X, weights = {"frame": frame, "array": array, "sparse": sparse.csr_array(array)}[kind], np.full(5000, 3.0)

    def snapshot():
        return pd.DataFrame(X.toarray() if kind == "sparse" else X, copy=True).assign(
            y=y.copy(), w=weights.copy()
        )

    before = snapshot()
    LinearSVM(class_weight="balanced").fit(X, y, weights).predict(X)
    pd.testing.assert_frame_equal(snapshot(), before)


def test_sparse_and_dense_are_interchangeable():
    matrix, y = sparse.random_array((300, 20), density=0.2, rng=0), np.arange(300) % 3
    dense = matrix.toarray()
    from_sparse, from_dense = (
        LogisticRegression().fit(matrix, y),
        LogisticRegression(scale=None).fit(dense, y),
    )
    for model, X in (
        (from_sparse, dense),
        (from_dense, matrix),
        (from_sparse, torch.tensor(dense).to_sparse()),
    ):
        np.testing.assert_allclose(model.predict_proba(X), from_sparse.predict_proba(matrix), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        pd.Series,
        pa.array,
        pl.Series,
        lambda y: pd.Categorical(y, sorted(set(y), reverse=True)),
    ],
)
@pytest.mark.parametrize("labels", [["good", "bad"], [True, False], [5, -1], [3.0, 1.0]], ids=str)
def test_labels_keep_their_type(make, labels):
    model = LinearSVM().fit([[1.0], [-1.0]], make(labels))
    predicted = model.predict([[1.0], [-1.0]]).tolist()
    assert predicted == labels and type(predicted[0]) is type(labels[0])
    assert model.classes_.tolist() == sorted(labels)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (["a", None, "b"], None, "missing.*row 1"),
        (["a", "b", np.nan], None, "missing.*row 2"),
        ([0.5, 1, 2], None, "continuous"),
        (["a", 1, 2], None, "Unknown label type"),
        ([1, 1, 1], None, "one class: 1"),
        ([0, 1], None, "3 rows but y has 2"),
        ([0, 1, 1], [1, -1, 1], "-1.0 in row 1"),
        ([0, 1, 1], [1, 1, np.nan], "nan in row 2"),
        ([0, 1, 1], [0, 1, 1], "one class"),
    ],
)
def test_bad_labels_and_weights_are_refused(y, weights, message):
    with pytest.raises(InputError, match=message):
        LogisticRegression().fit([[1], [2], [3]], y, weights)


@pytest.mark.parametrize(
    "bad",
    [
        {"C": 0},
        {"C": np.nan},
        {"l1_ratio": 2},
        {"loss": "log"},
        {"scale": "robust"},
        {"solver": "lbfgs"},
        {"max_epochs": 1.5},
        {"learning_rate": 0.1},
        {"project": True},
        {"l1_ratio": 1, "solver": "pegasos"},
        {"class_weight": {"yes": 2}},
        {"class_weight": {0: 0}},
        {"columns": [1.5]},
        {"device": "tpu"},
        {"device": "cuda:99"},
        {"backend": "c"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_refused_by_name(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        LinearSVM(**bad).fit([[1], [2]], [0, 1])


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_early_stopping_keeps_the_best_weights(solver):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, 80))
    y = X[:, 0] + generator.normal(size=400) > 0
    model = LogisticRegression(C=1e4, solver=solver, early_stopping=True, patience=3)
    model.fit(X[:120], y[:120], validation=(X[120:], y[120:]))
    losses = [record["validation_loss"] for record in model.history_]
    assert len(losses) == np.argmin(losses) + 1 + 3 and "validation loss" in model.stop_reason_
    assert log_loss(y[120:], model.predict_proba(X[120:])) == pytest.approx(min(losses), rel=1e-5)
    assert model.objective_ == pytest.approx(model.history_[np.argmin(losses)]["objective"], rel=1e-5)


def test_rows_held_out_for_early_stopping_do_not_shape_the_columns():
    X = pd.DataFrame({"id": [f"u{i}" for i in range(100)]})
    model = LogisticRegression(columns=["id"], early_stopping=True, validation_fraction=0.3)
    model.fit(X, np.arange(100) % 2)
    assert model.unseen_shares(X) == {"id": 0.3}


def test_a_validation_label_unseen_in_training_is_refused():
    with pytest.raises(InputError, match=r"labels that training does not: \['c'\]"):
        LinearSVM().fit([[1], [2]], ["a", "b"], validation=([[1]], ["c"]))
