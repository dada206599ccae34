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
from torchlin.solvers.smo.machine import Cells
from torchlin.solvers.smo.solvers import cache_for_each, cell_problem, solve_cell

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 10_000
# An eighth of the cells are tried, within these limits.
_FEWEST_TRIED, _MOST_TRIED = 2, 48
# Nyström trains on a quarter of the rows, within these limits.
_FEWEST_ROWS, _MOST_ROWS = 32_768, 131_072
_FEWEST_COMPONENTS, _MOST_COMPONENTS = 128, 1024
# Where the exact machine can be had, trying more landmarks than this would cost about as much.
_MOST_BESIDE_EXACT = 512
# Up to this many rows the exact machine costs little more than the trial, so Nyström is tried only if the
# cells overfit: if their loss falls by `_OVERFITTED` when `C` is multiplied by `_STRONGER`.
_CHEAP_ROWS, _OVERFITTED, _STRONGER = 24_000, 0.05, 0.2
# Below this loss, two thirds of the variance are explained, and there is little noise to overfit.
_CLEAN = 0.5
# The loss has settled when an epoch takes less than this share off it.
_SETTLED_EPOCH = 0.01
# The same for twice the landmarks. It is worth up to about 0.003 in accuracy.
_SETTLED_SIZE = 0.025
_LOOSE_TOL, _MOST_EPOCHS, _NEGLIGIBLE = 0.05, 20, 1e-6


class NystroemChoice(NamedTuple):
    n_components: int
    tol: float = APPROXIMATE_TOL


def _loss(scores: Tensor, rows: Batch) -> float:
    """The labels' variance that the scores leave unexplained, over that which they explain: `1 / r^2 - 1`.

    It ranks models much as their accuracy does, but is far less noisy, and it still sees a rare class.
    """
    assert rows.targets is not None and rows.weights is not None
    weights, scores = rows.weights.cpu().double(), scores.cpu().double().clamp(-1, 1)
    truth = signs(scores, rows.targets.cpu())
    scores, truth = (part - weights @ part / weights.sum() for part in (scores, truth))
    pairs = (scores, truth), (scores, scores), (truth, truth)
    covariance, *variances = (float((weights @ (a * b)).sum()) for a, b in pairs)
    explained = covariance**2 / math.prod(variances) if covariance > 0 else 0
    return max(1 / max(explained, _NEGLIGIBLE) - 1, _NEGLIGIBLE)


def _cells_to_try(cells: Cells, n_classes: int) -> list[int]:
    """A systematic sample, by the weight outside each cell's main class: a pure one tells nothing."""
    assert cells.rows.targets is not None
    owners = np.repeat(np.arange(len(cells)), np.diff(cells.starts))
    keys = owners * n_classes + cells.rows.targets.cpu().numpy()[cells.members]
    totals = np.bincount(keys, cells.weights, len(cells) * n_classes).reshape(len(cells), n_classes)
    ends = (totals.sum(1) - totals.max(1) + _NEGLIGIBLE * totals.sum(1)).cumsum()
    count = min(max(len(cells) // 8, _FEWEST_TRIED), _MOST_TRIED)
    return np.unique(np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])).tolist()


def _local_loss(problem: Problem, is_held: np.ndarray, factor: float) -> tuple[Batch, float]:
    """The held-out rows of some cells, and their loss with `C` times `factor`.

    `is_held` goes by `Cells.rows`.
    """
    assert problem.machine is not None
    cells, rbf = problem.machine.cells, problem.machine.rbf

    def tried(cell: int) -> tuple[Batch, Tensor]:
        span = cells.span(cell)
        held = is_held[cells.members[span]]
        scored = held & cells.is_own[span]
        members, weights = cells.members[span][scored], torch.from_numpy(cells.weights[span][scored])
        rows = replace(cells.rows[members], weights=weights.to(cells.rows.numbers))
        if held.all():
            return rows, torch.zeros((len(rows), problem.outputs), dtype=torch.float64)
        whole = cell_problem(problem, cell, _LOOSE_TOL, ~held)
        dual = Dual(replace(whole, costs=whole.costs * factor), cache_for_each(problem), 1, None)
        solve_cell(dual, _MOST_EPOCHS)
        coefficients, intercepts = map(torch.from_numpy, dual.weights)
        return rows, rbf.product(coefficients, whole.rows, cells.centred(cell, members)).T.cpu() + intercepts

    chosen = _cells_to_try(cells, len(problem.class_totals))
    parts, scores = zip(*in_threads(tried, chosen, torch.get_num_threads()), strict=True)
    rows = Batch.joined(parts)
    return rows, _loss(torch.cat(scores), rows)


