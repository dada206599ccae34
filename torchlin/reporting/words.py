"""What each word of a text adds to a score."""

import numpy as np
from scipy import sparse

from torchlin.columns import Text
from torchlin.columns.layout import Layout, Placement
from torchlin.data.table import Table


def spelled_texts(encoder: Layout) -> list[Placement]:
    """The text columns that know their words, as hashed ones do not."""
    return [
        place for place in encoder.layout() if isinstance(place.column, Text) and not place.column.buckets
    ]


def word_contributions(
    place: Placement, table: Table, weights: np.ndarray, outputs: np.ndarray
) -> tuple[list[str], sparse.csr_array]:
    """The names of the terms that these rows hold, and (rows, names) what each adds to its row's output.

    `weights` have a row for each code.
    """
    bag = place.column.bag(table)
    added = bag.data * weights[place.codes.start + bag.indices, outputs.repeat(np.diff(bag.indptr))]
    held, places = np.unique(bag.indices, return_inverse=True)
    names = place.column.level_names().take(held).to_pylist()
    return names, sparse.csr_array((added, places, bag.indptr), (table.rows, len(held)))


def strongest_words(
    place: Placement, table: Table, weights: np.ndarray, count: int, fewest_rows: int
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Of the terms in enough rows, those that add most: each, its share of the rows, and its mean effects."""
    bag = place.column.bag(table)
    rows = np.bincount(bag.indices, minlength=bag.shape[1])
    common = np.flatnonzero(rows >= fewest_rows)
    effects = (bag.sum(0)[common] / rows[common])[:, None] * weights[place.codes.start + common]
    chosen = np.argsort(-np.abs(effects).max(1), kind="stable")[:count]
    chosen = chosen[np.argsort(effects[chosen, 0], kind="stable")]
    names = place.column.level_names().take(common[chosen]).to_pylist()
    words = [name.removeprefix(f"{place.column.name}=") for name in names]
    return words, rows[common[chosen]] / table.rows, effects[chosen]
