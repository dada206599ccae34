"""Updates of one model: how it did on each chunk beforehand, and one TensorBoard run for all."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger
from processes import python
from sklearn.metrics import log_loss, roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchlin
from torchlin.solvers.sequential import SequentialSolver

pytestmark = pytest.mark.usefixtures("no_figures")


def runs_in(log_dir):
    """As TensorBoard finds them: each folder that has events."""
    folders = {path.parent for path in log_dir.rglob("*tfevents*")}
    return {
        folder.relative_to(log_dir).as_posix(): EventAccumulator(str(folder)).Reload() for folder in folders
    }


def curve(run, tag):
    return [(point.step, point.value) for point in run.Scalars(tag)]


def updates_in(log_dir):
    tag = "Before update/loss"
    logged = {name: run for name, run in runs_in(log_dir).items() if tag in run.Tags()["scalars"]}
    return {name: [step for step, _ in curve(run, tag)] for name, run in logged.items()}


@pytest.fixture
def chunks(table):
    frame, y = table(1200)
    return [(frame[start : start + 300], y[start : start + 300]) for start in range(0, 1200, 300)]


def test_each_chunk_is_measured_before_it_is_learned(chunks, tmp_path):
    model, expected = torchlin.LogisticRegression(class_weight={1: 2}, log_dir=tmp_path).fit(*chunks[0]), []
    weights = np.random.default_rng(0).uniform(0, 3, 300)
    for X, y in chunks[1:]:
        chances = model.predict_proba(X)[:, 1]
        loss, area = (metric(y, chances, sample_weight=weights) for metric in (log_loss, roc_auc_score))
        expected.append((loss, area, weights @ chances / (weights @ y)))
        model.partial_fit(X, y, sample_weight=weights, decay=0.9)
    ((name, run),) = runs_in(tmp_path).items()
    assert (name, model.run_dir_.name) == ("version_0", "version_3")
    for metric, values in zip(
        ("loss", "roc_auc", "predicted_over_observed"), np.transpose(expected), strict=True
    ):
        np.testing.assert_allclose(curve(run, f"Before update/{metric}"), np.c_[[1, 2, 3], values], rtol=1e-5)
        np.testing.assert_allclose([record[metric] for record in model.updates_], values, rtol=1e-5)
    assert (np.diff([step for step, _ in curve(run, "train/loss")]) > 0).all()
    assert len(run.Scalars("final/train_loss")) == 4
    assert model.fit(*chunks[0]).updates_ == []


def test_what_is_measured_follows_the_model(table):
    frame, y = table(600, 3)
    model = torchlin.LogisticRegression().fit(frame[:300], y[:300])
    ratio = model.predict_proba(frame[300:]).max(1).mean() / model.score(frame[300:], y[300:])
    assert model.partial_fit(frame[300:], y[300:]).updates_[0]["predicted_over_observed"] == pytest.approx(
        ratio
    )

    svm = torchlin.LinearSVM().fit(frame, y == 0)
    loss = np.square(np.maximum(1 - svm.decision_function(frame[y == 0]), 0)).mean()
    assert svm.partial_fit(frame[y == 0], y[y == 0] == 0).updates_ == [
        {"update": 1, "rows": (y == 0).sum(), "loss": pytest.approx(loss)}
    ]

    # Its rows are sampled as training's were, so a correction for that must not show as a bias.
    sampled = torchlin.LogisticRegression().fit(frame, y == 0).correct_for_sampling(0.1)
    assert sampled.partial_fit(frame, y == 0).updates_[0]["predicted_over_observed"] == pytest.approx(
        1, abs=0.01
    )


def test_only_the_latest_model_of_a_run_continues_it(chunks, tmp_path, monkeypatch):
    model = torchlin.LogisticRegression(log_dir=tmp_path / "a").fit(*chunks[0]).partial_fit(*chunks[1])
    branch = copy.deepcopy(model)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SequentialSolver, "end_epoch", lambda self: 1 / 0)
        model.partial_fit(*chunks[2])
    model.partial_fit(*chunks[2])
    branch.partial_fit(*chunks[3])
    assert updates_in(tmp_path) == {"a/version_0": [1, 2], "a/version_4": [1, 2]}

    model.set_params(log_dir=None).partial_fit(*chunks[3])
    (tmp_path / "a").rename(tmp_path / "b")
    model.set_params(log_dir=tmp_path / "b").partial_fit(*chunks[0])
    assert updates_in(tmp_path)["b/version_0"] == [1, 2, 3, 4]

    shutil.rmtree(tmp_path / "b")
    torchlin.LogisticRegression(log_dir=tmp_path / "b").fit(*chunks[0])
    model.partial_fit(*chunks[1])
    assert updates_in(tmp_path) == {"b/version_1": [1, 2, 3, 4, 5]}


def test_new_processes_continue_a_named_run_with_decay(chunks, tmp_path):
    def train(day, *flags):
        chunks[day][0].assign(y=chunks[day][1]).to_csv(tmp_path / "day.csv", index=False)
        rows = ["--data", tmp_path / "day.csv", "--target", "y", "--validation", 0]
        return python("-m", "torchlin", "train", *rows, "--log-dir", tmp_path / "logs", "--json", *flags)

    settings = {"l1_ratio": 1, "C": 0.2}
    first = train(0, "--run-name", "ads", "--l1-ratio", 1, "--C", 0.2).report["model"]
    before = torchlin.load(first).coef_
    model = torchlin.load(train(1, "--init-from", first, "--decay", 0.2).report["model"])
    assert updates_in(tmp_path / "logs") == {"ads/version_0": [1]}
    np.testing.assert_array_equal(torchlin.load(first).coef_, before)
    frame, y = pd.concat([chunks[0][0], chunks[1][0]]), np.append(chunks[0][1], chunks[1][1])
    whole = torchlin.LogisticRegression(**settings).fit(frame, y, np.repeat([0.2, 1], 300))
    np.testing.assert_allclose(model.predict_proba(frame), whole.predict_proba(frame), atol=0.02)


def test_a_logger_of_ones_own_gets_each_update(chunks, tmp_path):
    model = torchlin.LogisticRegression().fit(*chunks[0]).partial_fit(*chunks[1])
    loss = log_loss(chunks[2][1], model.predict_proba(chunks[2][0]))
    model.partial_fit(*chunks[2], logger=CSVLogger(tmp_path, "", ""))
    logged = pd.read_csv(tmp_path / "metrics.csv", index_col="step")["Before update/loss"].dropna()
    assert logged.to_dict() == {2: pytest.approx(loss)}


def test_a_dollar_in_the_log_folder_is_only_text(chunks, tmp_path, monkeypatch):
    monkeypatch.setenv("NAME", "elsewhere")
    torchlin.LogisticRegression(log_dir=tmp_path / "$NAME").fit(*chunks[0])
    assert list(runs_in(tmp_path)) == ["$NAME/version_0"]
