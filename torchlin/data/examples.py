"""Labelled rows, and the recipe by which a model reads more of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from torchlin.data.cells import read_numbers
from torchlin.data.features import read_features
from torchlin.data.labels import Label, read_targets
from torchlin.data.options import ReadOptions
from torchlin.data.reading import read_file
from torchlin.data.source import Notify, Source
from torchlin.errors import InputError


@dataclass(frozen=True)
class Examples:
    """Features, class indices (n,) and optional weights (n,). An index of -1 marks a row with no label."""

    features: pa.Table
    targets: np.ndarray
    weights: np.ndarray | None

    def __len__(self) -> int:
        return len(self.targets)

    def where(self, mask: np.ndarray) -> Self:
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(self.features.take(rows), self.targets[rows], weights)


@dataclass(frozen=True)
class Recipe:
    """What a model remembers about its training file, beyond its columns and classes.

    Attributes:
        positive: The class that a single score points toward.
        lenient: Numeric columns in which a word is a missing number.
        aliases: Other spellings of labels.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    target: str | None = None
    weight: str | None = None
    positive: Label | None = None
    lenient: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)

    def to_metadata(self) -> dict[str, Any]:
        return {"recipe": asdict(self)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """The saved recipe; a model that was fitted from Python has none, and gets the defaults."""
        try:
            saved = dict(metadata.get("recipe", {}))
            return cls(ReadOptions(**saved.pop("options", {})), **saved)
        except TypeError:
            raise InputError("The model's file options are damaged, or from a newer torchlin.") from None

    def read(self, path: Path, notify: Notify) -> Source:
        """Read another file as the training file was read."""
        source = read_file(path, self.options, optional=self.target)
        if not source.typed and len(self.options.names or ()) > source.table.num_columns:
            notify(f"{path} is one column short, so it is taken to lack the target, {self.target!r}.")
        return source

    def examples(
        self, source: Source, numeric: Mapping[str, bool], classes: Sequence[Label], notify: Notify
    ) -> Examples:
        """The labelled rows of a file to evaluate on."""
        examples = self.label(source, read_features(source, numeric, self.lenient), classes, notify)
        return examples.where(examples.targets >= 0)

    def label(self, source: Source, features: pa.Table, classes: Sequence[Label], notify: Notify) -> Examples:
        """Give each row of `features`, which were read from `source`, its target and weight."""
        if self.target is None:
            raise InputError("This model does not know its target column. Name it with --target.")
        source.require([self.target], "--target")
        targets = read_targets(source, self.target, classes, self.aliases)
        labelled = targets >= 0
        if not labelled.any():
            raise InputError(f"{source.name} has no rows with a label in column {self.target!r}.")
        if not labelled.all():
            notify(
                f"{source.name}: left out {(~labelled).sum():,} of {len(targets):,} rows for having no label."
            )
        return Examples(features, targets, self._weights(source, labelled, notify))

    def _weights(self, source: Source, labelled: np.ndarray, notify: Notify) -> np.ndarray | None:
        if self.weight is None:
            return None
        if self.weight not in source:
            notify(f"{source.name} has no weight column {self.weight!r}, so its rows count equally.")
            return None
        weights = read_numbers(source, self.weight)
        if (bad := labelled & ~(weights >= 0)).any():
            raise source.fault(self.weight, int(bad.argmax()), "a weight must be a number, zero or more.")
        if not weights[labelled].any():
            raise InputError(f"{source.name}, column {self.weight!r}: every weight is zero.")
        return weights
