"""Encoding one record at a time, by a function that is compiled from the columns' expressions."""

from collections.abc import Callable
from contextlib import ExitStack

from torchlin.batch import UNKNOWN
from torchlin.columns.layout import Layout
from torchlin.data.arguments import Record
from torchlin.data.cells import NeedsTable
from torchlin.data.schema import Schema
from torchlin.encoding.expressions import Bag, Inexpressible
from torchlin.encoding.python_source import Function

# A table is quicker for more combinations than this, and knows the limit.
_MOST_COMBINATIONS = 2000

#: A row of a `Batch`: its numbers, its codes with their values, and its blank fields.
type EncodedRecord = tuple[list[float], list[int], list[float], list[int]]


def _add_bag(function: Function, bag: Bag, start: int) -> None:
    lists = [function.combined(entries) for entries in bag.lists]
    if len(lists) > 1:
        with function.block(f"if {' * '.join(f'len({own})' for own in lists)} > {_MOST_COMBINATIONS}"):
            function.line(f"raise {function.constant(NeedsTable)}")
    with ExitStack() as loops:
        values = [function.variable() for _ in lists]
        for entries, pairs, value in zip(bag.lists, lists, values, strict=True):
            level = function.variable()
            loops.enter_context(function.block(f"for {level}, {value} in {pairs}", (entries, level)))
        level = function.variable(f"int({function.write(bag.level)})")
        with function.block(f"if {level} >= 0"):
            function.line(f"entries.append({level} + {start})")
            function.line(f"values.append({' * '.join(values)})")


def record_encoder(layout: Layout, schema: Schema) -> Callable[[Record], EncodedRecord]:
    """It raises an error, of whatever kind, for a record that only a table can encode or refuse.

    Raises:
        Inexpressible: if a column has no expressions.
    """
    if not layout.columns_:
        raise Inexpressible("a sparse matrix")
    function, spans, numbers, codes = Function(schema), layout.spans, list[str](), list[str]()
    function.line("entries, values, blanks = [], [], []")
    for (column, *_, own_codes), fields in zip(layout.layout(), layout.field_ranges(), strict=True):
        expressions = column.expressions()
        if expressions.elements:
            numbers.append(f"*{function.scaled(expressions.elements)}")
        numbers += map(function.write, expressions.numeric)
        for expression, field in zip(expressions.levels, fields, strict=False):
            level = function.variable(f"int({function.write(expression)})")
            codes.append(f"{level} + {spans[field].start} if {level} >= 0 else {UNKNOWN}")
        if expressions.bag:
            _add_bag(function, expressions.bag, own_codes.start)
        if column.blanks_unseen and expressions.blank:
            blank = function.write(expressions.blank)
            with function.block(f"if {blank} != {blank}"):
                function.line(f"blanks += {list(fields)}")
    ones = function.constant([1.0] * len(codes))
    return function.compiled(
        f"[{', '.join(numbers)}], [{', '.join(codes)}] + entries, {ones} + values, blanks"
    )
