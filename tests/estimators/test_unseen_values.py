"""Values that training never saw: blanks, dates out of range, and columns that held nothing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

import torchlin
from torchlin import RBFSVM, LinearSVM, LogisticRegression, SearchCV, nn
from torchlin.columns import Bucketized, Categorical, Crossed, Date, Encoder, Hashed, Identity, MultiValued


def skewed(rows=600, classes=2, seed=0):
    """One value is far commoner than the others, so the average row is no typical level."""
    generator = np.random.default_rng(seed)
    late = generator.choice(6, rows, p=[0.7, 0.1, 0.05, 0.05, 0.05, 0.05])
    frame = pd.DataFrame(
        {
            "late": late.astype(float),
            "word": [f"w{number}" for number in late],
            "tags": [f"t{number}|t{number // 2 + 6}" for number in late],
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(late * 32, "D"),
            "side": generator.choice(["left", "right"], rows),
            "x": generator.normal(size=rows),
        }
    )
    scores = np.outer(late > 0, np.arange(classes) * 3.0) - np.arange(classes) * 1.5
    return frame, (scores + generator.gumbel(size=scores.shape)).argmax(1), generator.uniform(0.2, 3, rows)


def blanked(frame, name):
    return frame.assign(**{name: frame[name].mask(np.ones(len(frame), bool))})


def check(model, frame, name, weights=None):
    """The blank rows' mean score is that of the training rows."""
    blank = blanked(frame, name)
    scores = model.decision_function(blank)
    np.testing.assert_allclose(
        *(np.average(values, 0, weights) for values in (scores, model.decision_function(frame))), atol=2e-5
    )
    with torch.no_grad():
        np.testing.assert_allclose(model.module_(model.encoder_.encode(blank)).squeeze(1), scores, atol=2e-5)


COLUMNS = [
    Bucketized("late", [1, 2, 10]),
    Bucketized("late"),
    Categorical("word"),
    Categorical("word", ["w0", "w1", "never"]),
    Categorical("word", min_count=70),
    Hashed("word", 50),
    Identity("late", 9),
    Date("at", ["month", "weekday"]),
    MultiValued("tags", separator="|"),
    Crossed(["word", "side"]),
    Crossed(["word", "side"], min_count=30),
    Crossed(["word", "side"], 64),
    Crossed([Date("at", ["month"]), MultiValued("tags", separator="|")]),
    Crossed([MultiValued("tags", separator="|"), "side"]),
]


@pytest.mark.parametrize("column", COLUMNS, ids=repr)
def test_a_blank_scores_as_the_average_row(column, tmp_path):
    frame, y, weights = skewed(classes=3)
    model = LogisticRegression(columns=["x", column]).fit(frame, y, weights)
    model.save(tmp_path / "model")
    for estimator in (model, torchlin.load(tmp_path / "model")):
        check(estimator, frame, column.inputs()[0][0], weights)
    blank = blanked(frame, column.inputs()[0][0])
    parts = torchlin.reporting.contributions(model, blank, label=2)
    np.testing.assert_allclose(parts[column.name], 0, atol=1e-6)
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(blank)[:, 2], atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(bins="auto", class_weight="balanced"),
        LogisticRegression(bins=4, l1_ratio=1),
        LogisticRegression(bins=4, memory_limit=1000),
        LinearSVM(bins=4, probability=True),
    ],
    ids=repr,
)
def test_blanks_in_every_linear_model(model):
    frame, y, _ = skewed()
    frame = frame[["late", "word"]]
    for name in frame:
        check(model.fit(frame, y), frame, name)


def test_the_average_row_is_that_of_all_updates():
    frame, y, _ = skewed()
    frame, model = frame[["word"]], LogisticRegression()
    for rows in np.array_split(frame.word.argsort(kind="stable"), 2):
        model.partial_fit(frame.iloc[rows], y[rows], classes=[0, 1])
    check(model, frame, "word")


def test_blanks_that_training_saw_keep_their_own_weight():
    frame, y, _ = skewed()
    frame = frame.assign(word=frame.word.mask(frame.late == 1))
    model = LogisticRegression(columns=[Hashed("word", 50), Crossed(["word", "side"])]).fit(frame, y)
    assert model.encoder_.encode(frame).blanks is None
    assert model.predict_proba(blanked(frame, "word"))[:, 1].mean() > 0.7 > 0.5 > y.mean()


