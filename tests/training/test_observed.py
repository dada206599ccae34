"""`fit` under Lightning's own callbacks and loggers."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint, ModelPruning
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from sklearn.metrics import log_loss, roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchlin import RBFSVM, ClassifierModule, InputError, LinearSVM, LogisticRegression

SOLVERS = {
    "newton": lambda: LogisticRegression(),
    "svrg": lambda: LogisticRegression(batch_size=50),
    "l1": lambda: LogisticRegression(l1_ratio=0.5, C=0.1),
    "hinge": lambda: LinearSVM(loss="hinge"),
    "adagrad": lambda: LinearSVM(solver="adagrad", tol=0.05),
    "nystroem": lambda: RBFSVM(n_components=30),
    "exact": lambda: RBFSVM(feature_map="exact"),
    "local": lambda: RBFSVM(feature_map="local"),
}


def stop_in(hook):
    return LambdaCallback(**{hook: lambda trainer, *_: setattr(trainer, "should_stop", True)})


@pytest.fixture
def rows(table, small_cells):
    X, y = table(400)
    return X[:300], y[:300], X[300:], y[300:]


@pytest.mark.parametrize("make", SOLVERS.values(), ids=SOLVERS)
def test_every_solver_logs_and_checkpoints_and_is_not_changed_by_it(rows, tmp_path, make):
    X, y, other_X, other_y = rows
    best = ModelCheckpoint(monitor="validation/roc_auc", mode="max")
    model = make().fit(X, y, validation=(other_X, other_y), callbacks=best, logger=CSVLogger(tmp_path, "run"))
    np.testing.assert_array_equal(
        model.decision_function(X), make().fit(X, y, validation=rows[2:]).decision_function(X)
    )
    log = pd.read_csv(tmp_path / "run/version_0/metrics.csv").groupby("epoch").last()
    for tag, key in {"train/objective": "mean_objective", "validation/loss": "validation_loss"}.items():
        np.testing.assert_allclose(log[tag], [record[key] for record in model.history_], rtol=1e-6)
    loaded = ClassifierModule.load_from_checkpoint(best.best_model_path, weights_only=True).to_estimator()
    assert type(loaded) is type(model) and model.converged_ and not model.stopped_early_
    area = roc_auc_score(other_y, loaded.decision_function(other_X))
    assert area == pytest.approx(log["validation/roc_auc"].max(), abs=1e-3)


@pytest.mark.parametrize("hook", ["on_train_start", "on_train_batch_start"])
@pytest.mark.parametrize("make", SOLVERS.values(), ids=SOLVERS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_stop_at_any_moment_gives_the_model_of_a_whole_epoch(rows, make, hook):
    X, y = rows[:2]
    model, whole = make().fit(X, y, callbacks=[stop_in(hook)]), make().fit(X, y)
    same = whole if whole.n_iter_ == 1 else make().set_params(max_epochs=1).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(X), same.decision_function(X))
    assert model.converged_ == same.converged_ != model.stopped_early_
    assert not model.converged_ or model.objective_ <= whole.objective_ * 1.001


def test_early_stopping_stops_without_a_warning_and_may_speak(rows, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    X, y, other_X, other_y = rows
    stopping = EarlyStopping("validation/loss", min_delta=10, patience=2, verbose=True)
    model = LogisticRegression(solver="sgd").fit(X, y, validation=(other_X, other_y), callbacks=[stopping])
    assert (model.n_iter_, model.converged_, model.stopped_early_) == (3, False, True)
    assert model.stop_reason_ == "a callback stopped training after epoch 3"
    assert {message.split()[0] for message in caplog.messages} == {"Metric", "Monitored"}


def test_a_callback_of_ones_own_sees_each_epoch_and_logs(rows, tmp_path):
    X, y, other_X, other_y = rows
    seen = []

    class Watcher(Callback):
        def on_validation_end(self, trainer, module):
            scores = torch.from_numpy(module.current_model().decision_function(other_X))
            seen.append(
                (float(trainer.callback_metrics["validation/loss"]), log_loss(other_y, scores.sigmoid()))
            )

        def on_train_epoch_end(self, trainer, module):
            self.log("mine", trainer.callback_metrics["train/loss"])

    model = LogisticRegression(C=np.float64(0.5)).partial_fit(X[:150], y[:150])
    logger = TensorBoardLogger(tmp_path)
    model.partial_fit(X[150:], y[150:], validation=(other_X, other_y), callbacks=Watcher(), logger=logger)
    np.testing.assert_allclose(*zip(*seen, strict=True), rtol=1e-5)
    assert len(seen) == len(EventAccumulator(logger.log_dir).Reload().Scalars("mine")) == model.n_iter_


def test_the_folds_of_a_calibration_are_not_observed(rows):
    starts = []
    LinearSVM(probability=True).fit(
        *rows[:2], callbacks=LambdaCallback(on_fit_start=lambda *_: starts.append(1))
    )
    assert starts == [1]


def test_a_resumed_fit_takes_up_its_callbacks_and_its_epoch(rows, tmp_path, monkeypatch, no_figures):
    monkeypatch.setattr("torchlin.training.run_log.RunLog.finish", lambda *_: None)
    monkeypatch.setattr("torchlin.training.resuming._SECONDS", 0)
    monkeypatch.setattr("torchlin.training.resuming._PATIENCE", 0)

    def fail(trainer, *_):
        if trainer.current_epoch == 2:
            raise MemoryError

    def fit(*more, **options):
        stopping = EarlyStopping("train/loss", min_delta=10, patience=4)
        model = LogisticRegression(solver="sgd", log_dir=tmp_path)
        return model.fit(*rows[:2], callbacks=[stopping, *more], **options).coef_, stopping.stopped_epoch

    with pytest.raises(MemoryError):
        fit(LambdaCallback(on_train_batch_end=fail))
    np.testing.assert_equal(fit(resume=tmp_path / "version_0"), (fit()[0], 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [EarlyStopping]}, "callbacks takes instances of"),
        ({"logger": "logs"}, "logger takes instances of"),
        ({"callbacks": ModelPruning("l1_unstructured")}, "ModelPruning works on an optimiser"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(InputError, match=message):
        LogisticRegression().fit(*rows[:2], **options)
