"""`evaluate`, thresholds, `explain`, `export` and the report."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import torchlin

NASTY = ["O'Brien\"; --", "<script>", "$x^$", "=1+1"]


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def browser(chromium):
    """One window. Each `Browser.new_page` would start processes of its own, and leave them running."""
    with closing(chromium.new_context(viewport={"width": 420, "height": 800})) as context:
        yield context


def opened(browser, path):
    """The page, after checking that it stands alone and is drawn whole."""
    page, events = browser.new_page(), []
    for kind in ("request", "console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))
    page.goto(address := Path(path).absolute().as_uri())
    assert [event for event in events if not str(event).startswith("data:")] == [address]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 300)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not page.locator("script").count()
    return page


def pictures(page):
    return page.evaluate("[...document.images].map(image => image.alt)")


def test_users_text_stays_text(run, train, browser):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({name: generator.choice(NASTY, 200) for name in NASTY})
    frame = frame.assign(
        n=generator.normal(size=200), label=np.where(frame["=1+1"] == "=1+1", "$x^$", "<script>")
    )
    assert train("--out m --report train.html", frame=frame).status == 0
    evaluated = run("evaluate m --data rows.csv --report page.html --by", NASTY[0])
    explained = run("explain m --out all.csv")
    for text in (
        evaluated.out,
        explained.out,
        opened(browser, "page.html").inner_text("body"),
        opened(browser, "train.html").inner_text("body"),
    ):
        assert all(name in text for name in NASTY)
    assert "from the training rows" in Path("train.html").read_text()
    assert run("predict m --data rows.csv --reasons 2 --out why.csv --keep =1+1").status == 0
    assert run("explain m --data rows.csv --out parts.csv").status == 0
    for path in ("all.csv", "why.csv", "parts.csv"):
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        assert cells.str.startswith("'=1+1").any()
        assert not cells.str.match(r"[=+@]|'-?\d|-\D").any()
    assert run("explain m --out all.parquet").status == 0
    assert "=1+1==1+1" in pd.read_parquet("all.parquet").feature.tolist()


def test_the_report_has_every_part_and_evaluates_figures(run, train, browser):
    train("--out m --threshold f1")
    report = run("evaluate m --data rows.csv --by plan --report page.html --scorecard --json").report
    page = opened(browser, "page.html")
    assert page.locator("h2").all_inner_texts() == [
        "Summary",
        "Scorecard",
        "Results",
        "Main effects",
        "Coefficients",
        "Data notes",
        "Settings",
    ]
    assert pictures(page) == [
        "ROC curve",
        "Precision and recall",
        "Calibration",
        "Confusion matrix",
        "Main effects",
    ]
    summary = page.inner_text("#summary")
    assert all(
        f"{value:.4f}" in summary
        for value in (*report["metrics"]["test"].values(), *report["intervals"]["ks"])
    )
    assert f"above {report['threshold']:.4g}" in summary
    assert "Left out as id-like: 'id'" in page.inner_text("#data-notes")
    features = page.locator("#coefficients td:nth-child(2)").all_inner_texts()
    assert sorted(features) == sorted(["(intercept)", *torchlin.load("m").get_feature_names_out()])
    assert "95% interval" in page.inner_text("#coefficients")


@pytest.mark.slow
def test_reports_of_other_models(run, browser, customers):
    assert run("train --dataset digits --verbose 0 --report digits.html").status == 0
    assert "Each class against the rest" in opened(browser, "digits.html").inner_text("#results")
    customers.to_csv("rows.csv", index=False)
    assert (
        run(
            "train --data rows.csv --target label --model rbf-svm --validation 0 --report rbf.html --out m"
        ).status
        == 0
    )
    page = opened(browser, "rbf.html")
    assert "Permutation importance" in pictures(page) and "Calibration" not in pictures(page)
    assert "optimistic" in page.inner_text("#summary")
    assert run("explain m --data rows.csv --json").report["importances"][0]["column"] == "age"
    assert "--data" in run("explain m").refusal
    assert "permutation" in run("predict m --data rows.csv --out out.csv --reasons 1").refusal


def test_a_threshold_is_saved_and_used(run, train):
    trained = train("--out m --positive bad --validation rows.csv --threshold capacity:10% --json").report
    run("predict m --data rows.csv --out out.csv")
    out = pd.read_csv("out.csv")
    assert (out.prediction == "bad").sum() == 30
    assert (out.prediction == "bad").equals(out.p_bad > trained["threshold"])
    evaluated = run("evaluate m --data rows.csv --json").report
    assert evaluated["metrics"]["test"]["accuracy"] == pytest.approx(
        trained["metrics"]["validation"]["accuracy"]
    )
    assert sum(row[0] for row in evaluated["confusion"]) == 30
    assert run("evaluate m --data rows.csv --json --threshold 1e-9").report["metrics"]["test"]["recall"] == 1


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--threshold best", "f1, cost"),
        ("--threshold 5", "between 0 and 1"),
        ("--threshold cost:1,0", "above 0"),
        ("--threshold f1 --validation 0", "validation rows"),
        ("--negative-rate 10", "at most 1"),
        ("--negative-rate 0.1 --model svm", "--probability"),
        ("--negative-rate 0.1 --model svm --probability --validation rows.csv", "sets the base rate"),
        ("--report rows.csv", "one of the inputs"),
    ],
)
def test_a_bad_decision_is_refused_before_training(train, flags, problem):
    assert problem in train(flags).refusal
    assert not list(Path().glob("lightning_logs/*"))


def test_dropped_negatives_are_corrected_for(run, train):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.normal(size=40_000)})
    frame["label"] = np.where(generator.logistic(size=40_000) < frame.x - 3.5, "click", "none")
    frame.to_csv("all.csv", index=False)
    kept = frame[(frame.label == "click") | (generator.random(40_000) < 0.1)]
    report = train(
        "--positive click --negative-rate 0.1 --threshold capacity:0.05 --test all.csv --out m --json",
        frame=kept,
    ).report
    model = torchlin.load("m")
    assert model.predict_proba(frame)[:, 0].mean() == pytest.approx((frame.label == "click").mean(), rel=0.05)
    assert (model.predict(frame) == "click").mean() == pytest.approx(0.05, abs=0.015)
    assert report["metrics"]["train"] == pytest.approx(report["metrics"]["test"], abs=0.015)


def test_explain_and_export_agree_with_predict(run, train, customers):
    train("--out m --model svm --positive bad")
    run("predict m --data rows.csv --out out.parquet --reasons 3")
    run("explain m --data rows.csv --out parts.parquet --keep id")
    out, parts = pd.read_parquet("out.parquet"), pd.read_parquet("parts.parquet")
    np.testing.assert_allclose(parts["(score)"], out.score, atol=1e-6)
    np.testing.assert_allclose(
        parts["(baseline)"] + out.filter(like="contribution").sum(axis=1), out.score, atol=1e-6
    )
    assert {entry["feature"]: entry for entry in run("explain m --json").report["coefficients"]}["age"][
        "coefficient"
    ] < 0

    assert run("export m --format sql --table customers --keep id --out q.sql").status == 0
    with closing(sqlite3.connect(":memory:")) as connection:
        customers.to_sql("customers", connection)
        found = pd.read_sql(Path("q.sql").read_text(), connection)
    assert (list(found), found.id.tolist()) == (["id", "prediction", "score"], customers.id.tolist())
    np.testing.assert_allclose(found.score, out.score, atol=1e-5)
    assert run("export m --out m.onnx --json").report["format"] == "onnx"
    assert "--table" in run("export m --out q.sql").refusal
    assert "one of the inputs" in run("export m --format onnx --out m").refusal


def test_the_commands_agree_on_a_scorecard(run, train, customers):
    train("--out m --positive bad --bins 4")
    scale = "m --scorecard --pdo 40 --base 500,10"
    card = run(f"explain {scale} --json --out card.csv").report
    assert (card["event"], card["base"]) == ("bad", [500, 10]) and "WoE" in run(f"explain {scale}").out
    run(f"predict {scale} --data rows.csv --reasons 2 --out out.csv")
    run(f"export {scale} --table customers --reasons 2 --out q.sql")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out.points, 500 + 40 * np.log2(out.p_good / out.p_bad / 10), atol=2.5)
    by_hand = pd.read_csv("card.csv").query("column == 'plan'").set_index("bucket").points
    assert out.points_plan.tolist() == by_hand[customers.plan].tolist()
    with closing(sqlite3.connect(":memory:")) as connection:
        customers.to_sql("customers", connection)
        pd.testing.assert_frame_equal(pd.read_sql(Path("q.sql").read_text(), connection), out, atol=1e-5)
    assert "600,50" in run("explain m --scorecard --base 600").refusal
    assert "--scorecard" in run("explain m --pdo 30").refusal


def test_undoing_balanced_weights_counts_no_row_again(train, customers):
    frame = customers[(customers.label == "bad") | (customers.index % 4 == 0)]
    rate = (frame.label == "good").sum() / (frame.label == "bad").sum()
    plain, undone = (
        train(f"--json --validation 0 {flags}", frame=frame).report
        for flags in ("", f"--class-weight balanced --negative-rate {rate}")
    )
    assert undone["metrics"]["train"] == pytest.approx(plain["metrics"]["train"], abs=0.015)


def test_libsvm_features_keep_their_numbers(run):
    Path("rows.libsvm").write_text("1 1:1\n-1 2:1\n" * 10)
    run("train --data rows.libsvm --out m")
    assert [entry["feature"] for entry in run("explain m --json").report["coefficients"]] == [
        "(intercept)",
        "1",
        "2",
    ]
