"""The places that a command writes to: checks before the work starts, and saving the model after it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from torchlin.errors import InputError
from torchlin.io.locations import local_files
from torchlin.runtime.run_folder import BestEffort, cause_of, is_full

MODEL_FILE = "model.safetensors"


def check_output(path: Path, inputs: Iterable[str | Path | None], flag: str = "--out") -> None:
    """Raise unless the path can be written without harm to an input."""
    if path.exists():
        if not path.is_file():
            raise InputError(f"{flag} {path} is not a regular file. Give the name of a file to write.")
        if any(
            path.samefile(file) for other in inputs if other is not None for file in local_files(str(other))
        ):
            raise InputError(f"{flag} {path} is one of the inputs. Choose another name.")
        if not os.access(path, os.W_OK):
            raise InputError(f"{flag} {path} is read-only.")
    try:
        _write_something(path.resolve().parent)
    except OSError as error:
        raise InputError(f"{flag} {path} cannot be written: {error.strerror}.") from None


def runs_folder(log_dir: Path, run_name: str | None) -> Path:
    """Where the `version_N` folders go."""
    if run_name is not None and (run_name in ("", "..") or Path(run_name).name != run_name):
        raise InputError(f"--run-name takes the name of one folder, such as daily; not {run_name!r}.")
    return log_dir / (run_name or "")


def make_log_dir(path: Path, out: Path | None) -> None:
    """Create `--log-dir` if need be, and raise unless it can be written. With `--out` it may be full."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        _write_something(path)
    except OSError as error:
        if not (out and is_full(error)):
            raise InputError(f"--log-dir {path} cannot be written: {error.strerror}.") from None


def save_model(save: Callable[[Path], None], out: Path | None, folder: Path | None) -> Path:
    """Save to `--out` and to the run's folder, and return the first of these that was given.

    If that fails, the error says where else the model has been put.
    """
    places = [place for place in (out, folder and folder / MODEL_FILE) if place]
    if not places:
        raise InputError(f"--log-dir is full.{_kept_elsewhere(save, [])}")
    try:
        save(places[0])
    except OSError as error:
        kept = _kept_elsewhere(save, places[1:])
        raise InputError(f"{places[0]} cannot be written: {cause_of(error)}.{kept}") from None
    for copy in places[1:]:
        with BestEffort("a copy of the model", copy.parent):
            save(copy)
    return places[0]


def _kept_elsewhere(save: Callable[[Path], None], places: list[Path]) -> str:
    """Save to one of these, or else to the system's temporary folder, and say so."""
    for place in places:
        with suppress(OSError):
            save(place)
            return f" The model is in {place}."
    with suppress(OSError), ExitStack() as undo:
        folder = Path(tempfile.mkdtemp(prefix="torchlin-"))
        undo.callback(shutil.rmtree, folder)
        save(folder / MODEL_FILE)
        undo.pop_all()
        return f" The model is in {folder / MODEL_FILE}."
    return ""


def _write_something(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(b"0")  # A full disk may still make an empty file.
