"""Everything that needs Lightning: the public module and data module, and the loop that runs a solver."""

from torchlin.training.data import TableDataModule
from torchlin.training.module import ClassifierModule

__all__ = ["ClassifierModule", "TableDataModule"]
