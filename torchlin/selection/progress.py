"""Showing how far a search has got."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def counting_fits(total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each fit. A terminal gets a bar, and a log file a line now and then."""
    console = Console(stderr=True)
    columns = (TextColumn("Fits"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    drawn = shown and (console.is_terminal or console.is_jupyter)
    bar = Progress(*columns, console=console, disable=not drawn, redirect_stdout=False, redirect_stderr=False)
    task, last = bar.add_task("", total=total), time.monotonic()

    def advance() -> None:
        nonlocal last
        bar.advance(task)
        if shown and not drawn and time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            console.print(f"{bar.tasks[0].completed:,.0f} of {total:,} fits done.", highlight=False)

    with bar if drawn else nullcontext():
        yield advance
