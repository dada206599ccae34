"""All that is printed. Results go to standard output, the rest to standard error, and nothing is markup."""

import json
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_TITLES = {"accuracy": "Accuracy", "roc_auc": "ROC AUC", "log_loss": "Log loss"}


def result(message: str) -> None:
    _print(sys.stdout, message)


def note(message: str) -> None:
    _print(sys.stderr, message)


def warn(message: str) -> None:
    _print(sys.stderr, f"Warning: {message}", "yellow")


def error(message: str) -> None:
    _print(sys.stderr, f"Error: {message}", "red")


def as_json(report: Mapping[str, Any]) -> None:
    print(json.dumps(report, allow_nan=False))


def metrics_table(metrics: Mapping[str, Mapping[str, float | None]], rows: Mapping[str, int]) -> None:
    """One line for each set of rows."""
    keys = next(iter(metrics.values()))
    table = Table("", "Rows", *(_TITLES[key] for key in keys), box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for split, values in metrics.items():
        cells = ("undefined" if value is None else f"{value:.4f}" for value in values.values())
        table.add_row(split, f"{rows[split]:,}", *cells)
    Console(file=sys.stdout).print(table)


def _print(stream: TextIO, message: str, style: str = "") -> None:
    # Text from a file may hold control codes, or letters that this terminal cannot encode.
    shown = "".join(
        letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in message
    )
    encoding = stream.encoding or "utf-8"
    shown = shown.encode(encoding, "backslashreplace").decode(encoding)
    Console(file=stream).print(Text(shown, style), soft_wrap=True)
