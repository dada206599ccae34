"""A column's expressions as SQL."""

from collections.abc import Sequence
from itertools import batched
from typing import cast

import numpy as np

from torchlin.encoding.expressions import Call, Elements, Inexpressible, Input, Lookup, Ranges, Value
from torchlin.export.dialects import Dialect, identifier, literal
from torchlin.export.query import Piece, Query, Sql, joined, sql

# With more keys than this a lookup is a join. A CASE keeps the order of the rows, but tries its keys in turn.
_MOST_CASES = 256
_PADDING = (32, 9, 10, 13, 160)
DOUBLE = "CAST({0} AS DOUBLE PRECISION)"
_TEMPLATES = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "floor": "floor({0})",
    "signed_log": "(sign({0}) * ln(1 + abs({0})))",
    "if_missing": "CASE WHEN {0} IS NULL THEN {1} ELSE {2} END",
    "if_no_vector": "CASE WHEN {0} IS NULL THEN {1} ELSE {2} END",
    "clip": "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END",
    "trim": "trim({0}, {1})",
    "lower": "lower({0})",
}


class Writer:
    def __init__(self, table: str, dialect: Dialect) -> None:
        self.query, self._dialect = Query(table, dialect.fence), dialect
        self._written: dict[object, Piece] = {}

    def raw(self, name: str) -> Sql:
        """Qualified, as SQLite would take the bare name of an absent column for a text."""
        return sql("source.{0}", identifier(name))

    def write(self, value: Value) -> Piece:
        if not isinstance(value, Input | Call | Lookup):
            return literal(cast(float, value), self._dialect)
        # Equal calls, such as two columns' trimming of one input, are computed once.
        arguments = tuple(map(self.write, value.arguments)) if isinstance(value, Call) else ()
        key = (value.function, arguments) if isinstance(value, Call) else value
        if key in self._written:
            return self._written[key]
        if isinstance(value, Input):
            template = self._dialect.vectors.read if value.size else getattr(self._dialect, value.form)
            piece = self.query.named(sql(template, self.raw(value.name)), value.name)
        else:
            piece = self._call(value.function, *arguments) if isinstance(value, Call) else self._lookup(value)
        return self._written.setdefault(key, piece)

    def dot(self, elements: Elements, weights: np.ndarray) -> Piece:
        """Of these features and weights. It is NULL for a vector of the wrong length."""
        (source, means, shifts, factor), templates = elements, self._dialect.vectors
        vector, size, slopes = self.write(source), str(source.size), weights * factor
        dot = sql(templates.dot, vector, ",".join(map(repr, slopes.tolist())), size)
        present = sql("{0} = {1} THEN {2}", sql(templates.length, vector), size, dot)
        mean, shift = (self.write(float(point @ slopes)) for point in (means, shifts))
        return sql("(CASE WHEN {0} IS NULL THEN {1} WHEN {2} END - {3})", vector, mean, present, shift)

    def _call(self, function: str, *arguments: Piece) -> Piece:
        if function.startswith("hash"):
            raise Inexpressible("a hash")
        if function == "drop_zero_fraction":
            return self.query.named(sql(self._dialect.drop_zero_fraction, *arguments))
        if function == "fill":
            return sql("COALESCE({0})", joined(", ", arguments))
        if function == "trim":
            arguments += (" || ".join(f"{self._dialect.character}({code})" for code in _PADDING),)
        if function == "clip":
            arguments = (self.query.named(arguments[0]), *arguments[1:])
        piece = sql(_TEMPLATES[function], *arguments)
        return self.query.named(piece) if function in ("floor", "trim", "lower") else piece

    def _lookup(self, value: Lookup) -> Piece:
        key, default = self.query.named(self.write(value.argument)), literal(value.default, self._dialect)
        keys = [literal(found, self._dialect) for found in value.keys.tolist()]
        values = [literal(found, self._dialect) for found in value.values.tolist()]
        if isinstance(value, Ranges):
            return sql(DOUBLE, sql(_TEMPLATES["if_missing"], key, default, _bisected(key, keys, values)))
        pairs = [pair for pair in zip(keys, values, strict=True) if pair[1] != default]
        if len(pairs) > _MOST_CASES:
            rows = [f"({when}, {then})" for when, then in pairs]
            return sql("COALESCE({0}, {1})", self.query.looked_up(key, rows), default)
        cases = " ".join(f"WHEN {when} THEN {then}" for when, then in pairs)
        return sql(DOUBLE, sql("CASE {0} {1} ELSE {2} END", key, cases, default) if pairs else default)


def _bisected(key: Piece, cuts: list[str], values: list[str]) -> Piece:
    """By eighths, as SQLite's parser allows few CASEs within one another."""
    if not cuts:
        return values[0]
    step = -(-len(values) // 8) if len(values) <= 512 else -(-len(values) // 41)
    *firsts, last = (
        _bisected(key, cuts[start : start + step - 1], values[start : start + step])
        for start in range(0, len(values), step)
    )
    ends = cuts[step - 1 :: step]
    cases = [sql("WHEN {0} < {1} THEN {2}", key, end, then) for end, then in zip(ends, firsts, strict=True)]
    return sql("CASE {0} ELSE {1} END", joined(" ", cases), last)


def summed(pieces: Sequence[Piece]) -> Piece:
    """In groups, as the databases limit the depth of an expression."""
    if len(pieces) > 50:
        return summed(list(map(summed, batched(pieces, 50))))
    return sql("({0})", joined("\n    + ", pieces))
