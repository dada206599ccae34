"""For your own Lightning `Trainer`: a module, a data module and their metrics."""

from torchlin.lightning.data import TableDataModule
from torchlin.lightning.metrics import Accuracy, MeanLoss, RocAuc
from torchlin.lightning.module import ClassifierModule

__all__ = ["Accuracy", "ClassifierModule", "MeanLoss", "RocAuc", "TableDataModule"]
