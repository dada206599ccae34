"""How a text file is laid out."""

import io
from dataclasses import dataclass, replace
from typing import Self

from torchlin.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """Options for delimited text. A model keeps them, so that files to score are read the same way.

    Attributes:
        sep: The separator; None means a tab for `.tsv` and `.tab` files and a comma for the rest.
        header: Whether the first row holds column names.
        names: Column names, in place of the header or of `0`, `1`, ...
        skip_rows: Lines to pass over before the header or the first row.
    """

    sep: str | None = None
    header: bool = True
    names: list[str] | None = None
    skip_rows: int = 0
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.sep is not None and (len(self.sep) != 1 or not self.sep.isascii() or self.sep in '"\r\n'):
            raise InputError(f"--sep must be one character, or the word tab or space, not {self.sep!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Common ones are utf-8, cp1252 and utf-16."
            ) from None

    def overridden(
        self,
        sep: str | None = None,
        header: bool | None = None,
        names: list[str] | None = None,
        skip_rows: int | None = None,
        encoding: str | None = None,
    ) -> Self:
        """These options with the given ones changed. Names imply no header, and a header displaces names."""
        return replace(
            self,
            sep=self.sep if sep is None else _SEPARATOR_NAMES.get(sep, sep),
            header=(self.header and not names) if header is None else header,
            names=names or (None if header else self.names),
            skip_rows=self.skip_rows if skip_rows is None else skip_rows,
            encoding=encoding or self.encoding,
        )
