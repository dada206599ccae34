"""Tables as a `LightningDataModule`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from torchlin.batch import Batch
from torchlin.columns import Column, Encoder
from torchlin.columns.base import declared_inputs
from torchlin.data import loading
from torchlin.data.dataset import Dataset
from torchlin.data.opening import Storage
from torchlin.data.table import Table
from torchlin.encoding.blocks import encode_in_blocks
from torchlin.errors import InputError
from torchlin.estimators.linear import LogisticRegression
from torchlin.fitting.codes import with_codes
from torchlin.fitting.settings import checked_settings
from torchlin.io.readers import is_readable
from torchlin.lightning.batches import Batches
from torchlin.model import checkpoints
from torchlin.model.fitted import Model
from torchlin.model.inputs import feature_table, schema_of
from torchlin.model.profile import Profile, sample_size
from torchlin.runtime import memmap
from torchlin.runtime.cuda import HOST

if TYPE_CHECKING:
    from torchlin.data.arguments import ColumnLike, PathLike, TableLike, Validation
else:  # `LightningCLI` parses its flags by the annotations, and has only paths and names to give.
    ColumnLike = PathLike = str
    TableLike = Validation = str | list[str]

_SPLITS = ("train", "validation", "test", "predict")


class SharesInputs(ABC):
    """A module that agrees with its data module on how rows are read, encoded and labelled."""

    @abstractmethod
    def share_inputs(self, data: "TableDataModule") -> None:
        """Take the data module's `inputs`, or give it its own."""


def host_sample(rows: Batch, size: int) -> tuple[Batch, np.ndarray]:
    """At most so many rows, and their weights."""
    some = rows.sample(size).to(HOST)
    return some, np.ones(len(some)) if some.weights is None else some.weights.double().numpy()


def _is_table(given: Sequence[object], target: str | None) -> bool:
    """Whether it is a list of records or of files. YAML has no tuples, so a list may also be `[X, y]`."""
    if not isinstance(given, list) or not target:
        return False
    are_files = all(is_readable([item]) for item in given) and target not in given
    return are_files or all(isinstance(item, Mapping) for item in given)


