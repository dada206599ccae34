"""The half of a `ClassifierModule` that keeps its weights together with their encoder."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import Module, Sequential

from torchlin import nn
from torchlin.batch import Batch
from torchlin.columns import Encoder
from torchlin.errors import InputError
from torchlin.lightning import networks
from torchlin.lightning.data import SharesInputs, TableDataModule
from torchlin.lightning.networks import NetworkFactory
from torchlin.model import checkpoints
from torchlin.model.fitted import Model
from torchlin.model.threshold import Decision
from torchlin.nn.feature_maps import FEATURE_MAPS


class Architecture(NamedTuple):
    """Arguments of `ClassifierModule`. In a tuple, a module among them does not become a part of it."""

    network: NetworkFactory | Module | None
    feature_map: str | nn.FeatureMap | None
    random_state: int


class EncodedModule(LightningModule, SharesInputs):
    """Takes its encoder from its first data module or a checkpoint, and hands it to later data modules."""

    model: Module

    def __init__(self, given: Architecture) -> None:
        super().__init__()
        self._given = given
        self._inputs: Model | None = None
        self.register_state_dict_post_hook(_mark_weights)
        self.register_load_state_dict_pre_hook(_check_weights)

    @property
    def inputs(self) -> Model:
        """How rows are read, encoded and labelled: a model without its weights."""
        if self._inputs is None:
            raise InputError(
                "The module has no encoder or parameters yet. Make it with for_data, or give the Trainer a "
                "checkpoint or a TableDataModule with X and y. Under LightningCLI, use --model.optimizer "
                "for --optimizer."
            )
        return self._inputs

    @property
    def encoder(self) -> Encoder:
        """Encodes tables for this module."""
        return self.inputs.encoder_

    @property
    def classes(self) -> np.ndarray:
        return self.inputs.classes_

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        _ = self.inputs
        return super().parameters(recurse)

    def forward(self, batch: Batch) -> Tensor:
        if batch.fingerprint not in (None, self.encoder.fingerprint):
            raise InputError(
                "These rows were not encoded as this module's training rows were, so their codes mean other "
                "things. Give the Trainer the data module itself, or use module.encoder.encode."
            )
        scores, n_classes = self.model(batch), len(self.classes)
        scores = scores[:, None] if scores.dim() == 1 else scores
        if scores.dim() != 2 or scores.shape[1] not in (_outputs(self.inputs), n_classes):
            raise InputError(
                f"The network gives scores of shape {tuple(scores.shape)}, but {n_classes} classes need "
                f"(rows, {_outputs(self.inputs)})."
            )
        return scores

    def labels_from_scores(self, scores: Tensor | Sequence[Tensor]) -> np.ndarray:
        """(rows,) labels, from the module's scores or the list that `Trainer.predict` returns."""
        joined = scores if isinstance(scores, Tensor) else torch.cat(list(scores))
        decision, values = self.inputs.decision_ or Decision(), joined.detach().cpu().double().numpy()
        values = values[:, 0] if values.shape[1:] == (1,) else values
        return self.classes[decision.predicted(values + decision.shift)]

    def _build_for(self, data: TableDataModule) -> None:
        feature_map, seed = self._given.feature_map, self._given.random_state
        if isinstance(feature_map, str):
            if feature_map not in FEATURE_MAPS:
                raise InputError(f"feature_map must be one of {list(FEATURE_MAPS)}, not {feature_map!r}.")
            size, gamma = self.hparams["n_components"], self.hparams["gamma"]
            feature_map = FEATURE_MAPS[feature_map].for_rows(
                data.train, data.encoder.levels, size, gamma, seed
            )
        self._inputs, self.model = copy(data.inputs), self._new_model(data.inputs, feature_map)
        self._inputs.decision_ = None  # The data module may have had it from another module.

    def _new_model(self, inputs: Model, feature_map: nn.FeatureMap | nn.SupportVectors | None) -> Module:
        network, encoder, outputs = self._given.network, inputs.encoder_, _outputs(inputs)
        if network is not None:
            network = network if isinstance(network, Module) else network(encoder, outputs)
            return networks.checked_network(network, encoder)
        if feature_map is not None:
            return networks.behind(feature_map, encoder, outputs)
        return nn.Linear(encoder.numbers, encoder.levels, outputs)

    def _data(self) -> TableDataModule | None:
        data = self._trainer and self._trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, TableDataModule) else None

    def share_inputs(self, data: TableDataModule) -> None:
        if self._inputs:
            data.use_inputs(self._inputs)
        elif data.has_inputs:
            self._build_for(data)

    def setup(self, stage: str) -> None:
        if data := self._data():  # A subclass of it may have a `setup` of its own.
            self.share_inputs(data)
        if stage == "fit" and self._inputs and self.hparams.get("feature_map"):
            self.model = networks.whitened(cast(Sequential, self.model), self.encoder.levels)
            self.hparams["feature_map"] = self.model[0].kind

    def on_save_checkpoint(self, checkpoint: dict) -> None:
        has_network = self._given.network is not None
        checkpoint[checkpoints.KEY] = {"inputs": checkpoints.pack(self.inputs), "network": has_network}

    def on_load_checkpoint(self, checkpoint: dict) -> None:
        if (saved := checkpoint.get(checkpoints.KEY)) is None:
            raise InputError(
                "The checkpoint holds no encoder, so it is not from a ClassifierModule of this release. Call "
                "for_data on the very rows that it was trained on, and then load_state_dict."
            )
        if saved.get("network") and self._given.network is None:
            raise InputError(
                "The checkpoint is of a network of your own, whose code it lacks. Pass network=."
            )
        inputs, weights = checkpoints.unpack(saved["inputs"]), checkpoint["state_dict"]
        kind = checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY].get("feature_map")
        # An optimiser may hold the parameters already, so they are kept if they can be.
        if not (
            self._inputs
            and self.encoder.fingerprint == inputs.encoder_.fingerprint
            and (kind, _shapes(weights)) == (self.hparams.get("feature_map"), _shapes(self.state_dict()))
        ):
            self.model = self._new_model(inputs, networks.saved_feature_map(kind, weights) if kind else None)
        self._inputs, self.hparams["feature_map"] = inputs, kind
        if data := self._data():
            data.use_inputs(inputs)


def _mark_weights(module: EncodedModule, weights: object, prefix: str, metadata: dict[str, object]) -> None:
    """A `state_dict` keeps this metadata beside its keys, also in a file."""
    if module._inputs:
        metadata["encoder"] = module.encoder.fingerprint


def _check_weights(
    module: EncodedModule, weights: object, prefix: str, metadata: Mapping[str, object], *_: object
) -> None:
    if "encoder" in metadata and metadata["encoder"] != module.encoder.fingerprint:
        raise InputError(
            "These weights were trained with another encoder than this module's, so they stand for other "
            "levels and scales. Use load_from_checkpoint or ckpt_path=, which bring the encoder along."
        )


def _outputs(inputs: Model) -> int:
    return 1 if len(inputs.classes_) == 2 else len(inputs.classes_)


def _shapes(state_dict: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: part.shape for name, part in state_dict.items()}
