"""One table gives one model and the same warnings, wherever it comes from."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from torchlin import (
    DataWarning,
    File,
    InputError,
    LogisticRegression,
    SearchCV,
    TableDataModule,
    columns,
    reporting,
)
from torchlin.data.table import Table

ROWS = 240


def random_frame(seed):
    """Some of the kinds of column that people have, with blanks in some."""
    random = np.random.default_rng(seed)
    signal, steps = random.normal(size=ROWS), random.integers(0, 500, ROWS)

    def words(*choices):
        return random.choice(choices, ROWS)

    when = pd.Timestamp("2023-01-01") + pd.to_timedelta(steps * 31, "h")
    kinds = {
        "count": pd.array(random.poisson(3, ROWS), "Int64"),
        "same number": np.full(ROWS, 7.0),
        "padded": words(" a", "a", "b ", "Köln"),
        "cases": words("Oslo", "oslo", "Rome"),
        "answer": words("Yes", "yes", "No"),
        "flag": pd.array(signal > 1, "boolean"),
        "category": pd.Categorical(words("u", "v"), ["w", "v", "u"]),
        "zip": words("0412", "412", "9000"),
        "size": words("1", "2", "3+"),
        "amount": np.where(steps < 20, "?", (steps / 8).astype(str)),
        "email": [f"p{row}@corp.example" for row in range(ROWS)],
        "serial": 1000 + random.permutation(ROWS),
        "Unnamed: 0": np.arange(ROWS) % 100,
        "digits": words("1", "2", "30"),
        "long": 2**60 + steps % 3,
        "no text": pd.array([None] * ROWS, "str"),
        "same word": ["a"] * ROWS,
        "empty": np.full(ROWS, np.nan),
        "when": when,
        "zoned": when.tz_localize("UTC").tz_convert("Europe/Oslo"),
        "day": when.strftime("%d/%m/%Y"),
        "wait": pd.to_timedelta(steps * 7, "h"),
        "at": [datetime.time(step % 24, step % 60) for step in steps],
        "month": when.to_period("M"),
    }
    frame = pd.DataFrame(kinds).sample(frac=0.6, axis=1, random_state=seed)
    for name in frame.columns[:4]:
        frame[name] = frame[name].mask(random.random(ROWS) < 0.1)
    y = pd.Series(np.where(signal + steps / 250 + random.normal(size=ROWS) > 1, "good", "bad"))
    return frame.assign(x=signal, shop=words("p", "q"), w=random.integers(1, 4, ROWS), y=y)


def fitted(X, **parameters):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        model = LogisticRegression(tol=1e-8, **parameters).fit(X, "y", "w")
    return model, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("seed", range(4))
def test_a_frame_and_its_files_give_one_model(tmp_path, seed):
    frame, folder = random_frame(seed), tmp_path / "parts"
    frame.to_csv(csv := tmp_path / "rows.csv", index=False)
    frame.to_parquet(parquet := tmp_path / "rows.parquet")
    folder.mkdir()
    for start in range(0, ROWS, 100):
        frame[start : start + 100].to_parquet(folder / f"{start:03}.parquet")
    model, expected_warnings = fitted(frame)
    expected = pd.Series(model.coef_[0], model.get_feature_names_out()).sort_index()
    scores = model.decision_function(frame)
    sources = [(pa.table(frame), None), (parquet, None), (folder, None), (folder, 10)]
    if "digits" not in frame:  # A CSV has no types, so it cannot tell them from numbers.
        sources += [(csv, None), (csv, 10)]
    for X, limit in sources:
        other, given_warnings = fitted(X, memory_limit=limit)
        assert given_warnings == expected_warnings
        coefficients = pd.Series(other.coef_[0], other.get_feature_names_out()).sort_index()
        pd.testing.assert_series_equal(coefficients, expected, rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(other.decision_function(frame), scores, atol=1e-3)
        np.testing.assert_allclose(other.decision_function(frame[:1]), scores[:1], atol=1e-3)
        np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-5)


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    return pd.DataFrame({"row": np.arange(60), "x": x, "w": 1 + (x > 1), "y": x + random.normal(size=60) > 0})


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table, pl.from_pandas])
def test_a_table_of_numbers_loses_ids_and_blanks_as_its_file_does(frame, tmp_path, kind):
    frame = frame.assign(blank=np.nan, same=7.0)
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for X in (kind(frame), path):
        model, given = fitted(X)
        assert list(model.get_feature_names_out()) == ["x", "same"]
        assert given == ["Left out as id-like: 'row'.", "Left out as empty: 'blank'."]


def test_rows_with_no_label_do_not_make_a_column_vary(frame, tmp_path):
    frame = frame.drop(columns="row").assign(y=frame.y.mask(frame.row < 3).map({True: "a", False: "b"}))
    frame = frame.assign(same=frame.y.map({"a": "k", "b": "k"}))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for X in (frame, path):
        assert fitted(X)[1][0] == "Left out as constant: 'same'."


@pytest.mark.parametrize("name", [None, "key"])
def test_a_saved_index_is_no_feature_even_if_it_repeats(frame, tmp_path, name):
    frame = frame.drop(columns="row").set_axis(pd.Index(np.arange(60) % 7, name=name))
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.rename_axis(None).to_csv(tmp_path / "rows.csv")
    for file in ("rows.parquet", "rows.csv"):
        assert list(fitted(tmp_path / file)[0].get_feature_names_out()) == ["x"]
    assert list(fitted(pa.table(frame))[0].get_feature_names_out()) == ["x"]


@pytest.mark.parametrize("name", ["row", "Unnamed: 0"])
def test_numbers_with_labels_apart_keep_every_column(frame, name):
    X = frame[["row", "x"]].rename(columns={"row": name}).assign(blank=np.nan, long=2**60)
    with pytest.warns(DataWarning, match=f"'{name}' looks like an id"):
        assert list(LogisticRegression().fit(X, frame.y).get_feature_names_out())[:4] == list(X)
    for array in (X.to_numpy(), X.to_numpy().tolist()):
        assert LogisticRegression().fit(array, frame.y).coef_.size == 5  # With an indicator of blanks.
    assert LogisticRegression(columns=list(X)).fit(X, frame.y).coef_.size == 5


@pytest.mark.parametrize("cells", [[b"\xff", b"\xfa"], [{"a": 0.5}, {"a": 1.5}]])
def test_bytes_and_records_are_left_out_of_frames_and_files(frame, tmp_path, cells):
    frame = frame.drop(columns="row").assign(odd=cells * 30)
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for X, limit in ((frame, None), (path, None), (path, 10)):
        assert fitted(X, memory_limit=limit)[1] == ["Left out as not single values: 'odd'."]


@pytest.mark.parametrize("last", [np.float32, np.int64, str])
def test_a_wide_frame_keeps_the_type_of_each_column(last):
    values = np.random.default_rng(0).integers(3, size=(2100, 120)).astype(np.float32)
    frame = pd.DataFrame(values)
    frame = frame if last is np.float32 else frame.astype({119: last})
    table = Table(frame.iloc[:, ::-1])
    assert table.role("119") == ("categorical" if last is str else "numeric")
    assert last is str or table.numbers("119").dtype == last
    np.testing.assert_array_equal(np.column_stack([table.numbers(str(at)) for at in range(120)]), values)


def test_a_frame_keeps_what_it_declares(frame):
    ids = pd.DataFrame({"id": [f" u{row}" for row in range(60)]})
    with pytest.raises(InputError, match="no feature columns left"):
        LogisticRegression().fit(ids, frame.y)
    assert LogisticRegression(columns=["row", "x"]).fit(frame, "y").coef_.size == 2
    model = LogisticRegression(columns=[columns.Categorical("id"), "x"]).fit(ids.assign(x=frame.x), frame.y)
    assert "id= u0" in model.get_feature_names_out()


def test_a_frame_that_lost_an_id_is_still_scored_by_position(frame):
    X = frame[["x"]].assign(id=[f"u{row}" for row in range(60)])
    with pytest.warns(DataWarning, match="id-like") as caught:
        model = LogisticRegression().fit(X, frame.y)
    assert caught[0].filename == __file__
    assert list(model.feature_names_in_) == ["x", "id"]
    assert model.feature_importances_[1] == 0
    for rows in (X.to_numpy(), X[["x"]]):
        np.testing.assert_array_equal(model.decision_function(rows), model.decision_function(X))


def test_doubt_is_an_error_in_a_csv_and_a_warning_where_text_was_stored_as_text(frame, tmp_path):
    frame = frame.drop(columns="row").assign(pay=["1,5", "2", "3,25"] * 20)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=r"line 2, .*decimal=','.*columns.Categorical\('pay'\)"):
        fitted(path)
    model, (warning,) = fitted(frame)
    assert "pay=1,5" in model.get_feature_names_out()
    assert "'1,5' is not clearly" in warning
    frame.to_csv(path, index=False, decimal=",", sep=";")
    assert list(fitted(File(path, decimal=","))[0].get_feature_names_out()) == ["x", "pay"]


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.to_dict("list")]
)
def test_labels_and_weights_may_be_named_in_any_table(frame, kind):
    frame = frame.assign(row=frame.row % 7)
    X, table = frame[["row", "x"]], kind(frame)
    expected = LogisticRegression().fit(X, frame.y, frame.w, validation=(X, frame.y))
    model = LogisticRegression().fit(table, "y", "w", validation=(table, "y"))
    np.testing.assert_array_equal(model.coef_, expected.coef_)
    assert list(model.feature_names_in_) == ["row", "x"]
    assert model.score(table, "y", "w") == expected.score(X, frame.y, frame.w)


def test_names_serve_searches_reports_and_lightning(frame, tmp_path):
    frame, X = frame.assign(row=frame.row % 3), frame[["x"]]
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    search = SearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=3)
    expected = search.fit(X, frame.y, frame.w, groups=frame.row).best_score_
    for data in (frame, path):
        assert search.fit(data, "y", "w", groups="row").best_score_ == pytest.approx(expected)
        evaluation = reporting.evaluate(search, data, "y", "w", by="row", resamples=0)
        assert evaluation.metrics["accuracy"] == pytest.approx(
            search.best_estimator_.score(X, frame.y, frame.w)
        )
        assert TableDataModule(data, "y", "w").train.weights.tolist() == frame.w.tolist()


@pytest.mark.parametrize("limit", [None, 10])
def test_a_misspelt_weight_column_is_refused_after_training_too(frame, tmp_path, limit):
    frame.drop(columns="row").to_csv(path := tmp_path / "rows.csv", index=False)
    model = LogisticRegression(memory_limit=limit).fit(path, "y", "w")
    for method in (model.score, model.partial_fit):
        with pytest.raises(InputError, match="no column 'typo'"):
            method(path, "y", sample_weight="typo")
    with pytest.raises(InputError, match="no column 'typo'"):
        model.fit(path, "y", "w", validation=(path, "y", "typo"))


@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize(
    "cells", [[1.5, 4.0], ["a", "b"], pd.to_datetime(["2024-01-01", "2024-03-02"])], ids=str
)
def test_a_column_that_a_later_file_fills_is_learned_as_a_frame_s_is(frame, tmp_path, cells, limit):
    first = frame.drop(columns="row").assign(late=np.nan)
    second = first.assign(late=[cells[label] for label in frame.y.astype(int)])
    from_frames, from_files = LogisticRegression(), LogisticRegression(memory_limit=limit)
    second.to_csv(filled := tmp_path / "filled.csv", index=False)
    for part in (first, first, second, second):
        part.to_csv(path := tmp_path / "part.csv", index=False)
        from_files.partial_fit(path, "y", sample_weight="w", validation=(filled, "y"))
        from_frames.partial_fit(part, "y", sample_weight="w")
        assert len(from_files.predict(filled)) == len(second)
    assert list(from_files.get_feature_names_out()) == list(from_frames.get_feature_names_out())
    np.testing.assert_allclose(
        from_files.decision_function(filled), from_frames.decision_function(second), atol=0.02
    )
    assert from_files.score(filled, "y") > 0.95


def test_a_first_update_says_that_an_id_stays_out(frame):
    with pytest.warns(DataWarning, match=r"id-like: 'row'. Later updates leave it out too.*columns="):
        LogisticRegression().partial_fit(frame, "y")
