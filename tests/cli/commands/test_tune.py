from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, cross_val_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import torchlin

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
FEATURES = ["age", "plan", "member"]


@pytest.fixture
def search(run, customers):
    def command(words, *more, frame=customers):
        frame.to_csv("rows.csv", index=False)
        return run(f"{words} --data rows.csv --target label", *more)

    return command


def test_cv_scores_and_predictions_are_those_of_separate_fits(search, customers):
    frame = pd.concat([customers[:1].assign(id="99999", label=None), customers])
    report = search(
        "cv --json --tol 1e-7 --out out.parquet --keep id --scoring recall --positive bad", frame=frame
    ).report
    model, written = torchlin.LogisticRegression(tol=1e-7), pd.read_parquet("out.parquet")
    expected = cross_val_predict(
        model, customers[FEATURES], customers.label, cv=FOLDS, method="predict_proba"
    )
    assert list(written) == ["id", "fold", "label", "prediction", "p_bad", "p_good"]
    assert written.id.tolist() == frame.id.tolist() and written.iloc[0, 1:].isna().all()
    np.testing.assert_allclose(written[["p_bad", "p_good"]][1:], expected, atol=1e-3)
    folds = [fold for _, fold in written.groupby("fold")]
    losses = [log_loss(fold.label, fold.p_good) for fold in folds]
    assert [entry["validation"]["log_loss"] for entry in report["folds"]] == pytest.approx(losses, abs=1e-5)
    assert report["std"]["validation"]["log_loss"] == pytest.approx(np.std(losses), abs=1e-5)
    recalls = [recall_score(fold.label, fold.prediction, pos_label="bad") for fold in folds]
    assert report["metrics"]["validation"]["recall"] == pytest.approx(np.mean(recalls))
    assert report["metrics"]["train"]["log_loss"] < report["metrics"]["validation"]["log_loss"]
    assert "std" in search("cv --model svm").out


def test_cv_by_group_and_by_time(search, customers):
    frame = customers.assign(
        shop=customers.index % 40,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(customers.index * 7 % 60, "D"),
    )
    search("cv --group shop --drop day --out out.csv --keep shop", frame=frame)
    assert pd.read_csv("out.csv").groupby("shop").fold.nunique().eq(1).all()
    printed = search("cv --time day --folds 3 --out out.csv --keep day", frame=frame).out.split()
    days = pd.read_csv("out.csv").fillna({"fold": -1}).groupby("fold").day.agg(["min", "max"])
    assert len(days) == 4 and (days["max"].to_numpy()[:-1] < days["min"].to_numpy()[1:]).all()
    assert [word for word in printed if word.startswith("2024")] == days[1:].to_numpy().ravel().tolist()
    last = search("cv --time day --folds 3 --out out.csv --json", frame=frame).report["folds"][-1]["period"]
    assert last == {"train": ["2024-01-01", days["max"][1]], "validation": days.loc[2].tolist()}
    assert "day" not in pd.read_csv("out.csv")


def test_tune_ranks_saves_and_logs(search, run, customers):
    report = search(
        "tune --grid C=0.0001,0.001,0.01 --grid l1_ratio=0,7 --scoring log_loss --out model --nested --json"
    ).report
    X, y, grid = customers[FEATURES], customers.label, {"C": [0.0001, 0.001, 0.01]}
    peer = GridSearchCV(torchlin.LogisticRegression(), grid, cv=FOLDS, scoring="neg_log_loss").fit(X, y)
    assert (report["best_params"], report["on_the_edge"]) == ({"C": 0.01, "l1_ratio": 0}, {"C": "highest"})
    scores = [entry["score"] for entry in report["candidates"]]
    assert scores == [
        *(pytest.approx(entry, abs=1e-4) for entry in np.sort(-peer.cv_results_["mean_test_score"])),
        None,
        None,
        None,
    ]
    assert "l1_ratio must be" in report["candidates"][-1]["error"]
    nested = cross_val_score(peer, X, y, cv=FOLDS, scoring="neg_log_loss")
    assert report["nested"]["score"] == pytest.approx(-nested.mean(), abs=1e-4)
    np.testing.assert_allclose(torchlin.load("model").coef_, peer.best_estimator_.coef_, atol=1e-4)
    assert run("evaluate model --data rows.csv --json").report["rows"] == 300

    folder = Path(report["run_dir"])
    assert (folder / "search.png").read_bytes()[:4] == b"\x89PNG" and len(
        pd.read_csv(folder / "candidates.csv")
    ) == 6
    events = EventAccumulator(str(folder / "candidate_0")).Reload()
    logged = parse_session_start_info_plugin_data(
        events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )
    assert logged.hparams["C"].number_value == 0.01
    assert events.Scalars("validation/log_loss")[0].value == pytest.approx(scores[0])


