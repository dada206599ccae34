"""Comma lists in flags. They are quoted as in CSV, so that an item may itself hold a comma."""

import csv
import io
from collections.abc import Iterable

from torchlin.errors import InputError


def split_list(texts: Iterable[str] | None) -> list[str]:
    """The items of every use of a flag, in order."""
    try:
        rows = list(csv.reader(texts or (), skipinitialspace=True))
    except csv.Error:
        raise InputError(f"Cannot read {texts!r} as a comma list.") from None
    return [item.strip() for row in rows for item in row if item.strip()]


def join_list(items: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(items)
    return line.getvalue().removesuffix("\r\n")
