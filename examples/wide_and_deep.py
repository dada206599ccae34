"""Census income by a wide-and-deep network (Cheng et al., 2016), trained in your own Lightning Trainer.

    python examples/wide_and_deep.py FOLDER --out plots
    tensorboard --logdir plots

The folder holds `adult.data` and `adult.test`, the Adult set of Becker and Kohavi, from the UCI repository.
"""

from functools import partial
from pathlib import Path

import lightning
import torch
from census import read
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from sklearn.model_selection import train_test_split
from study import run

import torchlin
from torchlin import nn
from torchlin.columns import Crossed, Encoder


class WideAndDeep(torch.nn.Module):
    """A linear model, which `C` regularises, plus a small network over an embedding of each column."""

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        self.wide = nn.Linear(encoder.numbers, encoder.levels, outputs)
        embedding = nn.ColumnEmbedding(encoder, width=4)
        self.deep = torch.nn.Sequential(
            embedding,
            torch.nn.Linear(embedding.out_features, 32),
            torch.nn.ReLU(),
            torch.nn.Linear(32, outputs),
        )

    def forward(self, batch: torchlin.Batch) -> torch.Tensor:
        return self.wide(batch) + self.deep(batch)


def study(folder: Path, out: Path) -> dict[str, float]:
    torch.manual_seed(0)
    X, held_X, y, held_y = train_test_split(*read(folder / "adult.data"), test_size=0.15, random_state=0)
    test_X, test_y = read(folder / "adult.test")
    crosses = [Crossed(["education", "occupation"], min_count=20), Crossed(["marital_status", "sex"])]
    data = torchlin.TableDataModule(
        X, y, validation=(held_X, held_y), test=(test_X, test_y), columns=[*X, *crosses], bins="auto"
    )
    best = ModelCheckpoint(monitor="validation/loss")
    trainer = lightning.Trainer(
        devices=1,
        max_epochs=10,
        callbacks=[EarlyStopping("validation/loss"), best],
        logger=TensorBoardLogger(out, "wide_and_deep", default_hp_metric=False),
        log_every_n_steps=5,
    )
    module = torchlin.ClassifierModule(network=WideAndDeep, optimizer=partial(torch.optim.Adam, lr=0.01))
    trainer.fit(module, data)

    # The checkpoint has the encoder, so a later program needs only the network's code and the new rows.
    module = torchlin.ClassifierModule.load_from_checkpoint(best.best_model_path, network=WideAndDeep)
    later = torchlin.TableDataModule(test=(test_X, test_y))
    metrics = trainer.test(module, later, verbose=False)[0]
    return {"test AUC": metrics["test/roc_auc"], "test accuracy": metrics["test/accuracy"]}


if __name__ == "__main__":
    run(study, __doc__)
