"""A classifier as a `LightningModule`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Self, cast

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn import Module
from torchmetrics import MetricCollection

from torchlin import nn
from torchlin.batch import Batch
from torchlin.data.schema import Label
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LogisticRegression
from torchlin.fitting.class_weights import class_factors
from torchlin.fitting.settings import checked_settings
from torchlin.lightning import estimators, optimizers
from torchlin.lightning.base import Architecture, EncodedModule
from torchlin.lightning.data import TableDataModule
from torchlin.lightning.metrics import Accuracy, MeanLoss, RocAuc
from torchlin.lightning.networks import NetworkFactory
from torchlin.lightning.optimizers import OptimizerFactory, OptimizerSettings
from torchlin.model import checkpoints
from torchlin.model.checkpoints import Totals
from torchlin.runtime.chunks import chunks_of

_BLOCK_ROWS = 8192


class ClassifierModule(EncodedModule):
    """Trains a linear model, an RBF model or any network by autograd, in your own `Trainer`.

    It takes its encoder, classes and sizes from a `TableDataModule` or a checkpoint as the `Trainer` starts,
    or at once in `for_data`. Calling it on a `Batch` gives (rows, outputs) scores.

    Logs `objective` and `loss` under `train/`; and `loss`, `accuracy` and `roc_auc` under `validation/` and
    `test/`.

    Args:
        loss: "logistic", "hinge" or "squared_hinge".
        C, alpha, l1_ratio, class_weight: as for an estimator, whose objective it minimises, divided by the
            total weight. The penalty is on each `torchlin.nn.Linear`, which so needs no `weight_decay`.
        optimizer: takes the parameters and returns what `configure_optimizers` may: a torch optimiser, alone
            or with a scheduler. By default that of the checkpoint, or else Adagrad at a rate of 0.1.
        network: a module from a `Batch` to scores; or a function of the encoder and the number of outputs
            that makes one. Two classes have one output. By default a `torchlin.nn.Linear`.
        feature_map: "nystroem", "fourier" or a `torchlin.nn.FeatureMap`, to come before the linear layer.
        n_components, gamma, random_state: for a feature map that is named; see `FeatureMap.for_rows`.

    Attributes:
        model: the network, the linear layer, or a `Sequential` of the feature map and that.
        validation_metrics, test_metrics: `MetricCollection`s, updated with scores, targets and weights.
    """

    class_factors: Tensor | None

    def __init__(
        self,
        loss: str = "logistic",
        C: float = 1.0,
        l1_ratio: float = 0.0,
        optimizer: OptimizerFactory | None = None,
        *,
        alpha: float | None = None,
        class_weight: Mapping[Label, float] | str | None = None,
        network: NetworkFactory | Module | None = None,
        feature_map: str | nn.FeatureMap | None = None,
        n_components: int = 1024,
        gamma: float | str = "scale",
        random_state: int = 0,
    ) -> None:
        super().__init__(Architecture(network, feature_map, random_state))
        self.objective = nn.Objective(loss, l1_ratio=l1_ratio)
        arguments = {"loss": loss, "C": C, "alpha": alpha, "l1_ratio": l1_ratio, "class_weight": class_weight}
        if isinstance(C, str):
            raise InputError(f"A module's C must be a number, not {C!r}. Take the C_ of a fitted estimator.")
        checked_settings(
            vars(LogisticRegression()) | {name: arguments[name] for name in checkpoints.OBJECTIVE}
        )
        if feature_map is not None:
            if network is not None:
                raise InputError("Give network= or feature_map=, not both. A network may hold a feature map.")
            kind = feature_map.kind if isinstance(feature_map, nn.FeatureMap) else feature_map
            arguments |= {"feature_map": kind, "n_components": n_components, "gamma": gamma}
        self.save_hyperparameters(checkpoints.plain(arguments))
        self._optimizer, self._totals, self._epochs = optimizer, Totals(1, []), 0
        self._trained_with: OptimizerSettings | None = None
        self.register_buffer("class_factors", None, persistent=False)
        self.train_loss = MeanLoss(loss)
        metrics = {"loss": MeanLoss(loss), "accuracy": Accuracy(), "roc_auc": RocAuc(loss == "logistic")}
        collection = MetricCollection(dict(metrics), compute_groups=False)
        self.validation_metrics, self.test_metrics = (
            collection.clone("validation/"),
            collection.clone("test/"),
        )

    @classmethod
    def for_data(cls, data: TableDataModule, *arguments: object, **named: object) -> Self:
        """A module that has its encoder and weights already. The other arguments are the constructor's."""
        module = cls(*arguments, **named)  # type: ignore[arg-type]
        module._build_for(data)
        return module

    @classmethod
    def _of_estimator(cls, estimator: Classifier, optimizer: OptimizerFactory | None) -> Self:
        parameters = checked_settings(vars(estimator)).for_model(estimator).parameters()
        arguments: dict = checkpoints.module_arguments(parameters, estimator.module_)
        module = cls(optimizer=optimizer, **arguments)
        module._inputs, module.model, totals = estimators.parts_of(estimator)
        module._weigh(totals)
        module._epochs = estimator.n_iter_
        return module

    def to_estimator(self) -> Classifier:
        """A fitted `LogisticRegression`, `LinearSVM` or `RBFSVM` with a copy of these weights."""
        if self._given.network is not None:
            raise InputError(
                "An estimator is a linear or an RBF model, so it cannot hold a network of your own. "
                "Keep a checkpoint, or use torch.export."
            )
        self._measure_importances()
        rows = self._training_rows()
        objective = math.nan if rows is None else self._objective_on(rows)
        return estimators.estimator_of(self.inputs, self.model, self.hparams, objective, self._epochs)

    def _build_for(self, data: TableDataModule) -> None:
        super()._build_for(data)
        self._weigh(_totals(data.train, data.classes))

    def _weigh(self, totals: Totals) -> None:
        """Set the objective for training rows with these totals."""
        self._totals, by_class, given = totals, np.array(totals.by_class), self.hparams
        factors = class_factors(given["class_weight"], self.classes, by_class)
        total = float(by_class @ factors)
        alpha = 1 / (given["C"] * total) if given["alpha"] is None else given["alpha"]
        self.objective = nn.Objective(
            given["loss"], alpha, given["l1_ratio"], total / totals.rows, self.encoder.penalty_factors()
        ).to(self.device)
        self.class_factors = None if (factors == 1).all() else torch.tensor(factors).float().to(self.device)

    def _training_rows(self) -> Batch | None:
        """Those of the `Trainer`'s loader or, as testing drops that, of its data module."""
        loader, data = self._trainer and self._trainer.train_dataloader, self._data()
        rows = vars(data).get("train") if data and loader is None else getattr(loader, "dataset", None)
        return (
            rows if isinstance(rows, Batch) and rows.fingerprint in (None, self.encoder.fingerprint) else None
        )

    def _measure_importances(self) -> None:
        if (rows := self._training_rows()) is not None and isinstance(self.model, nn.Linear):
            self.inputs._sample_sums = estimators.sums_for_importances(self.inputs, self.model, rows)

    def on_save_checkpoint(self, checkpoint: dict) -> None:
        self._measure_importances()
        super().on_save_checkpoint(checkpoint)
        checkpoint[checkpoints.KEY].update(
            totals=self._totals._asdict(), epochs=self._epochs, optimizer=self._trained_with
        )
        for state in checkpoint.get("optimizer_states", []):
            state["param_groups"] = checkpoints.plain(state["param_groups"])

    def on_load_checkpoint(self, checkpoint: dict) -> None:
        super().on_load_checkpoint(checkpoint)
        saved, loss = checkpoint[checkpoints.KEY], checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]["loss"]
        if loss != self.hparams["loss"]:
            raise InputError(f"The checkpoint has loss={loss!r}, but the module {self.hparams['loss']!r}.")
        if saved.get("solver") and self._trainer and self._trainer.state.fn == "fit":
            raise InputError(
                "The checkpoint is from an estimator's fit, so it has no optimiser for ckpt_path to resume. "
                "Train on from its weights with ClassifierModule.load_from_checkpoint."
            )
        self._epochs, self._trained_with = saved["epochs"], saved.get("optimizer")
        self._weigh(Totals(**saved["totals"]))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return (self._optimizer or optimizers.factory_of(self._trained_with))(self.parameters())

    def on_train_start(self) -> None:
        if constrained := [column for column in self.encoder.columns_ if column.is_constrained]:
            raise InputError(
                f"{constrained[0]!r} cannot be trained by an optimiser, whose steps keep no constraint. "
                "Use an estimator's fit."
            )
        self._trained_with = optimizers.settings_of(self.trainer)
        # These describe the scores of the weights so far.
        self.inputs._sample_sums = None
        self.inputs.profile_ = self.inputs.profile_ and self.inputs.profile_._replace(outcomes=None)
        if (rows := self._training_rows()) is not None:
            self._weigh(_totals(rows, self.classes))

    def _scored(self, batch: Batch) -> tuple[Tensor, Batch]:
        """The scores, and the rows with their classes' weights."""
        if batch.targets is None:
            raise InputError("The batch has no targets; pass them to Encoder.encode.")
        if self.class_factors is None:
            return self(batch), batch
        factors = self.class_factors[batch.targets]
        return self(batch), replace(
            batch, weights=factors if batch.weights is None else factors * batch.weights
        )

    @torch.no_grad()
    def _objective_on(self, rows: Batch) -> float:
        """In the estimators' units: a sum over the rows."""
        total = len(rows) * float(self.objective.penalty(self.model))
        for block in chunks_of(len(rows), _BLOCK_ROWS):
            scores, batch = self._scored(rows[block].to(self.device, next(self.parameters()).dtype))
            total += len(batch) * float(self.objective.mean_loss(scores, batch))
        return total * self.objective.mean_weight

    def training_step(self, batch: Batch, index: int) -> Tensor:
        scores, batch = self._scored(batch)
        objective = self.objective.mean_loss(scores, batch) + self.objective.penalty(self.model)
        # The weights that make the ranks' gradients average out would count an uneven batch wrongly.
        share = getattr(self.trainer.train_dataloader, "share", 1.0) or 1.0
        weights = None if batch.weights is None else batch.weights / share
        self.train_loss.update(scores, cast(Tensor, batch.targets), weights)
        self.log("train/objective", objective, batch_size=len(batch), prog_bar=True, sync_dist=True)
        self.log("train/loss", self.train_loss, on_step=False, on_epoch=True, batch_size=len(batch))
        return objective

    def on_train_epoch_start(self) -> None:
        """Lightning resets what it logs, but a `barebones` Trainer logs nothing."""
        for metrics in (self.train_loss, self.validation_metrics):
            metrics.reset()

    def on_train_epoch_end(self) -> None:
        self._epochs += 1

    def _measure(self, metrics: MetricCollection, batch: Batch) -> None:
        scores, batch = self._scored(batch)
        metrics.update(scores, batch.targets, batch.weights)
        self.log_dict(metrics, batch_size=len(batch))

    def validation_step(self, batch: Batch, index: int) -> None:
        self._measure(self.validation_metrics, batch)

    def test_step(self, batch: Batch, index: int) -> None:
        self._measure(self.test_metrics, batch)


def _totals(rows: Batch, classes: np.ndarray) -> Totals:
    assert rows.targets is not None
    weights = None if rows.weights is None else rows.weights.cpu().double()
    return Totals(len(rows), rows.targets.cpu().bincount(weights, len(classes)).double().tolist())
