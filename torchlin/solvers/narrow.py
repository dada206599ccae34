"""Binary logistic regression at one strength after another, where the whole Hessian is cheap.

The loss's gradient and Hessian do not depend on the penalty. So a new strength starts with a Newton step that
costs no pass, and where the penalty has ceased to matter it needs nothing more.
"""

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.formulas.losses import LOGISTIC
from torchlin.solvers.base import Problem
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


class NarrowPath:
    @staticmethod
    def suits(problem: Problem) -> bool:
        rows, sample = problem.data, problem.data[:_SAMPLE_ROWS]
        return (
            problem.loss is LOGISTIC
            and not (problem.l1 or problem.components or rows.numbers.is_cuda)
            and problem.features <= _MOST_FEATURES
            and rows.cells**2 / len(rows) <= _MOST_WORK
            and not OutlierGuard(problem, sample, Sizes.of(problem, sample))
        )

    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol, rows = problem, tol, problem.data
        self._head = np.delete(np.arange(problem.features), problem.unknown)
        self._penalised = (self._head != problem.intercept).astype(np.float64)
        self._slopes = rows.numbers.new_empty((len(rows), 1))
        self._evaluate(problem.best_constant()[0].double().numpy()[self._head, 0])
        self._curvatures = self._curvatures_now()
        self._hessian = self._gram(rows, self._curvatures)
        self._floor = _NEGLIGIBLE

    def _stacked(self, values: np.ndarray) -> Tensor:
        w = self._problem.zeros()
        w.numpy()[self._head, 0] = values
        return w

    def _evaluate(self, w: np.ndarray) -> None:
        problem = self._problem
        gradient, sums = problem.backend.gradient(problem.data, self._stacked(w), LOGISTIC, out=self._slopes)
        self._w, self._loss, self._gradient = (
            w,
            float(sums.loss),
            gradient.numpy()[self._head, 0].astype(np.float64),
        )
        self._floor = np.inf  # What `_renew` last neglected at this point.

    def _curvatures_now(self) -> np.ndarray:
        curvatures, weights = (
            LOGISTIC.curvature(np.abs(self._slopes.numpy()[:, 0]), 1.0),
            self._problem.data.weights,
        )
        return curvatures if weights is None else curvatures * weights.numpy()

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
        if 2 * len(drifted) > len(now):
            self._curvatures, self._hessian = now, self._gram(rows, now)
        elif len(drifted):
            changes = now[drifted].astype(np.float64) - self._curvatures[drifted]
            self._hessian += self._gram(rows[torch.from_numpy(drifted)], changes)
            self._curvatures[drifted] = now[drifted]

    def solve(self, l2: float) -> tuple[Tensor, float, int] | None:
        """The weights, about their objective, and the passes taken; or None if a sturdier solver must."""
        pulls = l2 * self._penalised

        def objective() -> float:
            return self._loss + float(pulls @ self._w**2) / 2

        for passes in range(_MOST_STEPS):
            self._renew(l2)
            start, gradient, before = self._w, self._gradient + pulls * self._w, objective()
            # Gradients are only as exact as their type, so flatter directions than this would be noise.
            ridge = pulls + self._hessian.diagonal() * torch.finfo(self._slopes.dtype).eps + 1e-30
            factor, failed = torch.linalg.cholesky_ex(torch.from_numpy(self._hessian + np.diag(ridge)))
            step = torch.cholesky_solve(torch.from_numpy(-gradient[:, None]), factor).numpy()[:, 0]
            promised = -float(gradient @ step) / 2
            if failed or not promised >= 0:
                return None
            if promised <= _LAST_STEP * self._tol * before:
                return self._stacked(start + step), before - promised, passes
            for halvings in range(20):
                self._evaluate(start + step / 2**halvings)
                if objective() < before:
                    break
            else:
                return None
        return None
