import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.backend_context import Context
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from torchlin import ClassifierModule, LinearSVM, LogisticRegression


@pytest.fixture
def blank_pictures():
    """Here they are rendered."""


def events(model):
    return EventAccumulator(str(model.run_dir_), {"histograms": 0}).Reload()


def test_a_short_run_logs_everything(table, tmp_path, monkeypatch):
    monkeypatch.setattr("torchlin.solvers.auto.SPECIALISED", ())  # Their curves have a test of their own.
    X, y = table(30_000)
    model = LogisticRegression(C=0.5, log_dir=tmp_path).fit(
        X[:20_000], y[:20_000], validation=(X[20_000:], y[20_000:])
    )
    log = events(model)
    curves = [
        f"{split}/{name}" for split in ("train", "validation") for name in ("loss", "accuracy", "roc_auc")
    ]
    for tag in [*curves, "solver/gradient_norm", "solver/clipped_share", "solver/rows_per_second"]:
        assert len(log.Scalars(tag)) >= 8
    losses, probabilities = log.Scalars("validation/loss"), model.predict_proba(X[20_000:])[:, 1]
    assert losses[0].value > losses[-1].value == pytest.approx(log_loss(y[20_000:], probabilities), rel=1e-5)
    assert log.Scalars("final/validation_roc_auc")[0].value == pytest.approx(
        roc_auc_score(y[20_000:], probabilities)
    )
    assert set(log.Tags()["images"]) == {
        "learning_curve",
        "roc_curve/validation",
        "confusion_matrix/validation",
    }
    assert min(log.Tags()["images"]) > "ROC AUC/"  # TensorBoard opens the first two groups.
    assert log.Histograms("weights/categorical")[-1].histogram_value.num == 12 + 3
    assert log.Histograms("weights/numeric")[-1].histogram_value.num == 4
    started = log.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert parse_session_start_info_plugin_data(started).hparams["C"].number_value == 0.5
    checkpoint = ClassifierModule.load_from_checkpoint(model.run_dir_ / "last.ckpt", weights_only=True)
    assert torch.equal(checkpoint.model.stacked(), model.module_.stacked())


def test_tensorboard_shows_curves_and_the_settings_that_differ_first(
    table, tmp_path, no_figures, monkeypatch
):
    monkeypatch.setattr("torchlin.training.run_log.log_figure", lambda *_: None)
    X, y = table(300)
    for name, model in {
        "a": LogisticRegression(np.inf, alpha=0.01),
        "b": LogisticRegression(patience=2),
    }.items():
        model.set_params(log_dir=tmp_path / name).fit(X, y, validation=(X, y))
    runs = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    board, request = (
        Context(TBContext(data_provider=MultiplexerDataProvider(runs, tmp_path))),
        RequestContext(),
    )
    table = board.experiment_from_metadata(request, "", True, board.hparams_metadata(request, ""), [])
    assert [each.name for each in table.hparam_infos[:5]] == [
        "C",
        "training/patience",
        "alpha",
        "bins",
        "class_weight",
    ]
    assert np.isfinite(table.hparam_infos[0].domain_interval.max_value)
    first = ["Loss/train", "Loss/validation", "ROC AUC/train", "ROC AUC/validation"]
    assert [each.name.tag for each in table.metric_infos[:4]] == first
    assert events(model).Scalars("Loss/train")[-1].value == pytest.approx(
        log_loss(y, model.predict_proba(X)), 1e-5
    )


@pytest.mark.parametrize(("clip_norm", "share"), [(1e-6, 1), (1e6, 0)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_share_of_clipped_steps(table, tmp_path, clip_norm, share):
    model = LinearSVM(solver="sgd", max_epochs=3, clip_norm=clip_norm, log_dir=tmp_path).fit(*table(500, 3))
    assert [point.value for point in events(model).Scalars("solver/clipped_share")] == [share] * 3


def test_logging_changes_no_result_and_each_fit_has_its_own_folder(table, tmp_path):
    X, y = table(20_000)
    model = LinearSVM(log_dir=tmp_path)
    assert [model.fit(X, y, validation=(X[y == 1], y[y == 1])).run_dir_.name for _ in "ab"] == [
        "version_0",
        "version_1",
    ]
    assert "validation/roc_auc" not in events(model).Tags()["scalars"]
    np.testing.assert_array_equal(model.coef_, LinearSVM().fit(X, y).coef_)
