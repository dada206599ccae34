"""The ways in which an input column can be read, and the one that each Arrow type implies."""

from enum import StrEnum

import pyarrow as pa

from torchlin.io.arrow_types import is_list, is_number, is_text


class Role(StrEnum):
    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    DATE = "date"
    MULTI_VALUED = "multi-valued"
    TEXT = "text"
    VECTOR = "vector"


def is_time_span(kind: pa.DataType) -> bool:
    """A duration, or a time of day. Both are read as seconds."""
    return bool(pa.types.is_duration(kind) or pa.types.is_time(kind))


def role_of_type(kind: pa.DataType) -> Role | None:
    """None for a type that implies none."""
    if is_number(kind) or is_time_span(kind):
        return Role.NUMERIC
    if is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_dictionary(kind):
        return Role.CATEGORICAL
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Role.DATE
    if is_list(kind):
        if pa.types.is_floating(item := kind.value_type):
            return Role.VECTOR
        if pa.types.is_integer(item) or pa.types.is_null(item) or role_of_type(item) == Role.CATEGORICAL:
            return Role.MULTI_VALUED
    return None
