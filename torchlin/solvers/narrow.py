"""Newton's method for two classes and a smooth loss, where the whole Hessian is cheap."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.formulas.losses import LOGISTIC
from torchlin.formulas.updates import clip_factor
from torchlin.kernels.cpu.columnwise import settle_weights
from torchlin.solvers.base import Problem, Progress, Report, Settings, Shortcut
from torchlin.solvers.bounds import left_to_gain, penalty_of
from torchlin.solvers.outliers import OutlierGuard
from torchlin.solvers.sizes import Sizes

_MOST_FEATURES, _MOST_WORK = 600, 3e8
_MOST_STEPS = 40
# The last step is not checked, so it may promise only this share of the tolerance.
_LAST_STEP = 0.4
# A row's part of the Hessian is renewed once its curvature has changed by this factor.
_DRIFT = 2.0
# A row with less curvature than this, or than this share of a weaker penalty, does not count.
_NEGLIGIBLE = 1e-3
_SAMPLE_ROWS = 2000
# From this many rows mini-batches are as fast. Above the second number, the first steps take a share of them.
_MOST_ROWS, _FEW_ROWS, _SHARE, _ROUGH_STEPS = 200_000, 8192, 8, 3
# Steps in an epoch, once the objective has nothing more to show and only the proof is lacking.
_CLOSING_STEPS = 8
# Multiply-adds for the coordinate descent of one step: a few milliseconds' worth.
_SWEEP_WORK = 20_000_000


def _is_narrow(problem: Problem) -> bool:
    rows = problem.data
    return (
        not (problem.loss.kinked or problem.components or rows.numbers.is_cuda)
        and problem.features <= _MOST_FEATURES
        and rows.cells**2 / len(rows) <= _MOST_WORK
    )


class _Newton:
    """A point, with the loss's value, gradient and Hessian there. None of them depends on the penalty.

    It works in NumPy, whose calls cost a third of torch's. Vectors lack the row of unknown levels.
    """

    def __init__(self, problem: Problem, w: Tensor) -> None:
        self._problem, rows = problem, problem.data
        self._head = np.delete(np.arange(problem.features), problem.unknown)
        self._penalised = (self._head != problem.intercept).astype(np.float64)
        self._slopes = rows.numbers.new_empty((len(rows), 1))
        self._evaluate(w.double().numpy()[self._head, 0])
        self._curvatures = self._curvatures_now()
        self.hessian = self._gram(rows, self._curvatures)
        self._floor = _NEGLIGIBLE

    def stacked(self, values: np.ndarray) -> Tensor:
        w = self._problem.zeros()
        w.numpy()[self._head, 0] = values
        return w

    def _evaluate(self, w: np.ndarray) -> None:
        problem = self._problem
        gradient, sums = problem.backend.gradient(
            problem.data, self.stacked(w), problem.loss, out=self._slopes
        )
        self.w, self._loss, self.gradient = (
            w,
            float(sums.loss),
            gradient.numpy()[self._head, 0].astype(np.float64),
        )
        self._floor = np.inf  # What `_renew` last neglected at this point.

    def _curvatures_now(self) -> np.ndarray:
        curvatures, weights = (
            self._problem.loss.curvature(self._slopes[:, 0].abs(), 1.0),
            self._problem.data.weights,
        )
        return np.asarray(curvatures if weights is None else curvatures.mul_(weights))

    def _gram(self, rows: Batch, weights: np.ndarray) -> np.ndarray:
        arguments = (torch.from_numpy(weights), torch.from_numpy(self._head), self._problem.features)
        return self._problem.backend.gram(rows, *arguments).numpy()

    def _renew(self, l2: float) -> None:
        """Bring the Hessian near enough to that of the last point, from the rows that have drifted."""
        floor = _NEGLIGIBLE * min(max(float(l2), 1e-20), 1.0)
        if self._floor < 10 * floor:
            return
        now, rows, self._floor = self._curvatures_now(), self._problem.data, floor
        ratios = (now + floor) / (self._curvatures + floor)
        drifted = np.flatnonzero((ratios > _DRIFT) | (ratios < 1 / _DRIFT))
        if 2 * len(drifted) > len(now) or len(now) < _SAMPLE_ROWS:
            self._curvatures, self.hessian = now, self._gram(rows, now)
        elif len(drifted):
            changes = now[drifted].astype(np.float64) - self._curvatures[drifted]
            self.hessian += self._gram(rows[torch.from_numpy(drifted)], changes)
            self._curvatures[drifted] = now[drifted]

    def objective(self, l2: float, l1: float = 0.0) -> float:
        return self._loss + penalty_of(self.w, self._problem.intercept, l2, l1)

    def direction(self, l2: float, l1: float = 0.0) -> tuple[np.ndarray, float]:
        """The Newton step and the fall that it promises, which is NaN if there is no step."""
        self._renew(l2 + l1)
        gradient = self.gradient + l2 * self._penalised * self.w
        # Gradients are only as exact as their type, so flatter directions than this would be noise.
        ridge = l2 * self._penalised + self.hessian.diagonal() * torch.finfo(self._slopes.dtype).eps + 1e-30
        hessian = self.hessian + np.diag(ridge)
        if l1:
            step = self._sparse_step(hessian, gradient, l1)
            saved = l1 * self._penalised @ (np.abs(self.w) - np.abs(self.w + step))
            return step, float(saved - step @ (gradient + hessian @ step / 2))
        factor, failed = torch.linalg.cholesky_ex(torch.from_numpy(hessian))
        step = torch.cholesky_solve(torch.from_numpy(-gradient[:, None]), factor).numpy()[:, 0]
        return step, np.nan if failed else -float(gradient @ step) / 2

    def _sparse_step(self, hessian: np.ndarray, gradient: np.ndarray, l1: float) -> np.ndarray:
        """By coordinate descent, with the intercept solved for beforehand."""
        at, w = self._problem.intercept, self.w.copy()
        means = hessian[at] / hessian[at, at]
        centred = hessian - np.outer(means, hessian[at]) + np.diag(1e-10 * hessian.diagonal())
        w[at] = 0
        settle_weights(centred, gradient - means * gradient[at], w, float(l1), _SWEEP_WORK // hessian.size)
        step = (w - self.w) * self._penalised
        step[at] = -gradient[at] / hessian[at, at] - means @ step
        return step

    def move(self, step: np.ndarray, l2: float, l1: float = 0.0, noise: float = 0.0) -> bool:
        """Take as much of the step as lowers the objective, give or take this share of it, if any does."""
        start, before = self.w, self.objective(l2, l1)
        for halvings in range(20):
            self._evaluate(start + step / 2**halvings)
            if self.objective(l2, l1) < before * (1 + noise):
                return True
        return False


class Narrow(Shortcut):
    @staticmethod
    def suits(problem: Problem) -> bool:
        penalised = problem.backend.has_coordinates if problem.l1 else problem.l2 > 0
        return penalised and len(problem.data) <= _MOST_ROWS and _is_narrow(problem)

    def __init__(
        self, problem: Problem, settings: Settings, w: Tensor, generator: np.random.Generator
    ) -> None:
        self._problem, self._clip_norm, self._steps, self._stuck = problem, settings.clip_norm, 0, False
        sampled = len(problem.data) > _FEW_ROWS
        first = _Newton(
            replace(problem, data=problem.data[: len(problem.data) // _SHARE]) if sampled else problem, w
        )
        # At a constant the diagonal is in proportion to the columns' mean squares.
        squares = first.hessian.diagonal()
        self._units = np.maximum(squares / (squares[problem.intercept] + 1e-30), 1) ** -0.5
        for _ in range(_ROUGH_STEPS * sampled):
            # Under a weak penalty so few rows would fit their noise.
            step, promised = first.direction(l2 := max((problem.l2 + problem.l1) / _SHARE, 1.0))
            if promised > 0:
                first.move(step, l2)
        self._newton = _Newton(problem, first.stacked(first.w)) if sampled else first

    def advance(self, tol: float) -> Progress:
        problem, newton, norms = self._problem, self._newton, []
        l2, l1 = problem.l2, problem.l1
        for _ in range(_CLOSING_STEPS):
            step, promised = newton.direction(l2, l1)
            norms.append(np.linalg.norm(newton.gradient * self._units) / problem.total_weight)
            step *= float(clip_factor(torch.tensor(norms[-1]), self._clip_norm))
            self._stuck = not (promised > 0 and newton.move(step, l2, l1, noise=1e-6))
            objective = newton.objective(l2, l1)
            lower = objective - left_to_gain(newton.w, newton.gradient, problem.intercept, l2, l1)
            if self._stuck or objective <= (1 + tol) * lower or promised > 10 * tol * objective:
                break
        self._steps += len(norms)
        totals = torch.tensor([sum(norm > self._clip_norm for norm in norms), sum(norms)])
        return Progress(
            newton.stacked(newton.w),
            objective,
            lower,
            Report(len(norms) * len(problem.data), len(norms), *totals),
        )

    def pays(self, tol: float) -> bool:
        return not self._stuck and self._steps < _MOST_STEPS // 2


class NarrowPath:
    """Logistic regression at one strength after another.

    A new strength starts with a step that costs no pass, and where the penalty has ceased to matter it
    needs nothing more.
    """

    @staticmethod
    def suits(problem: Problem) -> bool:
        sample = problem.data[:_SAMPLE_ROWS]
        narrow = problem.loss is LOGISTIC and not problem.l1 and _is_narrow(problem)
        return narrow and not OutlierGuard(problem, sample, Sizes.of(problem, sample))

    def __init__(self, problem: Problem, tol: float) -> None:
        self._newton, self._tol = _Newton(problem, problem.best_constant()[0]), tol

    def solve(self, l2: float) -> tuple[Tensor, float, int] | None:
        """The weights, about their objective, and the passes taken; or None if a sturdier solver must."""
        newton = self._newton
        for passes in range(_MOST_STEPS):
            (step, promised), before = newton.direction(l2), newton.objective(l2)
            if 0 <= promised <= _LAST_STEP * self._tol * before:
                return newton.stacked(newton.w + step), before - promised, passes
            if not (promised > 0 and newton.move(step, l2)):
                break
        return None
