"""Lightning as its tutorials use it: an embedding table, autograd, Adagrad and a DataLoader."""

import logging

import lightning
import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from benchmarks.contestant import Fitted, Task
from benchmarks.design import Table
from benchmarks.peers.encoding import Encoded


class Linear(lightning.LightningModule):
    def __init__(self, task: Task, width: int, rows: int) -> None:
        super().__init__()
        outputs = task.classes if task.classes > 2 else 1
        self.task, self.alpha = task, 1 / (task.C * rows)
        self.table = torch.nn.Parameter(torch.zeros(width, outputs))
        self.intercept = torch.nn.Parameter(torch.zeros(outputs))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        numbers, places, labels = batch
        scores = numbers @ self.table[: numbers.shape[1]] + self.table[places].sum(dim=1) + self.intercept
        if self.task.classes > 2:
            return functional.cross_entropy(scores, labels)
        margins = scores[:, 0] * (2 * labels - 1)
        return (
            functional.relu(1 - margins) if self.task.loss == "hinge" else functional.softplus(-margins)
        ).mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups: list[dict[str, object]] = [
            {"params": [self.table], "weight_decay": self.alpha},
            {"params": [self.intercept]},
        ]
        return torch.optim.Adagrad(groups, lr=0.1)


def fit(X: Table, y: np.ndarray, task: Task, epochs: int) -> Fitted:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.manual_seed(0)
    encoded = Encoded(X, scale=task.scale)
    rows = TensorDataset(*map(torch.from_numpy, (encoded.numbers, encoded.places(), y.astype(np.int64))))
    # Indexing a batch at once spares the DataLoader its collation, row by row.
    loader = DataLoader(rows, batch_size=None, sampler=BatchSampler(RandomSampler(rows), 4096, False))
    model = Linear(task, encoded.width, len(y))
    lightning.Trainer(accelerator="cpu", max_epochs=epochs, barebones=True).fit(model, loader)
    return encoded.fitted(model.table.detach().numpy().T, model.intercept.detach().numpy())
