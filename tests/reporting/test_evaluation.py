import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import recall_score, roc_auc_score

import torchlin
from torchlin import reporting
from torchlin.reporting.figures import main_effects


@pytest.fixture(scope="module")
def fitted(table):
    frame, y = table(9000)
    return (
        torchlin.LogisticRegression().fit(frame[:6000], y[:6000]).set_threshold(0.3),
        frame[6000:],
        y[6000:],
    )


def test_segments_are_evaluations_of_their_rows(fitted):
    model, frame, y = fitted
    weights = np.arange(3000) % 4
    found = reporting.evaluate(model, frame, y, weights, by="colour")
    json.dumps(found.to_dict(), allow_nan=False)
    assert found.metrics["recall"] == pytest.approx(
        recall_score(y, model.predict(frame), sample_weight=weights)
    )
    assert {record["segment"] for record in found.segments} == {"red", "green", None}
    for record in found.segments:
        rows = (
            frame.colour.isna() if record["segment"] is None else frame.colour == record["segment"]
        ).to_numpy()
        area = roc_auc_score(y[rows], model.decision_function(frame[rows]), sample_weight=weights[rows])
        assert (record["rows"], record["metrics"]["roc_auc"]) == (rows.sum(), pytest.approx(area))
        assert record["intervals"]["roc_auc"][0] < area < record["intervals"]["roc_auc"][1]
    with pytest.raises(torchlin.InputError, match="over 2,000 segments"):
        reporting.evaluate(model, frame, y, by="a")


@pytest.mark.parametrize("rows", [3000, 60])
def test_rows_like_the_training_ones_have_not_drifted(fitted, rows):
    model, frame, y = fitted
    columns = reporting.evaluate(model, frame[:rows], y[:rows]).columns
    assert max(record["drift"] for record in columns.values()) < (0.01 if rows > 1000 else 0.25)


def test_drift_missing_and_unseen_name_the_changed_columns(fitted):
    model, frame, y = fitted
    changed = frame.assign(
        a=frame.a + 1, c=frame.c.mask(frame.index % 2 == 0), shop=frame.shop.mask(frame.index % 4 == 0, "new")
    )
    columns = reporting.evaluate(model, changed, y).columns
    assert [name for name, record in columns.items() if record["drift"] > 0.25] == ["a", "c", "shop"]
    # For two unit normals the index is the square of the distance between them, less what bins hide.
    assert 0.85 < columns["a"]["drift"] < 1.1
    assert (columns["c"]["missing"], columns["shop"]["unseen"]) == (0.5, 0.25)
    assert (columns["b"]["missing"], columns["colour"]["missing"]) == (
        frame.b.isna().mean(),
        frame.colour.isna().mean(),
    )


def test_a_model_of_format_1_is_explained_without_a_profile():
    folder = Path(__file__).parents[1] / "estimators"
    model = torchlin.load(folder / "format_1.safetensors")
    assert reporting.coefficients(model)["count"].isna().all()
    rows = {
        name: [1.0, 2.0] if role == "numeric" else ["x", "y"] for name, role in model.encoder_.roles.items()
    }
    assert {
        record["drift"] for record in reporting.evaluate(model, rows, model.classes_[:2]).columns.values()
    } == {None}
    scores = model.decision_function(rows)
    np.testing.assert_allclose(
        reporting.contributions(model, rows).sum(axis=1), scores.reshape(2, -1).max(1), rtol=1e-5
    )


def test_drift_does_not_depend_on_the_scale_or_spread_of_weights(table):
    frame, y = table(3000)
    frame["flag"] = (frame.index % 300 > 0) * 1.0
    uneven = np.exp(1.5 * np.random.default_rng(0).normal(size=3000))
    for weights in (np.full(3000, 1e-4), uneven):
        model = torchlin.LogisticRegression(alpha=0.01).fit(frame[:1500], y[:1500], weights[:1500])
        changed = frame[1500:].assign(a=frame.a + 2, colour="red", flag=0.0)
        columns = reporting.evaluate(model, changed, y[1500:], weights[1500:]).columns
        assert [name for name, record in columns.items() if record["drift"] > 0.25] == ["a", "colour", "flag"]


def test_a_few_groups_have_no_interval_and_rare_values_no_label(fitted):
    model, frame, y = fitted
    assert set(reporting.evaluate(model, frame, y, groups=np.arange(3000) % 3).intervals.values()) == {None}
    people = {"email": [f"u{n}@example.com" for n in range(3000)]}
    hashed = torchlin.LogisticRegression(columns=[torchlin.columns.Hashed("email", 8)]).fit(people, y)
    assert not main_effects(hashed, people).axes[0].get_yticklabels()


def test_it_prints_as_tables_in_which_text_stays_text(fitted):
    model, frame, y = fitted
    found = reporting.evaluate(model, frame, y, by=["<b>\x1b[31m", "plain"] * 1500, resamples=0)
    text, page = repr(found), found._repr_html_()
    area = f"{roc_auc_score(y, model.decision_function(frame)):.4f}"
    assert ["ROC", "AUC", area, "0.5000"] in [line.split() for line in text.splitlines()]
    assert r"<b>\x1b[31m" in text and max(map(len, text.splitlines())) <= 100
    assert f">{area}</td>" in page and ">&lt;b&gt;" in page


@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: torchlin.LogisticRegression().fit(X, y),
        lambda X, y: torchlin.LogisticRegression(class_weight="balanced").fit(X, y).correct_for_sampling(0.2),
        lambda X, y: torchlin.LinearSVM(probability=True).fit(X, y),
    ],
)
def test_the_scores_stability_index_survives_rescaling_and_saving(make, tmp_path):
    generator = np.random.default_rng(0)
    X = generator.normal(5, 1, size=(8000, 1))
    y = generator.logistic(size=8000) < X[:, 0] - 6
    make(X[:4000], y[:4000]).save(tmp_path / "m")
    model = torchlin.load(tmp_path / "m")
    same, moved = (reporting.evaluate(model, X[4000:] + by, y[4000:], resamples=0) for by in (0, 0.5))
    shares = np.diff(stats.norm.cdf(stats.norm.ppf(np.linspace(0, 1, 11)) - 0.5))
    assert same.score_drift < 0.01
    assert moved.score_drift == pytest.approx((shares - 0.1) @ np.log(shares / 0.1), abs=0.05)


def test_the_training_rate_is_the_populations_once_corrected():
    X, y = np.arange(40.0)[:, None], np.arange(40) % 4 == 0
    model = torchlin.LogisticRegression().fit(X, y)
    assert reporting.evaluate(model, X[:9], y[:9]).training_rate == 0.25
    assert reporting.evaluate(model.correct_for_sampling(1 / 3), X, y).training_rate == pytest.approx(0.1)


def test_frequency_weights_narrow_the_intervals(fitted):
    model, frame, y = fitted
    survey, counted = (
        np.ptp(
            reporting.evaluate(model, frame, y, np.full(3000, 25), frequency_weights=given).intervals["gini"]
        )
        for given in (False, True)
    )
    assert counted == pytest.approx(survey / 5, rel=0.15)
    with pytest.raises(torchlin.InputError, match="whole number of rows, but one is 0.5"):
        reporting.evaluate(model, frame, y, np.full(3000, 0.5), frequency_weights=True)
