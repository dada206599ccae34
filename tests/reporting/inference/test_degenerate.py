"""Separation, collinearity, and columns of very many levels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.datasets import load_iris

from torchlin import InputError, LogisticRegression
from torchlin.columns import Bucketized, Categorical, MultiValued, Numeric
from torchlin.reporting import coefficients, scorecard, summary

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::scipy.linalg.LinAlgWarning"
)


def summarised(X, y, C=np.inf, columns=None, **options):
    return summary(LogisticRegression(C, columns=columns).fit(X, y), X, y, **options)


@pytest.mark.parametrize("cov", ["model", "robust"])
def test_a_separated_level_leaves_the_others_their_limits(study, agree, cov):
    X, y, design = study()
    X.loc[:9, "shop"], y[:10] = "rare", 0
    found = summarised(X, y, cov=cov)
    agree(
        found, sm.Logit(y[10:], design[10:]).fit(disp=0, cov_type="HC0" if cov == "robust" else "nonrobust")
    )
    assert found.coefficients.loc["shop=rare", ["estimate", "odds_ratio"]].tolist() == [-np.inf, 0]
    assert found.columns.df["shop"] == 3 and "'shop=rare': no finite estimate" in found.notes[0]


def test_a_separating_number_and_a_separated_reference(study, agree):
    X, y, design = study()
    X["arrears"], y[:30] = np.maximum(30.0 - np.arange(600), 0) ** 2, 1
    agree(found := summarised(X, y), wanted := sm.Logit(y[30:], design[30:]).fit(disp=0))
    assert found.coefficients.estimate["arrears"] == np.inf
    X.loc[:29, "sex"] = "x"
    found = summarised(X, y, columns=["income", "age", "shop", Categorical("sex", reference="x")])
    agree(found, wanted, ["income", "age", "shop=a"])
    assert found.coefficients.estimate[["(intercept)", "sex=f"]].tolist() == [np.inf, -np.inf]


def test_a_separated_class_leaves_the_others_their_contrast():
    X, y = load_iris(return_X_y=True)
    table = summarised(X, y, reference_class=1).coefficients
    wanted = sm.Logit(y[50:] - 1, sm.add_constant(X[50:])).fit(disp=0)
    np.testing.assert_allclose(table.loc[2, ["estimate", "std_error"]].T, [wanted.params, wanted.bse], 5e-5)
    assert np.isinf(table.estimate[0]).all()


def test_complete_separation_is_refused(study):
    X, _, _ = study()
    with pytest.raises(InputError, match="separate the classes completely"):
        summarised(X, X.age > 40)
    assert summarised(X, X.age > 40, C=1).coefficients.z["age"] > 5


def test_a_far_outlier_is_not_taken_for_separation(study, agree):
    X, y, design = study()
    slope = sm.Logit(y, design).fit(disp=0).params["income"]
    X.loc[0, "income"], y[0] = 1e9, slope > 0
    found = summarised(X, y)
    wanted = sm.Logit(y[1:], design[1:]).fit(disp=0)
    assert found.coefficients.z["income"] == pytest.approx(wanted.tvalues["income"], 1e-4) and not found.notes


@pytest.mark.parametrize("classes", [2, 3])
def test_later_collinear_features_are_aliased(study, classes):
    X, y, _ = study(classes=classes)
    more = X.assign(both=X.income / 1000 + X.age, late=np.where(X.shop == "d", "yes", "no"), same=7.0)
    found, wanted = summarised(more, y, columns=list(more)), summarised(X, y)
    figures = ["estimate", "std_error"]
    np.testing.assert_allclose(
        found.coefficients.loc[wanted.coefficients.index, figures], wanted.coefficients[figures], 5e-5
    )
    assert found.notes[0].startswith("'both', 'late=yes', 'same': aliased")
    assert found.aic == pytest.approx(wanted.aic) and "aliased" in repr(found)


@pytest.mark.parametrize(
    ("classes", "C", "cov"),
    [(2, np.inf, "model"), (2, np.inf, "cluster"), (2, 1, "robust"), (3, 0.5, "robust")],
)
def test_large_columns_leave_the_others_their_errors(study, monkeypatch, classes, C, cov):
    X, y, _ = study(900, classes)
    rng = np.random.default_rng(0)
    X["doctor"] = (doctors := rng.integers(60, size=900)).astype(str)
    X["region"], X["ward"] = (
        (doctors % 3).astype(str),
        ((doctors + rng.integers(9, size=900)) % 40).astype(str),
    )
    X["drugs"] = [list(map(str, rng.choice(30, 1 + row % 3, replace=False))) for row in range(900)]
    y[doctors == 7] = 0
    columns = ["income", "shop", *map(Categorical, ["doctor", "ward", "region"]), MultiValued("drugs")]
    model = LogisticRegression(C, columns=columns).fit(X, y)
    options = {"cov": cov, "groups": "age" if cov == "cluster" else None}
    wanted = summary(model, X, y, **options)
    monkeypatch.setattr("torchlin.reporting.inference.parameters.MOST_PARAMETERS", 20)
    found = summary(model, X, y, **options)
    large = found.coefficients.column.isin(["doctor", "ward", "drugs"])
    assert found.coefficients.std_error[large].isna().all() and "too many levels" in found.notes[-1]
    # With no penalty the regions, which the doctors determine, are aliased.
    kept = ~large & (found.coefficients.column.isin(["income", "shop"]) | (np.inf > C))
    pd.testing.assert_frame_equal(found.coefficients[kept], wanted.coefficients[kept], rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(found.coefficients.std_error[kept], wanted.coefficients.std_error[kept], 5e-5)
    np.testing.assert_allclose(found.coefficients.estimate, wanted.coefficients.estimate, atol=1e-5)
    pd.testing.assert_frame_equal(found.columns[:2], wanted.columns[:2], rtol=1e-3)
    with pytest.raises(InputError, match="limited to 1"):
        monkeypatch.setattr("torchlin.reporting.inference.parameters.MOST_PARAMETERS", 1)
        summary(model, X, y, **options)


def test_a_constant_is_aliased_under_a_penalty_too(study):
    X, y, _ = study()
    wanted = summarised(X, y, 1.0).coefficients
    found = summarised(X.assign(year=2024, blank=np.nan), y, 1.0, [*X, "year", "blank"]).coefficients
    np.testing.assert_allclose(found.loc[wanted.index, "std_error"], wanted.std_error, 1e-5)
    assert found.estimate.drop(wanted.index).isna().all()


@pytest.mark.parametrize("penalty", [1, 4])
def test_a_number_and_its_buckets_share_one_coefficient_for_blanks(study, penalty):
    X, y, _ = study()
    X.loc[:79, "age"] = np.nan
    columns = [Numeric("age", penalty=penalty), Bucketized("age", [30, 60])]
    model = LogisticRegression(0.1, columns=columns, tol=1e-9).fit(X, y)
    found = summary(model, X, y).coefficients
    assert found.index.is_unique and coefficients(model).feature.tolist() == found.index.tolist()

    # The posterior of all the model's weights, for the indicator plus its level less the reference.
    age, buckets = (X.age - X.age.mean()) / X.age.std(ddof=0), np.digitize(X.age, [30, 60, 99])
    design = np.column_stack([age.fillna(0), X.age.isna(), np.eye(4)[buckets], np.ones(len(X))])
    variances, lead = model.predict_proba(X).prod(1), np.array([0, 1, 0, -1, 0, 1, 0])
    hessian = design.T * variances @ design + 10 * np.diag([penalty, penalty, 1, 1, 1, 1, 0])
    wanted = model.coef_[0] @ lead[:-1], np.sqrt(lead @ np.linalg.solve(hessian, lead))
    np.testing.assert_allclose(
        found.loc["age is missing", ["estimate", "std_error"]].astype(float), wanted, 1e-3
    )
    assert scorecard(model).table.bucket.tolist().count("(missing)") == 1
