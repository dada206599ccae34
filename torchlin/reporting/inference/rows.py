"""The rows that a model was trained on, read and encoded again, with the weights of its loss."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.columns import Encoder
from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.dataset import Dataset
from torchlin.data.features import read_categories
from torchlin.data.loading import read_dataset
from torchlin.data.schema import Schema
from torchlin.data.table import Table
from torchlin.encoding.blocks import encode_in_blocks
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.fitting.placement import scratch_folder
from torchlin.fitting.settings import FitSettings
from torchlin.kernels import choose_backend
from torchlin.model.inputs import storage_of
from torchlin.reporting.inference.design import Design
from torchlin.runtime.cuda import HOST

WRONG_ROWS = "Standard errors need the rows, labels and weights that the model was trained on"
# A mean of float32 numbers is exact to about this share of their size.
_ROUNDING = 1e-5


def _total(rows: Dataset) -> float:
    return float(len(rows) if rows.weights is None else rows.weights.sum())


def _numbered(groups: ColumnLike, rows: Dataset) -> np.ndarray:
    """For each row of the input. As in `evaluate`, one with no group is a group by itself."""
    values = read_categories(rows.kept_column(groups)) if isinstance(groups, str) else groups
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    table = Table(pa.table({"groups": values}) if is_arrow else {"groups": values}, stay_on_gpu=False)
    if table.rows != len(rows):
        raise InputError(f"groups has {table.rows:,} values, but X has {len(rows):,} labelled rows.")
    codes, places = np.asarray(table.levels("groups").indices), rows.table.row_numbers()
    numbers = np.zeros(places.max() + 1, np.int64)
    numbers[places] = np.where(codes < 0, -1 - places, codes)
    return numbers


def _check_class_totals(model: Classifier, rows: Dataset) -> None:
    """A few other labels move the optimum too little to be noticed there, and yet change the estimates."""
    if not (outcomes := model.profile_ and model.profile_.outcomes):
        return
    totals = zip(model.classes_.tolist(), outcomes.class_totals, rows.class_totals(), strict=True)
    for label, trained, given in totals:
        if not math.isclose(trained, given, rel_tol=1e-7):
            raise InputError(
                f"{WRONG_ROWS}. In those the class {label!r} had a weight of {trained:,.10g}; in these it "
                f"has {given:,.10g}."
            )


def training_rows(
    model: Classifier,
    schema: Schema,
    X: TableLike | Dataset,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None,
    groups: ColumnLike | None,
) -> Dataset:
    """Without those of no weight, or that `torchlin train` held out. Their `groups` are the given ones."""
    split, total = model.metadata_.get("held_out", {}), model.encoder_.total
    rows = read_dataset(
        X,
        schema.target if y is None else y,
        sample_weight,
        groups=split.get("group"),
        times=split.get("time"),
        storage=storage_of(model),
        schema=schema,
        keep=[groups] if isinstance(groups, str) else [],
    ).on_host()
    clusters, given = None if groups is None else _numbered(groups, rows), _total(rows)
    if split and not math.isclose(given, total):
        rows = rows.split(split["share"], split["seed"])[0]
    if not math.isclose(_total(rows), total):
        whole = ", after any were held out" if split or model.early_stopping else ""
        raise InputError(
            f"{WRONG_ROWS}. Those had a total weight of {total:,.10g}{whole}; these have {given:,.10g}."
        )
    rows = rows.weighted().numbered_by(model.classes_, "y has labels that are not among the model's classes")
    _check_class_totals(model, rows)
    return replace(rows, groups=None if clusters is None else clusters[rows.table.row_numbers()])


def design_of(model: Classifier, settings: FitSettings, table: Table) -> Design:
    """On disk, if the table is over the model's memory limit."""
    encoder, folder = model.encoder_, scratch_folder(settings, table)
    if folder is None:
        batch = encoder.encode(table.fresh())
    else:
        shared, places = table.sharing(), torch.arange(table.rows, dtype=torch.int32)

        def encoded(chosen: np.ndarray, at: Tensor) -> Batch:
            return encoder.encode(shared.take(chosen), places=at)

        batch = encode_in_blocks(shared, encoded, places, table.rows, folder)
    backend = choose_backend("torch" if model.backend_ == "torch" else "auto", HOST)
    return Design(batch, encoder.numbers + 2 + encoder.levels, backend)


def check_means(encoder: Encoder, design: Design, rows: Dataset) -> None:
    """Refuse rows whose features do not have the means that they had in training."""
    if not encoder.columns_:  # Those of a sparse matrix are not kept.
        return
    (means, deviations), shares = encoder.spreads(), encoder.level_totals[1:] / encoder.total
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.numpy()
    found = design.transposed(weights[None])[:, 0] / encoder.total
    errors = np.abs(np.delete(found, [encoder.numbers, encoder.numbers + 1]) - np.append(means, shares))
    if (errors > _ROUNDING * np.append(np.abs(means) + deviations, np.abs(shares) + 1e-3)).any():
        raise InputError(f"{WRONG_ROWS}. These have other values, or other weights.")


@dataclass(frozen=True)
class Observations:
    """The rows' labels and weights. Each array is (rows,)."""

    #: Each one's class, with the reference class first.
    targets: np.ndarray
    #: How many observations each row stands for.
    counts: np.ndarray
    #: Each row's weight in the loss: its count, times any sampling and class weight. These average 1.
    weights: np.ndarray
    #: What they were divided by for that, as the penalty must be.
    unit: float
    #: Each one's cluster, if there are any.
    groups: np.ndarray | None

    @classmethod
    def of(cls, rows: Dataset, classes: list[int], factors: np.ndarray, frequencies: bool) -> "Observations":
        """`classes` are the model's in the order wanted, and `factors` their class weights in its own."""
        if frequencies:
            rows.require_frequencies()
        targets, ones = rows.targets.numpy(), np.ones(len(rows))
        given = ones if rows.weights is None else rows.weights.numpy()
        counts, weights = given if frequencies else ones, given * factors[targets]
        unit = float(weights.sum() / counts.sum())
        return cls(np.argsort(classes)[targets], counts, weights / unit, unit, rows.groups)

    @property
    def are_weighted(self) -> bool:
        """Whether some observations count for more than others, so that the loss is no log-likelihood."""
        return not np.allclose(self.weights, self.counts, 1e-9, 0)
