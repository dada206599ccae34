"""A run's folder: TensorBoard events and a checkpoint."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.metrics import figures
from torchlin.metrics.scored import ScoredRows
from torchlin.runtime.run_folder import BestEffort, LogPosition, continued_run
from torchlin.training.driver import SolverModule
from torchlin.training.events import log_figure, log_settings, log_updates, open_logger, shown_settings

# Every step gets a point at first, and later ones this far apart. So a run of ten steps draws
# a curve, and one of a million is not slowed.
_SPACING = 1.1
_DRAWN_ROWS = 1_000_000
# TensorBoard opens the first two groups of tags, and HParams shows the first five tags. Capitals sort first.
_OVERVIEW = {
    f"{split}/{name}": f"{title}/{split}"
    for name, title in (("loss", "Loss"), ("roc_auc", "ROC AUC"))
    for split in ("train", "validation")
}


class Run(NamedTuple):
    """The TensorBoard run that a fit writes to: a new one in its own folder, or an earlier fit's."""

    folder: Path
    #: Where this fit starts in it, with the key that the new model is to have.
    position: LogPosition
    #: The new model's `updates_`.
    updates: Sequence[Mapping[str, float]]


@contextmanager
def run_for(
    folder: Path, position: LogPosition | None, updates: Sequence[Mapping[str, float]], rank: int
) -> Iterator[Run]:
    """For a fit with this folder, of a model whose log has got to `position`. Only rank 0's counts."""
    start = LogPosition.new()
    with continued_run(folder.parent, None if rank else position) as earlier:
        yield (
            Run(earlier, position._replace(key=start.key), updates)
            if earlier and position
            else Run(folder, start, updates)
        )


@dataclass
class Curves:
    """How far the log has got, which a resumed run takes up."""

    step: int = 0
    logged_step: int = 0
    rows: int = 0
    passes: list[float] = field(default_factory=list)
    losses: dict[str, list[float]] = field(default_factory=dict)


