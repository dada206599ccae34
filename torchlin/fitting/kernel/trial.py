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
from torchlin.objective.losses import signs
from torchlin.runtime.threads import in_threads
from torchlin.solvers import Problem, solver_for
from torchlin.solvers.smo.dual import Dual
from torchlin.solvers.smo.solvers import cache_for_each, cell_problem, solve_cell

# One row in so many is held out, of which at most so many judge the landmarks. These train on a quarter of
# the rows, within these limits.
_HELD_OUT, _MOST_HELD_OUT, _SOME_ROWS, _MOST_ROWS = 5, 10_000, 32_768, 131_072
# One cell in so many is tried, within these limits.
_CELL_SHARE, _FEWEST_CELLS, _MOST_CELLS = 5, 2, 48
# Up to so many rows the kernel itself is so cheap that landmarks are tried only if it overfits: if the cells
# lose this share less with `C` times this.
_CHEAP_ROWS, _OVERFITTED, _STRONGER = 24_000, 0.05, 0.2
_FEWEST_COMPONENTS, _MOST_COMPONENTS = 128, 1024
# The held-out loss has settled when an epoch, or twice the landmarks, take less than these shares off it. The
# second is worth up to about 0.003 in accuracy.
_SETTLED_EPOCH, _SETTLED_SIZE, _NEGLIGIBLE = 0.01, 0.025, 1e-6
_LOOSE_TOL, _MOST_EPOCHS = 0.05, 20


class Smooth(NamedTuple):
    """The Nyström model to fit."""

    n_components: int
    tol: float


def _loss(scores: Tensor, rows: Batch) -> float:
    """The labels' variance that the scores leave unexplained, over that which they explain: `1 / r^2 - 1`.

    It ranks models much as their accuracy does, but is far less noisy, and it still sees a rare class.
    """
    assert rows.targets is not None and rows.weights is not None
    weights, scores = rows.weights.cpu().double(), scores.cpu().double().clamp(-1, 1)
    scores, truth = (
        part - weights @ part / weights.sum() for part in (scores, signs(scores, rows.targets.cpu()))
    )
    pairs = (scores, truth), (scores, scores), (truth, truth)
    covariance, *variances = (float((weights @ (a * b)).sum()) for a, b in pairs)
    explained = covariance**2 / math.prod(variances) if covariance > 0 else 0
    return max(1 / max(explained, _NEGLIGIBLE) - 1, _NEGLIGIBLE)


