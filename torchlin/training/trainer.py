"""A `Trainer` that leaves the caller's process as it found it.

Left alone, Lightning prints, warns, reads cluster variables, turns Ctrl-C into exit status 1 and
SIGTERM into status 0. A library call must do none of that.
"""

import logging
import pickle
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from torchlin.runtime.files import replacing

_NEEDLESS_WARNINGS = (
    ".*LeafSpec",
    ".*configure_optimizers` returned `None`",
    "You defined a `validation_step`",
    "[GT]PU available but not used",
)
_fitting: ContextVar[bool] = ContextVar("fitting", default=False)

# A filter that asks the current thread, because changing a logger's level would also silence
# the user's own trainers in other threads.
for _name in list(logging.root.manager.loggerDict):
    if _name.startswith("lightning"):
        logging.getLogger(_name).addFilter(lambda record: not _fitting.get())


@contextmanager
def as_rank(rank: int) -> Iterator[None]:
    """Lightning's loggers write on rank 0, and would take a job's other tasks for further ranks of it."""
    before, rank_zero_only.rank = rank_zero_only.rank, rank
    try:
        yield
    finally:
        if before != rank:
            rank_zero_only.rank = before


class _OneProcess(LightningEnvironment):
    def teardown(self) -> None:
        """The parent class deletes WORLD_SIZE from the environment."""


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, object], path: str | Path, storage_options: object = None
    ) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:  # Given a path, torch drops the errno.
            torch.save(checkpoint, file)


@cache
def _pickled_trainer() -> bytes:
    """Each fit unpickles its own copy, so fits share no state and none is kept alive.

    Constructing a `Trainer` searches every installed package for callbacks. That takes 12 ms, which would be
    most of a small fit.
    """
    trainer = Trainer(
        # The solver has already placed its tensors. The CUDA accelerator would only change the
        # caller's current GPU, and empty its memory cache.
        accelerator="cpu",
        devices=1,
        plugins=[_OneProcess(), _AtomicCheckpoints()],
        barebones=True,
        limit_val_batches=0,
    )
    trainer.callbacks = []  # type: ignore[attr-defined]  # Other packages' have no place here.
    return pickle.dumps(trainer)


def fit_quietly(
    module: LightningModule, steps: Iterable[int], epochs: int, callbacks: list[Callback]
) -> None:
    main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}

    def restore_signals(*_: object) -> None:
        """Put back the caller's handlers, which Lightning replaces."""
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)

    token = _fitting.set(True)
    # Not `catch_warnings`, which is unsafe in threads. Adding the same filter again changes nothing.
    warnings.filterwarnings("ignore", "|".join(_NEEDLESS_WARNINGS), module=r"lightning\.")
    try:
        trainer = pickle.loads(_pickled_trainer())
        trainer.callbacks = [LambdaCallback(on_train_start=restore_signals), *callbacks]
        trainer.fit_loop.max_epochs = epochs
        trainer.fit(module, steps)
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            restore_signals()
            raise error.__context__ from None
        raise
    finally:
        _fitting.reset(token)
