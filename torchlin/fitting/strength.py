"""`C="auto"`: the regularisation path on folds of the encoded rows, until their held-out loss turns."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import SHARDS, Batch
from torchlin.data.dataset import Dataset
from torchlin.errors import InputError
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.problem import penalty_of
from torchlin.fitting.rough_fit import RoughFit
from torchlin.fitting.settings import FitSettings
from torchlin.solvers import Problem
from torchlin.solvers.path import Path

_FOLDS = 5
# Folds are added until so many rows are held out, and so many outside the commonest class.
_ENOUGH_ROWS, _ENOUGH_RARER = 3000, 250
# The best C is the variance that the weights have, and hardly depends on the number of rows. So a long table
# is cut to so many rows, unless that leaves too few for each weight, or outside the commonest class.
_SAMPLE_ROWS, _ROWS_PER_WEIGHT, _SAMPLE_RARER = 60_000, 10, 5000
# The first C, times the squared length of a row; the factor between steps; and the most of those.
_START, _STEP, _MOST_STEPS = 0.3, 4.0, 14
_PATH_TOL = 1e-3
# The held-out loss is level if it changes by less than this share of a constant's, or of the gain over that.
# On text it creeps down over six decades of C, whose fits are the dearest and classify no better.
_FLAT, _FLAT_GAIN = 3e-4, 4e-3
_MEASURED_ROWS = 1024


class _Point(NamedTuple):
    C: float
    #: The mean on the held-out rows.
    loss: float
    #: The penalty's part of the objectives. It rises with C while it holds the weights down, and then falls.
    penalty: float
    #: Of the first fold.
    w: Tensor


class _Split(NamedTuple):
    problem: Problem
    held_out: Batch
    path: Path


class _Folds:
    """Fits to the folds' training rows. Each starts from that fold's last."""

    def __init__(self, settings: FitSettings, encoded: Encoded, rows: Dataset) -> None:
        self._settings, self._weights = settings.for_rough_fit(_PATH_TOL), encoded.weights
        rough = RoughFit(self._settings, encoded)
        problem, self._options = rough.problem, rough.options
        self._splits = list(_splits(problem, rough.places[: len(rows)], rows, settings.seed))
        if not self._splits:
            raise InputError(
                "C='auto' found too few rows, groups or times to hold some out. Give C a number."
            )
        self._total = sum(_class_totals(split.problem, split.held_out).sum() for split in self._splits)
        self.first_C = _START / _squared_length(problem) / encoded.weights.unit
        self.constant = problem.best_constant()[1] / problem.total_weight

    def at(self, C: float) -> _Point:
        strengths = penalty_of(replace(self._settings, C=C), self._weights)
        loss, penalty, found = 0.0, 0.0, []
        for problem, held_out, path in self._splits:
            problem = replace(problem, penalty=problem.penalty.at(*strengths))
            found.append(w := path.solve(problem, self._options).outcome.w)
            loss += problem.number(problem.backend.losses(held_out, w, problem.loss).sum())
            penalty += problem.number(problem.penalty.terms(w).sum())
        return _Point(C, loss / self._total if math.isfinite(loss) else math.inf, penalty, found[0])

    def forget(self) -> None:
        """Solvers follow only a penalty that falls."""
        self._splits = [split._replace(path=Path()) for split in self._splits]


def with_chosen_C(
    settings: FitSettings, encoded: Encoded, rows: Dataset
) -> tuple[FitSettings, Tensor | None]:
    """The settings with a number for "auto"; and then weights near that optimum, for a `RoughFit`."""
    if not settings.chooses_C:
        return settings, None
    folds = _Folds(settings, encoded, rows)
    points = [folds.at(folds.first_C)]
    while len(points) < _MOST_STEPS and not (
        len(points) > 1 and _ends(points[-2], points[-1], folds.constant)
    ):
        points.append(folds.at(points[-1].C * _STEP))
    while (
        len(points) < _MOST_STEPS and _best(points) == 0 and not _ends(points[1], points[0], folds.constant)
    ):
        folds.forget()
        points.insert(0, folds.at(points[0].C / _STEP))
    path = {"C": [point.C for point in points], "loss": [point.loss for point in points]}
    return replace(settings, C=_interpolated(points), chooses_C=False, C_path=path), points[_best(points)].w


def _best(points: list[_Point]) -> int:
    return int(np.argmin([point.loss for point in points]))


def _ends(before: _Point, after: _Point, constant: float) -> bool:
    """Whether the loss has turned, or levelled off. It is level too before the weights start to grow."""
    flat = max(_FLAT * constant, _FLAT_GAIN * (constant - before.loss))
    fading = after.penalty < before.penalty or (after.C < before.C and not after.penalty)
    return after.loss > before.loss + _FLAT * constant or (after.loss > before.loss - flat and fading)


def _interpolated(points: list[_Point]) -> float:
    """The least of a parabola in log C through the best three; rounded, so that a fit can be resumed."""
    best, shift = _best(points), 0.0
    if 0 < best < len(points) - 1:
        left, middle, right = (point.loss for point in points[best - 1 : best + 2])
        shift = (left - right) / (2 * (left - 2 * middle + right)) if math.isfinite(left + right) else 0.0
    return float(f"{points[best].C * _STEP**shift:.2g}")


def _squared_length(problem: Problem) -> float:
    """Of a usual row. No entry counts for more than 1, so that one unscaled column does not set the start."""
    rows = problem.data[:_MEASURED_ROWS]
    entries = [rows.numbers, *([rows.ragged.values] if rows.ragged else [])]
    squares = torch.stack([part.square().clamp(max=1).sum() for part in entries]).sum()
    return max(problem.number(squares) / len(rows) + rows.codes.shape[1], 1)


def _splits(problem: Problem, places: Tensor, rows: Dataset, seed: int) -> Iterator[_Split]:
    """As many folds as give enough held-out rows. `places` are those of `rows` in the problem's."""
    world, targets = problem.world, rows.targets.cpu().numpy()

    def counts_of(chosen: np.ndarray | slice) -> np.ndarray:
        return np.sum(world.all_gather(np.bincount(targets[chosen], minlength=len(rows.classes))), 0)

    counts = counts_of(slice(None))
    rarer = np.arange(len(counts)) != counts.argmax()
    wanted = max(_SAMPLE_ROWS, _ROWS_PER_WEIGHT * problem.features) / counts.sum()
    share = min(max(wanted, _SAMPLE_RARER / max(counts[rarer].sum(), 1)), 1)
    # Whole shards are a fair sample.
    size = -(-len(problem.data) * math.ceil(share * SHARDS) // SHARDS)
    sampled, held = places.numpy() < size, np.zeros(len(counts))
    for fold in rows.folds(_FOLDS, seed):
        train, test = (side & sampled for side in fold)
        # The loss of a class with no row to learn from says nothing about C, nor does a fit to one class.
        learned = counts_of(train) > 0
        test = test & learned[targets] & (learned.sum() > 1)
        if (further := counts_of(test)).any():
            train_rows, test_rows = (_only(problem, size, places[side]) for side in (train, test))
            totals = _class_totals(problem, train_rows)
            yield _Split(replace(problem, data=train_rows, class_totals=totals), test_rows, Path())
        if (held := held + further).sum() >= _ENOUGH_ROWS and held[rarer].sum() >= _ENOUGH_RARER:
            return


def _only(problem: Problem, size: int, places: Tensor) -> Batch:
    """These of the first `size` rows, in their order. If they cannot be copied, the others weigh nothing."""
    rows, chosen = problem.data[:size], torch.zeros(size, dtype=torch.bool)
    chosen[places] = True
    if problem.may_drop_rows:
        return rows[chosen]
    weights = chosen.to(rows.numbers)
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)


def _class_totals(problem: Problem, rows: Batch) -> np.ndarray:
    """Over all ranks."""
    assert rows.targets is not None
    weights = None if rows.weights is None else rows.weights.cpu().numpy()
    local = np.bincount(rows.targets.cpu().numpy(), weights, len(problem.class_totals))
    return np.sum(problem.world.all_gather(local), 0, dtype=np.float64)