def test_subsets_are_candidates_and_the_config_trains_the_winner(search, run, customers):
    frame = customers.assign(**{f"noise{n}": np.random.default_rng(n).normal(size=300) for n in range(40)})
    Path("job.yaml").write_text(
        "subset: [[AGE, plan, member], [plan]]\ngrid: {C: [1, 10], scale: [none]}\ncross: [plan, member]"
    )
    report = search("tune --config job.yaml --json", frame=frame).report
    assert report["best_params"]["columns"] == FEATURES and len(report["candidates"]) == 6
    again = run(f"train --config {report['run_dir']}/config.yaml --json").report
    np.testing.assert_array_equal(*(torchlin.load(entry["model"]).coef_ for entry in (report, again)))


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("", 11),
        ("--model rbf-svm", 16),
        ("--model rbf-svm --C 1", 4),
        ("--grid C=0.01..100", 9),
        ("--grid C=1e-3..1 --strategy random --n-iter 4", 4),
    ],
)
def test_grids(search, flags, count):
    report = search(f"tune --json --folds 2 {flags}").report
    assert len(report["candidates"]) == count and report["best_score"] > 0.8


def test_tune_as_a_table(search):
    shown = search(
        "tune --grid C=1e-5,1e-4,-1 --grid class_weight=none,balanced --scoring log_loss --plot plot.svg"
    ).out
    assert "Best: C=0.0001" in shown and "highest that was tried" in shown and "Failed: C=-1" in shown
    assert "<svg" in Path("plot.svg").read_text()


def test_compare_scores_every_model_on_the_same_folds(search):
    models = {
        entry["model"]: entry for entry in search("compare --json --C 0.5 --n-components 50").report["models"]
    }
    assert set(models) == {
        "logreg",
        "logreg-bins",
        "logreg-auto",
        "svm",
        "rbf-svm",
        "tree",
        "forest",
        "boosting",
    }
    scores = [entry["score"] for entry in models.values()]
    assert scores == sorted(scores, reverse=True) and scores[-1] > 0.8
    folds = search("cv --json --C 0.5").report["folds"]
    assert models["logreg"]["folds"] == [entry["validation"]["roc_auc"] for entry in folds]
    assert "Log loss" in search("compare --models svm,tree --scoring log_loss").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tune --grid c=1", "The names are C,"),
        ("tune --grid C=5..1", "to a larger one"),
        ("tune --grid C=1,2 --alpha 1", "alpha replaces C"),
        ("tune --C 1", "Say what to try"),
        ("tune --subset town", "--subset names 'town'"),
        ("tune --plot rows.csv", "--plot must end"),
        ("tune --out nowhere/model", "cannot be written"),
        ("tune --model svm --scoring log_loss", "--probability"),
        ("cv --out rows.csv", "one of the inputs"),
        ("cv --keep id", "needs --out"),
        ("cv --out out.csv --keep label", "Cannot keep 'label'"),
        ("cv --folds 400", "cannot be split"),
        ("cv --scoring best", "scoring is not understood"),
        ("cv --C -1", "C must be"),
        ("cv --model svm --scoring log_loss", "--probability"),
        ("compare --models xgboost", "no 'xgboost'"),
    ],
)
def test_what_cannot_work(search, words, message):
    assert message in search(words).refusal
