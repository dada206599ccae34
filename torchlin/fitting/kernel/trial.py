"""Whether a smooth model on few landmarks predicts held-out rows as well as exact models on cells do."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.kernel.approximate import APPROXIMATE_TOL, approximate_features
from torchlin.fitting.kernel.cells import Distinct
from torchlin.fitting.problem import build_problem
from torchlin.fitting.settings import FitSettings, most_components
from torchlin.objective.losses import predicted_classes, signs
from torchlin.runtime.threads import in_threads
from torchlin.solvers import solver_for
from torchlin.solvers.smo.solvers import solved_cell

# One row in so many is held out, of which at most so many judge the landmarks. These train on at most so many.
_HELD_OUT, _MOST_HELD_OUT, _MOST_ROWS = 5, 10_000, 32_768
# One cell in so many is tried, within these limits.
_CELL_SHARE, _FEWEST_CELLS, _MOST_CELLS = 4, 4, 48
_FEWEST_COMPONENTS, _MOST_COMPONENTS = 128, 1024
# The held-out loss has settled when an epoch, or twice the landmarks, take less than this share off it.
_SETTLED = 0.005
_LOOSE_TOL, _MOST_EPOCHS = 0.05, 20


class Smooth(NamedTuple):
    """The Nyström model to fit."""

    n_components: int
    tol: float


def _errors(scores: Tensor, rows: Batch) -> np.ndarray:
    """(2, rows): whether each row is misclassified, and its Brier score, times its weight.

    The squared hinge's scores estimate `2 * probability - 1`. Mistakes are what count, but the Brier score is
    far less noisy, and it still sees a class that is too rare to be predicted.
    """
    assert rows.targets is not None and rows.weights is not None
    scores, targets = scores.cpu(), rows.targets.cpu()
    brier = (scores.clamp(-1, 1) - signs(scores, targets)).square().sum(1) / (4 * min(scores.shape[1], 2))
    return (
        torch.stack([predicted_classes(scores.squeeze(1)) != targets, brier]) * rows.weights.cpu()
    ).numpy()


def _local_errors(
    settings: FitSettings, encoded: Encoded, local: Features, is_held: np.ndarray
) -> tuple[Batch, float]:
    """The held-out rows of some cells, and the sum of their errors. `is_held` goes by `Cells.rows`."""
    assert local.machine is not None
    problem, cells, rbf = build_problem(settings, encoded, local), local.machine.cells, local.machine.rbf
    count = min(max(len(cells) // _CELL_SHARE, _FEWEST_CELLS), _MOST_CELLS, len(cells))

    def tried(cell: int) -> tuple[Batch, float]:
        span = cells.span(cell)
        held = is_held[cells.members[span]]
        scored = held & cells.is_own[span]
        weights = torch.from_numpy(cells.weights[span][scored]).to(cells.rows.numbers)
        rows = replace(cells.rows[cells.members[span][scored]], weights=weights)
        if held.all():
            return rows[:0], 0.0
        dual = solved_cell(problem, cell, _LOOSE_TOL, _MOST_EPOCHS, None, ~held)
        coefficients, intercepts = map(torch.from_numpy, dual.weights)
        sums = rbf.product(coefficients, dual.problem.rows, cells.centred(cell, cells.members[span][scored]))
        return rows, float(_errors(sums.T.cpu() + intercepts, rows).sum())

    # Neighbours in the tree are neighbours in space, so these are spread evenly.
    spread = ((np.arange(count) + 0.5) * len(cells) / count).astype(int).tolist()
    rows, errors = zip(*in_threads(tried, spread, torch.get_num_threads()), strict=True)
    return Batch.joined(rows), sum(errors)


def _nystroem_errors(
    settings: FitSettings, sample: Encoded, gamma: float, count: int
) -> tuple[float, float, float]:
    """The loss on the first held-out batch, the errors on the second, and the gap at which the loss settled."""
    features = approximate_features(settings, sample, "nystroem", gamma, count)
    problem = build_problem(settings, sample, features)
    solver, loss, gap = solver_for(problem, settings.for_solver(APPROXIMATE_TOL)), math.inf, None
    for _ in range(_MOST_EPOCHS):
        before, gap = loss, solver.gap
        solver.run_epoch()
        errors = [_errors(problem.scores(rows, solver.w), rows) for rows in features.held_out]
        loss = float(errors[0][1].sum())
        if solver.stop_reason or loss > before * (1 - _SETTLED):
            break
    gap = solver.gap if solver.stop_reason else gap
    return loss, float(errors[1].sum()), min(max(gap or 0, APPROXIMATE_TOL), _LOOSE_TOL)


def smooth_model(
    settings: FitSettings, encoded: Encoded, distinct: Distinct, local: Features, most: float
) -> Smooth | None:
    """The Nyström model to fit, or None if the kernel itself is likely to do better.

    The landmarks are doubled until they gain no more. If that needs over `most` of them, the answer is None.
    """
    assert local.machine is not None
    settings = replace(settings, loss="squared_hinge", tol=None, max_epochs=None, batch_size=None)
    count, gamma = len(distinct.places), local.machine.rbf.gamma
    cut, is_held = count // _HELD_OUT, np.zeros(len(distinct.rows), bool)
    is_held[distinct.places[:cut]] = True
    shared, rival = _local_errors(settings, encoded, local, is_held)

    train = distinct.take(slice(cut, cut + _MOST_ROWS))
    assert train.targets is not None and train.weights is not None
    totals = np.bincount(train.targets.cpu(), train.weights.cpu(), len(encoded.weights.classes))
    weights = encoded.weights._replace(totals=totals / encoded.weights.row_factors)
    held_out = [distinct.take(slice(min(cut, _MOST_HELD_OUT))), shared]
    sample = encoded._replace(
        train=train, held_out=held_out, weights=weights, n_rows=len(train), in_memory=True
    )

    size, final = _FEWEST_COMPONENTS, most_components(count)
    loss, errors, tol = _nystroem_errors(settings, sample, gamma, size)
    while size < min(most, _MOST_COMPONENTS):
        tried = _nystroem_errors(settings, sample, gamma, 2 * size)
        ratio = tried[0] / loss if loss else 1
        if ratio < 1:
            size, (loss, errors, tol) = 2 * size, tried
        if ratio > 1 - _SETTLED:
            # As many landmarks as pay grow with the root of the rows (Rudi, Camoriano and Rosasco, 2015).
            wanted = min(round(size * math.sqrt(count / len(train))), final)
            return Smooth(wanted, tol) if errors <= rival else None
        # The gain of further doublings is taken to be the last one's, and to give up, twice that.
        hoped = ratio ** math.log2(min(most, final) / size)
        if errors * hoped**2 > rival:
            return None
    return Smooth(final, tol) if most == math.inf and errors * hoped <= rival else None
