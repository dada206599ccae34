import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import torchlin
from torchlin import InputError, LogisticRegression
from torchlin.columns import Encoder, Spline


def features(column, trained, scored=None, weights=None):
    encoder = Encoder([column]).fit(pd.DataFrame({"x": trained}), weights)
    return encoder.encode(pd.DataFrame({"x": trained if scored is None else scored})).numbers.double().numpy()


def truncated_powers(x, knots):
    """Equations 5.4 and 5.5 of The Elements of Statistical Learning."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([x, d[:, :-1] - d[:, -1:]])


def test_a_fit_is_that_of_the_textbook_basis_even_beyond_the_knots():
    generator = np.random.default_rng(0)
    x, beyond = generator.uniform(0, 6, 600), np.linspace(-3, 9, 25)
    y = 2 * np.sin(x) > generator.logistic(size=600)
    model = LogisticRegression(C=np.inf, columns=[Spline("x", df=5)]).fit(pd.DataFrame({"x": x}), y)
    knots = model.columns_[0].knots_
    np.testing.assert_allclose(knots, np.quantile(x, np.arange(6) / 5), atol=0.05)
    wanted = LogisticRegression(C=np.inf).fit(truncated_powers(x, knots), y)
    found = model.decision_function(pd.DataFrame({"x": beyond}))
    np.testing.assert_allclose(found, wanted.decision_function(truncated_powers(beyond, knots)), atol=5e-3)
    assert model.get_feature_names_out().tolist() == [f"spline(x)[{n}]" for n in range(1, 6)]


@pytest.mark.parametrize("shape", [np.exp, lambda x: 1.76e9 + x, lambda x: np.maximum(x, 2)])
def test_the_features_are_orthonormal_on_awkward_values(shape):
    x = shape(np.random.default_rng(0).normal(size=2000) * 3)
    found = features(Spline("x", df=6), x)
    np.testing.assert_allclose(found.T @ found / len(x), np.eye(6), atol=1e-5)
    np.testing.assert_allclose(found[:, 0], (x - x.mean()) / x.std(), atol=1e-4)


def test_given_knots_span_the_natural_splines_through_them():
    x, knots = np.linspace(0, 10, 50), [0, 1, 4, 10]
    curve = CubicSpline(knots, [3, -1, 2, 0], bc_type="natural")(x)
    found = features(Spline("x", knots=knots), x)
    np.testing.assert_allclose(found @ (found.T @ curve) / 50 + curve.mean(), curve, atol=1e-5)


def test_weights_are_repeats():
    x, weights = np.arange(30.0) ** 2, np.arange(30) % 3 + 1
    np.testing.assert_allclose(
        features(Spline("x"), x, weights=weights), features(Spline("x"), x.repeat(weights), x), atol=1e-5
    )


@pytest.mark.parametrize(("x", "count"), [([1, 2, 5] * 3, 2), ([0, 1], 1), ([7, 7], 1), ([np.nan] * 2, 2)])
def test_few_values_give_fewer_features(x, count):
    assert np.isfinite(found := features(Spline("x"), x, [-1.0, 3])).all() and found.shape == (2, count)


def test_missing_values_updates_and_saving(table, tmp_path):
    X, y = table(1200, classes=3)
    X.loc[:599, "b"] = X.b.fillna(30)
    columns = [Spline("b", knots=[10, 25, 35, 50]), "a"]
    model = LogisticRegression(columns=columns).partial_fit(X[:600], y[:600])
    blank = model.decision_function(X[:600].assign(b=np.nan))
    np.testing.assert_allclose(blank.mean(0), model.decision_function(X[:600]).mean(0), atol=1e-5)
    model.partial_fit(X[600:], y[600:]).save(tmp_path / "model")
    whole = LogisticRegression(columns=columns).fit(X, y)
    assert np.abs(model.predict_proba(X) - whole.predict_proba(X)).mean() < 0.01
    assert "b is missing" in model.get_feature_names_out()
    np.testing.assert_array_equal(torchlin.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({"df": 0}, [], "df of 'x' must be a whole number from 1 to 50"),
        ({"df": 2, "knots": [0, 1]}, [], "df or knots"),
        ({"knots": [1, 1]}, [], "each above the last"),
        ({"knots": [0, 1, 2, 3]}, [0, 3, 3], "too few values between the knots"),
        ({}, [0, np.inf], "inf in row 1"),
    ],
)
def test_refusals(options, x, message):
    with pytest.raises(InputError, match=message):
        features(Spline("x", **options), x)
