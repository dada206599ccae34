"""A checkpoint keeps its encoder, and modules and estimators become each other."""

import pickle
from functools import partial
from importlib.metadata import version

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.cli import LightningCLI
from processes import python
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import torchlin
from torchlin import RBFSVM, ClassifierModule, InputError, LinearSVM, LogisticRegression, TableDataModule, nn

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

LOAD = """
import json, sys, lightning, pandas as pd, torch, torchlin
rows, path = pd.read_parquet(sys.argv[1]), sys.argv[2]
torch.load(path, weights_only=True)
trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
rebuilt = lambda: torchlin.TableDataModule(rows[10:1000], "label", test=rows[1000:])
load = lambda: torchlin.ClassifierModule.load_from_checkpoint(path, weights_only=True)
data = rebuilt()
runs = [
    trainer.test(load(), rebuilt(), verbose=False),
    trainer.test(torchlin.ClassifierModule.for_data(data), data, ckpt_path=path, verbose=False),
    trainer.test(torchlin.ClassifierModule(), torchlin.TableDataModule(test=rows[1000:]), path, False),
]
load().to_estimator().save(path + ".safetensors")
print(json.dumps([run[0]["test/roc_auc"] for run in runs]))
"""


@pytest.fixture
def shops(trainer, tmp_path):
    """A checkpoint and its rows. The first ten have levels of their own, so without them all codes move."""
    generator = np.random.default_rng(0)
    shop = np.append(np.arange(10), generator.integers(10, 60, 1490))
    label = np.where(generator.normal(0, 2, 60)[shop] + generator.logistic(size=1500) > 0, "bad", "good")
    rows = pd.DataFrame({"shop": [f"s{n:02}" for n in shop], "label": label})
    module = ClassifierModule(
        optimizer=lambda weights: torch.optim.AdamW(weights, np.float64(0.3), (0.8, 0.9))
    )
    (run := trainer(max_epochs=4)).fit(module, TableDataModule(rows[:1000], "label", batch_size=500))
    run.save_checkpoint(tmp_path / "a.ckpt")
    return rows, module, tmp_path / "a.ckpt"


def test_a_data_module_of_99_percent_of_the_rows_takes_the_checkpoints_encoder(shops, tmp_path):
    rows, module, path = shops
    rows.to_parquet(tmp_path / "rows.parquet")
    scores = module(module.encoder.encode(rows[1000:])).detach()[:, 0]
    area = roc_auc_score(rows.label[1000:], scores)
    assert area > 0.8
    assert python("-c", LOAD, tmp_path / "rows.parquet", path).report == pytest.approx([area] * 3)
    np.testing.assert_allclose(
        torchlin.load(f"{path}.safetensors").decision_function(rows[1000:]), scores, 1e-6
    )


def test_rows_of_another_encoder_are_refused(shops, trainer):
    rows, _, path = shops
    module = ClassifierModule.load_from_checkpoint(path)
    data = TableDataModule(rows[10:1000], "label", test=rows[1000:])
    with pytest.raises(InputError, match="not encoded as this module's"):
        trainer().test(module, data.test_dataloader())
    with pytest.raises(InputError, match="not encoded as this module's"):
        module(data.encoder.encode(rows))
    with pytest.raises(InputError, match="not encoded as this module's"):
        module(torchlin.columns.Encoder().fit(rows[["shop"]][10:1000]).encode(rows))
    batch = torchlin.columns.Encoder().fit(rows[["shop"]][:1000]).encode(rows)
    assert torch.equal(module(batch), module(module.encoder.encode(rows)))


def test_weights_of_another_encoder_are_refused(shops):
    rows, module, path = shops
    weights = torch.load(path, weights_only=True)["state_dict"]
    same, other = (
        ClassifierModule.for_data(TableDataModule(part, "label"))
        for part in (rows[:1000], pd.concat([rows[:10], rows[500:]]))
    )
    same.load_state_dict(weights)
    assert torch.equal(same.model.stacked(), module.model.stacked())
    with pytest.raises(InputError, match="trained with another encoder"):
        other.load_state_dict(weights)


@pytest.mark.parametrize("averaging", [WeightAveraging, partial(StochasticWeightAveraging, 0.1, 1)])
def test_callbacks_that_copy_the_module_find_its_weights(table, trainer, averaging):
    data = TableDataModule(*table(60), batch_size=30)
    late, early = ClassifierModule(), ClassifierModule.for_data(data)
    for module in (late, early):
        trainer(max_epochs=3, callbacks=averaging()).fit(module, data)
    assert late.model.stacked().any()
    assert torch.equal(late.model.stacked(), early.model.stacked())


def test_a_loaded_module_trains_on_with_its_optimiser(shops, trainer):
    rows, module, path = shops
    whole, resumed = ClassifierModule(optimizer=module._optimizer), ClassifierModule()
    trainer(max_epochs=6).fit(whole, TableDataModule(rows[:1000], "label", batch_size=500))
    trainer(max_epochs=6).fit(resumed, TableDataModule(rows[:1000], "label", batch_size=500), ckpt_path=path)
    assert torch.equal(resumed.model.stacked(), whole.model.stacked())
    optimizer = ClassifierModule.load_from_checkpoint(path).configure_optimizers()
    assert (type(optimizer), optimizer.defaults["lr"], optimizer.defaults["betas"]) == (
        torch.optim.AdamW,
        0.3,
        (0.8, 0.9),
    )


def scheduled(parameters):
    return [optimizer := torch.optim.Adam(parameters, 0.05)], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


