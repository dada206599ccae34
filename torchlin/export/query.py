"""Building one SELECT in stages, each of which names values that the later ones use more than once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from operator import attrgetter
from string import Formatter

from torchlin.errors import InputError
from torchlin.export.dialects import Dialect

# PostgreSQL allows 1,664 columns in a SELECT, and SQLite 64 tables in a join.
_MOST_COLUMNS, _MOST_JOINS = 1600, 60
_NUMBER = attrgetter("number")


@dataclass(eq=False)
class Sql:
    """Text and other pieces in turn. One with a `stage` is a column of that stage, used by name."""

    parts: list["Piece"]
    stage: int | None = None
    name: str = ""
    join: "Sql | None" = None
    #: Its place among the named ones, and the words that its name is made of.
    number: int = 0
    about: str = ""
    needs: set["Sql"] = field(init=False)

    def __post_init__(self) -> None:
        pieces = [part for part in [*self.parts, self.join] if isinstance(part, Sql)]
        self.needs = {need for part in pieces for need in (part.needs if part.stage is None else [part])}

    def spelled(self) -> str:
        return "".join(part if isinstance(part, str) else part.name or part.spelled() for part in self.parts)


type Piece = Sql | str


def sql(template: str, *arguments: Piece) -> Sql:
    """Only the template is read for braces, so users' text must come in the arguments."""
    parts: list[Piece] = []
    for text, place, _, _ in Formatter().parse(template):
        parts += [text, arguments[int(place)] if place else ""]
    return Sql(parts)


def joined(separator: str, pieces: Sequence[Piece]) -> Sql:
    return Sql([part for piece in pieces for part in (separator, piece)][1:])


class Query:
    def __init__(self, table: str, fence: str) -> None:
        self._table, self._fence = table, fence
        self._stages: list[list[Sql]] = [[]]
        self._tables: list[str] = []
        self._count = 0

    def named(self, piece: Piece, about: str = "", join: Sql | None = None) -> Piece:
        """In the first stage that has all that it needs. Stage 0 reads the table, which it calls `source`.

        Its name is made of `about`, or else of what it is computed from, and a number that no other has.
        """
        if isinstance(piece, str) or piece.stage is not None:
            return piece
        column = Sql(piece.parts, join=join)
        stage = 1 + max((need.stage or 0 for need in column.needs), default=-1)
        for others in self._stages[stage:] if join else ():
            if sum(bool(other.join) for other in others) < _MOST_JOINS:
                break
            stage += 1
        self._stages += [[] for _ in range(stage + 1 - len(self._stages))]
        self._stages[stage].append(column)
        self._count += 1
        about = about or next((need.about for need in sorted(column.needs, key=_NUMBER)), "")
        # Plain ASCII needs no quotes, and PostgreSQL cuts a name off after 63 bytes.
        words = re.sub("[^A-Za-z0-9]+", "_", about).strip("_")[:48]
        column.stage, column.number, column.about = stage, self._count, about
        column.name = f"{words if words[:1].isalpha() else 'x' + words}_{self._count}"
        return column

    def looked_up(self, key: Piece, rows: list[str]) -> Piece:
        """The value of a key in rows such as `('a', 1)`, or NULL."""
        name = f"torchlin_table{len(self._tables)}"
        self._tables.append(f"{name} (k, v) AS (VALUES {', '.join(rows)})")
        join = sql("\n  LEFT JOIN {0} ON {0}.k = {1}", name, key)
        return self.named(sql("CAST({0}.v AS DOUBLE PRECISION)", name), join=join)

    def select(self, outputs: dict[str, Piece]) -> str:
        """`outputs` are by their quoted names."""
        last = joined(",\n  ", [sql("{0} AS {1}", piece, name) for name, piece in outputs.items()])
        live, texts = set(last.needs), list[str]()
        for index, stage in reversed(list(enumerate(self._stages))):
            made = [piece for piece in stage if piece in live]
            carried = [piece.name for piece in sorted(live.difference(made), key=_NUMBER)]
            if len(live) > _MOST_COLUMNS:
                raise InputError(
                    f"The query would need {len(live):,} columns at once; databases allow about "
                    f"{_MOST_COLUMNS:,}."
                )
            columns = ",\n  ".join([*carried, *(f"{piece.spelled()} AS {piece.name}" for piece in made)])
            source = f"torchlin_stage{index - 1}" if index else f"{self._table} AS source"
            source += "".join(piece.join.spelled() for piece in made if piece.join)
            texts.insert(0, f"torchlin_stage{index} AS (SELECT\n  {columns}\n  FROM {source}{self._fence})")
            live = live.difference(made).union(*(piece.needs for piece in made))
        steps = ",\n".join([*self._tables, *texts])
        return f"WITH {steps}\nSELECT\n  {last.spelled()}\nFROM torchlin_stage{len(texts) - 1}\n"


def greatest(pieces: list[Piece], query: Query, dialect: Dialect, about: str) -> Piece:
    """Of two or more. SQLite's functions take about a hundred arguments."""
    while len(pieces) > 1:
        groups = [joined(", ", group * (1 + (len(group) == 1))) for group in batched(pieces, 100)]
        pieces = [query.named(sql("{0}({1})", dialect.greatest, group), about) for group in groups]
    return pieces[0]
