"""The folder of a run."""

import os
import secrets
from collections.abc import Callable
from itertools import count
from pathlib import Path


def new_run_folder(log_dir: str | os.PathLike[str], fill: Callable[[Path], None] | None = None) -> Path:
    """Make the next `version_N`. Making it is what claims it, so parallel fits never share one.

    With `fill`, it appears with the files that this writes already in it.
    """
    root = Path(log_dir)
    root.mkdir(parents=True, exist_ok=True)
    draft = root / f".{secrets.token_hex(6)}"
    if fill:
        draft.mkdir()
        fill(draft)
    taken = [int(path.name[8:]) for path in root.glob("version_*") if path.name[8:].isdecimal()]
    for version in count(max(taken, default=-1) + 1):
        folder = root / f"version_{version}"
        try:
            draft.rename(folder) if fill and not folder.exists() else folder.mkdir()
        except OSError:
            if folder.exists():
                continue
            raise
        break
    return folder
