"""The regularisation path: fits that differ only in `C`, `alpha` or `gamma`. The rows are encoded once."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from torchlin.data.dataset import Dataset
from torchlin.errors import InputError, TrainingError
from torchlin.estimators.base import Classifier
from torchlin.fitting.assembly import assemble
from torchlin.fitting.class_weights import weigh_classes
from torchlin.fitting.constraints import check_constraints
from torchlin.fitting.encoder import fit_encoder
from torchlin.fitting.encoding import Encoded, encode
from torchlin.fitting.features import Features, linear_features
from torchlin.fitting.kernel.features import KernelFeatures
from torchlin.fitting.placement import choose_placements, placed
from torchlin.fitting.problem import build_problem, penalty_of
from torchlin.fitting.settings import FitSettings, checked_settings
from torchlin.fitting.solving import Solution
from torchlin.model.devices import Placement, first_that_fits
from torchlin.runtime.cuda import full_precision
from torchlin.solvers import Problem
from torchlin.solvers.path import Path

#: Those in which the fits of a path may differ.
PATH_PARAMETERS = ("C", "alpha", "gamma")
# Fits are scored together, as the outputs of one pass, until they have so many weights and scores.
_SCORED_AT_ONCE = 1 << 18


class Fit(NamedTuple):
    #: The result of `decision_function` for each set of rows that was asked for.
    scores: list[np.ndarray]
    #: Makes the fitted estimator.
    estimator: Callable[[], Classifier]
    solver: str
    converged: bool
    seconds: float


type Report = Callable[[int, Fit | Exception], None]


class _Point(NamedTuple):
    number: int
    values: Mapping[str, float | str | None]
    settings: FitSettings


class _Solved(NamedTuple):
    point: _Point
    problem: Problem
    solution: Solution
    seconds: float


def can_follow_path(estimator: object) -> bool:
    """Whether the result is the optimum, and so does not depend on where the solver starts."""
    return (
        isinstance(estimator, Classifier)
        and type(estimator).fit is Classifier.fit
        and estimator.solver == "auto"
        and estimator.C != "auto"
        and estimator.max_epochs is None
        and estimator.crosses is None  # Which are chosen depends on the penalty.
        and not (estimator.early_stopping or getattr(estimator, "probability", False))
    )


class _Follower:
    """Fits along the path on one set of encoded rows."""

    def __init__(
        self,
        estimator: Classifier,
        points: Sequence[_Point],
        encoded: Encoded,
        report: Report,
        started: float,
    ) -> None:
        self._estimator, self._points, self._encoded, self._report = estimator, points, encoded, report
        self._path, self._started = Path(), started
        self._kernel = points[0].settings.kernel and KernelFeatures(points[0].settings, encoded)

    def follow(self) -> None:
        groups: dict[tuple[float, bool], list[_Point]] = {}
        for point in sorted(self._points, key=lambda point: -sum(self._penalty(point))):
            kernel = point.settings.kernel
            key = (
                (self._kernel.gamma(kernel), point.settings.is_unpenalised)
                if self._kernel and kernel
                else (0, False)
            )
            groups.setdefault(key, []).append(point)
        # Each gamma starts at the `C` where the last ended.
        for number, key in enumerate(sorted(groups)):
            try:
                self._follow(groups[key], backwards=number % 2 == 1)
            except InputError as error:
                for point in groups[key]:
                    self._report(point.number, error)

    def _penalty(self, point: _Point) -> tuple[float, float]:
        return penalty_of(point.settings, self._encoded.weights)

    def _follow(self, points: list[_Point], backwards: bool) -> None:
        """Points that have the same features."""
        typical, encoded, solved = points[len(points) // 2].settings, self._encoded, []
        features = self._kernel.for_settings(typical) if self._kernel else linear_features(typical, encoded)
        base, options = build_problem(typical, encoded, features), typical.for_solver(features.default_tol)
        entries = (base.features + sum(map(len, features.held_out))) * base.outputs
        points = points[::-1] if backwards and features.machine else points
        problems = [replace(base, penalty=base.penalty.at(*self._penalty(point))) for point in points]
        shared = (time.perf_counter() - self._started) / len(points)
        for point, problem, found in zip(points, problems, self._path.follow(problems, options), strict=True):
            if math.isfinite(found.outcome.objective):
                solution = Solution(found.outcome, found.epochs, [])
                solved.append(_Solved(point, problem, solution, shared + found.seconds))
            else:
                self._report(point.number, TrainingError("Training ended with weights that are not finite."))
            # Kernel values cost far more than their products, so all of these points share them.
            if not self._kernel and len(solved) * entries >= _SCORED_AT_ONCE:
                self._score(features, solved)
                solved = []
        self._score(features, solved)
        self._started = time.perf_counter()

    def _score(self, features: Features, solved: list[_Solved]) -> None:
        if not solved:
            return
        w = torch.cat([each.solution.outcome.w for each in solved], 1)
        by_rows = [
            solved[0].problem.scores(rows, w).cpu().chunk(len(solved), 1) for rows in features.held_out
        ]
        for number, each in enumerate(solved):
            scores = [parts[number].squeeze(1).contiguous().numpy() for parts in by_rows]
            make, outcome = partial(self._fitted, features, each), each.solution.outcome
            self._report(
                each.point.number, Fit(scores, make, outcome.method, outcome.converged, each.seconds)
            )

    def _fitted(self, features: Features, solved: _Solved) -> Classifier:
        point, problem, solution, _ = solved
        model = assemble(point.settings, self._encoded, features, problem, solution, summarise=False)
        model.decision_ = point.settings.decision
        return copy(self._estimator).set_params(**point.values)._adopt(model)


@torch.no_grad()
@full_precision()
def fit_path(
    estimator: Classifier,
    points: Sequence[Mapping[str, float | str | None]],
    train: Dataset,
    scored: Sequence[Dataset],
    report: Report,
) -> None:
    """Fit with each of these values of `PATH_PARAMETERS`, and `report` each with its index.

    A fit that fails is reported as its error. What would fail them all is raised.
    """
    checked = [
        _Point(number, values, checked_settings(vars(estimator) | dict(values)).for_rows(train))
        for number, values in enumerate(points)
    ]
    settings = checked[0].settings
    check_constraints(settings, settings.columns, len(train.classes))

    def follow_at(placement: Placement) -> None:
        started = time.perf_counter()
        rows, *others = (placed(part, placement) for part in (train, *scored))
        weights = weigh_classes(settings, rows)
        encoded = encode(settings, placement, fit_encoder(settings, rows)[0], weights, rows, others)
        del rows, others
        _Follower(estimator, checked, encoded, report, started).follow()

    first_that_fits(choose_placements(settings, train.table), follow_at)
