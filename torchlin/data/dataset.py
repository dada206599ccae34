"""Rows with labels and weights, checked once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from torchlin.data.adapters import to_numpy, widened
from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.categories import distinct_on_gpu
from torchlin.data.schema import Schema
from torchlin.data.splits import folds, hold_out
from torchlin.data.strided import Values, count_indices
from torchlin.data.table import Table, as_table
from torchlin.errors import InputError, option
from torchlin.runtime.cuda import HOST, is_out_of_memory, weighted_counts
from torchlin.runtime.distributed import SINGLE_PROCESS, ProcessGroup, current_group

MAX_CLASSES = 10_000


def _vector(values: ColumnLike, table: Table) -> Any:
    """A tensor stays on a GPU only if the table does."""
    if isinstance(values, Tensor):
        if table.device == HOST or not values.is_cuda or values.dim() != 1 or values.is_complex():
            return to_numpy(values)
        return widened(values)
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    return values.to_pandas() if isinstance(values, pa.Array | pa.ChunkedArray | pa.Table) else values


def _small_integers(y: np.ndarray | pd.Series) -> tuple[np.ndarray, np.ndarray] | None:
    """`pd.factorize` by counting, which is ten times faster, for the labels that allow it."""
    if not (
        isinstance(y.dtype, np.dtype) and y.dtype.kind in "biu" and y.min() >= -100 and y.max() <= 10_000
    ):
        return None
    low = int(y.min())
    offsets = np.subtract(np.asarray(y), low, dtype=np.int32, casting="unsafe")
    present = count_indices(offsets, int(y.max()) - low + 1)[1:] > 0
    indices = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
    return indices, (np.flatnonzero(present) + low).astype(y.dtype)


def _factorize(y: Any, table: Table) -> tuple[np.ndarray, Tensor]:
    """The sorted distinct labels, and each row's position among them."""
    if y is None:
        raise InputError("Training requires y to be passed, but the target y is None.")
    y = _vector(y, table)
    if not isinstance(y, pd.Series | pd.Categorical | Tensor):
        # NumPy would turn the NaN in a list of texts into "nan".
        y = np.asarray(y, object if isinstance(y, Sequence) else None)
        if y.ndim != 1:
            from sklearn.utils.validation import column_or_1d

            y = column_or_1d(y, warn=True)
    if len(y) != table.rows:
        raise InputError(f"X has {table.rows} rows but y has {len(y)}: inconsistent numbers of samples.")
    indices: Values
    if isinstance(y, pd.Categorical):  # Its codes spare a table of 8 bytes a row.
        y, names = y.codes, np.asarray(y.categories)
        indices, found = _small_integers(y) or pd.factorize(y)
        indices, found = (indices, names[found]) if found.min() >= 0 else (y, found)
        return _in_order(indices, found, table)
    indices, found = (
        distinct_on_gpu(y)[:2] if isinstance(y, Tensor) else _small_integers(y) or pd.factorize(y)
    )
    return _in_order(indices, found, table)


