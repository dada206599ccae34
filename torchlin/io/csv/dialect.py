"""The separator and quoting of delimited text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from torchlin.io.options import ReadOptions

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = (",", ";", "\t", "|")
_TITLE_LINES, _FEW_LINES = 10, 5
# A number with a decimal comma, or text with no separator or quote in it.
_CLEAN_CELL = re.compile(r'-?[\d.]+,\d+|[^,;\t|"]*')


class Dialect(NamedTuple):
    sep: str
    quote: str = '"'
    escape: str = ""
    #: Whether blanks before a cell must go before it is parsed: they would hide its quote, or count as cells.
    padded: bool = False

    def reader(self, lines: Iterable[str], strict: bool = False) -> "Reader":
        return csv.reader(
            lines,
            delimiter=self.sep,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            strict=strict,
        )

    def unpadded(self, text: str) -> str:
        """The same lines without that padding."""
        if not self.padded:
            return text
        quote, starts = self.quote or "\0", rf"(?<![^{re.escape(self.sep)}\r\n])"
        inside = (
            rf"(?:[^{quote}\\]|\\.|{quote}{quote})*+" if self.escape else rf"(?:[^{quote}]|{quote}{quote})*+"
        )
        quoted = f"({quote}{inside}{quote})"
        if self.sep == " ":
            return re.sub(rf"{starts} *+{quoted}|(?<![^\r\n]) ++| ++(?![^\r\n])|(?<= ) ++", r"\1", text)
        return re.sub(rf"{starts} *+{quoted}", r"\1", text)

    def evenness(self, lines: list[str]) -> int:
        """How many of the lines lie in rows of the usual width, if that is more than one."""
        by_width: Counter[int] = Counter()
        lines = io.StringIO(self.unpadded("".join(lines)), newline="").readlines()
        reader, done, width, well_quoted = self.reader(lines), 0, 0, self._is_well_quoted(lines)
        for cells in reader:
            count, done = reader.line_num - done, reader.line_num
            is_cut_off = well_quoted and count > 1 and done == len(lines)
            width = max(width, len(cells)) if is_cut_off else len(cells)
            # A stray quote swallows many lines, and must not be credited with them.
            if width > 1:
                by_width[width] += count if well_quoted or count <= _FEW_LINES else 1
        return max(by_width.values(), default=0)

    def _is_well_quoted(self, lines: list[str]) -> bool:
        """Whether each double quote that opens a cell also ends it. The last line may stop within a cell."""
        reader = self.reader(lines, strict=True)
        with suppress(csv.Error):
            list(reader)
        return self.quote == '"' and reader.line_num == len(lines)

    def cleanness(self, lines: list[str]) -> int:
        """By how many the clean cells outnumber the others."""
        return sum(1 if _CLEAN_CELL.fullmatch(cell) else -1 for cells in self.reader(lines) for cell in cells)


def find_dialect(lines: list[str], options: ReadOptions, usual: str, spaces: bool) -> Dialect:
    """The one that makes the most even table of a file's first lines, within what the options allow.

    Libraries' sniffers would cut a column of `a|b` lists at the bars, or one of sentences at the spaces.

    Args:
        usual: the separator that the file's name implies, which is taken if no other fits better.
        spaces: whether a space may be the separator.
    """
    quote, text = '"' if options.quote is None else options.quote, "".join(lines)
    seps = (
        [options.sep] if options.sep else [*dict.fromkeys([usual, *_SEPARATORS]), *([" "] if spaces else [])]
    )
    plain = [_padded(Dialect(sep, quote), lines) for sep in seps]
    scores = {dialect: dialect.evenness(lines) for dialect in plain}
    # Sentences often have the same number of words, so spaces must explain nearly every line.
    least = {False: len(lines) / 2, True: max(len(lines) / 2, len(lines) - _TITLE_LINES)}
    usable = [dialect for dialect in plain if scores[dialect] >= least[dialect.sep == " "]] or plain[:1]
    best = max(usable, key=lambda dialect: (scores[dialect], dialect.sep != " ", dialect.cleanness(lines)))
    # Apostrophes and backslashes are far more often text than quoting, so they must make it more even.
    quotes = [quote, "'"] if options.quote is None and "'" in text else [quote]
    escapes = ["", "\\"] if "\\" in text else [""]
    rare = [_padded(Dialect(best.sep, *marks), lines) for marks in list(product(quotes, escapes))[1:]]
    all_quoted = text[0] == "'" and lines[0].rstrip().endswith("'") and '"' not in text
    scores |= {dialect: dialect.evenness(lines) + (all_quoted and dialect.quote == "'") for dialect in rare}
    return max([best, *rare], key=scores.__getitem__) if scores[best] else best


def _padded(dialect: Dialect, lines: list[str]) -> Dialect:
    """With `padded` set if these lines call for it."""
    padded, text = dialect._replace(padded=True), "".join(lines)
    if dialect.sep != " ":
        return (
            padded if any(cell[:1] == " " for cells in dialect.reader(lines) for cell in cells) else dialect
        )
    changes = padded.unpadded(text) != text
    return padded if changes and padded.evenness(lines) >= dialect.evenness(lines) else dialect
