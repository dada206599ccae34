"""The training rows that columns are fitted on, and the statistics that they ask of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import get_ident
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.data.strided import Values, count_indices, is_nan
from torchlin.data.table import Table
from torchlin.encoding.features import NumericFeature
from torchlin.encoding.moments import Moments, moments
from torchlin.runtime.cuda import weighted_counts
from torchlin.runtime.distributed import SINGLE_PROCESS, ProcessGroup


class Totals(NamedTuple):
    """The weight of the rows that have each of some levels. A level may be listed more than once."""

    levels: np.ndarray = np.empty(0, np.int64)
    weights: np.ndarray = np.empty(0)


@dataclass
class Sample:
    """A table's rows, with positive float64 weights or none."""

    table: Table
    weights: Tensor | None
    scale: str | None = None
    #: Whether the fit is incremental, so that pooled levels are worth counting.
    incremental: bool = False
    #: The inputs whose moments are found together: one pass is much faster than one for each.
    numeric_names: Sequence[str] = ()
    #: The ranks whose rows the moments cover. All else here is of this rank's rows.
    world: ProcessGroup = SINGLE_PROCESS
    #: Each thread's latest `totals`, which are asked for again after a column is fitted.
    _counted: dict[int, tuple[Values, np.ndarray]] = field(default_factory=dict, init=False)

    def moments(self, name: str) -> Moments:
        return self._joint_moments.get(name) or self.moments_of([self.table.numbers(name)])[0]

    @cached_property
    def _joint_moments(self) -> dict[str, Moments]:
        columns = [self.table.numbers(name) for name in self.numeric_names]
        return dict(zip(self.numeric_names, self.moments_of(columns), strict=True)) if columns else {}

    def moments_of(self, columns: list[Values]) -> list[Moments]:
        local = moments(columns, self.weights)
        if self.world.size == 1:
            return local
        return list(map(Moments.merged, zip(*self.world.all_gather(local), strict=True)))

    @cached_property
    def on_disk(self) -> bool:
        """On any rank, as all must ask for their moments in the same order."""
        return self.world.any(self.table.on_disk)

    def for_one_column(self) -> "Sample":
        """What it reads from a table on disk is let go before the next column is read."""
        return replace(self, table=self.table.fresh(), numeric_names=()) if self.on_disk else self

    def totals(self, indices: Values, size: int, counts: np.ndarray | None = None) -> np.ndarray:
        """The weight of the rows with each index from -1 to `size - 1`. `counts` may number them."""
        if (last := self._counted.get(get_ident())) and last[0] is indices and len(last[1]) == size + 1:
            return last[1]
        if self.weights is None:
            totals = count_indices(indices, size) if counts is None else counts
        else:
            shifted = indices + 1 if isinstance(indices, Tensor) else np.add(indices, 1, dtype=np.int32)
            totals = weighted_counts(torch.as_tensor(shifted), self.weights, size + 1).cpu().numpy()
        self._counted[get_ident()] = (indices, totals)
        return totals

    def text_totals(self, name: str) -> np.ndarray:
        """The weight of the rows where an input is missing, and then of those with each of its texts."""
        levels = self.table.levels(name)
        return self.totals(levels.indices, len(levels.texts), levels.counted)

    def distinct(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The sorted float64 values that occur in an input, and the weight of each."""
        given = self.table.numbers(name)
        values = given.cpu().numpy() if isinstance(given, Tensor) else given
        values = values.astype(np.float64) if values.dtype == np.int64 else values  # Large ones may merge.
        totals: np.ndarray
        if self.weights is None:
            found, totals = np.unique(values, return_counts=True)
        else:
            found, indices = np.unique(values, return_inverse=True)
            totals = np.bincount(indices, self.weights.cpu().numpy())
        if np.isinf(found).any():
            NumericFeature(values).check_finite(name, self.table)
        present = slice(len(found) - bool(np.isnan(found[-1])))
        return found[present].astype(np.float64), totals[present].astype(np.float64)

    def has_nan(self, name: str) -> bool:
        return bool(is_nan(self.table.numbers(name)).any())

    def host_weights(self) -> np.ndarray:
        return np.ones(self.table.rows) if self.weights is None else self.weights.numpy()

    def derived(self, table: Table, owners: np.ndarray | slice = slice(None)) -> "Sample":
        """For a table whose row `i` comes from this one's row `owners[i]`."""
        weights = None if self.weights is None else self.weights[owners]
        return Sample(table, weights, self.scale, self.incremental)
