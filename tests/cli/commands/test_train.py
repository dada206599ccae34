import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn import linear_model, metrics

import torchlin
from torchlin.cli.flags import TrainFlags


def test_with_no_arguments_it_learns_breast_cancer(run):
    report = run("train --json").report
    assert (report["converged"], report["positive"]) == (True, "malignant")
    assert (report["rows"], report["split_rows"]) == (456, {"train": 456, "validation": 113})
    assert report["metrics"]["validation"]["roc_auc"] > 0.98
    folder = Path("lightning_logs/version_0")
    assert Path(report["model"]).samefile(folder / "model.safetensors")
    assert (folder / "config.yaml").exists()
    assert list(folder.glob("events.*"))


@pytest.mark.parametrize(("dataset", "least"), [("digits", 0.93), ("clicks --rows 3000 --C 0.05", 0.7)])
def test_built_in_data(run, dataset, least):
    report = run(f"train --model svm --json --out m --dataset {dataset}").report
    assert report["metrics"]["validation"]["accuracy"] > least
    assert set(report["metrics"]["train"]) == {"accuracy", "roc_auc"}
    scored = run(f"evaluate m --json --dataset {dataset.removesuffix('--C 0.05')}").report
    assert scored["metrics"]["test"]["accuracy"] > least


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")  # From 1.10 its `C` is to become `alpha`.
def test_metrics_are_those_of_scikit_learns_model(train, customers):
    weights = np.arange(300) % 3 + 1
    report = train(
        "--validation 0 --weight w --scale none --C 0.5 --tol 1e-7 --json", frame=customers.assign(w=weights)
    ).report
    X, y = pd.get_dummies(customers[["age", "plan", "member"]], columns=["plan", "member"]), customers.label
    peer = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-9).fit(X, y, weights)
    p = peer.predict_proba(X)[:, 1]
    assert report["features"] == {"age": "numeric", "plan": "categorical", "member": "categorical"}
    assert list(report["metrics"]) == ["train"]
    assert report["metrics"]["train"] == pytest.approx(
        {
            "accuracy": peer.score(X, y, weights),
            "roc_auc": metrics.roc_auc_score(y, p, sample_weight=weights),
            "log_loss": metrics.log_loss(y, p, sample_weight=weights),
        },
        abs=1e-3,
    )


def test_the_table_and_the_notes(train, customers):
    customers[customers.label == "good"].assign(plan="new").to_csv("good.csv", index=False)
    result = train("--positive bad --validation good.csv --test rows.csv")
    lines = {line.split()[0]: line.split()[1:] for line in result.out.splitlines() if line.strip()}
    assert "The positive class is 'bad'" in result.out
    assert lines["train"] == lines["test"]
    assert lines["validation"][2] == "undefined"
    assert "Left out as id-like: 'id'" in result.err
    assert "not seen in training: 'plan' 100%" in result.err


def test_users_text_is_not_markup(train, customers):
    labels = customers.label.map({"bad": "[/red]", "good": ":smile:\x1b[2J"})
    result = train(frame=customers.assign(label=labels).rename(columns={"id": "[bold]"}))
    assert r"':smile:\x1b[2J', '[/red]'" in result.out
    assert "'[bold]'" in result.err


def test_every_estimator_parameter_is_a_flag():
    flags = {*inspect.signature(TrainFlags).parameters, "random_state", "columns"}
    assert set(torchlin.LinearSVM().get_params()) | set(torchlin.LogisticRegression().get_params()) <= flags


def test_a_calibrated_rbf_svm_trains_predicts_and_repeats_from_its_config(train, run):
    flags = "--model rbf-svm --gamma 0.25 --n-components 50 --feature-map fourier --probability --json"
    report = train(flags).report
    model = torchlin.load(report["model"])
    assert (model.gamma_, model.n_components_, model.feature_map) == (0.25, 50, "fourier")
    assert report["metrics"]["validation"]["log_loss"] < 0.6
    assert run("predict --data rows.csv --out scores.csv", report["model"]).status == 0
    assert Path("scores.csv").read_text().splitlines()[0].replace('"', "") == "prediction,p_bad,p_good"
    again = run("train --json --verbose 0 --config", Path(report["run_dir"], "config.yaml")).report
    assert again["metrics"] == report["metrics"]


def test_flags_reach_the_estimator(train):
    result = train(
        "--model svm --loss hinge --solver pegasos --alpha 0.1 --batch-size 8 --max-epochs 2 --project "
        "--no-shuffle --clip-norm none --scale minmax --seed 3 --class-weight bad=2,good=0.5 --json"
    )
    expected = {
        "loss": "hinge",
        "solver": "pegasos",
        "alpha": 0.1,
        "batch_size": 8,
        "max_epochs": 2,
        "project": True,
        "shuffle": False,
        "clip_norm": None,
        "scale": "minmax",
        "random_state": 3,
        "class_weight": {"bad": 2, "good": 0.5},
    }
    parameters = torchlin.load(result.report["model"]).get_params()
    assert {name: parameters[name] for name in expected} == expected


