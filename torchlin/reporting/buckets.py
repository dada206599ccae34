"""How a column's levels are named and ordered in scorecards, tables and plots."""

import re

import numpy as np
import pandas as pd

from torchlin.columns import Categorical, Column, Crossed

MISSING, OTHER, UNSEEN = "(missing)", "(other)", "(unseen)"


def bucket_names(column: Column) -> np.ndarray:
    """Its levels' names, without its own."""
    names = column.level_names().to_numpy(zero_copy_only=False)
    prefix = re.compile("" if isinstance(column, Crossed) else re.escape(column.name) + r"( in |=|\.|(?=#))")
    others = {column.missing_name: MISSING, f"{column.name} is other": OTHER}
    short = [name[found.end() :] if (found := prefix.match(name)) else name for name in names]
    for at in range(column.ordered_levels.start):  # The buckets' ranges seem to hold these too.
        short[at] += " (special)"
    return np.array([others.get(*pair) for pair in zip(names, short, strict=True)], object)


def reading_order(column: Column, buckets: np.ndarray) -> np.ndarray:
    """Levels that are all numbers ascend. Others stay as they are, which for buckets is in order.

    Of a cross, `buckets` must name all its levels.
    """
    if isinstance(column, Crossed):
        return column.grid_order()
    numbers = pd.to_numeric(buckets, errors="coerce")
    is_numbered = (~np.isnan(numbers) | np.isin(buckets, [MISSING, OTHER])).all()
    learned = isinstance(column, Categorical) and column.vocabulary is None
    return np.argsort(numbers, kind="stable") if learned and is_numbered else np.arange(len(buckets))
