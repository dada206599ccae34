import re
from copy import copy

import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin import reporting
from torchlin.columns import Bucketized, Categorical
from torchlin.reporting import figures, page
from torchlin.reporting.model_tables import points_table


@pytest.fixture(scope="module")
def fitted():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": generator.integers(100, size=4000), "grade": generator.integers(40, size=4000)}
    )
    frame.loc[:2, "grade"] = 777
    y = generator.logistic(size=4000) < frame.age.to_numpy() / 25 - 2
    columns = [Bucketized("age", [5, 20, 80], monotone="increasing"), Categorical("grade")]
    return torchlin.LogisticRegression(columns=columns).fit(frame, y), frame, y


@pytest.fixture
def written(tmp_path, monkeypatch):
    def text(model, X, y, **options):
        evaluation = reporting.evaluate(model, X, y, resamples=100)
        reporting.write_report(model, evaluation, tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text()

    monkeypatch.setattr(page, "_picture", lambda title, figure: title)
    return text


def test_it_lists_the_whole_model_in_order_but_for_rare_levels(fitted, written):
    model, frame, y = fitted
    text = written(model, frame, y, scorecard=reporting.scorecard(model))
    assert re.findall(r">age in (.*?)<", text) == ["(-inf, 5)", "[5, 20)", "[20, 80)", "[80, inf)"]
    assert re.findall(r">grade=(\d+)<", text) == list(map(str, range(40)))
    assert ">777<" not in text and text.count("(a rare level)") == 1
    assert "has shifted" not in text and "Learning curve" not in text


def test_the_scorecard_hides_the_labels_of_a_rare_indicators_rows():
    frame, y = pd.DataFrame({"is_ann": np.arange(200) == 0}, dtype=float), np.arange(200) % 4 == 0
    card = reporting.scorecard(torchlin.LogisticRegression().fit(frame, y))
    shown = points_table(card, np.zeros(1, bool))
    assert [row[shown.heads.index("Event rate")] for row in shown.rows] == ["", "24.6%", ""]


def test_it_warns_of_a_shift_in_the_positive_rate(fitted, written):
    model, frame, y = fitted
    kept = y | (frame.index % 2 == 0)
    text = written(model, frame[kept], y[kept])
    assert (
        f"from {y.mean():.2%} in training to {y[kept].mean():.2%}" in text and "times the positives" in text
    )


def test_effects_share_a_scale_and_have_intervals(fitted):
    model, frame, y = fitted
    age, grade = figures.main_effects(model, frame, reporting.summary(model, frame, y)).axes
    assert age.get_ylim() == grade.get_ylim() and len(age.collections[0].get_segments()) == 4


@pytest.mark.parametrize(("losses", "drawn"), [([9, 5], False), ([5, 5, 4.9999], False), ([9, 6, 5], True)])
def test_a_learning_curve_needs_something_to_show(fitted, losses, drawn):
    model = copy(fitted[0])
    model.history_ = [{"epoch": epoch, "objective": loss} for epoch, loss in enumerate(losses)]
    assert figures.has_learning_curve(model) == drawn
