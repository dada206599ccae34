"""A `Trainer` that leaves the caller's process as it found it.

Left alone, Lightning prints, warns, reads cluster variables, turns Ctrl-C into exit status 1 and
SIGTERM into status 0. A library call must do none of that.
"""

import logging
import pickle
import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from torchlin.training.driver import SolverModule
from torchlin.training.strategy import SolverStrategy, plugins

_NEEDLESS_WARNINGS = (
    ".*LeafSpec",
    ".*configure_optimizers` returned `None`",
    "Using ModelCheckpoint with manual optimization and every_n_train_steps",
    "[GT]PU available but not used",
)
_EVERYTHING = re.compile("")
# All that the Trainer itself says as it runs. What the caller's callbacks say is left.
_ABOUT_STOPPING = re.compile(r"`Trainer\.fit` stopped|Trainer was signaled|\s*Detected KeyboardInterrupt")
_silenced: ContextVar[re.Pattern[str] | None] = ContextVar("silenced", default=None)


def _is_shown(record: logging.LogRecord) -> bool:
    return not ((pattern := _silenced.get()) and pattern.match(str(record.msg)))


# A filter that asks the current thread, because changing a logger's level would also silence
# the user's own trainers in other threads.
for _name in list(logging.root.manager.loggerDict):
    if _name.startswith("lightning"):
        logging.getLogger(_name).addFilter(_is_shown)


@contextmanager
def _silencing(messages: re.Pattern[str]) -> Iterator[None]:
    # Not `catch_warnings`, which is unsafe in threads. Adding the same filter again changes nothing.
    warnings.filterwarnings("ignore", "|".join(_NEEDLESS_WARNINGS), module=r"lightning\.")
    token = _silenced.set(messages)
    try:
        yield
    finally:
        _silenced.reset(token)


@contextmanager
def as_rank(rank: int) -> Iterator[None]:
    """Lightning's loggers write on rank 0, and would take a job's other tasks for further ranks of it."""
    shared = vars(rank_zero_only)
    before, shared["rank"] = shared["rank"], rank
    try:
        yield
    finally:
        if before != rank:
            shared["rank"] = before


@cache
def _pickled_trainer() -> bytes:
    """Each fit unpickles its own copy, so fits share no state and none is kept alive.

    Constructing a `Trainer` searches every installed package for callbacks. That takes 12 ms, which would be
    most of a small fit.
    """
    with _silencing(_EVERYTHING):
        trainer = Trainer(
            accelerator="cpu",
            strategy=SolverStrategy(),
            plugins=[*plugins()],
            barebones=True,
            limit_val_batches=0,
        )
    trainer.callbacks = []  # type: ignore[attr-defined]  # Other packages' have no place here.
    return pickle.dumps(trainer)


def bare_trainer() -> Trainer:
    """One that takes no logger, and so has no use for `self.log`."""
    return pickle.loads(_pickled_trainer())


def observed_trainer(callbacks: list[Callback], logger: list[Logger] | bool, folder: Path | None) -> Trainer:
    """One with the caller's callbacks and loggers, and no default ones. `folder` is the run's."""
    with _silencing(_EVERYTHING):
        return Trainer(
            accelerator="cpu",
            strategy=SolverStrategy(),
            plugins=[*plugins()],
            callbacks=[*callbacks],
            logger=logger,
            default_root_dir=folder,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            log_every_n_steps=1,
        )


def fit_quietly(trainer: Trainer, module: SolverModule, callbacks: list[Callback]) -> None:
    """Run the module's solver to its end. These callbacks come before any that the trainer has."""
    main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}

    def restore_signals(*_: object) -> None:
        """Put back the caller's handlers, which Lightning replaces."""
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)

    loop, unwatched = trainer.fit_loop, trainer.barebones and not callbacks
    trainer.callbacks[:0] = [LambdaCallback(on_train_start=restore_signals), *callbacks]  # type: ignore[attr-defined]
    loop.max_epochs = 1 if unwatched else module.solver.max_epochs
    loop.epoch_progress.current.processed = len(module.history)  # type: ignore[attr-defined]
    try:
        with _silencing(_EVERYTHING if trainer.barebones else _ABOUT_STOPPING):
            trainer.fit(module, module.loader(whole_epochs=unwatched))
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            restore_signals()
            raise error.__context__ from None
        raise
