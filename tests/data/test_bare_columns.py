"""Texts or vectors with no table around them, as scikit-learn's vectorisers take them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import torchlin
from torchlin import InputError, LinearSVM, reporting
from torchlin.columns import Text

TEXTS, LABELS = [None, "great value", "it broke", "works great", "broke in a day"], [0, 0, 1, 0, 1]
FORMS = [list, pd.Series, pl.Series, lambda cells: np.array(cells, object)]


@pytest.fixture(scope="module")
def expected():
    table = {"text": TEXTS}
    return LinearSVM(columns=[Text("text")]).fit(table, LABELS).decision_function(table)


@pytest.mark.parametrize("form", [*FORMS, lambda cells: pd.Series(cells, name="body")])
def test_bare_texts_are_free_text_however_few(form, expected):
    model = LinearSVM().fit(form(TEXTS), LABELS)
    for scored in FORMS:
        assert model.decision_function(scored(TEXTS)) == pytest.approx(expected)


def test_a_text_to_score_is_never_taken_for_a_file(tmp_path):
    (path := tmp_path / "rows.csv").write_text("body\nbroke\nbroke\n")
    LinearSVM().fit(pd.Series(TEXTS, name="body"), LABELS).save(tmp_path / "model.safetensors")
    model = torchlin.load(tmp_path / "model.safetensors")
    assert len(model.predict([str(path)])) == 1
    assert model.score(["it broke on report.csv"], [1]) == 1
    assert reporting.reasons(model, ["broke a.csv"], 1).reason_1.tolist() == ["body=broke"]
    assert model.predict([path]).tolist() == [1, 1]
    assert model.predict(pd.Series({"id": 7, "body": "broke"})).tolist() == [1]


def test_a_model_of_a_file_keeps_lists_for_files(tmp_path):
    pd.DataFrame({"body": TEXTS, "y": LABELS}).to_csv(path := str(tmp_path / "rows.csv"), index=False)
    model = LinearSVM(columns=[Text("body")]).fit([path], "y")
    assert model.predict([path]).tolist() == model.predict(pd.Series(TEXTS)).tolist()
    with pytest.raises(InputError, match="Give texts as a column"):
        model.predict(["it broke"])


def test_a_series_of_vectors_is_one_column_which_a_matrix_can_fill():
    matrix = np.random.default_rng(0).normal(size=(40, 5))
    y, series = matrix[:, 0] > 0, pd.Series(list(matrix), name="v")
    expected = LinearSVM().fit({"v": matrix}, y).decision_function({"v": matrix})
    for model in (LinearSVM().fit(series, y), LinearSVM().fit(series.to_numpy(), y)):
        for X in (series, matrix, matrix.tolist(), list(matrix)):
            assert model.decision_function(X) == pytest.approx(expected)
