"""The folder of a run. No failure to write there may cost the model."""

import errno
import logging
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def new_run_folder(log_dir: str | os.PathLike[str]) -> Path | None:
    """Make the next `version_N`. Making it is what claims it, so parallel fits never share one.

    On a full disk it warns and returns None.
    """
    root = Path(log_dir)
    try:
        root.mkdir(parents=True, exist_ok=True)
        taken = [int(path.name[8:]) for path in root.glob("version_*") if path.name[8:].isdecimal()]
        for version in count(max(taken, default=-1) + 1):
            with suppress(FileExistsError):
                (folder := root / f"version_{version}").mkdir()
                break
    except OSError as error:
        if not is_full(error):
            raise
        _warn("the run's folder", root, error)
        return None
    return folder


class LogPosition(NamedTuple):
    """Where a model's TensorBoard run has got to. It names no folder, as those move and are reused."""

    #: A random number. The run's folder has an empty file of that name, until an update continues the run.
    key: int
    #: The first step that is free, and the last update that has been logged.
    step: int = 0
    update: int = 0

    @classmethod
    def new(cls) -> "LogPosition":
        return cls(secrets.randbits(52))  # JSON readers keep so many.

    @property
    def marker(self) -> str:
        return f".model-{self.key:x}"


@contextmanager
def continued_run(log_dir: Path, position: LogPosition | None) -> Iterator[Path | None]:
    """The folder, at most two below `log_dir`, whose log ends at this position; or None.

    Removing the marker claims the run, so of two updates of one model only the first continues it.
    """
    patterns = [f"{depth}/{position.marker}" for depth in ("*", "*/*")] if position else []
    claimed = None
    for marker in (marker for pattern in patterns for marker in log_dir.glob(pattern)):
        with suppress(OSError):
            marker.unlink()
            claimed = marker
            break
    try:
        yield claimed and claimed.parent
    except BaseException:
        if claimed:  # The update may be tried again.
            with suppress(OSError):
                claimed.touch()
        raise


class BestEffort:
    """Around writes that the model does not depend on. An error ends the block; the first warns.

    The block must hold no collective, which the other ranks would go on waiting in.
    """

    def __init__(self, what: str, folder: Path) -> None:
        self._what, self._folder, self.failed = what, folder, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if not self.failed:
            _warn(self._what, self._folder, error)
        self.failed = True
        return True


def cause_of(error: BaseException) -> str:
    """The system's words, if it has any. `torch.save` hides them behind an error of its own."""
    cause = error if isinstance(error, OSError) else error.__context__
    return (isinstance(cause, OSError) and cause.strerror) or str(error)


def _warn(what: str, folder: Path, error: Exception) -> None:
    message = f"Could not write {what} in {folder}: {cause_of(error)}. The model is not affected."
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    except RuntimeWarning:  # Warnings are errors here, and this one must not end the fit.
        logging.getLogger("torchlin").warning(message)
