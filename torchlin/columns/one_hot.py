"""A category that arrives as one flag for each of its levels."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from torchlin.columns.base import Column
from torchlin.columns.categorical import Categorical
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.expressions import Expression, Expressions, Input, Lookup, first_of
from torchlin.encoding.features import Field, prefixed
from torchlin.encoding.sample import Sample
from torchlin.errors import InputError


class OneHot(Column):
    """Several flags as one category, so that a cross can take them together.

    A row's level is the first flag that is set, and there is one more for rows with none. A blank is not set.

    Args:
        flags: numeric input columns by name, which are set where they are 1. For any other flag, give a
            `Categorical` whose vocabulary starts with the value that sets it, as `Categorical("a", [True])`.
        penalty: a factor on the regularisation of its weights; 0 leaves them unpenalised.
    """

    works_on_gpu = False

    def __init__(self, flags: Sequence[str | int | Categorical], *, penalty: float = 1.0) -> None:
        is_list = isinstance(flags, Sequence) and not isinstance(flags, str) and flags
        if not (is_list and all(isinstance(flag, str | int | Categorical) for flag in flags)):
            raise InputError(f"OneHot takes a list such as ['is_red', 'is_blue'], not {flags!r}.")
        self.flags = [flag if isinstance(flag, Categorical) else str(flag) for flag in flags]
        names = [name for name, _ in self.inputs()]
        super().__init__(f"{names[0]}..{names[-1]}", penalty)

    def inputs(self) -> list[tuple[str, Role]]:
        return [(flag, Role.NUMERIC) if isinstance(flag, str) else flag.inputs()[0] for flag in self.flags]

    def _learn(self, sample: Sample) -> None:
        for flag in self.flags:
            if isinstance(flag, Categorical) and flag.vocabulary is None:
                raise InputError(f"As a flag, {flag!r} needs a vocabulary: the value that sets it.")

    @property
    def field_sizes(self) -> list[int]:
        return [len(self.flags) + 1]

    def fields(self, table: Table) -> list[Field]:
        levels = np.full(table.rows, len(self.flags), np.int32)
        for level, flag in reversed(list(enumerate(self.flags))):
            levels[is_set(flag, table)] = level
        return [Field.direct(levels, self.n_categories, -1)]

    def level_names(self) -> pa.Array:
        return prefixed(f"{self.name}=", [name for name, _ in self.inputs()], f"{self.name} is none")

    def expressions(self) -> Expressions:
        def level_if_set(level: int, flag: str | Categorical) -> Expression:
            if isinstance(flag, str):
                return Lookup(Input(flag, "number"), np.array([1.0]), np.array([level]), np.nan)
            return Lookup(flag.expressions().levels[0], np.array([0]), np.array([level]), np.nan)

        choices = (level_if_set(level, flag) for level, flag in enumerate(self.flags))
        return Expressions([], [first_of(*choices, len(self.flags))])


def is_set(flag: str | Categorical, table: Table) -> np.ndarray:
    if isinstance(flag, str):
        return np.asarray(table.numbers(flag) == 1)
    return np.asarray(flag.field(table).levels() == 0)
