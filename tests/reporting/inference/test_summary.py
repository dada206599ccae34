import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import torchlin
from torchlin import InputError, LogisticRegression
from torchlin.columns import Bucketized, Categorical, Hashed, MultiValued, Numeric, Offset, Spline
from torchlin.reporting import summary


def unpenalised(*rows, **settings):
    return LogisticRegression(C=np.inf, **settings).fit(*rows)


def logit(y, design, cov="model", groups=None, **options):
    kind = {"model": "nonrobust", "robust": "HC0", "cluster": "cluster"}[cov]
    more = {"cov_kwds": {"groups": groups}} if cov == "cluster" else {}
    return sm.GLM(y, design, sm.families.Binomial(), **options).fit(cov_type=kind, tol=1e-12, **more)


@pytest.mark.parametrize("cov", ["model", "robust", "cluster"])
def test_the_whole_table_equals_statsmodels(study, agree, cov, monkeypatch):
    monkeypatch.setattr("torchlin.reporting.inference.sandwich.LARGE_BLOCK", 200)  # Clusters cross blocks.
    X, y, design = study(seed=len(cov))
    groups = np.where(np.arange(600) % 3, np.arange(600) % 50, 0) if cov == "cluster" else None
    found = summary(unpenalised(X, y), X, y, cov=cov, groups=groups, level=0.9)
    agree(found, wanted := logit(y, design, cov, groups))
    table = found.coefficients.loc[list(design)]
    np.testing.assert_allclose(table.p_value, wanted.pvalues, 5e-3)
    np.testing.assert_allclose(table[["low", "high"]], wanted.conf_int(0.1), 1e-3)
    assert table.odds_high["income"] == pytest.approx(np.exp(1e4 * wanted.conf_int(0.1)[1]["income"]), 1e-4)
    np.testing.assert_allclose(found.covariance.loc[list(design), list(design)], wanted.cov_params(), 5e-3)
    assert (found.deviance, found.null_deviance, found.aic, found.bic) == pytest.approx(
        (wanted.deviance, wanted.null_deviance, wanted.aic, wanted.bic_llf)
    )
    joint = wanted.wald_test(np.eye(7)[design.columns.str.startswith("shop")], scalar=True)
    assert found.columns.loc["shop"].tolist()[:3] == pytest.approx([3, joint.statistic, joint.pvalue], 1e-3)
    assert found.coefficients.query("reference").index.tolist() == ["shop=b", "sex=f"]
    assert not found.notes


@pytest.mark.parametrize("name", ["saheart", "credit_default"])
def test_real_data_equals_statsmodels(data_dir, agree, name):
    path = next((data_dir / name).iterdir())
    frame = pd.read_csv(path, index_col=0, header=int(name == "credit_default"))
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    design = sm.add_constant(pd.get_dummies(X, prefix_sep="=", drop_first=True, dtype=float))
    design = design.rename(columns={"const": "(intercept)"})
    model = unpenalised(X, y, columns=[Numeric(c) if c in design else c for c in X])
    ages, start = frame.filter(["age", "AGE"]).squeeze().to_numpy(), None
    for cov, kind, groups in [
        ("model", "nonrobust", None),
        ("robust", "HC0", None),
        ("cluster", "cluster", ages),
    ]:
        more = {"cov_kwds": {"groups": ages}} if cov == "cluster" else {}
        wanted = sm.Logit(y, design).fit(start, disp=0, cov_type=kind, **more)
        agree(summary(model, X, y, cov=cov, groups=groups), wanted)
        start = wanted.params


def test_variance_inflation_is_that_of_the_weighted_regression_on_the_other_columns(study):
    X, y, _ = study()
    X["wealth"] = X.income + np.random.default_rng(1).normal(0, 4000, 600)
    model = unpenalised(X, y)
    others = sm.add_constant(pd.get_dummies(X.drop(columns="wealth"), drop_first=True, dtype=float))
    explained = sm.WLS(X.wealth, others, model.predict_proba(X).prod(1)).fit().rsquared
    assert summary(model, X, y).columns.vif["wealth"] == pytest.approx(1 / (1 - explained), 1e-3)


