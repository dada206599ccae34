"""Runs and the candidates of a search, in TensorBoard's hyperparameter view."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torchlin.metrics.drawing import pixels_of


def log_settings(writer: SummaryWriter, settings: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
    """One row of that view, in the writer's own folder. `add_hparams` would make another."""
    plain = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in settings.items()
    }
    plain = {
        name: value if type(value) in (bool, int, float, str) else str(value) for name, value in plain.items()
    }
    assert writer.file_writer is not None
    for summary in hparams(plain, dict(metrics)):
        writer.file_writer.add_summary(summary)
    for name, value in metrics.items():
        writer.add_scalar(name, value)


def log_search(
    folder: Path, candidates: Sequence[tuple[Mapping[str, Any], Mapping[str, float]]], figure: Figure
) -> None:
    """Each candidate is its settings and its metrics, and gets a folder of its own."""
    for number, (settings, metrics) in enumerate(candidates):
        with SummaryWriter(folder / f"candidate_{number}") as writer:
            log_settings(writer, settings, metrics)
    with SummaryWriter(folder) as writer:
        writer.add_image("search", pixels_of(figure), dataformats="HWC")