class _Tried(NamedTuple):
    size: int
    #: On all the held-out rows, and on those that the cells have scored.
    loss: float
    shared_loss: float
    #: The gap at which the first had settled.
    tol: float


def _nystroem(settings: FitSettings, sample: Encoded, gamma: float, size: int) -> _Tried:
    features = approximate_features(settings, sample, "nystroem", gamma, size)
    problem = build_problem(settings, sample, features)
    solver, loss = solver_for(problem, settings.for_solver(APPROXIMATE_TOL)), math.inf
    for _ in range(_MOST_EPOCHS):
        before, gap = loss, solver.gap
        solver.run_epoch()
        loss, shared_loss = (_loss(problem.scores(rows, solver.w), rows) for rows in features.held_out)
        if solver.stop_reason or loss > before * (1 - _SETTLED_EPOCH):
            break
    gap = solver.gap if solver.stop_reason else gap
    return _Tried(size, loss, shared_loss, min(max(gap or 0, APPROXIMATE_TOL), _LOOSE_TOL))


def _sample(encoded: Encoded, distinct: Distinct, n_held: int, shared: Batch) -> Encoded:
    size = min(max(len(distinct.places) // 4, _FEWEST_ROWS), _MOST_ROWS)
    train = distinct.take(slice(n_held, n_held + size))
    assert train.targets is not None and train.weights is not None
    totals = np.bincount(train.targets.cpu(), train.weights.cpu(), len(encoded.weights.classes))
    weights = encoded.weights._replace(totals=totals / encoded.weights.row_factors)
    held_out = [distinct.take(slice(min(n_held, _MOST_HELD_OUT))), shared]
    return encoded._replace(
        train=train, held_out=held_out, weights=weights, n_rows=len(train), in_memory=True
    )


def try_nystroem(
    settings: FitSettings, encoded: Encoded, distinct: Distinct, local: Features, can_be_exact: bool
) -> NystroemChoice | None:
    """The Nyström model to fit, or None if the kernel itself is likely to do better."""
    assert local.machine is not None
    settings = replace(settings, loss="squared_hinge", tol=None, max_epochs=None, batch_size=None)
    count, gamma = len(distinct.places), local.machine.rbf.gamma
    n_held, is_held = int(count * _HELD_OUT_SHARE), np.zeros(len(distinct.rows), bool)
    is_held[distinct.places[:n_held]] = True
    problem, is_cheap = build_problem(settings, encoded, local), count <= _CHEAP_ROWS
    shared, rival = _local_loss(problem, is_held, 1.0)
    regularised = _local_loss(problem, is_held, _STRONGER)[1] if is_cheap and rival > _CLEAN else rival
    if is_cheap and regularised > rival * (1 - _OVERFITTED):
        return None

    sample = _sample(encoded, distinct, n_held, shared)
    largest = _MOST_BESIDE_EXACT if can_be_exact else most_components(count)
    best = _nystroem(settings, sample, gamma, 2 * _FEWEST_COMPONENTS if is_cheap else _FEWEST_COMPONENTS)
    # The share of its loss that the largest model would have, if every doubling gained as much as the last.
    extrapolated, ratio = 1.0 if is_cheap else 0.0, 0.0
    while best.size < min(largest, _MOST_COMPONENTS) and best.shared_loss * extrapolated < rival:
        tried = _nystroem(settings, sample, gamma, 2 * best.size)
        ratio = tried.loss / best.loss
        best = tried if ratio < 1 else best
        if ratio > 1 - _SETTLED_SIZE:
            # As many landmarks as pay grow with the root of the rows (Rudi, Camoriano and Rosasco, 2015).
            size = min(round(best.size * math.sqrt(count / sample.n_rows)), most_components(count))
            return NystroemChoice(size, best.tol) if best.shared_loss < rival else None
        extrapolated = ratio ** math.log2(largest / best.size)
    if can_be_exact:  # It beats the cells, and so an unsettled Nyström model, unless they overfit.
        return NystroemChoice(best.size) if is_cheap and best.shared_loss < regularised else None
    # Gains dwindle. So only half are counted on, and the landmarks stop where halving gains would settle.
    size = min(round(best.size * (1 - ratio) / _SETTLED_SIZE), largest)
    return NystroemChoice(size, best.tol) if best.shared_loss * math.sqrt(extrapolated) < rival else None
