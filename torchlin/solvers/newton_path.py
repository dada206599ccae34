"""`NewtonCholesky` along a whole path in one compiled call, for tables on which Python would take longer.

The call lets go of the GIL, so the folds of a search run side by side.
"""

from collections.abc import Sequence

import numpy as np
import torch

from torchlin.kernels.cpu import NumbaBackend
from torchlin.kernels.cpu.stages import GIVEN, hessian_stage
from torchlin.objective.penalties import Penalty
from torchlin.solvers.base import Settings, tolerance_of
from torchlin.solvers.newton_cholesky import (
    FAR,
    LAST_FAR_STEP,
    LAST_STEP,
    PATIENCE,
    NewtonCholesky,
    peaks_if_predictable,
)
from torchlin.solvers.outcome import Outcome
from torchlin.solvers.parts.backtracking import MOST_TRIALS, NOISE
from torchlin.solvers.parts.centring import centre_levels
from torchlin.solvers.parts.path_loops import TILE, Curvatures, Rules, follow_path
from torchlin.solvers.parts.quadratic_model import dithers_for, negligible_curvature
from torchlin.solvers.parts.stopping import fell_below
from torchlin.solvers.problem import Problem

# Beyond these, threads and BLAS gain more in a step than its calls from Python cost.
_MOST_CELLS, _MOST_NUMBERS, _MOST_FEATURES = 2_000_000, 100, 400


def can_compile(problem: Problem) -> bool:
    """For one that suits `NewtonCholesky`."""
    return (
        isinstance(problem.backend, NumbaBackend)
        and not problem.penalty.nonsmooth
        and problem.data.cells <= _MOST_CELLS
        and problem.intercept <= _MOST_NUMBERS
        and problem.features <= _MOST_FEATURES
    )


def newton_path(
    problem: Problem, penalties: Sequence[Penalty[torch.Tensor]], settings: Settings
) -> list[tuple[Outcome, int]]:
    """Each penalty's outcome and passes, up to the first on which Newton steps fail."""
    assert isinstance(problem.backend, NumbaBackend)
    count, size, tol = len(problem.data), problem.features, tolerance_of(problem, settings)
    planes, peaks = np.empty((GIVEN + 1, count), np.float32), peaks_if_predictable(problem, settings)
    hessian = Curvatures(
        half=np.zeros(size * size),
        counted=np.zeros(count, np.float32),
        dithers=dithers_for(problem),
        stage=hessian_stage(problem.loss),
        planes=planes,
        changed=np.empty(count + 1, np.int32),
        tile=np.empty((2, problem.intercept + 1, TILE)),
    )
    rules = Rules(
        ridges=np.array([penalty.in_numpy().curvature for penalty in penalties]),
        floors=np.array(list(map(negligible_curvature, penalties))),
        peaks=np.empty(0) if peaks is None else peaks,
        tol=float(tol),
        last_step=LAST_STEP,
        far=FAR,
        last_far_step=LAST_FAR_STEP,
        noise=NOISE,
        patience=PATIENCE,
        trials=MOST_TRIALS,
    )
    vectors, factor = np.zeros((4, size)), np.zeros((size + 4, size))
    vectors[0] = problem.best_constant()[0].numpy()[:, 0]
    optima, objectives = np.empty((len(penalties), size)), np.empty(len(penalties))
    passes = np.zeros(len(penalties), np.int64)
    sweep = problem.backend.gradient_loop(problem.data, size, problem.loss, torch.from_numpy(planes[GIVEN]))
    solved = follow_path(*sweep, hessian, rules, vectors, factor, optima, objectives, passes)
    w = centre_levels(problem, torch.from_numpy(optima[:solved].T.copy()))
    changes = (rules.ridges[:solved] * (np.square(w.numpy().T) - np.square(optima[:solved]))).sum(1) / 2
    reason, weights = fell_below(tol, peaks is None), w.T.float().contiguous()[:, :, None]
    return [
        (Outcome(w, float(objective), True, reason, method=NewtonCholesky.name), int(taken))
        for w, objective, taken in zip(weights, objectives[:solved] + changes, passes[:solved], strict=True)
    ]
