"""TensorBoard logs, written by Lightning's logger."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.figure import Figure

from torchlin.metrics.drawing import pixels_of
from torchlin.training.trainer import as_rank


def open_logger(folder: Path, purge_step: int | None = None) -> TensorBoardLogger:
    """A logger on a new event file in this very folder. Close its `experiment` at the end.

    Args:
        purge_step: the step from which the folder's earlier points no longer count.
    """

    def opened() -> TensorBoardLogger:
        logger = TensorBoardLogger(folder.absolute(), "", "", default_hp_metric=False, purge_step=purge_step)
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


@as_rank(0)
def log_search(
    folder: Path, candidates: Sequence[tuple[Mapping[str, object], Mapping[str, float]]], figure: Figure
) -> None:
    """Each candidate of a search is its settings and its metrics, and gets a folder of its own."""
    for number, (settings, metrics) in enumerate(candidates):
        logger = open_logger(folder / f"candidate_{number}")
        with logger.experiment:
            logger.log_hyperparams(dict(settings), dict(metrics))
    logger = open_logger(folder)
    with logger.experiment:
        log_figure(logger, "search", figure)