@pytest.mark.parametrize("cov", ["model", "robust", "cluster"])
def test_softmax_equals_statsmodels(study, cov):
    X, y, design = study(classes=3)
    groups = np.arange(600) // 7 if cov == "cluster" else None
    found = summary(unpenalised(X, y), X, y, cov=cov, groups=groups, reference_class=2)
    wanted = sm.MNLogit((y + 1) % 3, design).fit(disp=0)
    covariance = wanted.cov_params().to_numpy()
    if cov != "model":  # MNLogit's own robust errors fail with frames.
        scores = wanted.model.score_obs(wanted.params.to_numpy().ravel("F"))
        sums = scores if groups is None else pd.DataFrame(scores).groupby(groups).sum().to_numpy()
        factor = 1 if groups is None else 86 / 85 * 599 / (600 - 14)
        covariance = covariance @ sums.T @ sums @ covariance * factor
    table = found.coefficients.loc[[(label, name) for label in (0, 1) for name in design]]
    np.testing.assert_allclose(table.estimate, wanted.params.to_numpy().ravel("F"), 2e-5)
    np.testing.assert_allclose(table.std_error, np.sqrt(covariance.diagonal()), 5e-5)
    assert found.aic == pytest.approx(wanted.aic) and found.columns.df["shop"] == 6


@pytest.mark.parametrize("cov", ["model", "robust", "cluster"])
def test_frequency_weights_are_repeated_rows(study, agree, cov):
    X, y, design = study()
    counts, groups = np.arange(600) % 4, np.arange(600) // 10
    repeats, clustered = np.arange(600).repeat(counts), cov == "cluster"
    model = unpenalised(X, y, counts)
    found = summary(model, X, y, counts, cov, groups if clustered else None, frequency_weights=True)
    agree(found, wanted := logit(y[repeats], design.iloc[repeats], cov, groups[repeats]))
    assert (found.observations, found.bic) == (900, pytest.approx(wanted.bic_llf))


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_sampling_and_class_weights_get_robust_errors_at_any_scale(study, agree, scale):
    X, y, design = study()
    weights = np.random.default_rng(0).uniform(1, 5, 600)
    model = unpenalised(X, y, weights * scale, class_weight={0: 1, 1: 3})
    found = summary(model, X, y, weights * scale)
    agree(found, logit(y, design, "robust", var_weights=weights * (1 + 2 * y)))
    assert (found.cov, found.aic, found.observations) == ("robust", None, 600)
    with pytest.raises(InputError, match="not valid with sampling weights"):
        summary(model, X, y, weights * scale, "model")
    with pytest.raises(InputError, match="whole number of rows"):
        summary(model, X, y, weights * scale, frequency_weights=True)


@pytest.mark.parametrize("classes", [2, 3])
def test_under_a_penalty_the_covariance_is_the_posteriors(study, classes):
    """The answer is the inverse Hessian over all the weights, with no reference level or class."""
    X, y, _ = study(200, classes)
    model = LogisticRegression(0.05, columns=["age", Categorical("shop", penalty=3)], tol=1e-9).fit(X, y)
    found, chances = summary(model, X, y), model.predict_proba(X)[:, int(classes == 2) :]
    full = np.column_stack([np.ones(200), X.age / X.age.std(ddof=0), pd.get_dummies(X.shop)])
    loss = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(chances, full, strict=True)
    )
    outputs = np.eye(chances.shape[1])
    covariance = np.linalg.pinv(loss + np.kron(outputs, np.diag([0, 1, 3, 3, 3, 3]) / 0.05))
    contrast = np.kron(outputs[-1] - outputs[0] * (classes > 2), [0, 0, 0, -1, 1, 0])
    row = (found.coefficients.loc[2] if classes > 2 else found.coefficients).loc["shop=c"]
    names = model.get_feature_names_out().tolist()
    lead = model.coef_[:, names.index("shop=c")] - model.coef_[:, names.index("shop=b")]
    assert row.estimate == pytest.approx(lead[-1] - lead[0] * (classes > 2), abs=2e-3 * row.std_error)
    assert row.std_error == pytest.approx(np.sqrt(contrast @ covariance @ contrast), 1e-3)
    assert found.degrees_of_freedom == pytest.approx(np.trace(covariance @ loss), 1e-3)
    assert "Bayesian" in found.notes[0]


