"""Preconditioned, variance-reduced mini-batch steps."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchlin.solvers.curvature import Sketch
from torchlin.solvers.preconditioner import Preconditioner
from torchlin.solvers.smoothed import Point, Smoothed

T = dict(eta=1.0, mom=0.7, decay=0.9, pw=3, t0=3, power=5, dual2=True)


class MiniBatchSteps:
    """Steps from an anchor point whose exact gradient is known (SVRG).

    A batch measures only how the gradient has changed since the anchor, so the noise fades as the
    steps shrink. The rows were dealt into a fair order, and a batch is a slice of them.
    """

    def __init__(self, smoothed: Smoothed, count: int, generator: np.random.Generator) -> None:
        self._smoothed, self._problem, self._generator = smoothed, smoothed.problem, generator
        self.count = count
        self._velocity = self._problem.zeros()
        self._probe: Tensor | None = None

    def _rows(self, batch: int) -> slice:
        rows = len(self._problem.data)
        return slice(rows * batch // self.count, rows * (batch + 1) // self.count)

    def refresh(self, sample: slice, objective: float, cautious: bool = False) -> None:
        """Take the preconditioner and the rate from the slopes stored for `sample`."""
        smoothed = self._smoothed
        hessian = smoothed.hessian(sample, objective)
        if cautious:
            hessian = replace(hessian, slopes=hessian.slopes.clamp(-0.5, 0.5))
        self.sketch = Sketch(hessian, self._generator)
        # A row counts many times over in a batch or a sample. Each feature gets at least the
        # curvature that its largest row would then give it, so that rare ones take safe steps.
        floor = smoothed.sizes.peak_squares * (self.sketch.row_curvature * max(self.count, hessian.scale))
        self.preconditioner = Preconditioner(self.sketch, floor)
        self.top = self._steepest(slice(0, min(self._rows(0).stop, sample.stop)), objective)
        self.top = np.maximum(self.top, 1)
        self._rate = floor.new_tensor(T["eta"] / np.maximum(self.top, 1))

    def _steepest(self, rows: slice, objective: float) -> np.ndarray:
        """The largest eigenvalue of a batch's preconditioned Hessian, by power iteration."""
        hessian, dot = self._smoothed.hessian(rows, objective), self._problem.dot
        # The last answer is a good start for the next.
        iterations = 2
        if self._probe is None:
            iterations = T["power"]
            noise = self._generator.random(self._velocity.shape, np.float32)
            self._probe = torch.from_numpy(noise).to(self._velocity).sub_(0.5)
            self._probe[self._problem.unknown] = 0
        for _ in range(iterations):
            product = hessian.times(self._probe)
            solved = self.preconditioner.solve(product)
            square = np.maximum(dot(solved, product), 1e-30)
            top = square / np.maximum(dot(self._probe, product), 1e-30)
            self._probe = solved.div_(solved.new_tensor(np.sqrt(square)))
        return top

    def begin(self, anchor: Point | None) -> None:
        """Start a pass. Without an anchor, which would cost a pass itself, the steps are plain SGD."""
        self._anchor, self._order = anchor, self._generator.permutation(self.count)
        self._velocity.zero_()

    def loss_gradient(self, index: int, w: Tensor) -> tuple[Tensor, int]:
        """An unbiased estimate of the loss's gradient from the pass's `index`th batch, and its rows."""
        problem, smoothed, anchor = self._problem, self._smoothed, self._anchor
        rows = self._rows(self._order[index])
        batch, rounding = problem.data[rows], smoothed.rounding(rows)
        baseline = None if anchor is None else smoothed.slopes[rows]
        change, _ = problem.backend.gradient(batch, w, problem.loss, rounding, baseline=baseline, out=rounding.centers if T["dual2"] else None)
        scale = len(problem.data) / len(batch)
        if anchor is None:
            return change.mul_(scale), len(batch)
        return torch.add(anchor.loss_gradient, change, alpha=scale, out=change), len(batch)

    def move(self, index: int, w: Tensor, loss_gradient: Tensor, factor: float) -> None:
        """Step `w`, by `factor` of the full length. The rate falls through a pass, to average out noise."""
        step = self.preconditioner.solve(self._smoothed.add_penalty_gradient(loss_gradient, w))
        progress = index / self.count
        if self._anchor is None:
            factor *= min(1, 2 * (1 - progress), self.top.max() ** T["pw"] / max(index - T["t0"], 1))
        else:
            factor *= 1 - T["decay"] * progress
            mom = min(T["mom"], 1 - 1 / self.top.max())
            torch.add(step, self._velocity, alpha=mom, out=self._velocity)
            step.add_(self._velocity, alpha=mom)
        w.addcmul_(step, self._rate, value=-factor)
