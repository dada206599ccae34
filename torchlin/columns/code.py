"""Numbers that stand for categories."""

import numpy as np
import pyarrow as pa

from torchlin.columns.categorical import Categorical
from torchlin.data.roles import Role
from torchlin.encoding.expressions import Call, Expressions, Input, Lookup


class Code(Categorical):
    """A `Categorical` whose input stays a number, in exports too. `bins="auto"` adds one where it helps.

    Args:
        oov_buckets: 1 for a weight that all values outside the vocabulary share.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    role = Role.NUMERIC

    def __init__(self, name: str | int, *, oov_buckets: int = 0, penalty: float = 1.0) -> None:
        super().__init__(name, penalty=penalty)
        self.oov_buckets = self._whole("oov_buckets", oov_buckets, 0, 1)

    def expressions(self) -> Expressions:
        value, known = Input(self.name, "number"), self._known.texts.cast(pa.float64()).to_numpy()
        order, other = np.argsort(known), len(known) + self._has_missing if self.oov_buckets else -1
        missing = len(known) if self._has_missing else -1
        level = Call("if_missing", (value, missing, Lookup(value, known[order], order, other)))
        return Expressions([], [level], value)
