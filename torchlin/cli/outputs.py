"""Checks on the places that a command will write to, made before the work starts."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from torchlin.data.paths import files_of
from torchlin.errors import InputError


def check_output(path: Path, inputs: Iterable[Path | None], flag: str = "--out") -> None:
    """Raise unless the path can be written without harm to an input."""
    if path.exists():
        if not path.is_file():
            raise InputError(f"{flag} {path} is not a regular file. Give the name of a file to write.")
        if any(path.samefile(file) for other in inputs if other is not None for file in _files(other)):
            raise InputError(f"{flag} {path} is one of the inputs. Choose another name.")
        if not os.access(path, os.W_OK):
            raise InputError(f"{flag} {path} is read-only.")
    try:
        _write_something(path.resolve().parent)
    except OSError as error:
        raise InputError(f"{flag} {path} cannot be written: {error.strerror}.") from None


def _files(path: Path) -> list[Path]:
    """None if there are none: reading it will say so."""
    try:
        return files_of(path)
    except InputError:
        return []


def make_log_dir(path: Path) -> None:
    """Create `--log-dir` if need be, and raise unless it can be written."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        _write_something(path)
    except OSError as error:
        raise InputError(f"--log-dir {path} cannot be written: {error.strerror}.") from None


def _write_something(folder: Path) -> None:
    tempfile.TemporaryFile(dir=folder).close()