def test_intervals_cover(study):
    """One fit on many independent blocks of rows, each with its own slope, is so many experiments."""
    rng, blocks = np.random.default_rng(0), np.arange(400).repeat(120)
    x, slopes = rng.normal(size=len(blocks)), rng.normal(0, 0.5, 400)
    y = x * slopes[blocks] + rng.logistic(size=len(x)) > 0
    X = sparse.csr_array((x, (np.arange(len(x)), blocks)))
    table = summary(unpenalised(X, y), X, y).coefficients[1:]
    assert ((table.low < slopes) & (slopes < table.high)).mean() == pytest.approx(0.95, abs=0.025)


def test_the_positive_class_a_sampling_rate_and_a_saved_model(study, agree, tmp_path):
    X, y, design = study()
    labels = np.where(y, "Yes", "no")  # The positive class sorts first.
    unpenalised(X, labels).correct_for_sampling(0.1).save(tmp_path / "model.safetensors")
    found, wanted = summary(torchlin.load(tmp_path / "model.safetensors"), X, labels), logit(y, design)
    agree(found, wanted, design.columns[:-1])
    assert found.coefficients.estimate.iloc[0] == pytest.approx(wanted.params.iloc[-1] + np.log(0.1), 1e-5)
    assert (found.classes, found.reference_class) == (["Yes"], "no")


def test_a_file_over_the_memory_limit(study, agree, tmp_path, monkeypatch):
    monkeypatch.setattr("torchlin.encoding.blocks._BLOCK_CELLS", 1000)
    X, y, design = study(3000)
    groups, path = np.arange(3000) % 70, tmp_path / "rows.csv"
    rows = X.assign(y=y, clinic=groups).astype({"y": "Int64"})
    pd.concat([rows[:5].assign(y=pd.NA), rows]).to_csv(path, index=False)
    with pytest.warns(torchlin.DataWarning, match="no label"):
        model = unpenalised(path, "y", columns=list(X), memory_limit=20_000)
        found = summary(model, path, groups="clinic")
    agree(found, logit(y, design, "cluster", groups))


def test_a_pipeline_and_a_search(study, agree):
    X, y, design = study()
    steps = make_column_transformer(("passthrough", ["income", "age"]), verbose_feature_names_out=False)
    search = torchlin.SearchCV(LogisticRegression(), {"C": [np.inf]}, cv=2)
    found = summary(make_pipeline(steps, search).fit(X, y), X.assign(y=y), "y")
    agree(found, logit(y, design[["(intercept)", "income", "age"]]))


def test_blanks_buckets_lists_hashes_and_levels_outside_a_vocabulary(study):
    X, y, design = study()
    X["income"], X["tags"] = X.income.mask(X.index % 9 == 0), [["p", "q"][: n % 3] for n in range(600)]
    columns = [
        "income",
        Bucketized("age", [30, 60]),
        Categorical("shop", ["a", "c"], reference="a"),
        Hashed("sex", 1000),
        MultiValued("tags"),
    ]
    table = summary(unpenalised(X, y, columns=columns), X, y).coefficients
    parts = [X.income.fillna(X.income.mean()), X.income.isna(), X.age < 30, X.age >= 60]
    parts += [~X.shop.isin(["a", "c"]), X.shop == "c", design["sex=m"], X.index % 3 > 0, X.index % 3 > 1]
    wanted = logit(y, np.column_stack([np.ones(600), *parts]).astype(float))
    table = table[~table.reference]
    np.testing.assert_allclose(table.estimate, np.delete(wanted.params, 5), 2e-5)
    np.testing.assert_allclose(table.std_error, np.delete(wanted.bse, 5), 5e-5)


