"""The report names no level that fewer than 20 rows hold."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from torchlin import LogisticRegression, reporting
from torchlin.columns import Categorical, Crossed, MultiValued
from torchlin.data.notes import without_cells
from torchlin.reporting import page


@pytest.fixture
def words(tmp_path, monkeypatch):
    """All the text of a report, its figures' too. They are not drawn."""
    labels = []

    def picture(title, figure):
        labels.extend(text.get_text() for text in figure.findobj(Text))
        return title

    def of(model, *rows, **options):
        reporting.write_report(
            model, reporting.evaluate(model, *rows, resamples=0, **options), tmp_path / "page"
        )
        return (tmp_path / "page").read_text() + " ".join(labels)

    monkeypatch.setattr(page, "_picture", picture)
    return of


@pytest.fixture
def people():
    """The rare level has 19 rows, and the strongest effect."""
    who = np.repeat(["secret", "twenty", "many"], [19, 20, 61])
    frame = pd.DataFrame({"who": who, "kind": "k", "tags": [[name] * 3 for name in who]})
    return frame, (who == "secret") | (np.arange(100) % 7 == 0)


@pytest.mark.parametrize("weight", [None, 1000, 0.01])
def test_rows_are_counted_in_every_part(words, people, weight):
    frame, y = people
    weights, given = weight and np.full(100, weight), Categorical("who", ["secret", "twenty", "many"])
    given = given.with_options(reference="secret")
    columns = [given, MultiValued("tags"), Crossed([given, "kind"]), Crossed(["tags", "kind"])]
    model = LogisticRegression(columns=columns).fit(frame, y, weights)
    model.metadata_["notes"] = [
        "Column 'who' has 'secret.' with and without the full stop."
    ]  # As 0.2.0 kept it.
    text = words(model, frame, y, weights, by="who")
    assert "secret" not in text
    for shown in (
        "who=twenty<",
        "tags=twenty<",
        "who=twenty &amp; kind=k",
        ">twenty<",
        "twenty (20%)",
        "full stop",
    ):
        assert shown in text


def test_unweighted_training_rows_count_too(words, people):
    frame, y = people
    text = words(LogisticRegression(columns=["who", "tags"]).fit(frame, y), frame[::4], y[::4])
    assert "who=twenty" in text and "secret" not in text


@pytest.mark.parametrize("kind", ["sparse", "default", "pandas"])
def test_a_pipelines_encoder_brings_no_names_in(words, people, kind):
    X, y = people[0][["who"]], people[1]
    encoder = OneHotEncoder(sparse_output=kind == "sparse").set_output(
        transform="pandas" if kind == "pandas" else None
    )
    text = words(make_pipeline(encoder, LogisticRegression()).fit(X, y), X, y)
    assert "who_twenty" in text and "secret" not in text


@pytest.mark.parametrize("cell", ["secret", "o'secret", "'a' \"secret\"", "a column 'secret'", "secret\\"])
def test_a_note_keeps_its_columns_and_loses_its_cells(cell):
    note = f"bob's.csv, column 'who' has {cell!r} and {cell!r}."
    assert without_cells(note) == "bob's.csv, column 'who' has [a value] and [a value]."
