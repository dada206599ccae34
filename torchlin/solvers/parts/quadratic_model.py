"""The second-order model of a smooth two-class loss, with the whole Hessian."""

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.kernels.cpu.columnwise import settle_weights
from torchlin.objective.penalties import Penalty
from torchlin.solvers.parts.backtracking import NOISE, backtrack
from torchlin.solvers.parts.path_loops import SMALLEST, dithered
from torchlin.solvers.problem import Problem
from torchlin.solvers.state import Stateful

# Among so few rows, the whole Hessian is computed again at each point.
_FEW_ROWS = 2000
# A smaller change in a row's curvature than this, or than this share of a weaker penalty, does not count.
_NEGLIGIBLE = 1e-3
# Multiply-adds for the coordinate descent of one step: a few milliseconds' worth.
_SWEEP_WORK = 20_000_000


def dithers_for(problem: Problem) -> np.ndarray:
    """Each row's offset for `dithered`; none if they are few, or the loss has only two curvatures."""
    count = len(problem.data) if problem.is_likelihood and len(problem.data) >= _FEW_ROWS else 0
    # Multiples of the golden ratio are evenly spread in any stretch of them.
    return np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B9) >> 9


def negligible_curvature(penalty: Penalty[Tensor] | Penalty[np.ndarray]) -> float:
    return _NEGLIGIBLE * min(max(penalty.strength * penalty.least_factor, 1e-20), 1.0)


class QuadraticModel(Stateful):
    """A point, with the loss's value, gradient and Hessian there. None of these depends on the penalty.

    It works in NumPy, whose calls cost a third of torch's. Vectors lack the row of unknown levels.
    """

    saved = (
        "w",
        "gradient",
        "hessian",
        "objective",
        "_loss",
        "_derivatives",
        "_curvatures",
        "_floor",
        "_step",
    )

    def __init__(self, problem: Problem, w: Tensor) -> None:
        self._problem, rows = problem, problem.data
        self.rows = len(rows)
        self._features = np.delete(np.arange(problem.features), problem.unknown)
        self.penalty = problem.penalty.in_numpy(self._features)
        self._derivatives = rows.numbers.new_empty((len(rows), 1)).numpy()
        self._dithers = dithers_for(problem)
        self._evaluate(w.double().numpy()[self._features, 0])
        self._curvatures = self._curvatures_now()
        self.hessian = self._gram(rows, self._curvatures)
        self._floor = _NEGLIGIBLE

    def stacked(self, values: np.ndarray, dtype: type | None = None) -> Tensor:
        w = np.zeros((self._problem.features, 1), dtype or self._derivatives.dtype)
        w[self._features, 0] = values
        return torch.from_numpy(w)

    def penalise(self, penalty: Penalty[Tensor]) -> None:
        self.penalty = self.penalty.at(penalty.l2, penalty.l1)
        self._add_penalty()

    def _add_penalty(self) -> None:
        self.objective = self._loss + float(self.penalty.terms(self.w).sum())
        self._step: tuple[np.ndarray, float] | None = None

    def _evaluate(self, w: np.ndarray) -> float:
        problem = self._problem
        gradient, sums = problem.backend.gradient(
            problem.data, self.stacked(w), problem.loss, out=torch.from_numpy(self._derivatives)
        )
        self.w, self._loss = w, float(sums.loss)
        self.gradient = gradient.numpy()[self._features, 0].astype(np.float64)
        self._floor = np.inf  # What `_renew_hessian` last neglected at this point.
        self._add_penalty()
        return self.objective

    def _curvatures_now(self) -> np.ndarray:
        duals = torch.from_numpy(np.abs(self._derivatives[:, 0]))
        curvatures = self._problem.loss.curvature(duals, 1.0).numpy()
        if len(self._dithers):
            bits = np.maximum(curvatures, SMALLEST, dtype=np.float32).view(np.uint32)
            curvatures = dithered(bits, self._dithers).view(np.float32)
        weights = self._problem.data.weights
        return curvatures if weights is None else curvatures * weights.numpy()

    def _gram(self, rows: Batch, weights: np.ndarray) -> np.ndarray:
        arguments = (torch.from_numpy(weights), torch.from_numpy(self._features), self._problem.features)
        return self._problem.backend.gram(rows, *arguments).numpy()

    def _renew_hessian(self) -> None:
        """Bring it near enough to that of the last point, from the rows whose curvature has changed."""
        floor = negligible_curvature(self.penalty)
        if self._floor < 10 * floor:
            return
        now, rows, self._floor = self._curvatures_now(), self._problem.data, floor
        drifted = np.flatnonzero(np.abs(now - self._curvatures) > floor)
        if 2 * len(drifted) > len(now) or len(now) < _FEW_ROWS:
            self._curvatures, self.hessian = now, self._gram(rows, now)
        elif len(drifted):
            changes = now[drifted].astype(np.float64) - self._curvatures[drifted]
            self.hessian += self._gram(rows[torch.from_numpy(drifted)], changes)
            self._curvatures[drifted] = now[drifted]

    def newton_step(self) -> tuple[np.ndarray, float]:
        """With the decrease that it predicts, which is NaN if there is no step."""
        if self._step is None:
            self._renew_hessian()
            # Gradients are only as exact as their type, so flatter directions than this would be noise.
            noise = self.hessian.diagonal() * np.finfo(self._derivatives.dtype).eps + 1e-30
            solve = self._proximal_step if self.penalty.nonsmooth else self._cholesky_step
            hessian, ridge = self.hessian.copy(), self.penalty.curvature
            hessian.ravel()[:: len(hessian) + 1] += ridge + noise
            self._step = solve(hessian, self.gradient + ridge * self.w)
        return self._step

    def _cholesky_step(self, hessian: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        factor, failed = torch.linalg.cholesky_ex(torch.from_numpy(hessian.T))
        step = torch.cholesky_solve(torch.from_numpy(-gradient[:, None]), factor).numpy()[:, 0]
        return step, np.nan if failed else -float(gradient @ step) / 2

    def _proximal_step(self, hessian: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """By coordinate descent, with the intercept solved for beforehand."""
        at, w, thresholds = self._problem.intercept, self.w.copy(), self.penalty.thresholds
        means = hessian[at] / hessian[at, at]
        centred = hessian - np.outer(means, hessian[at]) + np.diag(1e-10 * hessian.diagonal())
        w[at] = 0
        settle_weights(centred, gradient - means * gradient[at], w, thresholds, _SWEEP_WORK // hessian.size)
        w[at] = self.w[at]
        step = w - self.w
        step[at] = -gradient[at] / hessian[at, at] - means @ step
        saved = thresholds @ (np.abs(self.w) - np.abs(w))
        return step, float(saved - step @ (gradient + hessian @ step / 2))

    def move(self, step: np.ndarray) -> bool:
        """Take as much of the step as lowers the objective, if any does."""
        start = self.w
        return backtrack(lambda length: self._evaluate(start + length * step), self.objective * (1 + NOISE))
