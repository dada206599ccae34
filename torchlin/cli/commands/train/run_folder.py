"""The folder of a run: a new one, or the one to resume."""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torchlin.cli import console
from torchlin.cli.config import save_config
from torchlin.cli.flags import TrainFlags
from torchlin.cli.outputs import MODEL_FILE, make_log_dir, runs_folder
from torchlin.errors import InputError
from torchlin.runtime import distributed
from torchlin.runtime.run_folder import BestEffort, new_run_folder


@contextmanager
def run_folder(flags: TrainFlags, settings: Mapping[str, object]) -> Iterator[Path | None]:
    """The run to resume, a new one, or on a full disk None."""
    ranks, folder = distributed.current_group(), flags.resume
    if folder and (folder / MODEL_FILE).exists() and not (folder / "resume.pt").exists():
        raise InputError(
            f"{folder} holds a finished model and no state to go on from. To repeat it, pass its config to "
            "--config."
        )
    folder = folder or ranks.on_rank_zero(lambda: _new_run(flags, settings))
    try:
        yield folder
    except (InputError, OSError):
        if folder and not flags.resume and ranks.rank == 0 and not (folder / "resume.pt").exists():
            shutil.rmtree(folder, ignore_errors=True)  # A run that was refused leaves nothing behind.
        raise
    except (KeyboardInterrupt, SystemExit):
        by_torchrun = ranks.size > 1 and distributed.RENDEZVOUS not in os.environ
        how = f", start {ranks.size} ranks again with: -m" if by_torchrun else ":"
        if folder:
            console.note(f"To go on{how} torchlin train --resume {shlex.quote(str(folder))}")
        raise


def _new_run(flags: TrainFlags, settings: Mapping[str, object]) -> Path | None:
    """Its config comes first, so that it can be resumed after any kill."""
    make_log_dir(runs := runs_folder(flags.log_dir, flags.run_name), flags.out)
    if folder := new_run_folder(runs):
        record_config(settings, folder)
    return folder


def record_config(settings: Mapping[str, object], folder: Path) -> None:
    with BestEffort("config.yaml", folder):
        save_config(settings, folder / "config.yaml")
