import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, special, stats
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import torchlin
from torchlin import RBFSVM, InputError, LinearSVM, LogisticRegression, reporting
from torchlin.columns import Bucketized, Categorical, Crossed, Numeric, Text
from torchlin.data.dataset import Dataset
from torchlin.fitting.crosses import selection
from torchlin.fitting.crosses.evidence import PRECISIONS, Evidence
from torchlin.fitting.crosses.factors import GRIDS, Factor
from torchlin.reporting import figures


def rows(n=2000, seed=0, strength=1.5):
    """The signs of `a` and `b` interact. The curve of `c` and the effect of `shop` do not."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    X["shop"] = rng.choice(["north", "south", "east"], n)
    scores = strength * np.sign(X.a * X.b) + np.cos(2 * X.c) + (X.shop == "east")
    return X, (rng.logistic(size=n) < scores).to_numpy()


def crossed(model):
    return {column.name for column in model.columns_ if isinstance(column, Crossed)}


def auc(model, X, y):
    return roc_auc_score(y, model.decision_function(X))


@pytest.fixture(scope="module")
def model():
    return LogisticRegression(crosses="auto").fit(*rows())


def test_evidence_is_the_bayes_factor_of_the_interaction():
    """With equal cells, the gradients' interaction contrasts are independent normal variables."""
    rng, curvature, repeats = np.random.default_rng(0), 2**7.125, 4
    first, second = np.indices((3, 4)).reshape(2, -1).repeat(repeats, 1)
    gradients = rng.normal(size=12 * repeats) * 15 + 5 * first
    each = np.full_like(gradients, curvature / repeats)
    factors = [
        Factor(codes.astype(np.uint16), [], [np.arange(codes.max() + 1)] * len(GRIDS))
        for codes in (first, second)
    ]
    logs, precisions = Evidence(factors).of(np.array([[0, 1]]), np.float32([[gradients, each, each]]))

    sums = gradients.reshape(3, 4, repeats).sum(2)
    left, right = (np.linalg.svd(np.ones((size, 1)))[0][:, 1:] for size in (3, 4))
    contrasts = (left.T @ sums @ right).reshape(-1, 1)
    crossed_, alone = (stats.norm(0, np.sqrt(curvature + more)) for more in (curvature**2 / PRECISIONS, 0))
    by_precision = (crossed_.logpdf(contrasts) - alone.logpdf(contrasts)).sum(0)
    assert logs[0, 0] == pytest.approx(special.logsumexp(by_precision, b=1 / len(PRECISIONS)), rel=0.01)
    assert precisions[0, 0] == PRECISIONS[by_precision.argmax()]
    assert (logs[0, 1:] == -np.inf).all()


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(class_weight="balanced", bins="auto", C="auto"),
        LogisticRegression(C=0.05, l1_ratio=1),
        LogisticRegression(memory_limit=1000),
        LinearSVM(probability=True),
    ],
    ids=repr,
)
def test_only_the_true_pair_is_chosen(estimator, tmp_path):
    X, y = rows(1500)
    X.assign(y=y).to_parquet(tmp_path / "rows.parquet")
    fitted = clone(estimator).set_params(crosses="auto").fit(tmp_path / "rows.parquet", "y")
    assert crossed(fitted) == {"a x b"}
    assert auc(fitted, *rows(seed=1)) > auc(clone(estimator).fit(X, y), *rows(seed=1)) + 0.15


@pytest.mark.parametrize("case", ["plain", "rare", "heavy", "uneven", "balanced", "classes", "additive"])
def test_noise_gets_no_cross(case):
    rng = np.random.default_rng(5)
    X, y = rows(seed=5, strength=0)
    X["user"] = pd.Categorical(rng.integers(500, size=len(X)))
    if case != "additive":
        y = rng.random(len(X)) < (0.03 if case in ("rare", "balanced") else 0.5)
    y = rng.integers(4, size=len(X)) if case == "classes" else y
    weights = {"heavy": np.full(len(X), 500), "uneven": rng.lognormal(2, 1, len(X))}.get(case)
    estimator = LogisticRegression(crosses="auto", class_weight="balanced" if case == "balanced" else None)
    assert not crossed(estimator.set_params(tol=1e-2).fit(X, y, weights))


def test_the_rows_of_one_group_are_no_evidence():
    X, y = rows(200, strength=0)
    groups = np.arange(200).repeat(8)
    repeated = Dataset.of(X.iloc[groups], y[groups])
    assert crossed(LogisticRegression(crosses=1).fit(repeated, None))
    assert not crossed(LogisticRegression(crosses=1).fit(replace(repeated, groups=groups), None))


