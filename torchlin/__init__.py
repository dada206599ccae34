"""Logistic regression and SVMs for large tables.

Names load on first use, because importing torch and Lightning takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from torchlin.errors import DataWarning, InputError, TrainingError
from torchlin.runtime import forks  # noqa: F401  It must be in place before any fork.

if TYPE_CHECKING:
    from torchlin import columns, export, nn, reporting
    from torchlin.batch import Batch
    from torchlin.estimators.linear import LogisticRegression
    from torchlin.estimators.loading import load
    from torchlin.estimators.svm import RBFSVM, LinearSVM
    from torchlin.io.readers import File
    from torchlin.lightning import ClassifierModule, TableDataModule
    from torchlin.runtime.distributed import together
    from torchlin.selection import SearchCV

__version__ = "0.3.0"
__all__ = [
    "RBFSVM",
    "Batch",
    "ClassifierModule",
    "DataWarning",
    "File",
    "InputError",
    "LinearSVM",
    "LogisticRegression",
    "SearchCV",
    "TableDataModule",
    "TrainingError",
    "columns",
    "export",
    "load",
    "nn",
    "reporting",
    "together",
]

_MODULES = {
    "estimators.linear": ["LogisticRegression"],
    "estimators.loading": ["load"],
    "estimators.svm": ["LinearSVM", "RBFSVM"],
    "batch": ["Batch"],
    "io.readers": ["File"],
    "runtime.distributed": ["together"],
    "selection": ["SearchCV"],
    "lightning": ["ClassifierModule", "TableDataModule"],
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"torchlin.{module}"), name)
    if name in __all__:
        return import_module(f"torchlin.{name}")
    raise AttributeError(f"module 'torchlin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
