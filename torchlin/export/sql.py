"""A linear model as one SELECT."""

import csv
from collections.abc import Sequence
from itertools import batched
from typing import cast

import torch
from sklearn.base import BaseEstimator

from torchlin.encoding.expressions import (
    Call,
    Expressions,
    Inexpressible,
    Input,
    Lookup,
    Ranges,
    Value,
    by_level,
)
from torchlin.errors import InputError
from torchlin.estimators.wrapped import bare_classifier
from torchlin.export.columns import translate_columns
from torchlin.export.dialects import DIALECTS, Dialect, identifier, label, literal
from torchlin.export.query import Piece, Query, Sql, joined, sql
from torchlin.model.fitted import Model
from torchlin.model.predictions import check_kept, output_names, score_sign
from torchlin.model.threshold import Decision

# With more keys than this a lookup is a join. A CASE keeps the order of the rows, but tries its keys in turn.
_MOST_CASES = 256
_PADDING = (32, 9, 10, 13, 160)
_DOUBLE = "CAST({0} AS DOUBLE PRECISION)"
_TEMPLATES = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "floor": "floor({0})",
    "signed_log": "(sign({0}) * ln(1 + abs({0})))",
    "if_missing": "CASE WHEN {0} IS NULL THEN {1} ELSE {2} END",
    "clip": "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END",
    "trim": "trim({0}, {1})",
    "lower": "lower({0})",
}


class _Writer:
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
            piece = self.query.named(sql(getattr(self._dialect, value.form), self.raw(value.name)))
        else:
            piece = self._call(value.function, *arguments) if isinstance(value, Call) else self._lookup(value)
        return self._written.setdefault(key, piece)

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
            return sql(_DOUBLE, sql(_TEMPLATES["if_missing"], key, default, _bisected(key, keys, values)))
        pairs = [pair for pair in zip(keys, values, strict=True) if pair[1] != default]
        if len(pairs) > _MOST_CASES:
            rows = [f"({when}, {then})" for when, then in pairs]
            return sql("COALESCE({0}, {1})", self.query.looked_up(key, rows), default)
        cases = " ".join(f"WHEN {when} THEN {then}" for when, then in pairs)
        return sql(_DOUBLE, sql("CASE {0} {1} ELSE {2} END", key, cases, default) if pairs else default)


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


def _sum(pieces: Sequence[Piece]) -> Piece:
    """In groups, as the databases limit the depth of an expression."""
    if len(pieces) > 50:
        return _sum(list(map(_sum, batched(pieces, 50))))
    return sql("({0})", joined("\n    + ", pieces))


def _scores(model: Model, writer: _Writer) -> list[Piece]:
    encoder, w = model.encoder_, model._linear().stacked().cpu().double().numpy()
    spans, table = encoder.spans, w[encoder.numbers + 1 :]
    averages = encoder.averages.sums(torch.from_numpy(table)).numpy()
    terms = [[writer.write(bias)] for bias in w[encoder.numbers]]

    def add_terms(column: Expressions, numeric: range, fields: range) -> None:
        values = [writer.write(feature) for feature in column.numeric]
        values = [writer.query.named(value) for value in values] if len(terms) > 1 else values
        for output, found in enumerate(terms):
            for value, at in zip(values, numeric, strict=True):
                found.append(sql("{0} * {1}", value, writer.write(w[at, output])))
            for level, at in zip(column.levels, fields, strict=True):
                found.append(writer.write(by_level(level, table[spans[at], output], 0.0)))
            if column.blank:
                average = averages[fields, output].sum()
                found.append(writer.write(Call("if_missing", (column.blank, average, 0.0))))

    translate_columns(model, "SQL", add_terms)
    return [writer.query.named(sql(_DOUBLE, _sum(found))) for found in terms]


def _outputs(model: Model, scores: list[Piece], query: Query, dialect: Dialect) -> list[Piece]:
    labels = [label(value, dialect) for value in model.classes_.tolist()]
    probabilistic = model._gives_log_odds()
    # PostgreSQL stops at an exponential that is too small or too large.
    small = "exp(CASE WHEN {0} < -600 THEN -600 WHEN {0} > 600 THEN 600 ELSE {0} END)"
    if len(scores) == 1:
        decision = model.decision_ if model.decision_ and model.threshold_ is not None else Decision()
        toward = [sql("(-{0})", scores[0]), scores[0]]
        chosen, other = labels[decision.positive], labels[1 - decision.positive]
        arguments = toward[decision.positive], literal(decision.cut, dialect), chosen, other
        prediction = sql("CASE WHEN {0} > {1} THEN {2} WHEN {0} <= {1} THEN {3} END", *arguments)
        probabilities: list[Piece] = [sql("1 / (1 + {0})", sql(small, score)) for score in reversed(toward)]
        return [prediction, *(probabilities if probabilistic else [toward[score_sign(model) > 0]])]
    best = scores
    while len(best) > 1:  # SQLite's functions take about a hundred arguments.
        groups = [joined(", ", [*group, group[0]]) for group in batched(best, 100)]
        best = [query.named(sql("{0}({1})", dialect.greatest, group)) for group in groups]
    cases = [sql("WHEN {0} THEN {1}", score, then) for score, then in zip(scores, labels, strict=True)]
    prediction = sql("CASE {0} {1} END", best[0], joined(" ", cases))
    if not probabilistic:
        return [prediction, *scores]
    odds = [query.named(sql(small, sql("({0} - {1})", score, best[0]))) for score in scores]
    total = query.named(_sum(odds))
    return [prediction, *(sql("{0} / {1}", share, total) for share in odds)]


def to_sql(model: BaseEstimator, table: str, dialect: str = "sqlite", keep: Sequence[str] = ()) -> str:
    """One statement that gives the `keep` columns and those of `torchlin predict`, for each row of a table.

    Args:
        table: its name. A dot parts it from its schema, unless it is within double quotes.
        dialect: "sqlite", "duckdb" or "postgresql".
    """
    model = bare_classifier(model, "An export")
    if dialect not in DIALECTS:
        raise InputError(f"dialect must be one of {list(DIALECTS)}, not {dialect!r}.")
    if model._feature_map() is not None:
        raise InputError("SQL cannot express the kernel of an RBFSVM. Export it to ONNX.")
    parts = [] if "\n" in table or "\r" in table else next(csv.reader([table], delimiter="."))
    if not (parts and all(parts)):
        raise InputError(f"{table!r} is not the name of a table.")
    writer = _Writer(".".join(map(identifier, parts)), DIALECTS[dialect])
    outputs = _outputs(model, _scores(model, writer), writer.query, DIALECTS[dialect])
    check_kept(keep, names := output_names(model))
    kept = [writer.query.named(writer.raw(name)) for name in keep]
    return writer.query.select(dict(zip(map(identifier, [*keep, *names]), [*kept, *outputs], strict=True)))