def test_a_runs_config_repeats_it_from_another_folder(train, run, customers, monkeypatch):
    frame = customers.rename(columns={"member": "a, b"})
    first = train("--seed 5 --C 1e-2 --scale none --out m --json --drop", '"a, b"', frame=frame).report
    config = Path(first["run_dir"], "config.yaml").resolve()
    settings = yaml.safe_load(config.read_text())
    assert (settings["drop"], settings["clip_norm"], "out" in settings) == (["a, b"], 5, False)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run("train --json --config", config).report["metrics"] == first["metrics"]


def test_flags_override_the_config(train, customers):
    Path("c.yaml").write_text(
        "dataset: digits\nalpha: 1e-3\nmax-epochs: 90\npositive: no\nclip_norm: null\nrandom_state: 4\n"
        "class_weight: {yes: 2}\nfeatures: [age]\nno_shuffle: true\n"
    )
    frame = customers.assign(label=customers.label.map({"good": "yes", "bad": "no"}))
    report = train("--config c.yaml --C 3 --max-epochs 80 --json", frame=frame).report
    assert (report["positive"], report["features"]) == ("no", {"age": "numeric"})
    parameters = torchlin.load(report["model"]).get_params()
    names = ("C", "alpha", "max_epochs", "clip_norm", "random_state", "class_weight", "shuffle")
    assert [parameters[name] for name in names] == [3, None, 80, None, 4, {"yes": 2}, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_epoch: 3", "Did you mean 'max_epochs'"),
        ("a: [", "not valid YAML"),
        ("- 1", "must hold"),
        ("C: x", "--C"),
    ],
)
def test_a_bad_config(run, text, message):
    Path("c.yaml").write_text(text)
    assert message in run("train --config c.yaml").refusal


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out absent/m", "--out absent/m cannot be written"),
        ("--out .", "not a regular file"),
        ("--out ./rows.csv", "one of the inputs"),
        ("--log-dir rows.csv/logs", "--log-dir rows.csv/logs cannot be written"),
        ("--test absent.csv", "absent.csv does not exist"),
        ("--dataset digits", "not both"),
        ("--rows 5", "--dataset clicks"),
        ("--validation 20", "a share from 0"),
        ("--loss hinge", "svm only"),
        ("--model svm --gamma 1", "--gamma applies to --model rbf-svm only"),
        ("--model rbf-svm --gamma wide", "gamma must be"),
        ("--model rbf-svm --n-components many", "n_components must"),
        ("--model svm --validation 0 --group plan --probability", "needs validation rows"),
        ("--decay 0.2", "--decay needs --init-from"),
        ("--run-name ../ads", "--run-name takes the name of one folder"),
        ("--C -1", "C must"),
        ("--clip-norm lots", "clip_norm must be"),
        ("--class-weight ugly=2", "The classes are 'bad', 'good'"),
        ("--validation 0 --group plan --early-stopping", "needs validation rows"),
    ],
)
def test_bad_input_is_refused_before_training(train, words, message):
    assert message in train(words).refusal
    assert not list(Path().glob("lightning_logs/*"))


def test_not_converging_is_a_plain_warning(train):
    result = train("--max-epochs 1 --tol 1e-9 --json")
    assert result.report["converged"] is False
    assert "\nWarning: " in result.err
    assert ".py" not in result.err


def test_a_failed_run_leaves_the_old_model(train):
    Path("m").write_text("old")
    result = train("--solver sgd --learning-rate 1e30 --clip-norm none --out m --json")
    assert (result.status, result.out, Path("m").read_text()) == (1, "", "old")
    assert "Training failed" in result.err


def test_init_from_learns_new_levels_and_keeps_the_old(train, run, customers):
    assert train("--out m --positive bad --C 3 --validation 0").status == 0
    later = customers.assign(plan=customers.plan.replace("pro", "gold")).rename(columns=str.upper)
    later.to_csv("later.csv", index=False, sep=";")
    report = run("train --init-from m --data later.csv --validation 0 --out m2 --json").report
    second = torchlin.load("m2")
    assert (report["positive"], report["converged"], second.C) == ("bad", True, 3)
    both = pd.concat([customers, later.rename(columns=str.lower)])
    whole = torchlin.LogisticRegression(C=3).fit(both[["age", "plan", "member"]], both.label)
    np.testing.assert_allclose(second.predict_proba(both), whole.predict_proba(both), atol=0.002)
    after = dict(zip(second.get_feature_names_out(), second.coef_[0], strict=True))
    assert after["plan=gold"] > after["plan=basic"] + 1
    assert "--model cannot" in run("train --init-from m --data later.csv --model svm").refusal
    assert "--hash cannot be changed" in run("train --init-from m --data later.csv --hash plan").refusal
    assert run("train --resume", report["run_dir"], "--json").report["objective"] == report["objective"]


def test_a_run_with_no_penalty_repeats_from_its_config(train, run):
    folder = train("--C inf --features age --json").report["run_dir"]
    repeated = run(f"train --config {folder}/config.yaml --json").report
    assert float("inf") == torchlin.load(repeated["model"]).C
