"""`bins="auto"` gives a weight to each value of an integer code, and to no amount."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import torchlin
from torchlin import LinearSVM, LogisticRegression
from torchlin.columns import Bucketized, Categorical, Code
from torchlin.export import to_onnx, to_sql


def table(rows=6000, seed=0):
    """Only `shop` is a code. It is numbered in turn, so nothing but the labels can show that."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 1.5, 600)
    X = pd.DataFrame(
        {
            "shop": rng.integers(600, size=rows),
            "amount": rng.integers(600, size=rows),
            "count": rng.geometric(0.005, rows),
            "stamp": 1_760_000_000 + 3600 * rng.integers(2000, size=rows),
        }
    )
    return X, rng.random(rows) < expit(effects[X["shop"]] + np.sin(X["amount"] / 100) + X["count"] / 400)


def names(model, kind):
    return [column.name for column in model.columns_ if isinstance(column, kind)]


def auc(model):
    X, y = table(seed=1)
    return roc_auc_score(y, model.decision_function(X))


@pytest.fixture(scope="module")
def model():
    return LogisticRegression(bins="auto").fit(*table())


def test_a_code_does_as_well_as_when_it_is_declared(model):
    declared = LogisticRegression(columns=[Categorical("shop"), "amount", "count", "stamp"], bins="auto")
    assert names(model, Code) == ["shop"]
    assert names(model, Bucketized) == ["amount", "count", "stamp"]
    assert auc(model) == pytest.approx(auc(declared.fit(*table())), abs=0.002)


def test_a_models_columns_give_the_same_model_again(model):
    again = LogisticRegression(columns=model.columns_, bins="auto").fit(*table())
    assert list(map(repr, again.columns_)) == list(map(repr, model.columns_))


def test_a_code_whose_order_matters_keeps_its_buckets():
    X, y = table()
    model = LinearSVM(bins="auto").fit(X, y & ((X["shop"] - 300).abs() < 200))
    assert "shop" in names(model, Code) and "shop" in names(model, Bucketized)


def test_codes_are_found_among_many_classes():
    X, y = table()
    model = LogisticRegression(bins="auto").fit(X, np.where(y, 0, 1 + np.arange(len(y)) % 3))
    assert names(model, Code) == ["shop"]


def test_copies_and_survey_weights_make_no_code():
    X, y = table(2000)
    X = X.drop(columns="shop").assign(row=3 * np.arange(len(X)))
    copies = LogisticRegression(bins="auto").fit(pd.concat([X] * 5), np.tile(y, 5))
    weighted = LogisticRegression(bins="auto").fit(X, y, np.full(len(X), 50.0))
    assert names(copies, Code) == names(weighted, Code) == []


def test_what_only_the_rows_of_one_group_share_makes_no_code():
    (X, y), customers = table(4000), np.arange(4000).repeat(2)
    X = X[["shop"]].iloc[customers].assign(income=7 * customers, visit=np.linspace(0, 1, 8000))
    model = LogisticRegression(bins="auto")
    assert names(model.fit(X, y[customers]), Code) == ["shop", "income"]
    assert names(model.fit(X, y[customers], groups=customers), Code) == ["shop"]


def test_a_table_of_counts_shows_its_codes():
    X, y = table()
    counts = X.assign(y=y).groupby(["shop", "y"]).size().reset_index(name="n")
    model = LogisticRegression(bins="auto").fit(counts[["shop"]], counts["y"], counts["n"])
    assert names(model, Code) == ["shop"]


def test_an_update_finds_a_code_that_the_first_rows_hid(model):
    (X, y), updated = table(), LogisticRegression(bins="auto")
    assert names(updated.partial_fit(X[:100], y[:100]), Code) == []
    for part in (slice(100, 4000), slice(4000, None)):
        assert names(updated.partial_fit(X[part], y[part]), Code) == ["shop"]
    assert auc(updated) == pytest.approx(auc(model), abs=0.01)


def test_rows_on_disk_give_the_same_model(model, tmp_path):
    X, y = table()
    X.assign(y=y).to_parquet(tmp_path / "rows.parquet")
    on_disk = LogisticRegression(bins="auto", memory_limit=1000).fit(tmp_path / "rows.parquet", "y")
    assert on_disk.predict_proba(X) == pytest.approx(model.predict_proba(X), abs=0.02)


def test_codes_are_saved_and_exported(model, tmp_path):
    X = table(50, seed=2)[0]
    X.loc[0, "shop"], X.loc[2, "shop"] = 12345, np.nan
    expected = model.predict_proba(X)[:, 1]
    model.save(tmp_path / "model")
    assert torchlin.load(tmp_path / "model").predict_proba(X)[:, 1] == pytest.approx(expected)
    assert model.predict_proba(X.iloc[1].to_dict())[0, 1] == pytest.approx(expected[1], abs=1e-5)
    X.to_sql("rows", connection := sqlite3.connect(":memory:"))
    found = pd.read_sql(to_sql(model, "rows"), connection)
    connection.close()
    assert found["p_True"].to_numpy() == pytest.approx(expected, abs=1e-5)
    session = pytest.importorskip("onnxruntime").InferenceSession(to_onnx(model))
    (found,) = session.run(["p_True"], {name: X[name].to_numpy(float) for name in X})
    assert found == pytest.approx(expected, abs=1e-5)
