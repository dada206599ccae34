from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from torch.utils.data import DataLoader

from torchlin import ClassifierModule, InputError, LogisticRegression, TableDataModule, columns, nn

# These run a user's own Trainer, whose advice is Lightning's business.
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.mark.parametrize(
    ("optimizer", "batch_size", "epochs"),
    [
        (None, 200, 30),
        (partial(torch.optim.Adam, lr=0.05), 300, 30),
        (partial(torch.optim.LBFGS, line_search_fn="strong_wolfe"), 600, 3),
    ],
)
def test_any_optimiser_nears_the_estimators_optimum(table, trainer, optimizer, batch_size, epochs):
    X, y = table(600, 3)
    weights = 1 + 2.0 * (y == 0)
    data = TableDataModule(X, y, weights, batch_size=batch_size)
    module = ClassifierModule.for_data(data, C=0.05, optimizer=optimizer)
    trainer(max_epochs=epochs, gradient_clip_val=5).fit(module, data)
    objective = module.objective(module.model, data.train).item() * weights.sum()
    assert objective == pytest.approx(LogisticRegression(C=0.05).fit(X, y, weights).objective_, rel=5e-3)


def test_validation_callbacks_and_checkpoints(table, trainer, tmp_path):
    X, y = table(900)
    data = TableDataModule(X[:600], y[:600], validation=(X[600:], y[600:]), batch_size=64)
    module = ClassifierModule.for_data(data, loss="hinge")
    run = trainer(max_epochs=200, callbacks=[EarlyStopping("validation/loss", min_delta=0.01)])
    run.fit(module, data)
    assert run.current_epoch < 200
    run.save_checkpoint(tmp_path / "last.ckpt")
    loaded = ClassifierModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    scores = torch.cat(run.predict(loaded, data.val_dataloader()))[:, 0]
    metrics = run.test(loaded, data.val_dataloader(), verbose=False)[0]
    assert metrics["test/roc_auc"] == pytest.approx(roc_auc_score(y[600:], scores))
    assert loaded.objective.loss == "hinge" and metrics["test/roc_auc"] > 0.75


def test_double_precision(table, trainer):
    data = TableDataModule(*table(100))
    module = ClassifierModule.for_data(data)
    trainer(max_epochs=1, precision="64-true").fit(module, data)
    assert module.model.bias.dtype == torch.float64 and module.model.bias.any()


def test_columns_penalties_reach_the_objective_and_its_checkpoint(table, trainer, tmp_path):
    X, y = table(200)
    given = [columns.Numeric("a", penalty=0), columns.Categorical("shop", penalty=5)]
    data = TableDataModule(X, y, columns=given, batch_size=200)
    lbfgs = partial(torch.optim.LBFGS, line_search_fn="strong_wolfe")
    (run := trainer(max_epochs=3)).fit(ClassifierModule.for_data(data, C=0.05, optimizer=lbfgs), data)
    run.save_checkpoint(tmp_path / "module.ckpt")
    module = ClassifierModule.load_from_checkpoint(tmp_path / "module.ckpt", weights_only=True)
    optimum = LogisticRegression(C=0.05, columns=given).fit(X, y).objective_
    assert module.objective(module.model, data.train).item() * 200 == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_test_and_predict_agree_with_scikit_learn(table, trainer, classes):
    X, y = table(300, classes)
    y, weights = np.array(["no", "yes", "z"])[y], np.random.default_rng(0).exponential(size=300)
    model = LogisticRegression().fit(X[:200], y[:200])
    data = TableDataModule(test=(X, y, weights), predict=X, batch_size=64)
    module, run = model.to_module(), trainer()
    probabilities = model.predict_proba(X)
    ranked = probabilities if classes == 3 else probabilities[:, 1]
    assert run.test(module, data, verbose=False)[0] == pytest.approx(
        {
            "test/loss": log_loss(y, probabilities, sample_weight=weights),
            "test/accuracy": accuracy_score(y, model.predict(X), sample_weight=weights),
            "test/roc_auc": roc_auc_score(y, ranked, sample_weight=weights, multi_class="ovr"),
        },
        rel=1e-5,
    )
    assert module.labels_from_scores(run.predict(module, data)).tolist() == model.predict(X).tolist()


def test_a_data_loader_and_class_weights_lead_to_the_same_optimum(table, trainer):
    X, y = table(200)
    data, weights = TableDataModule(X[:150], y[:150]), 1.0 + (X.a > 0)
    lbfgs = partial(torch.optim.LBFGS, line_search_fn="strong_wolfe")
    module = ClassifierModule.for_data(data, class_weight={1: 3}, optimizer=lbfgs)
    trainer(max_epochs=3).fit(module, DataLoader(module.encoder.encode(X, y, weights), batch_size=200))
    fixed = np.column_stack([module.encoder.encode(X).numbers, *one_hot(module.encoder.encode(X).codes)])
    optimum = LogisticRegression(class_weight={1: 3}, scale=None).fit(fixed, y, weights).objective_
    assert module.to_estimator().objective_ == pytest.approx(optimum, rel=1e-3)


def one_hot(codes):
    return [(codes == code).any(1) for code in range(1, int(codes.max()) + 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": -1}, "C must be"),
        ({"feature_map": "exact"}, "feature_map must be one of"),
        ({"feature_map": "fourier", "network": torch.nn.Identity()}, "not both"),
        ({"network": lambda encoder, outputs: nn.ColumnEmbedding(encoder, 2)}, r"classes need \(rows, 1\)"),
    ],
)
def test_refusals(table, trainer, options, message):
    with pytest.raises(InputError, match=message):
        trainer(max_epochs=1).fit(ClassifierModule(**options), TableDataModule(*table(50)))


def test_a_constraint_is_refused(table, trainer):
    data = TableDataModule(*table(50), columns=["shop", columns.Offset("a")])
    with pytest.raises(InputError, match="Offset.*keep no constraint"):
        trainer(max_epochs=1).fit(ClassifierModule(), data)


def test_a_refitted_estimator_keeps_the_positive_class_that_its_module_had(table):
    X, y = table(100)
    estimator = LogisticRegression(positive=0).fit(X, y).to_module().to_estimator()
    assert estimator.fit(X, y).positive_ == 0
