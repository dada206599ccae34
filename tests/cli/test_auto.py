"""`--auto` and `--C auto`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.datasets import dump_svmlight_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin


def test_auto_says_what_it_chose_and_its_config_repeats_it(train, run):
    rng = np.random.default_rng(0)
    shops = rng.integers(300, size=3000)
    frame = pd.DataFrame({"shop": rng.integers(10**4, 10**6, 300)[shops], "age": rng.normal(size=3000)})
    frame["label"] = rng.normal(0, 2, 300)[shops] + frame["age"] > rng.logistic(size=3000)
    first = train("--auto --out model", frame=frame)
    model = torchlin.load("model")
    assert (model.C, model.bins) == ("auto", "auto")
    assert f"Chose C={model.C_:g} by" in first.out and "each value: 'shop'." in first.out
    assert "repeat as codes do" not in first.err
    assert "validation_curve" in EventAccumulator("lightning_logs/version_0").Reload().Tags()["images"]
    again = json.loads(run("train --json --config lightning_logs/version_0/config.yaml").out)["chosen"]
    assert (again["C"], again["C_path"], again["codes"]) == (model.C_, model.C_path_, ["shop"])
    assert train("--auto --init-from model --out later", frame=frame).status == 0
    assert torchlin.load("later").C_ == model.C_


def test_other_flags_override_auto_which_overrides_a_config(train):
    Path("config.yaml").write_text("auto: true\nC: 0.5\n")
    assert train("--config config.yaml --bins none --out model").status == 0
    assert (torchlin.load("model").C, torchlin.load("model").bins) == (0.5, None)
    assert yaml.safe_load(Path("lightning_logs/version_0/config.yaml").read_text())["C"] == 0.5
    assert "Chose C=" in train("--config config.yaml --auto").out


def test_a_sparse_file_gets_a_c_alone(run):
    X = np.random.default_rng(0).normal(size=(100, 3))
    dump_svmlight_file(X, X[:, 0] + np.sin(9 * X[:, 1]) > 0, "rows.svm")
    assert "Chose C=" in run("train --data rows.svm --format libsvm --auto --model svm").out


def test_cv_takes_it_and_the_rbf_model_does_not(train, run):
    assert "--auto applies to --model logreg and svm only" in train("--auto --model rbf-svm").err
    assert "neither a number nor auto" in train("--C best").err
    result = run("cv --data rows.csv --target label --auto --group plan --folds 3 --json")
    assert json.loads(result.out)["metrics"]["validation"]["roc_auc"] > 0.8
