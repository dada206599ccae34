"""Binary logistic regression at one strength after another, where the whole Hessian is cheap.

The loss's gradient and Hessian do not depend on the penalty. So a new strength starts with a Newton step that
costs no pass, and where the penalty has ceased to matter it needs nothing more.
"""

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from torchlin.formulas.losses import LOGISTIC
from torchlin.solvers.base import Problem
from torchlin.solvers.outliers import OutlierGuard
from torchlin.solvers.sizes import Sizes

_MOST_FEATURES, _MOST_WORK = 600, 3e8
_MOST_STEPS = 40
# The last step is not checked, so it may promise only this share of the tolerance.
_LAST_STEP = 0.2
# The Hessian is measured again once a feature's curvature has changed by this factor, or a step gains this
# much more or less than it promised.
_DRIFT, _SURPRISE = 2.0, 0.3


class NarrowPath:
    @staticmethod
    def suits(problem: Problem) -> bool:
        rows = problem.data
        return (
            problem.loss is LOGISTIC
            and not (problem.l1 or problem.components or rows.numbers.is_cuda)
            and problem.features <= _MOST_FEATURES
            and rows.cells**2 / len(rows) <= _MOST_WORK
        )

    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol, rows = problem, tol, problem.data
        self._outliers = OutlierGuard(problem, rows, Sizes.of(problem, rows))
        self._head = np.delete(np.arange(problem.features), problem.unknown)
        self._penalised = (self._head != problem.intercept).astype(np.float64)
        self._slopes = rows.numbers.new_empty((len(rows), 1))
        self._evaluate(problem.best_constant()[0].double().numpy()[self._head, 0])
        self._measure()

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
        self._diagonal: np.ndarray | None = None

    def _measure(self) -> None:
        problem, rows = self._problem, self._problem.data
        curvatures = LOGISTIC.curvature(self._slopes[:, 0].abs(), 1.0)
        curvatures = curvatures if rows.weights is None else curvatures.mul_(rows.weights)
        self._hessian = problem.backend.gram(
            rows, curvatures, torch.from_numpy(self._head), problem.features
        ).numpy()
        self._diagonal = self._hessian.diagonal()

    def _drifted(self, ridge: np.ndarray) -> bool:
        problem = self._problem
        if self._diagonal is None:
            found = problem.backend.hessian_diagonal(
                problem.data, problem.features, LOGISTIC, 1.0, self._slopes
            )
            self._diagonal = found.numpy()[self._head, 0]
        return bool(
            np.abs(np.log((self._diagonal + ridge) / (self._hessian.diagonal() + ridge))).max()
            > np.log(_DRIFT)
        )

    def solve(self, l2: float) -> tuple[Tensor, float, int] | None:
        """The weights, about their objective, and the passes taken; or None if a sturdier solver must."""
        pulls = l2 * self._penalised

        def objective() -> float:
            return self._loss + float(pulls @ self._w**2) / 2

        for passes in range(_MOST_STEPS):
            start, gradient, before = self._w, self._gradient + pulls * self._w, objective()
            # Gradients are only as exact as their type, so flatter directions than this would be noise.
            ridge = pulls + self._hessian.diagonal() * torch.finfo(self._slopes.dtype).eps + 1e-30
            _, step, failed = lapack.dposv(self._hessian + np.diag(ridge), -gradient, overwrite_a=True)
            promised = -float(gradient @ step) / 2
            if failed or not promised >= 0:
                return None
            if promised <= _LAST_STEP * self._tol * before:
                if self._drifted(ridge):
                    self._measure()
                    continue
                curvature = max(before, self._hessian[self._problem.intercept, self._problem.intercept])
                if self._outliers.hidden(self._stacked(gradient), curvature) > 10 * self._tol * before:
                    return None
                return self._stacked(start + step), before - promised, passes
            for halvings in range(20):
                self._evaluate(start + step / 2**halvings)
                if objective() < before:
                    break
            else:
                return None
            if abs((before - objective()) / promised - 1) > _SURPRISE:
                self._measure()
        return None