class RunLog(Callback):
    """Every rank measures, and rank 0 writes.

    Args:
        positive: the class of the ROC curve; None for the default.
        curves: those of the run that is resumed.
    """

    _logger: TensorBoardLogger
    # Sums over the steps since the last point; see `Report`.
    _updates: int
    _clipped: Tensor
    _norms: Tensor
    _timed_rows: int
    _began: float

    def __init__(
        self,
        module: SolverModule,
        folder: Path,
        run: Run,
        hyperparameters: Mapping[str, object],
        classes: Sequence[object],
        positive: object,
        curves: Curves | None,
    ) -> None:
        self._module, self._folder, self._hyperparameters = module, folder, hyperparameters
        self._classes, self._positive, self.curves = classes, positive, curves or Curves()
        self._run, self._rank = run, module.solver.problem.world.rank
        self._logging = BestEffort("the TensorBoard log", run.folder)
        if self._rank == 0:
            with self._logging:  # Any later points are those of an attempt that was interrupted.
                self._logger = open_logger(run.folder, self._step)
        self._samples = {name: module.sample_of(rows) for name, rows in self._splits().items()}

    def close(self) -> None:
        """Let go of the rows and the event file."""
        self._samples = {}
        if hasattr(self, "_logger"):
            with self._logging:
                self._logger.experiment.close()

    def _splits(self) -> dict[str, Batch]:
        splits = {"train": self._module.solver.problem.data, "validation": self._module.validation}
        return {name: rows for name, rows in splits.items() if rows is not None}

    @property
    def _writes(self) -> bool:
        """Nothing can be read past a record that was cut short, so the first failure ends the log."""
        return self._rank == 0 and not self._logging.failed

    @property
    def _step(self) -> int:
        return self._run.position.step + self.curves.step

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_point(self._module.solver.w, {})

    def on_train_batch_end(self, *_: object, **__: object) -> None:
        module, curves = self._module, self.curves
        steps = [*module.report.earlier, (module.solver.w, module.report)]
        self._timed_rows += sum(report.rows for _, report in steps)
        speed = self._timed_rows / (time.perf_counter() - self._began)
        for w, report in steps:
            curves.step, curves.rows = curves.step + 1, curves.rows + report.rows
            self._updates += report.updates
            self._clipped, self._norms = self._clipped + report.clipped, self._norms + report.norms
            if curves.step >= _SPACING * curves.logged_step and w.isfinite().all():
                w = w.contiguous()
                self._log_point(w, self._of_steps(w) | {"solver/rows_per_second": speed})

    def _of_steps(self, w: Tensor) -> dict[str, float]:
        problem, rows, norms = self._module.solver.problem, self._samples["train"], self._norms
        if problem.machine:
            return {}
        if not self._updates:  # Coordinate steps take no gradient.
            norms = problem.backend.gradient(rows, w, problem.loss)[0].norm() / rows.total_weight
        sums = {"solver/gradient_norm": norms, "solver/clipped_share": self._clipped}
        return {name: float(total) / max(self._updates, 1) for name, total in sums.items()}

    def _metrics(self, scored: Mapping[str, ScoredRows]) -> dict[str, float]:
        by_split = {split: rows.logged_metrics(self._module.loss) for split, rows in scored.items()}
        return {f"{split}/{name}": value for split in by_split for name, value in by_split[split].items()}

    def _log_point(self, w: Tensor, scalars: dict[str, float]) -> None:
        solver, curves = self._module.solver, self.curves
        if solver.gap is not None and np.isfinite(solver.gap):
            scalars["solver/estimated_gap"] = solver.gap
        scalars |= self._metrics({name: self._module.scored(rows, w) for name, rows in self._samples.items()})
        if self._writes:
            with self._logging:
                self._write_point(w, solver.problem.intercept, scalars)
        curves.logged_step = curves.step
        curves.passes.append(curves.rows / len(solver.problem.data))
        for name in self._samples:
            curves.losses.setdefault(name, []).append(scalars[f"{name}/loss"])
        self._clipped = self._norms = torch.zeros(())
        self._updates, self._timed_rows, self._began = 0, 0, time.perf_counter()

    def _write_point(self, w: Tensor, intercept: int, scalars: Mapping[str, float]) -> None:
        overview = {_OVERVIEW[tag]: value for tag, value in scalars.items() if tag in _OVERVIEW}
        self._logger.log_metrics({**scalars, **overview}, self._step)
        for name, weights in (("numeric", w[:intercept]), ("categorical", w[intercept + 2 + UNKNOWN :])):
            if weights.numel():
                some = weights[:: max(1, weights.numel() // 100_000)]
                self._logger.experiment.add_histogram(f"weights/{name}", some, self._step, 64)
        self._logger.experiment.flush()

    def finish(self, C_path: Mapping[str, Sequence[float]] | None = None) -> LogPosition:
        """Log the kept weights, one step after the last, and write the checkpoint. Returns the run's end."""
        self.curves.step += 1
        self._log_point(self._module.solver.w, {})
        scored = {name: self._module.scored(rows) for name, rows in self._splits().items()}
        start, updates = self._run.position, self._run.updates
        last = int(updates[-1]["update"]) if updates else 0
        # Starting a log discards all points from its step on, which must not reach those of the updates.
        end = LogPosition(start.key, max(self._step, last) + 1, last)
        if self._writes:
            with self._logging:
                log_updates(self._logger, [record for record in updates if record["update"] > start.update])
                self._write_results(scored)
                if C_path:
                    curve = figures.validation_curve(C_path["C"], C_path["loss"], self._hyperparameters["C"])
                    log_figure(self._logger, "validation_curve", curve, self._step)
                self._logger.experiment.flush()
                (self._run.folder / end.marker).touch()
        self._write_checkpoint()
        return end

    def _write_results(self, scored: Mapping[str, ScoredRows]) -> None:
        final = self._metrics(scored) | {"objective": self._module.final_objective}
        final = {f"final/{name.replace('/', '_')}": value for name, value in final.items()}
        self._logger.log_metrics(final, self._step)
        log_settings(self._logger, shown_settings(self._hyperparameters))
        name, last = list(scored.items())[-1]
        drawn = last.thinned(_DRAWN_ROWS)
        rows = drawn.targets, drawn.scores, self._classes, drawn.weights
        pictures = {
            "learning_curve": figures.learning_curve(self.curves.passes, self.curves.losses),
            f"roc_curve/{name}": figures.roc_curve(*rows, self._positive),
            f"confusion_matrix/{name}": figures.confusion_matrix(*rows),
        }
        for tag, figure in pictures.items():
            log_figure(self._logger, tag, figure, self._step)

    def _write_checkpoint(self) -> None:
        if self._rank == 0:
            with BestEffort("last.ckpt", self._folder):
                self._module.trainer.save_checkpoint(self._folder / "last.ckpt", weights_only=False)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        w = self._module.solver.w
        if isinstance(exception, KeyboardInterrupt | SystemExit) and w.isfinite().all():
            self._write_checkpoint()
