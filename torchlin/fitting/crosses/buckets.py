"""Under `crosses`, each number's automatic buckets get a penalty of their own, as a cross does.

One `C` cannot serve both: slopes need a weak penalty, and the buckets of a straight line a strong one.
"""

import numpy as np

from torchlin.columns import Bucketized, Column, Encoder
from torchlin.data.dataset import Dataset
from torchlin.data.table import Table
from torchlin.fitting.crosses.evidence import PRECISIONS, evidence_of_cells
from torchlin.fitting.crosses.factors import crossable
from torchlin.fitting.crosses.residuals import Residuals
from torchlin.fitting.settings import FitSettings
from torchlin.runtime.distributed import current_group

# With fewer, the other columns' levels fit what the buckets would explain better, and the residuals hide it.
_ROWS_PER_LEVEL = 10


def automatic_buckets(settings: FitSettings, encoder: Encoder, rows: Dataset) -> dict[int, Column]:
    """Those that `bins="auto"` has added with no given penalty, by their place among the columns.

    A first update has none, as its rows cannot speak for the finer buckets of later ones.
    """
    if not settings.crosses or settings.bins != "auto" or settings.incremental:
        return {}
    declared = {column.name for column in settings.columns or () if isinstance(column, Bucketized)}
    free = {column.name for column in crossable(encoder.columns_)} - declared
    buckets: dict[int, Column] = {
        place: column
        for place, column in enumerate(encoder.columns_)
        if isinstance(column, Bucketized) and column.bins == "auto"
        if column.penalty == 1 and column.name in free
    }
    levels = sum(
        np.count_nonzero(encoder.level_totals[codes.start : codes.stop])
        for place, (*_, codes) in enumerate(encoder.layout())
        if place not in buckets
    )
    return buckets if levels * _ROWS_PER_LEVEL <= sum(current_group().all_gather(len(rows))) else {}


def without_buckets(encoder: Encoder, buckets: dict[int, Column]) -> Encoder:
    """The columns that `C` regularises."""
    if not buckets:
        return encoder
    kept = [placement for place, placement in enumerate(encoder.layout()) if place not in buckets]
    totals = [encoder.level_totals[codes.start : codes.stop] for *_, codes in kept]
    return encoder.with_columns(
        [column for column, *_ in kept], np.concatenate([encoder.level_totals[:1], *totals])
    )


def absorb_buckets(buckets: dict[int, Column], table: Table, residuals: Residuals) -> dict[int, float]:
    """Fit these to the residuals, the strongest first. Returns the precision of each one's prior."""

    def cells(place: int) -> list[np.ndarray]:
        return [field.levels() + 1 for field in buckets[place].fields(table)]

    def strength(place: int) -> float:
        return evidence_of_cells(cells(place)[0], residuals.derivatives).max()

    precisions = {}
    for place in sorted(buckets, key=strength, reverse=True):
        logs = np.zeros(len(PRECISIONS))
        for field in cells(place):  # A weight for each value has only what its bucket leaves to explain.
            logs += (own := evidence_of_cells(field, residuals.derivatives))
            residuals.absorb(field, _posterior_mean(own))
        precisions[place] = _posterior_mean(logs)
    return precisions


def _posterior_mean(logs: np.ndarray) -> float:
    """Of the log precision. On few rows, the likeliest one would often shut a real curve out."""
    return float(np.exp(np.average(np.log(PRECISIONS), weights=np.exp(logs - logs.max()))))
