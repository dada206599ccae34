"""A progress bar on standard error."""

import math
from typing import Any

from lightning.pytorch import Callback
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


class ProgressBar(Callback):
    """Fills as the estimated gap nears `tol`, or, where there is no estimate, as the epochs go by."""

    def __init__(self) -> None:
        parts = (TextColumn("Training"), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self._bar = Progress(
            *parts, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False
        )
        self._task = self._bar.add_task("starting", total=1)

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.stop()

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if module.history:
            solver = module.solver
            done = len(module.history) / solver.max_epochs
            if solver.gap is not None and 0 < solver.tol < solver.gap < 1:
                done = max(done, math.log(solver.gap) / math.log(solver.tol))
            self._show(module, done)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._show(module, 1)

    def _show(self, module: Any, done: float) -> None:
        record = module.history[-1]
        gap = "" if record["gap"] is None else f", gap {record['gap']:.1e}"
        text = f"epoch {record['epoch']}, objective {record['objective']:.6g}{gap}"
        self._bar.update(self._task, completed=done, description=text)
