"""Where the databases differ, and how text and numbers are written for them."""

import math
from typing import NamedTuple

from torchlin.errors import InputError


class Vectors(NamedTuple):
    """Templates for a column of vectors."""

    #: Of a raw column: NULL if the vector is missing.
    read: str
    length: str
    #: With `{1}`, numbers with commas between them, of which there are `{2}`.
    dot: str


class Dialect(NamedTuple):
    """In each template `{0}` is a raw column."""

    number: str
    seconds: str
    #: Compared byte for byte: a column's own collation may take two levels for one.
    text: str
    #: Spells a text such as 7.00 as 7. Here `{0}` is any text.
    drop_zero_fraction: str
    greatest: str
    #: The function from a code point to its character.
    character: str
    #: Ends a subquery so that the planner does not copy its expressions into every use of them.
    fence: str
    vectors: Vectors
    #: Whether a backslash in plain quotes may depend on a setting.
    escapes: bool = False


_NUMBER = "NULLIF(CAST({0} AS DOUBLE PRECISION), CAST('NaN' AS DOUBLE PRECISION))"
_TEXT = """COALESCE(CAST({0} AS TEXT) COLLATE "C", '')"""
DIALECTS = {
    # Any column may hold text there, and CAST would read a blank or NA as zero.
    "sqlite": Dialect(
        "CASE WHEN {0} GLOB '*[0-9]*' THEN CAST({0} AS REAL) END",
        "CASE WHEN typeof({0}) = 'text' THEN strftime('%s', {0}) + (strftime('%f', {0}) - strftime('%S', "
        "{0})) ELSE {0} END",
        "COALESCE(CAST({0} AS TEXT), '') COLLATE BINARY",
        # It has no regular expressions.
        "CASE WHEN {0} GLOB '*.*0' AND rtrim({0}, '0') GLOB '*[0-9].' AND rtrim({0}, '0') NOT GLOB "
        "'?*[^0-9]*.' AND {0} GLOB '[-0-9]*' THEN rtrim(rtrim({0}, '0'), '.') ELSE {0} END",
        "max",
        "char",
        " LIMIT -1 OFFSET 0",
        # The limit makes a table of the weights, which can then be indexed.
        Vectors(
            "CASE WHEN {0} GLOB '*[0-9]*' THEN {0} END",
            "json_array_length({0})",
            "(SELECT sum(x.value * w.value) FROM json_each({0}) AS x CROSS JOIN "
            "(SELECT key, value FROM json_each('[{1}]') LIMIT -1) AS w ON w.key = x.key)",
        ),
    ),
    "duckdb": Dialect(
        _NUMBER,
        "epoch({0})",
        _TEXT,
        r"regexp_replace({0}, '^(-?[0-9]+)[.]0+$', '\1')",
        "greatest",
        "chr",
        "",
        Vectors(
            "CASE WHEN NOT isnan(list_min(TRY_CAST({0} AS DOUBLE[]))) THEN CAST({0} AS DOUBLE[]) END",
            "len({0})",
            "array_inner_product(CAST({0} AS DOUBLE[{2}]), CAST('[{1}]' AS DOUBLE[{2}]))",
        ),
    ),
    "postgresql": Dialect(
        _NUMBER,
        "CAST(EXTRACT(EPOCH FROM {0}) AS DOUBLE PRECISION)",
        _TEXT,
        "COALESCE(substring({0} FROM '^(-?[0-9]+)[.]0+$'), {0})",
        "greatest",
        "chr",
        " OFFSET 0",
        # As text, an array, JSON and pgvector's type differ only in their brackets.
        Vectors(
            "CASE WHEN CAST({0} AS TEXT) ~ '[0-9]' "
            "THEN CAST(translate(CAST({0} AS TEXT), '[]', '{{}}') AS DOUBLE PRECISION[]) END",
            "cardinality({0})",
            "(SELECT sum(x * w) FROM unnest({0}, CAST('{{{1}}}' AS DOUBLE PRECISION[])) AS pairs (x, w))",
        ),
        True,
    ),
}


def _checked(text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}.")
    return text


def identifier(name: str) -> str:
    return '"' + _checked(name).replace('"', '""') + '"'


def literal(value: str | float, dialect: Dialect) -> str:
    """A number has an exponent, or DuckDB would take it for a decimal, and SQLite would divide whole ones."""
    if isinstance(value, str):
        text = "'" + _checked(value).replace("'", "''") + "'"
        return "E" + text.replace("\\", "\\\\") if dialect.escapes and "\\" in text else text
    if math.isnan(value):
        return "NULL"
    text = repr(float(value)).removesuffix(".0")
    text += "e0" * ("e" not in text)
    return f"({text})" if text[0] == "-" else text


def label(value: object, dialect: Dialect) -> str:
    return literal(value, dialect) if isinstance(value, str | float) else str(value).upper()
