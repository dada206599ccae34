"""How signs, orders, special values and offsets meet the rest of a fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import torchlin
from tests.solvers.test_constrained import COLUMNS, rows
from torchlin import RBFSVM, InputError, LinearSVM, LogisticRegression
from torchlin.columns import Bucketized, Crossed, Encoder, Numeric, Offset, Spline
from torchlin.model.constrained import held_weights, with_merged_buckets


@pytest.fixture(scope="module")
def fitted():
    X, y = rows(500)
    X.loc[::20, "down"] = np.nan
    return X, y, LogisticRegression(C=0.1, columns=COLUMNS).fit(X, y)


def test_equal_buckets_merge_as_isotonic_regression_pools_them():
    x, positives = np.arange(5).repeat(10), np.array([1, 4, 2, 3, 8])
    y = np.arange(50) % 10 < positives[x]
    column = Bucketized("0", [1, 2, 3, 4], monotone="increasing")
    model = LogisticRegression(C=np.inf, columns=[column]).fit(x[:, None], y)
    np.testing.assert_allclose(model.predict_proba(x[::10, None])[:, 1], [0.1, 0.3, 0.3, 0.3, 0.8], atol=1e-3)
    y[30] = False
    shown = with_merged_buckets(model.fit(x[:, None], y))
    assert shown.get_feature_names_out().tolist() == ["0 in (-inf, 1)", "0 in [1, 4)", "0 in [4, inf)"]
    assert shown.profile_.level_totals.tolist() == [0, 10, 30, 10] and model.coef_.shape == (1, 5)
    assert torchlin.reporting.coefficients(model)["count"][1:].tolist() == [10, 30, 10]


def test_the_merged_model_scores_alike_and_is_a_free_optimum(fitted):
    X, y, model = fitted
    shown = with_merged_buckets(model)
    assert (
        shown.encoder_.levels < model.encoder_.levels
        and with_merged_buckets(shown).coef_.size == shown.coef_.size
    )
    np.testing.assert_array_equal(shown.decision_function(X), model.decision_function(X))
    assert held_weights(shown).tolist() == [True, False, True]
    codes, residuals = shown.encoder_.encode(X).codes.numpy(), shown.predict_proba(X)[:, 1] - y
    derivatives = np.bincount(codes.ravel(), residuals.repeat(codes.shape[1]))
    penalties = shown.encoder_.penalty_factors() * shown.module_.stacked().numpy()[:, 0] / model.C
    np.testing.assert_allclose(derivatives + penalties[4:], 0, atol=0.02)


def test_saving_and_cloning(fitted, tmp_path):
    X, y, model = fitted
    model.save(tmp_path / "model")
    loaded = torchlin.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(clone(loaded).fit(X, y).coef_, model.coef_)


def test_an_offset_is_added_as_it_stands_and_cannot_be_missing(fitted):
    X, y, model = fitted
    moved = model.decision_function(X.assign(known=X.known + 3)) - model.decision_function(X)
    np.testing.assert_allclose(moved, 3, atol=1e-5)
    holed = X.assign(known=X.known.mask(X.index == 7))
    for call in (lambda: model.predict(holed), lambda: clone(model).fit(holed, y)):
        with pytest.raises(InputError, match=r"'known'.*row 7.*cannot be missing"):
            call()


def test_records_score_as_a_table_does():
    X, y = rows(200)
    model = LogisticRegression(columns=[*COLUMNS, Spline("b")]).fit(X, y)
    records = X[:30].assign(b=X.b.shift() * 2).to_dict("records")
    found = [model.decision_function(record)[0] for record in records]
    np.testing.assert_allclose(found, model.decision_function(pd.DataFrame(records)), atol=1e-5)
    with pytest.raises(InputError, match="cannot be missing"):
        model.predict(records[1] | {"known": None})


def test_a_mere_name_gives_way_and_added_buckets_follow_a_sign():
    X, y = rows(500)
    columns = ["a", "known", "down", Offset("known"), Numeric("a", sign=1), COLUMNS[4]]
    model = LogisticRegression(columns=columns, bins=4).fit(X, y)
    assert repr(model.columns_) == repr([*columns[3:], Bucketized("a", bins=4, monotone="increasing")])


def test_calibration_keeps_signs_and_orders():
    w = LinearSVM(columns=[COLUMNS[0], COLUMNS[4]], probability=True).fit(*rows(200)).coef_[0]
    assert w[0] >= 0 and (np.diff(w[1:]) <= 0).all() and w[1] > w[-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_are_levels_of_their_own(dtype):
    values = np.array([-0.1, 99, *np.arange(8), np.nan], dtype)
    encoder = Encoder([Bucketized("0", bins=2, special=[99, -0.1])]).fit(values[:, None])
    names = encoder.feature_names()[encoder.encode(values[:, None]).codes[:, 0] - 1]
    assert names.tolist() == [
        "0=-0.1",
        "0=99",
        *["0 in (-inf, 4)"] * 4,
        *["0 in [4, inf)"] * 4,
        "0 is missing",
    ]


def test_special_values_follow_an_update():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"x": generator.choice([-999, *range(20)], 6000)})
    y = np.where(X.x < 0, 2, X.x / 10 - 1) > generator.logistic(size=6000)
    model = LogisticRegression(columns=[Bucketized("x", special=[-999])])
    updated = clone(model).partial_fit(X[:1000], y[:1000]).partial_fit(X[1000:], y[1000:])
    np.testing.assert_allclose(updated.predict_proba(X), model.fit(X, y).predict_proba(X), atol=0.05)
    assert updated.encoder_.level_totals[1] == (X.x < 0).sum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda X, y: RBFSVM(columns=COLUMNS).fit(X, y),
            r"Numeric\('a', sign=1\) cannot be used with RBFSVM",
        ),
        (lambda X, y: LinearSVM(columns=COLUMNS).fit(X, X.shop), "with 4 classes"),
        (lambda X, y: LinearSVM(columns=COLUMNS).partial_fit(X, y), "with partial_fit"),
        (lambda X, y: LinearSVM(columns=COLUMNS, solver="sgd").fit(X, y), "with solver='sgd'"),
        (
            lambda X, y: LinearSVM(columns=COLUMNS, probability=True).fit(X, y),
            r"Offset\('known'\).*probability",
        ),
        (
            lambda X, y: torchlin.SearchCV(LinearSVM(columns=COLUMNS), {"C": [1, 2]}).fit(X, X.shop),
            "4 classes",
        ),
        (lambda X, y: Crossed(["shop", COLUMNS[3]]), "cannot keep the constraint of Bucketized"),
        (lambda X, y: Numeric("a", sign=True), "sign of 'a' must be 1, -1 or None"),
        (lambda X, y: Bucketized("a", monotone=True), "monotone of 'a' must be 'increasing'"),
        (lambda X, y: Bucketized("a", special=["none"]), "special of 'a' must be a list of finite numbers"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(*rows(60))


@pytest.mark.parametrize("monotone", [None, "increasing", "auto"])
def test_with_no_penalty_a_level_that_no_row_has_is_a_typical_one(monotone):
    x, rates = np.arange(3).repeat(100), np.array([0.02, 0.05, 0.2])
    y, log_odds = np.arange(300) % 100 < 100 * rates[x], np.log(rates / (1 - rates))
    column = Bucketized("0", [-9, 1, 2, 9], monotone=monotone, special=[-999])
    model = LogisticRegression(C=np.inf, columns=[column], tol=1e-9).fit(x[:, None], y)
    below, above = log_odds[[0, 2]] if monotone else [log_odds.mean()] * 2
    np.testing.assert_allclose(
        model.decision_function(np.array([[-999], [-20], [0], [1], [2], [20]])),
        [log_odds.mean(), below, *log_odds, above],
        atol=1e-3,
    )


def test_constraints_are_toward_the_chosen_positive_class(fitted, tmp_path):
    X, y, wanted = fitted
    labels = np.where(y, "bad", "good")
    model = LogisticRegression(C=0.1, columns=COLUMNS, positive="bad").fit(X, labels)
    model.save(tmp_path / "model")
    for found in (model, loaded := torchlin.load(tmp_path / "model"), clone(loaded).fit(X, labels)):
        assert found.positive_ == "bad" and found.threshold_ is None
        np.testing.assert_allclose(found.predict_proba(X)[:, 0], wanted.predict_proba(X)[:, 1], atol=2e-3)
    path = torchlin.reporting.regularisation_path(clone(model), X, labels, Cs=[0.1])
    np.testing.assert_allclose(path.coefficients, wanted.coef_, atol=5e-3)


def test_searches_and_updates_keep_the_positive_class(fitted):
    X, y, _ = fitted
    labels, folds = np.where(y, "bad", "good"), [(np.arange(300), np.arange(300, 500))]
    scores = [
        torchlin.SearchCV(
            LogisticRegression(columns=COLUMNS, positive=positive),
            {"C": [0.1, 1]},
            cv=folds,
            scoring="recall",
        )
        .fit(X, given)
        .cv_results_["mean_test_score"]
        for positive, given in (("bad", labels), (None, y))
    ]
    np.testing.assert_allclose(*scores)
    assert LinearSVM(positive="bad").partial_fit(X, labels).partial_fit(X, labels).positive_ == "bad"
    calibrated = LinearSVM(positive="bad", probability=True).fit(X, labels)
    assert calibrated.to_module().to_estimator().positive_ == "bad"
    with pytest.raises(InputError, match="'worse' is not one of the classes"):
        LogisticRegression(positive="worse").fit(X, labels)
