"""Running a solver under Lightning, with any progress bar, log and checkpoints."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.fingerprint import fingerprint_of
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.settings import FitSettings
from torchlin.runtime.run_folder import LogPosition, new_run_folder
from torchlin.solvers import Problem, solver_for
from torchlin.solvers.outcome import Outcome

if TYPE_CHECKING:
    from lightning.pytorch import Callback


class Solution(NamedTuple):
    outcome: Outcome
    n_epochs: int
    history: list[dict[str, float]]
    run_dir: Path | None = None
    log_position: LogPosition | None = None


def solve(
    settings: FitSettings,
    encoded: Encoded,
    features: Features,
    problem: Problem,
    previous: PreviousFit | None,
) -> Solution:
    # Lightning is slow to import, and so are TensorBoard and rich below.
    from torchlin.fitting.snapshots import Snapshots
    from torchlin.training.driver import SolverModule
    from torchlin.training.observed import ObservedModule, checked_callbacks, checked_loggers
    from torchlin.training.trainer import as_rank, bare_trainer, fit_quietly, observed_trainer

    given, logger = checked_callbacks(settings.callbacks), checked_loggers(settings.logger)
    observed = bool(given or logger)
    world, folder, log_dir, state = problem.world, settings.resume, settings.log_dir, None
    validation, classes = next(iter(features.held_out), None), encoded.weights.classes
    position, updates = (previous.log_position, previous.updates) if previous else (None, [])
    if folder is None and log_dir is not None:
        folder = world.on_rank_zero(lambda: new_run_folder(log_dir))
    if folder is not None:
        from torchlin.training.resuming import Checkpoints, saved_state
        from torchlin.training.run_log import Curves, RunLog, run_for

        fingerprint = fingerprint_of(settings, problem, validation, (classes, encoded.encoder.state()))
        state = saved_state(folder, fingerprint, world)
    options = settings.for_solver(features.default_tol)
    solver = solver_for(problem, options)
    patience = options.patience if settings.early_stopping else None
    snapshots = Snapshots(settings, encoded, features) if observed or folder is not None else None
    module = (ObservedModule if observed else SolverModule)(
        solver, settings.loss, validation, patience, snapshots
    )
    if isinstance(module, ObservedModule):
        module.observe(given, settings.parameters())
    if state:
        module.go_on_from(state["module"])

    with as_rank(world.rank), ExitStack() as stack:
        # Lightning's objects refer to each other, and would keep the rows until the next garbage collection.
        stack.callback(module.release)
        callbacks: list[Callback] = []
        if settings.verbose and world.rank == 0:
            from torchlin.training.progress import ProgressBar

            callbacks.append(progress := ProgressBar(module))
            stack.enter_context(progress.bar)
        if logger and updates:
            from torchlin.training.events import UpdateLog

            callbacks.append(UpdateLog(updates[-1]))
        if folder is not None:
            curves = Curves(**state["log"]) if state else None
            run = stack.enter_context(run_for(folder, position, updates, world.rank))
            log = RunLog(
                module, folder, run, settings.parameters(), classes.tolist(), settings.positive, curves
            )
            checkpoints = Checkpoints(module, folder, fingerprint, log, fresh=not state)
            callbacks += [stack.enter_context(closing(log)), stack.enter_context(checkpoints)]
        fit_quietly(
            observed_trainer(given, logger, folder) if observed else bare_trainer(), module, callbacks
        )
        outcome = module.settle()
        if folder is not None:
            position = log.finish(None if previous else settings.C_path)
    return Solution(outcome, len(module.history), module.history, folder, position)
