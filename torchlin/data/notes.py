"""The notes on a file that are kept: in a model's metadata, and on the report."""

import re

from torchlin.io.source import Notify

_QUOTED = re.compile(r"""(?<![^\s(])([Cc]olumn )?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
#: What is said of a column of large integers that recur.
LIKE_CODES = "is read as numbers, but they repeat as codes do."


def without_code_notes(notify: Notify) -> Notify:
    """For a fit with `bins="auto"`, which finds out for itself which columns are codes."""
    return lambda note: None if LIKE_CODES in note else notify(note)


def for_updates(note: str) -> str:
    """A note on the first rows of an incremental fit, which settle the columns for all later ones."""
    if not note.startswith("Left out as id-like"):
        return note
    return f"{note} Later updates leave it out too. To keep it, list it in columns=[...] from the start."


def without_cells(note: str) -> str:
    """All that a note quotes is taken for a cell, and removed, unless the note calls it a column."""
    if note.startswith("Left out"):  # These list columns.
        return note
    return _QUOTED.sub(lambda found: found[0] if found[1] else "[a value]", note)
