"""The columns that a table gets when nobody has chosen them, and the buckets that `bins` adds."""

from collections.abc import Sequence
from typing import Any

from torchlin.columns.base import Column, Sample
from torchlin.columns.bucketized import Bucketized
from torchlin.columns.categorical import Categorical
from torchlin.columns.date import Date
from torchlin.columns.multi_valued import MultiValued
from torchlin.columns.numeric import Numeric
from torchlin.roles import Role

KINDS: dict[Role, type[Column]] = {
    Role.NUMERIC: Numeric,
    Role.CATEGORICAL: Categorical,
    Role.DATE: Date,
    Role.MULTI_VALUED: MultiValued,
}


def added_buckets(columns: Sequence[Column], bins: Any, sample: Sample) -> list[Column]:
    """Buckets for each numeric column that has none yet, unless two values are all that it holds."""
    done = {column.name for column in columns if isinstance(column, Bucketized)}
    wanted: list[Column] = []
    for name in dict.fromkeys(column.name for column in columns if isinstance(column, Numeric)):
        own = sample.alone(name)
        values, (_, _, low, high, *_) = own.table.numbers(name), own.moments[name]
        if name not in done and sample.team.any(bool(((values > low) & (values < high)).any())):
            wanted.append(Bucketized(name, bins=bins))
    return wanted