class TableDataModule(LightningDataModule):
    """Fits the columns on the training rows, encodes each table once, and serves `Batch`es.

    A table is read when it is first needed. Beside a trained module or a checkpoint, the tables are encoded
    by that one's encoder instead, and `columns`, `scale` and `bins` are not used.

    Args:
        X, y, sample_weight: as for an estimator's `fit`. Only training needs them.
        validation, test: `(X, y)` or `(X, y, sample_weight)`; or only a table, if it has the column `y`.
        predict: a table, which needs no labels.
        columns, scale, bins, memory_limit, cache_dir: as for an estimator.
        batch_size: rows in a step, over all devices. Under DDP each rank is given its part of them.

    Attributes:
        encoder: encodes further tables in the same way.
        classes: the labels that targets and outputs are numbered by.
        train, validation, test, predict: the encoded rows; each but `train` is None if it was not given.
    """

    def __init__(
        self,
        X: TableLike | None = None,
        y: ColumnLike | None = None,
        sample_weight: ColumnLike | None = None,
        *,
        validation: Validation | TableLike | None = None,
        test: Validation | TableLike | None = None,
        predict: TableLike | None = None,
        columns: Sequence[Column | str | int] | None = None,
        scale: str | None = "standard",
        bins: int | str | None = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        random_state: int = 0,
        memory_limit: float | str | None = None,
        cache_dir: PathLike | None = None,
    ) -> None:
        super().__init__()
        shared = {"columns": columns, "scale": scale, "bins": bins, "batch_size": batch_size}
        self._settings = checked_settings(vars(LogisticRegression()) | shared)
        self._storage = Storage(memory_limit, cache_dir)
        self._X, self._y, self._sample_weight = X, y, sample_weight
        self._validation, self._test, self._predict = validation, test, predict
        self.batch_size, self._seed = batch_size, random_state if shuffle else None

    @property
    def has_inputs(self) -> bool:
        """Whether it has `inputs`, or training rows to learn them from."""
        return self._X is not None or "inputs" in vars(self)

    @cached_property
    def inputs(self) -> Model:
        """How rows are read, encoded and labelled: a model without its weights."""
        settings, model = self._settings, Model()
        rows, _ = loading.read_training_data(
            *self._training_data(), inputs=declared_inputs(settings.columns), storage=self._storage
        )
        encoder = Encoder(settings.columns, settings.scale, settings.bins).fit(rows.table, rows.weights)
        encoder = with_codes(settings, encoder, rows)
        model.encoder_, model.classes_, model.metadata_ = encoder, rows.classes, rows.schema.to_metadata()
        vars(self)["train"] = train = self._encoded(encoder, rows.table, rows.targets, rows.weights)
        some, weights = host_sample(train, sample_size(encoder.numbers))
        model.profile_ = Profile.of(encoder, len(train), some.numbers.numpy(), weights)
        return model

    def _training_data(self) -> tuple[TableLike, ColumnLike | None, ColumnLike | None]:
        if self._X is None:
            raise InputError("The data module has no training rows. Give it X and y.")
        return self._X, self._y, self._sample_weight

    def use_inputs(self, inputs: Model) -> None:
        """Read, encode and label the tables as this model does, reading them again if need be."""
        if not (
            "inputs" in vars(self)
            and self.encoder.fingerprint == inputs.encoder_.fingerprint
            and self.classes.tolist() == inputs.classes_.tolist()
        ):
            for split in _SPLITS:
                vars(self).pop(split, None)
        self.inputs = inputs

    def setup(self, stage: str) -> None:
        """Callbacks are set up next, before the module is, and some copy or freeze its parameters then."""
        if self.trainer and isinstance(module := self.trainer.lightning_module, SharesInputs):
            module.share_inputs(self)

    def state_dict(self) -> dict[str, object]:
        return checkpoints.pack(self.inputs) if self.has_inputs else {}

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        self.use_inputs(checkpoints.unpack(state_dict))

    @property
    def encoder(self) -> Encoder:
        return self.inputs.encoder_

    @property
    def classes(self) -> np.ndarray:
        return self.inputs.classes_

    @cached_property
    def train(self) -> Batch:
        _ = self.inputs  # Learning them encodes the rows too.
        return vars(self)["train"] if "train" in vars(self) else self._labelled(self._training_data(), "y")

    @cached_property
    def validation(self) -> Batch | None:
        return None if self._validation is None else self._labelled(self._validation, "validation")

    @cached_property
    def test(self) -> Batch | None:
        return None if self._test is None else self._labelled(self._test, "test")

    @cached_property
    def predict(self) -> Batch | None:
        if (X := self._predict) is None:
            return None
        if is_readable(X):
            return self._encoded(
                self.encoder, loading.feature_table(X, schema_of(self.inputs), self._storage)
            )
        return self._encoded(self.encoder, feature_table(self.inputs, X))

    def _labelled(self, given: Validation | TableLike, name: str) -> Batch:
        schema = schema_of(self.inputs)
        target = self._y if isinstance(self._y, str) else schema.target
        if isinstance(given, tuple | list) and len(given) in (2, 3) and not _is_table(given, target):
            X, y, *weights = given
        elif target or isinstance(given, Dataset):
            X, y, weights = given, target, []
        else:
            raise InputError(f"{name} must be (X, y) or (X, y, sample_weight).")
        rows = loading.read_dataset(X, y, *weights, storage=self._storage, schema=schema).weighted()
        rows = rows.numbered_by(self.classes, f"{name} has labels that are not among the model's classes")
        return self._encoded(self.encoder, rows.table, rows.targets, rows.weights)

    # Lightning may first ask for a table while it tests, and what is made then could never be trained on.
    @torch.inference_mode(False)
    def _encoded(
        self, encoder: Encoder, table: Table, targets: Tensor | None = None, weights: Tensor | None = None
    ) -> Batch:
        if not table.on_disk:
            return encoder.encode(table, targets, weights)
        table, places = table.sharing(), torch.arange(table.rows, dtype=torch.int32)

        def block(rows: np.ndarray, at: Tensor) -> Batch:
            by_row = (None if values is None else values[rows] for values in (targets, weights))
            return encoder.encode(table.take(rows), next(by_row), next(by_row), at, HOST)

        batch = encode_in_blocks(
            table, block, places, table.rows, memmap.scratch_folder(self._storage.cache_dir)
        )
        batch.fingerprint = encoder.fingerprint
        return batch

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def train_dataloader(self) -> Batches:
        return Batches(self.train, self.batch_size, self._seed, *self._ranks(), averaged=True)

    def val_dataloader(self) -> Batches | list[Batches]:
        if self.validation is None:
            return []
        return Batches(self.validation, self.batch_size, None, *self._ranks())

    def test_dataloader(self) -> Batches:
        if self.test is None:
            raise InputError("The data module has no rows to test on. Give it test=.")
        return Batches(self.test, self.batch_size, None, *self._ranks())

    def predict_dataloader(self) -> Batches:
        """Under DDP each rank has one stretch of the rows, so their results join in the order of rank."""
        if (rows := self.predict) is None:
            raise InputError("The data module has no rows to predict. Give it predict=.")
        rank, ranks = self._ranks()
        return Batches(rows[len(rows) * rank // ranks : len(rows) * (rank + 1) // ranks], self.batch_size)
