"""A model's columns as expressions, in a format's own terms."""

from collections.abc import Callable

from torchlin.encoding.expressions import Expressions, Inexpressible
from torchlin.errors import InputError
from torchlin.model.fitted import Model


def translate_columns(
    model: Model, target: str, translate: Callable[[Expressions, range, range], None], bags: bool = False
) -> None:
    """`translate` is given each column's expressions, its places in `Batch.numbers`, and its fields.

    The expressions have a `blank` only if that is to score as the column's average row. Columns of lists are
    refused unless the target takes `bags`. Their fields come after those of `Batch.codes`, as in `Blanks`.
    """
    if not model.encoder_.columns_:
        raise InputError(f"{target} takes named columns, so a model of a sparse matrix cannot be exported.")
    refused, encoder = [], model.encoder_
    for (column, numeric, *_), fields in zip(encoder.layout(), encoder.field_ranges(), strict=True):
        try:
            expressions = column.expressions()
            if column.is_bag and not bags:
                raise Inexpressible("a varying number of levels")
            if not column.blanks_unseen:
                expressions = expressions._replace(blank=None)
            translate(expressions, numeric, fields)
        except Inexpressible as reason:
            refused.append(f"{type(column).__name__} column {column.name!r} ({reason})")
    if refused:
        others = f", and {len(refused) - 10} more" * (len(refused) > 10)
        raise InputError(
            f"{target} cannot express the {'; the '.join(refused[:10])}{others}. Train without it to export."
        )
