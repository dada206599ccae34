"""TensorBoard logs, written by Lightning's logger."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from matplotlib.figure import Figure
from torch.utils.tensorboard.summary import hparams

from torchlin.metrics.drawing import pixels_of
from torchlin.training.trainer import as_rank

# HParams shows five settings: those that differ between runs, and then others in alphabetical order. So all
# but these get a prefix that sorts after them.
_MAIN = {"C", "alpha", "bins", "class_weight", "decay", "feature_map", "gamma", "l1_ratio", "loss"}
_MAIN |= {"n_components", "scale", "solver"}
# A column must hold numbers or text. These may be either, or are worth showing even if they are None.
_AS_TEXT = ("bins", "class_weight", "crosses", "gamma", "n_components", "random_state", "scale")
# These often differ between runs, and change no result.
_NOT_SHOWN = ("cache_dir", "log_dir", "memory_limit", "verbose")


class _FolderLogger(TensorBoardLogger):
    @property
    def log_dir(self) -> str:
        """The parent class would expand a `$NAME` in it, and so write outside the run's folder."""
        return self.save_dir


class _QuietWriters:
    """A `threading.excepthook`. TensorBoard's writer raises an error in its thread and to its caller."""

    def __init__(self, others: Callable[[threading.ExceptHookArgs], object]) -> None:
        self._others = others

    def __call__(self, failure: threading.ExceptHookArgs) -> None:
        writer = type(failure.thread).__module__.startswith("tensorboard.summary.writer.")
        if not (writer and isinstance(failure.exc_value, OSError)):
            self._others(failure)


def open_logger(folder: Path, purge_step: int | None = None) -> TensorBoardLogger:
    """A logger on a new event file in this very folder. Close its `experiment` at the end.

    Args:
        purge_step: the step from which the folder's earlier points no longer count.
    """

    if not isinstance(threading.excepthook, _QuietWriters):
        threading.excepthook = _QuietWriters(threading.excepthook)

    def opened() -> TensorBoardLogger:
        logger = _FolderLogger(folder.absolute(), "", "", default_hp_metric=False, purge_step=purge_step)
        logger.experiment.flush()
        return logger

    def last_file() -> Path | None:
        return max(folder.glob("events.out.tfevents.*"), default=None)

    before, logger = last_file(), opened()
    # TensorBoard reads files in the order of their names, in which one second's tenth precedes its ninth.
    if before and last_file() == before:
        logger.experiment.close()
        time.sleep(1)
        return opened()
    return logger


def log_figure(logger: TensorBoardLogger, tag: str, figure: Figure, step: int = 0) -> None:
    logger.experiment.add_image(tag, pixels_of(figure), step, dataformats="HWC")


def shown_settings(parameters: Mapping[str, object]) -> dict[str, object]:
    """An estimator's parameters, named so that HParams shows the main ones first."""
    return {
        name if name in _MAIN else f"training/{name}": str(value) if name in _AS_TEXT else value
        for name, value in parameters.items()
        if name not in _NOT_SHOWN and (value is not None or name in _AS_TEXT)
        # A run keeps its first settings, and a first fit has nothing to decay.
        if not (name == "decay" and value == 1)
    }


def log_settings(logger: TensorBoardLogger, settings: Mapping[str, object]) -> None:
    """A row of HParams, whose metrics are the last values of the run's scalars.

    `log_hyperparams` would also fix the columns, and TensorBoard would take one run's for all.
    """
    _, start, end = hparams({name: _plain(value) for name, value in settings.items()}, {})
    for summary in (start, end):
        logger.experiment.file_writer.add_summary(summary)


def _plain(value: object) -> float | str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return sys.float_info.max if value == math.inf else float(value)  # TensorBoard cannot send infinity.


def log_updates(logger: Logger, updates: Iterable[Mapping[str, float]]) -> None:
    """Some of a model's `updates_`, each at its own number."""
    for record in updates:
        metrics = {f"Before update/{name}": x for name, x in record.items() if name not in ("update", "rows")}
        logger.log_metrics(metrics, int(record["update"]))


class UpdateLog(Callback):
    """Gives the caller's own loggers the last of a model's `updates_`."""

    def __init__(self, record: Mapping[str, float]) -> None:
        self._record = record

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            log_updates(logger, [self._record])


@as_rank(0)
def log_search(
    folder: Path, candidates: Sequence[tuple[Mapping[str, object], Mapping[str, float]]], figure: Figure
) -> None:
    """Each candidate of a search is its settings and its metrics, and gets a folder of its own."""
    for number, (settings, metrics) in enumerate(candidates):
        logger = open_logger(folder / f"candidate_{number}")
        with logger.experiment:
            log_settings(logger, settings)
            logger.log_metrics(metrics, 0)
    logger = open_logger(folder)
    with logger.experiment:
        log_figure(logger, "search", figure)