def _local_losses(
    problem: Problem, is_held: np.ndarray, factors: tuple[float, ...]
) -> tuple[Batch, list[float]]:
    """The held-out rows of some cells, and their loss with `C` times each factor.

    `is_held` goes by `Cells.rows`.
    """
    assert problem.machine is not None
    cells, rbf = problem.machine.cells, problem.machine.rbf
    count = min(max(len(cells) // _CELL_SHARE, _FEWEST_CELLS), _MOST_CELLS, len(cells))

    def tried(cell: int) -> tuple[Batch, Tensor]:
        span = cells.span(cell)
        held = is_held[cells.members[span]]
        scored = held & cells.is_own[span]
        members, weights = cells.members[span][scored], torch.from_numpy(cells.weights[span][scored])
        rows = replace(cells.rows[members], weights=weights.to(cells.rows.numbers))
        scores = torch.zeros((len(factors), len(rows), problem.outputs), dtype=torch.float64)
        if held.all():
            return rows, scores
        whole, centred = cell_problem(problem, cell, _LOOSE_TOL, ~held), cells.centred(cell, members)
        dual = Dual(whole, cache_for_each(problem), 1, None)
        for index, factor in enumerate(factors):
            dual.change_to(replace(whole, costs=whole.costs * factor))
            solve_cell(dual, _MOST_EPOCHS)
            coefficients, intercepts = map(torch.from_numpy, dual.weights)
            scores[index] = rbf.product(coefficients, whole.rows, centred).T.cpu() + intercepts
        return rows, scores

    # Neighbours in the tree are neighbours in space, so these are spread evenly.
    spread = ((np.arange(count) + 0.5) * len(cells) / count).astype(int).tolist()
    parts, scores = zip(*in_threads(tried, spread, torch.get_num_threads()), strict=True)
    rows = Batch.joined(parts)
    return rows, [_loss(of_factor, rows) for of_factor in torch.cat(scores, 1)]


class _Tried(NamedTuple):
    #: On all the held-out rows, and on those that the cells have scored.
    loss: float
    shared_loss: float
    #: The gap at which the first had settled.
    gap: float


def _nystroem(settings: FitSettings, sample: Encoded, gamma: float, count: int) -> _Tried:
    features = approximate_features(settings, sample, "nystroem", gamma, count)
    problem = build_problem(settings, sample, features)
    solver, loss = solver_for(problem, settings.for_solver(APPROXIMATE_TOL)), math.inf
    for _ in range(_MOST_EPOCHS):
        before, gap = loss, solver.gap
        solver.run_epoch()
        loss, shared_loss = (_loss(problem.scores(rows, solver.w), rows) for rows in features.held_out)
        if solver.stop_reason or loss > before * (1 - _SETTLED_EPOCH):
            break
    return _Tried(loss, shared_loss, (solver.gap if solver.stop_reason else gap) or 0)


def smooth_model(
    settings: FitSettings, encoded: Encoded, distinct: Distinct, local: Features, most: float
) -> Smooth | None:
    """The Nyström model to fit, or None if the kernel itself is likely to do better.

    The landmarks are doubled until they gain no more, or number `most`, which is infinite for a table that
    is too large to solve exactly.
    """
    assert local.machine is not None
    settings = replace(settings, loss="squared_hinge", tol=None, max_epochs=None, batch_size=None)
    count, gamma = len(distinct.places), local.machine.rbf.gamma
    cut, is_held = count // _HELD_OUT, np.zeros(len(distinct.rows), bool)
    is_held[distinct.places[:cut]] = True
    is_cheap = count <= _CHEAP_ROWS
    shared, rivals = _local_losses(
        build_problem(settings, encoded, local), is_held, (_STRONGER, 1.0)[1 - is_cheap :]
    )
    if is_cheap and rivals[0] > rivals[-1] * (1 - _OVERFITTED):
        return None

    train = distinct.take(slice(cut, cut + min(max(count // 4, _SOME_ROWS), _MOST_ROWS)))
    assert train.targets is not None and train.weights is not None
    totals = np.bincount(train.targets.cpu(), train.weights.cpu(), len(encoded.weights.classes))
    weights = encoded.weights._replace(totals=totals / encoded.weights.row_factors)
    held_out = [distinct.take(slice(min(cut, _MOST_HELD_OUT))), shared]
    sample = encoded._replace(
        train=train, held_out=held_out, weights=weights, n_rows=len(train), in_memory=True
    )

    size, final = _FEWEST_COMPONENTS * (1 + is_cheap), most_components(count)
    best = _nystroem(settings, sample, gamma, size)
    # The share of its loss that the best may yet come down to.
    hoped = 1.0 if is_cheap else 0.0
    while size < min(most, _MOST_COMPONENTS) and best.shared_loss * hoped <= rivals[-1]:
        tried = _nystroem(settings, sample, gamma, 2 * size)
        ratio = tried.loss / best.loss
        if ratio < 1:
            size, best = 2 * size, tried
        if ratio > 1 - _SETTLED_SIZE:
            # As many landmarks as pay grow with the root of the rows (Rudi, Camoriano and Rosasco, 2015).
            final, hoped = min(round(size * math.sqrt(count / len(train))), final), 1.0
            break
        # At best each further doubling gains as much as this one. Half of that is counted on.
        hoped = ratio ** math.log2(min(most, final) / size)
    else:
        if most < math.inf:  # The exact machine can be had, and beats the cells unless they overfit.
            return Smooth(size, APPROXIMATE_TOL) if is_cheap and best.shared_loss <= min(rivals) else None
    tol = min(max(best.gap, APPROXIMATE_TOL), _LOOSE_TOL)
    return Smooth(final, tol) if best.shared_loss * math.sqrt(hoped) <= rivals[-1] else None