def test_each_fold_of_a_search_chooses_on_its_own_rows():
    X, y = rows(300)
    y = np.random.default_rng(0).permutation(y)
    search = torchlin.SearchCV(LogisticRegression(crosses="pairs"), {"C": [0.1, 1]}, cv=2, scoring="roc_auc")
    assert search.fit(X, y).best_score_ < 0.58
    assert len(crossed(search.best_estimator_)) == 6
    assert search.set_params(estimator__crosses=1).fit(*rows(1000)).best_score_ > 0.75


def test_many_classes():
    X, y = rows()
    fitted = LogisticRegression(crosses="auto").fit(X, np.where(X.index % 5, y, 2))
    assert crossed(fitted) == {"a x b"}
    assert figures.interactions(fitted, X).axes[0].get_title() in ("Toward 0", "Toward 1")


def test_a_number_limits_the_pairs():
    X, y = rows(strength=3)
    y = np.where(X.index % 3, y, (X.c > 0) ^ (X.shop == "north"))
    assert crossed(LogisticRegression(crosses=5).fit(X, y)) == {"a x b", "c x shop"}
    assert crossed(LogisticRegression(crosses=1).fit(X, y)) == {"a x b"}


def test_a_wide_table_pairs_each_column_with_the_strongest(monkeypatch):
    monkeypatch.setattr(selection, "_PARTNERS", 1)
    monkeypatch.setattr(selection, "_AFFORDABLE", 1)
    X, y = rows(strength=0)
    y = np.where(X.b > 1, ~y, y)
    assert crossed(LogisticRegression(crosses="auto").fit(X, y)) == {"b x c"}


def test_text_and_constrained_inputs_are_not_crossed():
    X, y = rows(300)
    columns = [Bucketized("a", monotone="increasing"), "b", Numeric("c", sign=1), "shop", Text("note")]
    fitted = LogisticRegression(crosses="pairs", columns=columns).fit(X.assign(note="going " + X.shop), y)
    assert crossed(fitted) == {"b x shop"}


def test_a_cross_keeps_no_combination_that_min_count_hides():
    X = pd.DataFrame({"town": ["Oslo", "Hell"] * 30, "job": ["spy", *["spy", "cook"] * 29, "spy"]})
    columns = [Categorical("town", min_count=5), "job"]
    names = LogisticRegression(crosses="pairs", columns=columns).fit(X, X.index < 30).get_feature_names_out()
    assert "town=Hell & job=spy" in names and "town=Oslo & job=spy" not in names


def test_blanks_and_special_values_have_levels_of_their_own():
    X, y = rows(strength=0)
    X = X.assign(a=X.a.mask(X.index % 4 == 0).mask(X.index % 4 == 1, -999))
    y = np.where(X.index % 4 < 2, (X.index % 4 == 0) == (X.shop == "east"), y)
    fitted = LogisticRegression(crosses=1, columns=[Bucketized("a", special=[-999]), "shop"]).fit(X, y)
    assert {"a is missing & shop=east", "a=-999 & shop=east"} <= set(fitted.get_feature_names_out())
    assert (fitted.predict(X) == y)[X.index % 4 < 2].all()


def test_a_dates_parts_are_crossed():
    when = pd.Series(pd.date_range("2024-01-01", periods=1500, freq="h"))
    X, y = when.to_frame("when"), (when.dt.day_of_week > 3) ^ (when.dt.hour > 11)
    fitted = LogisticRegression(crosses="auto").fit(X, y)
    assert "when.weekday=Sun & when.hour=3" in fitted.get_feature_names_out()
    assert fitted.score(X, y) == 1


def test_a_saved_model_chooses_anew_and_updates(tmp_path):
    X, y = rows()
    columns = ["a", "b", Crossed([Bucketized("c", [0]), Categorical("shop")])]
    LogisticRegression(crosses="auto", columns=columns).fit(X, y).save(tmp_path / "model")
    loaded = pickle.loads(pickle.dumps(torchlin.load(tmp_path / "model")))
    assert crossed(clone(loaded).fit(*rows(strength=0))) == {"c x shop"}
    assert crossed(loaded.partial_fit(*rows(300, seed=1))) == {"a x b", "c x shop"}
    assert auc(loaded, *rows(seed=2)) > 0.8
    with pytest.raises(InputError, match=r"cannot change .* crosses"):
        loaded.set_params(crosses=None).partial_fit(X, y)


def test_the_first_update_chooses():
    fitted = LogisticRegression(crosses="auto").partial_fit(*rows(1000)).partial_fit(*rows(300, seed=1))
    assert crossed(fitted) == {"a x b"}


