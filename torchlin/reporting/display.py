"""Tables of text, and how a result shows them in a terminal and a notebook."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple


class TextTable(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[str]]
    #: How many of the first columns hold words.
    left: int = 1


class Displayed:
    """A result that prints as its `_parts`: tables, of which empty ones are left out, and sentences."""

    def _parts(self) -> Sequence[TextTable | str]:
        raise NotImplementedError

    def _shown(self) -> list[TextTable | str]:
        return [part for part in self._parts() if isinstance(part, str) or part.rows]

    def __repr__(self) -> str:
        blocks = ([part] if isinstance(part, str) else _lines(part) for part in self._shown())
        return "\n\n".join("\n".join(map(_printable, lines)) for lines in blocks)

    def _repr_html_(self) -> str:
        parts = (f"<p>{escape(part)}</p>" if isinstance(part, str) else _html(part) for part in self._shown())
        # Without these classes, Jupyter would take text between two dollar signs for mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _printable(text: str) -> str:
    """Text from a file may hold control codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _lines(table: TextTable) -> Iterator[str]:
    heads, *rows = ([_printable(cell) for cell in row] for row in (table.heads, *table.rows))
    widths = [max(map(len, cells)) for cells in zip(heads, *rows, strict=True)]
    yield from filter(None, [table.title])
    for row in (heads, ["-" * width for width in widths], *rows):
        cells = (
            cell.ljust(widths[at]) if at < table.left else cell.rjust(widths[at])
            for at, cell in enumerate(row)
        )
        yield "  ".join(cells).rstrip()


def _html(table: TextTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        aligned = (
            f'<{tag} style="text-align: {"left" if at < table.left else "right"}">{escape(cell)}</{tag}>'
            for at, cell in enumerate(cells)
        )
        return f"<tr>{''.join(aligned)}</tr>"

    caption = f'<caption style="caption-side: top; text-align: left"><b>{escape(table.title)}</b></caption>'
    body = "".join(row("td", cells) for cells in table.rows)
    return f"<table>{caption}<thead>{row('th', table.heads)}</thead><tbody>{body}</tbody></table>"
