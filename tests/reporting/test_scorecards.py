import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import torchlin
from torchlin import reporting
from torchlin.columns import Bucketized, Categorical, MultiValued, Spline

COLUMNS = [
    Bucketized("age", [30, 40, 50, 60], monotone="decreasing", special=[-9]),
    Categorical("home"),
    "flag",
]


@pytest.fixture(scope="module")
def loans():
    """The risk is out of order between 40 and 50."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": generator.choice([-9, 25, 35, 45, 55, 65], 3000),
            "home": generator.choice(["own", "rent", None], 3000),
            "flag": generator.integers(2, size=3000),
            "debt": generator.gamma(2, 20_000, 3000),
        }
    )
    risk = (
        frame.age.map({-9: 0, 25: 1, 35: -0.3, 45: 0.3, 55: -1, 65: -2}) + (frame.home == "rent") - frame.flag
    )
    return frame, np.where(generator.logistic(size=3000) < risk + frame.debt / 1e5 - 1, "bad", "good")


def fitted(frame, y, weights=None, columns=COLUMNS, **options):
    return torchlin.LogisticRegression(columns=columns, **options).fit(frame, y == "bad", weights)


@pytest.mark.parametrize("label", [True, False])
@pytest.mark.parametrize("options", [{}, {"columns": None, "bins": "auto"}])
def test_points_are_the_scaled_log_odds(loans, label, options):
    frame, y = loans
    model = fitted(frame, y, **options)
    card = reporting.scorecard(model, 40, (500, 10), label=label)
    rows = frame.assign(
        home=frame.home.mask(frame.index % 5 == 0, "new"), age=frame.age.mask(frame.index % 7 == 0)
    )
    points, p = card.points(rows), model.predict_proba(rows)[:, int(label)]
    errors = points["points"] - (500 + 40 * np.log2((1 - p) / p / 10))
    assert (points.dtypes == np.int64).all() and errors.abs().max() <= 0.5 * (len(model.columns_) + 2)
    assert (points.iloc[:, 1:].sum(axis=1) + card.base_points == points["points"]).all()
    assert card.points(frame).iloc[:, 1:].mean().abs().max() < 1.5


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_table_is_what_the_training_rows_say(loans, tmp_path, class_weight):
    (frame, y), weights = loans, np.arange(3000) % 3
    fitted(frame, y, weights, class_weight=class_weight).save(tmp_path / "m")
    card = reporting.scorecard(torchlin.load(tmp_path / "m"), names={"age": "Age"})
    table = card.table.set_index(["column", "bucket"])
    ages = {
        -9: "-9 (special)",
        25: "(-inf, 30)",
        35: "[30, 50)",
        45: "[30, 50)",
        55: "[50, 60)",
        65: "[60, inf)",
    }
    buckets = {
        "Age": frame.age.map(ages),
        "home": frame.home.fillna("(missing)"),
        "flag": frame.flag.astype(str),
    }
    assert table.loc["Age"].index.tolist() == list(dict.fromkeys(ages.values()))
    for name, bucket in buckets.items():
        counts, own = pd.crosstab(bucket, y, weights, aggfunc="sum"), table.loc[name]
        shares = counts / counts.sum()
        woe = np.log(shares.good / shares.bad)
        expected = np.column_stack([counts.sum(axis=1), counts.bad / counts.sum(axis=1), woe])
        np.testing.assert_allclose(own.loc[counts.index, ["count", "event_rate", "woe"]], expected, atol=1e-5)
        assert card.information_value[name] == pytest.approx((shares.good - shares.bad) @ woe, abs=1e-5)
        # The card can be worked by hand.
        assert (own["points"][bucket].to_numpy() == card.points(frame)[f"points_{name}"]).all()
    assert (
        table["points"]["home", "(unseen)"] == card.points(frame[:1].assign(home="new"))["points_home"].item()
    )
    assert "[30, 50)" in repr(card) and "odds against it are 50 to 1" in repr(card)


def test_updates_keep_counting_events(loans):
    (frame, y), model = loans, torchlin.LogisticRegression(columns=["home", "flag", "debt"])
    for rows in np.array_split(np.argsort(frame.home.fillna("").to_numpy(), kind="stable"), 3):
        model.partial_fit(frame.iloc[rows], y[rows])
    table = reporting.scorecard(model, label="bad").table.set_index("bucket")
    assert table["events"]["rent"] == pytest.approx((y[frame.home == "rent"] == "bad").sum())
    assert table["events"]["1"] == pytest.approx((y[frame.flag == 1] == "bad").sum())
    slope = table[table["column"] == "debt"]["slope"]
    assert slope.index[0].startswith("per 10,000 above 39,") or slope.index[0].startswith(
        "per 10,000 above 40,"
    )
    assert slope.item() == pytest.approx(model.coef_[0, 1] * 10_000 * 20 / np.log(2))


def test_reasons_are_the_columns_that_cost_most_points(loans):
    frame, y = loans
    steps = FunctionTransformer(lambda rows: rows.assign(flag=1 - rows.flag))
    card = reporting.scorecard(
        make_pipeline(steps, torchlin.LogisticRegression(columns=COLUMNS)).fit(frame, y == "bad")
    )
    points, reasons = card.points(frame).iloc[:, 1:], card.reasons(frame, 2)
    lowest = points.min(axis=1)
    assert reasons.contribution_1.equals(lowest.where(lowest < 0))
    assert ("points_" + reasons.reason_1[lowest < 0] == points.idxmin(axis=1)[lowest < 0]).all()
    assert (reasons.reason_2.notna() == ((points < 0).sum(axis=1) > 1)).all()
    assert (points["points_flag"][frame.flag == 1] > 0).all()


@pytest.mark.parametrize(
    ("model", "options", "problem"),
    [
        (torchlin.LinearSVM(), {}, "probability=True"),
        (torchlin.RBFSVM(), {}, "RBFSVM"),
        (
            torchlin.LogisticRegression(columns=[MultiValued("home", separator="|")]),
            {},
            "lists or words in 'home'",
        ),
        (torchlin.LogisticRegression(columns=[Spline("debt")]), {}, "spline of 'debt'"),
        (torchlin.LogisticRegression(), {"pdo": 0}, "pdo"),
        (torchlin.LogisticRegression(), {"base": 600}, "base must"),
        (torchlin.LogisticRegression(), {"names": {"age": "home"}}, "something different"),
    ],
)
def test_what_has_no_scorecard_is_refused(loans, model, options, problem):
    model.fit(loans[0][:100], loans[1][:100])
    with pytest.raises(torchlin.InputError, match=problem):
        reporting.scorecard(model, **options)


def test_a_card_says_that_class_weights_have_moved_its_odds():
    X, y = np.arange(40.0)[:, None], np.arange(40) % 4 == 0
    model = torchlin.LogisticRegression(class_weight="balanced").fit(X, y)
    assert "not the population's" in str(reporting.scorecard(model))
    assert "not the population's" not in str(reporting.scorecard(model.correct_for_sampling(1 / 3)))
