"""What every kind of column does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from torchlin.columns.moments import Moments, moments
from torchlin.columns.packing import CodeLane, NumberLane
from torchlin.columns.table import Table


@dataclass
class Sample:
    """The training rows, which columns are fitted on. Weights are positive."""

    table: Table
    weights: Tensor | None
    scale: str | None
    numeric_names: list[str]

    @cached_property
    def moments(self) -> dict[str, Moments]:
        """Of all the numeric columns at once: one pass is much faster than one for each."""
        columns = [self.table.numbers(name) for name in self.numeric_names]
        return dict(zip(self.numeric_names, moments(columns, self.weights), strict=True))


class Unit(NamedTuple):
    """A number is `(input - shift) * factor`. In training its size was at most `peak`."""

    shift: float
    factor: float
    peak: float


class Column(ABC):
    """A recipe for turning one input column into features. Fitting returns a fitted copy.

    A column gives numbers, or one code a row among `size` levels of its own.
    """

    kinds: ClassVar[dict[str, type["Column"]]] = {}
    #: Whether the input must be numbers.
    numeric: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        Column.kinds.setdefault(cls.__name__, cls)

    def __init__(self, name: str | int) -> None:
        self.name = str(name)

    @property
    def size(self) -> int:
        """How many rows of the embedding table the column owns."""
        return 0

    @property
    def knows_every_level(self) -> bool:
        """Whether every training row is sure to get a level."""
        return True

    @abstractmethod
    def fit(self, sample: Sample) -> Self: ...

    def number_lanes(self, table: Table) -> list[NumberLane]:
        return []

    def code_lanes(self, table: Table) -> list[CodeLane]:
        """Their lookups give a level from 0 to `size - 1`, or -1 for one that is not known."""
        return []

    def units(self) -> list[Unit]:
        """One for each of the column's numbers."""
        return []

    def number_names(self) -> list[str]:
        return []

    def level_names(self) -> np.ndarray:
        return np.empty(0, object)

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What `restore` needs, as JSON values and 1-D arrays."""

    @classmethod
    @abstractmethod
    def restore(cls, state: dict[str, Any]) -> Self: ...

    @property
    def missing_name(self) -> str:
        return f"{self.name} is missing"