def deep(encoder, outputs):
    layer = nn.ColumnEmbedding(encoder, 3)
    return torch.nn.Sequential(layer, torch.nn.Tanh(), torch.nn.Linear(layer.out_features, outputs))


def test_a_network_of_ones_own(table, trainer, tmp_path):
    X, y = table(200, 3)
    data, path = TableDataModule(X, y), tmp_path / "a.ckpt"
    module = ClassifierModule(network=deep(data.encoder, 3), optimizer=scheduled)
    (run := trainer(max_epochs=1)).fit(module, data)
    run.save_checkpoint(path)
    loaded = ClassifierModule.load_from_checkpoint(path, network=deep)
    torch.testing.assert_close(loaded(loaded.encoder.encode(X)), module(data.train))
    other = deep(TableDataModule(X[:20], y[:20]).encoder, 3)
    refused = {
        "Pass network=": lambda: ClassifierModule.load_from_checkpoint(path),
        "made for another encoder": lambda: ClassifierModule.load_from_checkpoint(path, network=other),
        "Adam and StepLR": loaded.configure_optimizers,
        "cannot hold a network": loaded.to_estimator,
        "loss='logistic'": lambda: run.test(ClassifierModule("hinge", network=deep), data, path),
    }
    for message, call in refused.items():
        with pytest.raises(InputError, match=message):
            call()


def test_the_data_module_keeps_its_encoder_for_any_other_module(shops, trainer):
    rows, module, path = shops

    class Mine(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = nn.Linear(0, module.encoder.levels)

        def forward(self, batch):
            return self.model(batch)

    scores = trainer().predict(Mine(), TableDataModule(rows[10:], "label", predict=rows), ckpt_path=path)
    torch.testing.assert_close(torch.cat(scores), module(module.encoder.encode(rows)).detach())


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"class_weight": "balanced"}, LogisticRegression),
        ({"loss": "hinge"}, LinearSVM),
        ({"loss": "squared_hinge", "feature_map": "nystroem", "n_components": 20}, RBFSVM),
        ({"feature_map": "fourier", "n_components": 20}, RBFSVM),
    ],
)
def test_a_modules_estimator_predicts_saves_and_exports(table, trainer, tmp_path, options, kind):
    X, y = table(200, 3)
    X = X[["a", "b", "c"]]
    data, module = TableDataModule(X, y, bins=3), ClassifierModule(**options)
    (run := trainer(max_epochs=2)).fit(module, data)
    run.save_checkpoint(tmp_path / "a.ckpt")
    ClassifierModule.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True).to_estimator().save(
        tmp_path / "m"
    )
    model, scores = pickle.loads(pickle.dumps(torchlin.load(tmp_path / "m"))), module(data.train).detach()
    assert type(model) is kind and (model.n_iter_, model.converged_) == (2, False)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-4)
    if "loss" not in options:
        np.testing.assert_allclose(model.predict_proba(X), scores.softmax(1), atol=1e-4)
    assert kind is RBFSVM or model.feature_importances_.all()
    session = onnxruntime.InferenceSession(torchlin.export.to_onnx(model))
    feeds = {each.name: X[each.name].to_numpy() for each in session.get_inputs()}
    assert session.run(None, feeds)[0].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(alpha=0.01, class_weight={0: 2}, bins=4),
        LinearSVM(probability=True),
        RBFSVM(n_components=30, tol=1e-4),
        RBFSVM(feature_map="exact"),
    ],
    ids=["logistic", "calibrated", "nystroem", "exact"],
)
def test_an_estimators_module_starts_at_its_optimum(table, trainer, model):
    X, y = table(150)
    model = clone(model).fit(X, y)
    before = model.decision_function(X)
    module = model.to_module(partial(torch.optim.SGD, lr=1e-3))
    (run := trainer(max_epochs=2)).fit(module, data := TableDataModule(X, y, test=(X, y)))
    run.test(module, data, verbose=False)
    trained = module.to_estimator()
    assert trained.objective_ == pytest.approx(model.objective_, rel=1e-3)
    assert np.corrcoef(trained.decision_function(X), before)[0, 1] > 0.9999
    np.testing.assert_array_equal(model.decision_function(X), before)


def test_a_threshold_and_a_sampling_rate_pass_through(table):
    X, y = table(150)
    model = LogisticRegression().fit(X, y).correct_for_sampling(0.2).set_threshold(0.3)
    module = model.to_module()
    assert module.labels_from_scores(module(module.encoder.encode(X))).tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(module.to_estimator().predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.skipif(version("jsonargparse") >= "5", reason="Lightning does not support this jsonargparse")
def test_lightning_cli_fits_and_tests_from_files(table, tmp_path, monkeypatch):
    X, y = table(200)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["script"])
    X.assign(label=y).to_csv("rows.csv", index=False)
    quiet = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false", "--trainer.logger=false"]
    flags = ["--data.X=rows.csv", "--data.y=label", "--data.validation=rows.csv", "--model.C=0.5"]
    flags += ["--data.columns=[a, shop]", "--model.optimizer=Adam", "--model.optimizer.lr=0.2"]
    cli = partial(LightningCLI, ClassifierModule, TableDataModule, seed_everything_default=False)
    fitted = cli(args=["fit", *flags, *quiet, "--trainer.max_epochs=2"]).trainer
    assert fitted.optimizers[0].defaults["lr"] == 0.2
    path = fitted.checkpoint_callback.best_model_path
    tested = cli(
        args=["test", "--data.test=rows.csv", f"--ckpt_path={path}", *quiet], save_config_callback=None
    )
    assert tested.trainer.callback_metrics["test/loss"] == fitted.callback_metrics["validation/loss"]
    assert tested.model.to_estimator().C == 0.5
