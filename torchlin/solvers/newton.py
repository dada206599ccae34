"""The Newton direction, by conjugate gradients."""

import numpy as np
from torch import Tensor

from torchlin.solvers.curvature import Hessian
from torchlin.solvers.preconditioner import Preconditioner

_MOST_ITERATIONS = 200
T = dict(cg=1e-3, nash=0.1, its=0)


def newton_direction(hessian: Hessian, preconditioner: Preconditioner, gradient: Tensor) -> tuple[Tensor, float]:
    """About `-hessian^-1 @ gradient`, and the fall that the quadratic model promises along it."""
    dot, tensor = hessian.problem.dot, gradient.new_tensor

    def solve(residual: Tensor) -> tuple[Tensor, np.ndarray]:
        solved = preconditioner.level(preconditioner.solve(residual))
        return solved, np.maximum(dot(residual, solved), 0)

    residual, direction, promised = -gradient, hessian.problem.zeros(), 0.0
    search, size = solve(residual)
    first = size.sum()
    for iteration in range(1, _MOST_ITERATIONS + 1):
        product = hessian.times(search)
        bend = dot(search, product)
        lengths = np.divide(size, bend, out=np.zeros_like(size), where=bend > 0)
        gain = lengths @ size / 2
        promised += gain
        direction.addcmul_(search, tensor(lengths))
        solved, left = solve(residual.addcmul_(product, tensor(lengths), value=-1))
        left *= bend > 0
        # Stop when the residual is small, or when iterations have come to gain little on average.
        idle = gain * iteration < T["nash"] * promised and left.sum() < first / 4
        if left.sum() <= T["cg"] * first or idle:
            break
        search = solved.addcmul_(search, tensor(np.divide(left, size, out=np.zeros_like(size), where=size > 0)))
        size = left
    T["its"] = iteration
    return direction, promised