@pytest.mark.parametrize("labels", [["no", "yes"], ["no", "Yes"]])
def test_an_offset_stays_fixed_and_a_spline_is_tested_whole(study, agree, labels):
    import patsy

    X, y, design = study()
    X["prior"], named = np.random.default_rng(0).normal(1, 1, 600), np.array(labels)[y]
    model = unpenalised(X, named, columns=[Offset("prior"), Spline("age", knots=[20, 35, 50, 69]), "sex"])
    curve = patsy.dmatrix("cr(age, knots=[35, 50], constraints='center') - 1", X, return_type="dataframe")
    wanted = logit(y, curve.join(design[["sex=m", "(intercept)"]]), offset=X.prior)
    agree(found := summary(model, X, named), wanted, ["sex=m"])
    assert found.coefficients.loc["prior", ["estimate", "std_error"]].fillna(0).tolist() == [1, 0]
    assert (found.aic, found.null_deviance) == pytest.approx((wanted.aic, wanted.null_deviance))
    assert found.columns.chi2["age"] == pytest.approx(
        wanted.wald_test(np.eye(5)[:3], scalar=True).statistic, 1e-4
    )


def test_constraints_that_bind_are_taken_as_given(study):
    X, _, _ = study(2000)
    steps = np.array([0, 1, 0.3, 2, 2.8])[(X.age - 20) // 10]
    y = steps - 1 - X.income / 5e4 + np.random.default_rng(0).logistic(size=2000) > 0
    columns = [Bucketized("age", [30, 40, 50, 60], monotone="increasing"), Numeric("income", sign=1)]
    found = summary(model := unpenalised(X, y, columns=columns), X, y)
    assert set(torchlin.reporting.coefficients(model).feature) == set(found.coefficients.index)
    wanted = logit(
        y, np.column_stack([np.ones(2000), X.age < 30, X.age // 10 == 5, X.age >= 60]).astype(float)
    )
    table = found.coefficients.dropna(subset="std_error")
    np.testing.assert_allclose(table[["estimate", "std_error"]].T, [wanted.params, wanted.bse], 5e-5)
    assert found.coefficients.reference["age in [30, 50)"] and found.coefficients.estimate["income"] == 0
    assert "optimistic" in found.notes[0] and found.aic == pytest.approx(wanted.aic)


def test_other_rows_are_refused(study):
    X, y, _ = study()
    model = LogisticRegression().fit(X, y)
    with pytest.raises(InputError, match="total weight of 600; these have 500"):
        summary(model, X[:500], y[:500])
    with pytest.raises(InputError, match="other values"):
        summary(model, study(seed=1)[0], y)
    with pytest.raises(InputError, match=f"class 0 had a weight of {(y == 0).sum()}; in these"):
        summary(model, X, np.append(1 - y[0], y[1:]))
    with pytest.raises(InputError, match="standard errors from the optimum"):
        summary(model, X, y[::-1])
    shuffled = np.random.default_rng(0).permutation(600)
    pd.testing.assert_frame_equal(
        summary(model, X.iloc[shuffled], y[shuffled]).coefficients, summary(model, X, y).coefficients
    )


def test_what_is_not_valid_is_refused(study):
    X, y, _ = study(100)
    for model, reason in [(torchlin.LinearSVM(), "no likelihood"), (LogisticRegression(l1_ratio=0.5), "L1")]:
        with pytest.raises(InputError, match=reason):
            summary(model.fit(X, y), X, y)
    model = LogisticRegression().fit(X, y)
    for options, reason in [
        ({"cov": "HC3"}, "cov must be one of"),
        ({"cov": "cluster"}, "go together"),
        ({"cov": "robust", "groups": "shop"}, "go together"),
        ({"groups": np.ones(100)}, "two groups"),
        ({"groups": [1, 2]}, "2 values"),
        ({"level": 95}, "level must be"),
        ({"reference_class": 7}, "reference_class must be"),
    ]:
        with pytest.raises(InputError, match=reason):
            summary(model, X, y, **options)
    few = summary(model, X, y, groups="sex")
    assert np.isnan(few.columns.chi2["shop"]) and "only 2 groups" in few.notes[-1]


def test_it_prints_and_keeps_text_as_text(study):
    X, y, _ = study()
    X["shop"] = X.shop.replace("a", "<b>\x1b")
    found = summary(LogisticRegression().fit(X, y), X, y)
    assert "income (odds per 10,000)" in repr(found) and "shop=b (reference)" in repr(found)
    assert "\x1b" not in repr(found) and "shop=&lt;b&gt;" in found._repr_html_()
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["coefficients"][3]["std_error"] is None
