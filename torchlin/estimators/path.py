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
from torchlin.fitting.encoding import encode, fit_encoder
from torchlin.fitting.features import Features, linear_features
from torchlin.fitting.kernel.features import KernelFeatures
from torchlin.fitting.placement import choose_placements, placed
from torchlin.fitting.problem import build_problem, penalty_of
from torchlin.fitting.settings import checked_settings
from torchlin.fitting.solving import Solution
from torchlin.model.devices import Placement, first_that_fits
from torchlin.runtime.cuda import full_precision
from torchlin.solvers import Problem
from torchlin.solvers.path import Path

#: Those in which the fits of a path may differ.
PATH_PARAMETERS = ("C", "alpha", "gamma")


class Fit(NamedTuple):
    #: The result of `decision_function` for each set of rows that was asked for.
    scores: list[np.ndarray]
    #: Makes the fitted estimator.
    estimator: Callable[[], Classifier]
    solver: str
    converged: bool
    seconds: float


def can_follow_path(estimator: object) -> bool:
    """Whether the result is the optimum, and so does not depend on where the solver starts."""
    return (
        isinstance(estimator, Classifier)
        and type(estimator).fit is Classifier.fit
        and estimator.solver == "auto"
        and estimator.max_epochs is None
        and not (estimator.early_stopping or getattr(estimator, "probability", False))
    )


@torch.no_grad()
@full_precision()
def fit_path(
    estimator: Classifier,
    points: Sequence[Mapping[str, float | str | None]],
    train: Dataset,
    scored: Sequence[Dataset],
    report: Callable[[int, Fit | Exception], None],
) -> None:
    """Fit with each of these values of `PATH_PARAMETERS`, and `report` each with its index.

    A fit that fails is reported as its error. What would fail them all is raised.
    """
    by_point = [checked_settings(vars(estimator) | dict(point)) for point in points]
    settings = by_point[0]

    def follow_at(placement: Placement) -> None:
        started = time.perf_counter()
        rows, *others = (placed(part, placement) for part in (train, *scored))
        weights = weigh_classes(settings, rows)
        encoded = encode(settings, placement, fit_encoder(settings, rows)[0], weights, rows, others)
        del rows, others
        path, kernel = Path(), settings.kernel and KernelFeatures(settings, encoded)
        penalties = [penalty_of(point, weights) for point in by_point]

        def fitted(index: int, features: Features, problem: Problem, solution: Solution) -> Classifier:
            model = assemble(by_point[index], encoded, features, problem, solution, summarise=False)
            return copy(estimator).set_params(**points[index])._adopt(model)

        def follow(members: list[int], backwards: bool) -> None:
            """Points that have the same features."""
            nonlocal path, started
            members = sorted(members, key=lambda index: -sum(penalties[index]))
            typical = by_point[members[len(members) // 2]]
            features = kernel.for_settings(typical) if kernel else linear_features(typical, encoded)
            base, options = (
                build_problem(typical, encoded, features),
                typical.for_solver(features.default_tol),
            )
            shared = (time.perf_counter() - started) / len(members)
            for index in members[::-1] if backwards and features.machine else members:
                started = time.perf_counter()
                problem = replace(base, penalty=base.penalty.at(*penalties[index]))
                outcome, epochs = path.solve(problem, options)
                seconds = shared + time.perf_counter() - started
                if not math.isfinite(outcome.objective):
                    report(index, TrainingError("Training ended with weights that are not finite."))
                    path = Path()
                    continue
                scores = [
                    problem.scores(batch, outcome.w).squeeze(1).cpu().numpy() for batch in features.held_out
                ]
                make = partial(fitted, index, features, problem, Solution(outcome, epochs, []))
                report(index, Fit(scores, make, outcome.method, outcome.converged, seconds))
            started = time.perf_counter()

        groups: dict[tuple[float, bool], list[int]] = {}
        for index, point in enumerate(by_point):
            key = (
                (kernel.gamma(point.kernel), point.is_unpenalised) if kernel and point.kernel else (0, False)
            )
            groups.setdefault(key, []).append(index)
        # Each gamma starts at the `C` where the last ended.
        for number, key in enumerate(sorted(groups)):
            try:
                follow(groups[key], backwards=number % 2 == 1)
            except InputError as error:
                for index in groups[key]:
                    report(index, error)

    first_that_fits(choose_placements(settings, train.table), follow_at)
