"""Fitting and scoring candidates on folds."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy.linalg import LinAlgWarning
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning

from torchlin.errors import CellError
from torchlin.estimators.base import Classifier
from torchlin.estimators.path import PATH_PARAMETERS, Fit, can_follow_path, fit_path
from torchlin.estimators.wrapped import parts_of
from torchlin.fitting.settings import checked_settings
from torchlin.metrics.scored import ScoredRows
from torchlin.runtime.cuda import HOST, full_precision
from torchlin.runtime.jit import FEW_CELLS
from torchlin.runtime.threads import one_core_each
from torchlin.selection.fitting import fit_on
from torchlin.selection.folds import Fold, Rows, Subset
from torchlin.selection.scoring import Scorers

#: A candidate: the hyperparameters that it sets.
type Parameters = Mapping[str, object]

# The search sums these up at its end, in place of a warning for each fold.
_WARNED_OF_ONCE = (ConvergenceWarning, LinAlgWarning, UndefinedMetricWarning)
# Up to so many cells a pass is too short to share among threads, and a few copies of the rows cost little.
# About a third of such a fit holds the GIL, so more threads would only wait.
# Up to `FEW_CELLS`, nearly all of it does.
_MOST_CELLS, _MOST_THREADS = 2_000_000, 3


@dataclass
class Trial:
    """One candidate on one fold.

    Attributes:
        scores: by "test" or "train", and then by the scorer's name.
        solver: the method that ran, for one of our models.
        predictions: `decision_function` of the test rows, if it was asked for.
    """

    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    converged: bool = True
    solver: str | None = None
    error: Exception | None = None
    predictions: np.ndarray | None = None


def with_parameters(estimator: BaseEstimator, candidate: Parameters) -> BaseEstimator:
    return clone(estimator).set_params(**clone(dict(candidate), safe=False))


@dataclass(frozen=True)
class TrialRunner:
    """Runs candidates on folds of the rows.

    Attributes:
        advance: called after each trial.
        splits: which of "test" and "train" to score.
        keeps_predictions: whether to keep the test rows' scores.
    """

    estimator: BaseEstimator
    rows: Rows
    scorers: Scorers
    advance: Callable[[], None]
    splits: Sequence[str] = ("test",)
    keeps_predictions: bool = False

    def run(
        self, candidates: Sequence[Parameters], folds: Sequence[Fold], raising: bool = False
    ) -> list[list[Trial]]:
        """For each candidate, its trial on each fold. No fold learns anything from another."""
        trials = [[Trial() for _ in folds] for _ in candidates]
        with warnings.catch_warnings(), full_precision():
            for kind in _WARNED_OF_ONCE:
                warnings.simplefilter("ignore", kind)
            for model, members in self._paths(candidates, trials):
                by_fold = list(zip(folds, zip(*(trials[i] for i in members), strict=True), strict=True))
                run = partial(self._run, model, [candidates[i] for i in members])
                one_core_each(run, by_fold, self._threads(model))
        if raising and (errors := [trial.error for tried in trials for trial in tried if trial.error]):
            raise errors[0]
        return trials

    def _paths(
        self, candidates: Sequence[Parameters], trials: list[list[Trial]]
    ) -> list[tuple[BaseEstimator, list[int]]]:
        """A model for each set of candidates that lie on one regularisation path, with their indices."""
        paths: dict[object, tuple[BaseEstimator, list[int]]] = {}
        for index, candidate in enumerate(candidates):
            model = with_parameters(self.estimator, candidate)
            if isinstance(model, Classifier):
                try:
                    checked_settings(model.set_params(log_dir=None, verbose=0).get_params(deep=False))
                except ValueError as error:
                    self._fail(trials[index], error)
                    continue
            shared = frozenset(
                (name, name in PATH_PARAMETERS or _key(value)) for name, value in candidate.items()
            )
            paths.setdefault(shared if can_follow_path(model) else index, (model, []))[1].append(index)
        return list(paths.values())

    def _threads(self, model: BaseEstimator) -> int:
        """How many folds to fit at once."""
        # A caller's own scorer need not be safe in threads, and seeds must be drawn in order.
        if any(map(callable, self.scorers.given.values())) or not can_follow_path(model):
            return 1
        if not isinstance(model.random_state, Integral):
            return 1
        settings, rows = checked_settings(model.get_params(deep=False)), self.rows.dataset
        cells = rows.table.cells * (len(rows.classes) - 1)
        if settings.kernel or not FEW_CELLS < cells <= _MOST_CELLS or settings.memory_limit is not None:
            return 1
        on_host = (
            settings.device in ("auto", "cpu") and settings.backend != "triton" and rows.table.device == HOST
        )
        return min(torch.get_num_threads(), _MOST_THREADS) if on_host and not rows.table.on_disk else 1

    def _run(
        self, model: BaseEstimator, candidates: list[Parameters], job: tuple[Fold, Sequence[Trial]]
    ) -> None:
        fold, trials = job
        subsets = {split: Subset(self.rows, getattr(fold, split)) for split in ("test", "train")}
        try:
            if can_follow_path(model):
                self._along_path(model, candidates, subsets, trials)
            else:
                self._alone(clone(model), fold, subsets, trials[0])
        except CellError:  # A fault of the data, which no other candidate should hide.
            raise
        except Exception as error:
            self._fail([trial for trial in trials if not trial.scores and not trial.error], error)

    def _fail(self, trials: list[Trial], error: Exception) -> None:
        for trial in trials:
            trial.error = error.with_traceback(None)  # Its frames would keep the encoded rows.
            self.advance()

    def _along_path(
        self,
        model: Classifier,
        candidates: list[Parameters],
        subsets: Mapping[str, Subset],
        trials: Sequence[Trial],
    ) -> None:
        def report(index: int, fit: Fit | Exception) -> None:
            trial = trials[index]
            try:
                if isinstance(fit, Exception):
                    raise fit
                trial.fit_time, trial.converged, trial.solver = fit.seconds, fit.converged, fit.solver
                with self._scoring(trial):
                    self._score(trial, model, cache(fit.estimator), fit.scores, subsets)
            except Exception as error:
                self._fail([trial], error)

        points: list[dict[str, Any]] = [
            {name: given[name] for name in PATH_PARAMETERS if name in given} for given in candidates
        ]
        scored = [subsets[split].dataset for split in self.splits]
        fit_path(model, points, subsets["train"].dataset, scored, report)

    def _alone(self, model: BaseEstimator, fold: Fold, subsets: Mapping[str, Subset], trial: Trial) -> None:
        started = time.perf_counter()
        last = parts_of(fit_on(model, self.rows, fold.train)).last
        trial.fit_time = time.perf_counter() - started
        if isinstance(last, Classifier):
            trial.converged, trial.solver = last.converged_ or last.stopped_early_, last.solver_
        scored = {split: subsets[split] for split in self.splits}
        with self._scoring(trial):
            if isinstance(model, Classifier):
                scores = [model.decision_function(rows.dataset.table) for rows in scored.values()]
                self._score(trial, model, lambda: model, scores, subsets)
            else:
                score = partial(self.scorers.of_estimator, model)
                trial.scores = {split: score(rows.X, rows.y, rows.weights) for split, rows in scored.items()}

    @contextmanager
    def _scoring(self, trial: Trial) -> Iterator[None]:
        started = time.perf_counter()
        yield
        trial.score_time = time.perf_counter() - started
        self.advance()

    def _score(
        self,
        trial: Trial,
        model: Classifier,
        fitted: Callable[[], Classifier],
        scores: list[np.ndarray],
        subsets: Mapping[str, Subset],
    ) -> None:
        """From the result of `decision_function` for each split."""
        found = {}
        for split, values in zip(self.splits, scores, strict=True):
            rows = subsets[split]
            scored = ScoredRows.of(rows.targets, values, rows.weights, hasattr(model, "predict_proba"))
            found[split] = self.scorers.of_scores(fitted, scored, rows)
        trial.scores, trial.predictions = found, scores[0] if self.keeps_predictions else None


def _key(value: object) -> object:
    """Equal for equal plain values. Anything else is equal only to itself."""
    return (type(value), value) if isinstance(value, str | int | float | np.generic | None) else id(value)