def _in_order(indices: Values, found: np.ndarray | pd.Index, table: Table) -> tuple[np.ndarray, Tensor]:
    if indices.min() < 0:
        raise InputError(
            f"y is missing (None or NaN) in row {int(indices.argmin())}. Leave out rows that have no label."
        )
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"y has {len(found):,} classes; the limit is {MAX_CLASSES:,}. Is it a continuous value?"
        )
    labels = np.asarray(found)
    labels = labels.astype(object) if labels.dtype.kind in "TS" else labels
    kind = pd.api.types.infer_dtype(labels)
    if labels.dtype == object and kind != "string":
        labels = np.array(labels.tolist())
    if kind not in ("string", "boolean", "integer", "floating", "mixed-integer-float"):
        raise InputError(
            f"Unknown label type: y holds {kind} values. Use only text, whole numbers or booleans."
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise InputError("Unknown label type: y holds continuous or infinite values, which are not classes.")
    order = np.argsort(labels)
    if (np.diff(order) != 1).any():
        indices = np.argsort(order).astype(np.int32).take(indices)
    return labels[order], torch.as_tensor(indices, dtype=torch.int32, device=table.device)


def checked_weights(values: ColumnLike | None, table: Table) -> Tensor | None:
    if values is None:
        return None
    given = _vector(values, table)
    weights = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given, np.float64))
    if weights.shape != (table.rows,):
        raise InputError(f"sample_weight has shape {tuple(weights.shape)}, but X has {table.rows} rows.")
    weights = weights.to(table.device, torch.float64)
    bad = ~((weights >= 0) & (weights < torch.inf))
    if bad.any():
        row = int(bad.nonzero()[0])
        raise InputError(
            f"sample_weight is {float(weights[row])} in row {row}; it must be finite, 0 or more."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero.")
    return weights


@dataclass(frozen=True)
class Dataset:
    """A table of features, with an int32 class and a float64 weight for each row, on the table's device.

    Attributes:
        groups, times: for each row a number, if splits are to keep groups whole or follow time.
        kept: other columns that were asked for, as they were read: for each row of the table's input.
    """

    table: Table
    classes: np.ndarray
    targets: Tensor
    weights: Tensor | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    kept: Mapping[str, pa.Array] = field(default_factory=dict)

    @classmethod
    def of(cls, X: TableLike, y: ColumnLike | None, sample_weight: ColumnLike | None = None) -> "Dataset":
        """From a table as it is, and a value for each of its rows. `read_dataset` takes any input."""
        table = as_table(X)
        try:
            return cls(table, *_factorize(y, table), checked_weights(sample_weight, table))
        except RuntimeError as error:  # Sorting labels on a GPU takes several times their memory.
            if table.device == HOST or not is_out_of_memory(error):
                raise
            return cls.of(table.on_host(), y, sample_weight)

    def __len__(self) -> int:
        return self.table.rows

    @property
    def schema(self) -> Schema:
        return self.table.schema or Schema()

    def kept_column(self, name: str) -> pa.Array:
        """One of `kept`, for these rows."""
        return self.kept[name].take(self.table.row_numbers())

    def weighted(self, group: ProcessGroup = SINGLE_PROCESS) -> "Dataset":
        """Without the rows of weight zero, and numbered by the classes that any rank still has."""
        rows = self if self.weights is None or self.weights.all() else self.take(self.weights.nonzero()[:, 0])
        if rows is self and group.size == 1:
            return self
        classes = np.unique(np.concatenate(group.all_gather(rows.classes[rows.class_totals() > 0])))
        return rows._renumbered(classes, np.searchsorted(classes, rows.classes))

    def numbered_by(self, classes: np.ndarray, complaint: str) -> "Dataset":
        known = {label: index for index, label in enumerate(classes.tolist())}
        strangers = [label for label in self.classes.tolist() if label not in known]
        if strangers:
            raise InputError(f"{complaint}: {strangers[:10]}.")
        return self._renumbered(classes, np.array([known[label] for label in self.classes.tolist()]))

    def _renumbered(self, classes: np.ndarray, positions: np.ndarray) -> "Dataset":
        same = np.array_equal(positions, np.arange(len(positions)))
        return replace(
            self, classes=classes, targets=self.targets if same else self.by_class(positions.astype(np.int32))
        )

    def by_class(self, values: np.ndarray) -> Tensor:
        """For each row, the value of its class."""
        return torch.from_numpy(values).to(self.table.device).index_select(0, self.targets)

    def take(self, rows: Values) -> "Dataset":
        rows = torch.as_tensor(rows, device=self.table.device)
        weights = None if self.weights is None else self.weights[rows]
        groups, times = (
            None if keys is None else keys[rows.cpu().numpy()] for keys in (self.groups, self.times)
        )
        return Dataset(
            self.table.take(rows), self.classes, self.targets[rows], weights, groups, times, self.kept
        )

    def where(self, mask: np.ndarray) -> "Dataset":
        return self if mask.all() else self.take(np.flatnonzero(mask).astype(np.int32))

    def split(self, fraction: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Rows to train on, and those that `hold_out` picks from all ranks' rows, as one process would."""
        targets, groups, times, local = self._of_all_ranks()
        held = hold_out(targets, fraction, current_group().broadcast_object(seed), groups, times)[local]
        return self.where(~held), self.where(held)

    def folds(self, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The same for `folds`, as masks of this rank's rows. The seed must be the same on every rank."""
        targets, groups, times, local = self._of_all_ranks()
        for train, test in folds(targets, count, seed, groups, times):
            yield train[local], test[local]

    def _of_all_ranks(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None, slice]:
        """Their targets, groups and times, and where this rank's are among them."""
        group = current_group()
        shares = group.all_gather(self.targets.cpu().numpy())
        groups, times = (
            None if keys is None else np.concatenate(group.all_gather(keys))
            for keys in (self.groups, self.times)
        )
        start = sum(map(len, shares[: group.rank]))
        return np.concatenate(shares), groups, times, slice(start, start + len(self))

    def on_host(self) -> "Dataset":
        weights = None if self.weights is None else self.weights.cpu()
        return replace(self, table=self.table.on_host(), targets=self.targets.cpu(), weights=weights)

    def class_totals(self) -> np.ndarray:
        if self.weights is None:
            return count_indices(self.targets, len(self.classes))[1:].astype(np.float64)
        return weighted_counts(self.targets, self.weights, len(self.classes)).cpu().numpy()

    def require_frequencies(self) -> None:
        """Refuse weights that cannot be counts of repeated rows."""
        declared = f"With {option('frequency_weights', True)},"
        if self.weights is None:
            raise InputError(f"{declared} the rows need weights, but these have none.")
        if (fractional := self.weights[self.weights % 1 != 0]).numel():
            raise InputError(
                f"{declared} each weight must be a whole number of rows, but one is {float(fractional[0]):g}."
            )

    def require_two_classes(self) -> None:
        if len(self.classes) < 2:
            raise InputError(
                f"Training needs at least two classes, but y has one class: {self.classes.tolist()[0]!r}."
                + ("" if self.weights is None else " Rows of weight zero do not count.")
            )


def on_every_rank(rows: Dataset, what: str = "labelled") -> Dataset:
    """An empty rank takes a row from the fullest. In a file sorted by time, one has all that are held out."""
    group = current_group()
    if group.size == 1:
        return rows
    usable = np.ones(len(rows), bool) if rows.weights is None else rows.weights.numpy() > 0
    counts = np.array(group.all_gather(usable.sum()))
    empty, fullest = np.flatnonzero(counts == 0).tolist(), int(counts.argmax())
    if not empty:
        return rows
    if counts[fullest] <= len(empty):
        raise InputError(f"{counts.sum()} {what} row(s) are too few for {group.size} ranks. Use fewer ranks.")
    given = np.flatnonzero(usable)[: len(empty) if group.rank == fullest else 0]
    moved = group.all_gather([_copied(rows.take(row)) for row in given[:, None]])[fullest]
    if group.rank not in empty:
        return rows.where(~np.isin(np.arange(len(rows)), given))
    features, *by_row = moved[empty.index(group.rank)]
    return Dataset(Table(features).with_schema(rows.schema), rows.classes, *by_row)


def _copied(rows: Dataset) -> tuple:
    """What can be pickled of a few rows, without all the others behind them."""
    table = rows.table
    features = (
        pa.table({name: table.arrow(name) for name in table.names})
        if table.matrix is None
        else table.sparse_rows()
    )
    return features, rows.targets, rows.weights, rows.groups, rows.times
