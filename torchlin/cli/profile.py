"""A summary of each column of a file, and how much it alone gives away about the target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.categories import Levels
from torchlin.data.inference import ColumnInfo
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.data.vectors import missing_vectors, read_vectors
from torchlin.metrics.ranking import roc_auc

_MOST_ROWS, _MOST_CLASSES, _BINS = 200_000, 10, 32
# A column is suspect if it all but decides the target, or is strong where few others are. In the public bank
# marketing data the known leak, `duration`, scores 0.82, and the best honest column 0.78.
_CERTAIN, _STRONG, _FEW = 0.99, 0.8, 3


@dataclass(frozen=True)
class Profile:
    """Of one column.

    Attributes:
        missing: The share of rows with no value.
        auc: The ROC AUC of this column alone, on rows that were held out.
    """

    missing: float
    distinct: int | None
    auc: float | None = None
    leak: bool = False


def profiles(infos: Mapping[str, ColumnInfo], targets: np.ndarray | None) -> dict[str, Profile]:
    """`targets` are class indices, or -1."""
    found = {name: _profile(info, targets) for name, info in infos.items()}
    strong = [name for name, profile in found.items() if (profile.auc or 0) >= _STRONG]
    leaks = strong if len(strong) <= _FEW else [name for name in strong if (found[name].auc or 0) >= _CERTAIN]
    return found | {name: replace(found[name], leak=True) for name in leaks}


def _profile(info: ColumnInfo, targets: np.ndarray | None) -> Profile:
    if info.role is None or info.values is None:
        return Profile(0.0, None)
    column: pa.Array = info.values.to_arrow() if isinstance(info.values, Levels) else info.values
    column = pa.array(column, from_pandas=True) if isinstance(column, np.ndarray) else column
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    missing = column.null_count / len(column)
    if info.role == Role.VECTOR:
        return Profile(missing_vectors(read_vectors(Table(pa.table({"": column})), "")) / len(column), None)
    if info.role == Role.MULTI_VALUED:
        return Profile(
            missing, len(pc.unique(column.flatten()).drop_null()) if hasattr(column, "flatten") else None
        )
    encoded = column.dictionary_encode()
    distinct, codes = len(encoded.dictionary), encoded.indices.fill_null(-1).to_numpy() + 1
    if targets is None or distinct == 0 or info.role == Role.TEXT:
        return Profile(missing, distinct)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(targets >= 0))[:_MOST_ROWS]
    codes = codes[rows]
    if info.role != Role.CATEGORICAL:
        ranks = np.append(0, pc.rank(encoded.dictionary).to_numpy().astype(np.int64))[codes]
        bins = min(_BINS, max(2, len(rows) // 20))
        edges = np.unique(np.quantile(ranks, np.arange(bins) / bins, method="higher"))
        # An edge has a bucket to itself, so a value that fills many is not merged with the next.
        codes = (
            (np.searchsorted(edges, ranks, "left") + np.searchsorted(edges, ranks, "right"))
            if distinct > bins
            else ranks
        )
    return Profile(missing, distinct, _held_out_auc(codes, targets[rows]))


def _held_out_auc(codes: np.ndarray, targets: np.ndarray) -> float | None:
    """Each half of the rows is ranked by its levels' rates in the other; for the commonest classes."""
    codes = np.unique(codes, return_inverse=True)[1]
    levels, halves, counts = codes.max() + 1, np.arange(len(codes)) % 2, np.bincount(targets)
    cells = halves * levels + codes
    totals, areas = np.bincount(cells, minlength=2 * levels).reshape(2, -1), []
    for label in np.argsort(-counts)[: 1 if len(counts) == 2 else _MOST_CLASSES]:
        hits = np.bincount(cells, targets == label, 2 * levels).reshape(2, -1)
        rates = (hits + counts[label] / len(targets)) / (totals + 1)
        for half in (0, 1):
            weights = np.append(
                hits[half], (totals - hits)[half]
            )  # Each level's positive rows, then the others.
            if min(hits[half].sum(), (totals - hits)[half].sum()) >= 3:
                areas.append(roc_auc(np.arange(2 * levels) < levels, np.tile(rates[1 - half], 2), weights))
    return float(np.mean(areas)) if areas else None
