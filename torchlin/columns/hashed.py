"""The hashing trick."""

import numpy as np
import pyarrow as pa

from torchlin.columns.base import MAX_BUCKETS, SingleField
from torchlin.data.table import Table
from torchlin.encoding.expressions import Call, Expressions, Input, first_of, hashed, if_empty
from torchlin.encoding.features import Field, prefixed
from torchlin.encoding.sample import Sample
from torchlin.encoding.vocabulary import hash_buckets


class Hashed(SingleField):
    """A categorical column that keeps no vocabulary: levels share a fixed number of weights.

    A level's bucket is the unsigned 32-bit MurmurHash3 (seed 0) of its UTF-8 text, modulo
    `buckets`. Missing values have one more weight to themselves, which is used if training had any.

    Args:
        fold_case: whether to hash the text in lower case.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    has_fixed_levels = True

    def __init__(
        self, name: str | int, buckets: int, *, fold_case: bool = False, penalty: float = 1.0
    ) -> None:
        super().__init__(name, penalty)
        self.buckets = self._whole("buckets", buckets, 1, MAX_BUCKETS)
        self.fold_case = self._flag("fold_case", fold_case)

    def _learn(self, sample: Sample) -> None:
        self.blanks_unseen = not sample.text_totals(self.name)[0]

    @property
    def field_sizes(self) -> list[int]:
        return [self.buckets + 1]

    def field(self, table: Table) -> Field:
        levels = table.levels(self.name)
        buckets = hash_buckets(levels.texts, self.buckets, self.fold_case)
        return Field.of(levels.indices, buckets, self.buckets)

    def level_names(self) -> pa.Array:
        return prefixed(f"{self.name}#", np.arange(self.buckets), self.missing_name)

    def expressions(self) -> Expressions:
        text = Input(self.name, "text")
        missing = if_empty(text, -1 if self.blanks_unseen else self.buckets, np.nan)
        bucket = hashed(Call("drop_zero_fraction", (text,)), self.buckets, self.fold_case)
        return Expressions([], [first_of(missing, bucket)], if_empty(text, np.nan, 0))