def test_a_first_update_may_lack_classes():
    X, y = rows(1000)
    fitted = LogisticRegression(crosses="auto").partial_fit(X, y * 1, classes=[0, 1, 2])
    assert crossed(fitted) == {"a x b"}
    assert not crossed(LogisticRegression(crosses="auto").partial_fit(X, y * 0, classes=[0, 1]))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(crosses=0), "crosses must be"),
        (LogisticRegression(crosses=True), "crosses must be"),
        (LogisticRegression(crosses="auto", C=np.inf), "needs a penalty"),
        (LogisticRegression(crosses="pairs"), "780 crosses"),
        (RBFSVM(crosses="auto"), "RBFSVM takes no crosses"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(np.random.default_rng(0).normal(size=(20, 40)), np.arange(20) % 2)


def test_a_sparse_matrix_is_refused():
    with pytest.raises(InputError, match="crosses needs columns"):
        LogisticRegression(crosses="auto").fit(sparse.eye_array(4, format="csr"), [0, 1, 0, 1])


@pytest.mark.triton
def test_rows_on_a_gpu(gpu):
    X, y = rows(400, strength=4)
    fitted = LogisticRegression(crosses=1, tol=0.1, backend="torch")
    fitted.fit(torch.tensor(X[["a", "b"]].to_numpy()).to(gpu), torch.tensor(y).to(gpu))
    assert crossed(fitted) == {"0 x 1"}


def test_a_heat_map_shows_the_crosses_contributions(model):
    X = rows(seed=1)[0]
    axes, _ = figures.interactions(model, X).axes
    grid = axes.images[0].get_array()
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("a", "b")
    corners = pd.DataFrame({"a": [-9, -9, 9], "b": [-9, 9, 9], "c": 0.0, "shop": "east"})
    expected = reporting.contributions(model, corners)["a x b"]
    np.testing.assert_allclose(grid[[0, 0, -1], [0, -1, -1]], expected, atol=0.1)


def test_a_heat_map_hides_rare_levels_and_combinations():
    X = pd.DataFrame({"who": ["all"] * 60 + ["some"] * 30 + ["Zebedee"], "b": [*"pq" * 30, *"p" * 30, "q"]})
    X.loc[60, "b"] = "q"
    fitted = LogisticRegression(columns=[Crossed(["who", "b"])]).fit(X, X.index % 3 == 0)
    axes = figures.interactions(fitted, X).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["all", "some"]
    assert axes.images[0].get_array().mask.tolist() == [[False, False], [False, True]]


def test_a_curve_keeps_its_buckets_and_noise_does_not(tmp_path):
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(3000, 4)), columns=["line", "curve", "noise", "given"])
    y = rng.logistic(size=len(X)) < X.line + 2 * np.cos(2 * X.curve)
    estimator = LogisticRegression(bins="auto", columns=[*X, Numeric("given", penalty=2)])
    shared, own = clone(estimator).fit(X, y), estimator.set_params(crosses="auto").fit(X, y)

    def spread(fitted, name):
        return fitted.coef_[0, [f"{name} in" in feature for feature in fitted.get_feature_names_out()]].std()

    assert spread(own, "curve") > 0.85 * spread(shared, "curve")
    assert spread(own, "noise") < 0.2 * spread(shared, "noise")
    assert {column.penalty for column in own.columns_ if column.name == "given"} == {2}
    assert {column.penalty for column in shared.columns_} == {1, 2}

    own.save(tmp_path / "model.safetensors")
    loaded = torchlin.load(tmp_path / "model.safetensors")
    assert set(map(repr, clone(loaded).fit(X, y).columns_)) == set(map(repr, own.columns_))
    for fitted in (own, loaded):
        assert auc(fitted.partial_fit(X[:200], y[:200]), X, y) > 0.8


def test_buckets_keep_their_penalty_beside_thin_levels():
    X, y = rows(500)
    X["manager"] = pd.Categorical(np.arange(len(X)) % 100)
    fitted = LogisticRegression(bins="auto", crosses="auto").fit(X, y)
    assert {column.penalty for column in fitted.columns_ if isinstance(column, Bucketized)} == {1}


def test_two_grids_of_a_pair_repeat_no_feature_name():
    X, y = rows(400)
    grids = [Crossed([Bucketized("a", edges), "shop"]) for edges in ([0], [0, 1])]
    fitted = LogisticRegression(columns=grids).fit(X, y)
    names = list(fitted.get_feature_names_out())
    assert len(set(names)) == len(names) == 15
    cell = "a in (-inf, 0) & shop=east"
    assert {cell, f"{cell} (grid 2)", "a in [0, 1) & shop=east"} < set(names)
    assert reporting.summary(fitted, X, y).coefficients.index.is_unique


def test_a_scorecard_lists_a_cross_in_order():
    grid = Crossed([Bucketized("a", [1]), Bucketized("b", [-1])])
    card = reporting.scorecard(LogisticRegression(columns=[grid]).fit(*rows(400)))
    cells = [f"a in {a} & b in {b}" for a in ("(-inf, 1)", "[1, inf)") for b in ("(-inf, -1)", "[-1, inf)")]
    assert list(card.table["bucket"][1:5]) == cells