@pytest.mark.parametrize("settings", [{}, {"memory_limit": 1000}], ids=str)
def test_held_out_rows_are_scored_as_predict_scores_them(settings):
    frame, y, _ = skewed()
    frame = frame[["word", "x"]].assign(word=frame.word.mask(frame.index >= 550))
    train, held = np.arange(400), np.arange(400, 600)
    model = LogisticRegression(**settings).fit(frame[:400], y[train], validation=(frame[400:], y[held]))
    loss = log_loss(y[held], model.predict_proba(frame[400:]))
    assert model.history_[-1]["validation_loss"] == pytest.approx(loss, rel=1e-3)
    search = SearchCV(LogisticRegression(**settings), {"C": [1]}, cv=[(train, held)], scoring="neg_log_loss")
    assert search.fit(frame, y).best_score_ == pytest.approx(-loss, rel=1e-3)


@pytest.mark.parametrize("feature_map", ["exact", "nystroem", "fourier"])
def test_a_kernel_gives_a_blank_the_mean_score_of_the_levels(feature_map):
    frame, y, _ = skewed(300)
    frame = frame[["word", "side", "x"]]
    model = RBFSVM(feature_map=feature_map, n_components="auto" if feature_map == "exact" else 40).fit(
        frame, y
    )
    shares = frame.word.value_counts(normalize=True)
    wanted = sum(share * model.decision_function(frame.assign(word=word)) for word, share in shares.items())
    np.testing.assert_allclose(model.decision_function(blanked(frame, "word")), wanted, atol=1e-4)


def test_an_embedding_gives_a_blank_the_mean_vector():
    frame, _, _ = skewed()
    encoder = Encoder([Hashed("word", 9), MultiValued("tags", separator="|")]).fit(frame)
    layer, blank = nn.ColumnEmbedding(encoder, 3), blanked(blanked(frame, "word"), "tags")
    torch.testing.assert_close(layer(encoder.encode(blank))[7], layer(encoder.encode(frame)).mean(0))


def test_a_trend_stops_at_the_ends_of_training_and_an_update_moves_them():
    days = pd.DataFrame({"at": pd.date_range("2024-03-01", periods=400)})
    y = np.random.default_rng(0).random(400) < np.linspace(0.8, 0.1, 400)
    model = LogisticRegression(columns=[Date("at", [])]).fit(days[100:300], y[100:300])
    scores = model.decision_function(days)
    assert len(set(scores[:101])) == len(set(scores[299:])) == 1 and (np.diff(scores[100:300]) < 0).all()
    scores = model.partial_fit(days[300:], y[300:]).decision_function(days)
    assert len(set(scores[:101])) == 1 and (np.diff(scores[100:]) < 0).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [LogisticRegression(solver="adagrad"), RBFSVM(n_components=20)], ids=repr)
def test_a_column_that_was_wholly_blank_is_ignored(model):
    frame, y, _ = skewed(200)
    frame = frame[["late"]].assign(income=np.nan)
    model.fit(frame, y)
    np.testing.assert_array_equal(
        model.decision_function(frame.assign(income=52_000)), model.decision_function(frame)
    )


@pytest.mark.parametrize("last", ["b", None])
def test_a_cell_of_spaces_is_a_blank(last):
    model = LogisticRegression().fit({"c": ["a"] * 9 + ["b", "b", last]}, [0] * 8 + [1] * 4)
    spaces, blank, unseen = model.decision_function({"c": [" \t", None, "z"]})
    assert spaces == blank != unseen


def test_format_2_gains_the_average_row_from_its_profile():
    model = torchlin.load(Path(__file__).with_name("format_2_decided.safetensors"))
    levels = [name.removeprefix("plan=") for name in model.get_feature_names_out()[1:]]
    *scores, blank = model.decision_function(pd.DataFrame({"age": 48, "plan": [*levels, None]}))
    assert blank == pytest.approx(np.average(scores, weights=[102, 98]), abs=1e-6)


def test_format_2_keeps_the_scores_of_blanks_and_dates_that_an_update_brought():
    """The first rows were of January, with no blanks. An update had some, and went on to March."""
    model = torchlin.load(Path(__file__).with_name("format_2_updated.safetensors"))
    rows = pd.DataFrame({"late": [np.nan, 0], "at": pd.to_datetime(["2024-01-09", "2024-03-20"])})
    np.testing.assert_allclose(model.decision_function(rows), [-1.0371903, -0.7895625], atol=1e-6)
