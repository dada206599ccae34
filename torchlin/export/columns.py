"""A model's columns as expressions, in a format's own terms."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.utils.validation import check_is_fitted

from torchlin.columns.expressions import Expressions, Inexpressible
from torchlin.errors import InputError

T = TypeVar("T")


def translated(model: Any, target: str, translate: Callable[[Expressions, range, list[range]], T]) -> list[T]:
    """`translate` is given each column's expressions, its places among the numbers, and each lane's codes."""
    check_is_fitted(model)
    if not model.columns_:
        raise InputError(
            f"A model of a sparse matrix cannot be exported to {target}, which takes named columns."
        )
    found, refused, spans = [], [], model.encoder_.spans
    for column, numbers, lanes, _ in model.encoder_.layout():
        try:
            found.append(translate(column.expressions(), numbers, spans[lanes.start : lanes.stop]))
        except Inexpressible as reason:
            refused.append(f"{type(column).__name__} column {column.name!r} ({reason})")
    if refused:
        others = f", and {len(refused) - 10} more" * (len(refused) > 10)
        raise InputError(
            f"{target} cannot express the {'; the '.join(refused[:10])}{others}. Train without it to export."
        )
    return found
