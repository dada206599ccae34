"""Preconditioned SVRG: mini-batch steps with reduced variance."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.momentum import descend
from torchlin.solvers.parts.preconditioner import Preconditioner
from torchlin.solvers.parts.rare_levels import Common, rare_level_rates, rows_at
from torchlin.solvers.parts.sketch import Sketch, Sketcher
from torchlin.solvers.parts.smoothing import Point, Smoothed
from torchlin.solvers.problem import Problem
from torchlin.solvers.state import State, Stateful

# In the first pass, curvature is measured again after this share of the steps. That pays only
# where the preconditioner is nearly exact: where no direction is this many times steeper than it thinks.
_WARM_UP, _NEARLY_EXACT = 0.25, 2.5
# For how many further penalties a sketch and its rates serve.
_REUSES = 2


class SVRG(Stateful):
    """Passes of steps from an anchor, a point whose exact gradient is known.

    A batch measures only how the gradient has changed since the anchor, so the noise fades as the
    steps shrink. The rows have been shuffled, and a batch is a slice of them.

    Args:
        count: batches in a pass; a power of two.
        sample: the rows that curvature is measured on.
    """

    saved = ("_order", "_velocity", "_probe", "_objective", "sketch", "_floor", "_steepest", "_rates")
    sketch: Sketch
    preconditioner: Preconditioner

    def __init__(
        self,
        smoothed: Smoothed,
        sketcher: Sketcher,
        count: int,
        sample: slice,
        generator: np.random.Generator,
    ) -> None:
        self._smoothed, self._sketcher, self._generator = smoothed, sketcher, generator
        self.count, self._sample = count, sample
        self._velocity = self._problem.zeros()
        self._rare_rates = rare_level_rates(smoothed, sample)
        self._common: Common | None = None
        self._reuses = 0
        self._probe: Tensor | None = None
        self._objective = np.inf

    @property
    def _problem(self) -> Problem:
        return self._smoothed.problem

    def warm_start(self, objective: float) -> None:
        """Take up a new penalty. The stored derivatives must still be those of the last optimum."""
        self._objective, self._rare_rates = objective, rare_level_rates(self._smoothed, self._sample)
        if self._reuses >= _REUSES:
            # A sample misjudges rare levels, which a weak penalty lets show: 2 passes against 5 on clicks.
            self._measure(False, self._smoothed.hessian(slice(None), objective))
            return
        self._reuses += 1
        ridge = self._smoothed.hessian(self._sample, objective).ridge
        self.sketch = self.sketch._replace(ridge=ridge.expand_as(self._velocity))
        self._precondition()

    def state_dict(self) -> State:
        return {**super().state_dict(), "anchor": self._anchor}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.sketch, self._anchor = Sketch(*self.sketch), Point.restored(state["anchor"])
        self._precondition()

    def begin(self, w: Tensor, objective: float, anchor: Point | None) -> None:
        """Start a pass, which changes `w`. The first has no anchor, which would cost a pass, and is SGD."""
        self._anchor, self._order = anchor, self._generator.permutation(self.count)
        self._velocity.zero_()
        if anchor is None:
            self._objective = objective
            self._measure_afresh(w)
        elif self._problem.nonsmooth or objective * self._sketcher.stale_after < self._objective:
            self._objective = objective
            self._measure(cautious=False)
        if anchor is not None and self._common:
            # Not `anchor.gradient`: after a warm start, `w` is a guess beyond the anchor's own weights.
            gradient = torch.addcmul(anchor.loss_gradient, w, self._smoothed.ridge)
            w.addcmul_(gradient, self._common.rare_rates, value=-1)

    def updated(self, by_feature: Tensor) -> Tensor:
        """The rows for the features that every batch updates: all, unless there are rare levels."""
        return rows_at(by_feature, self._common.features) if self._common else by_feature

    def loss_gradient(self, index: int, w: Tensor) -> tuple[Tensor, int]:
        """An unbiased estimate of the `updated` gradient from the pass's `index`th batch, and its rows."""
        problem, smoothed, anchor = self._problem, self._smoothed, self._anchor
        warmed_up = anchor is None and index == int(_WARM_UP * self.count)
        if (
            warmed_up
            and self._sketcher.cheap
            and not problem.loss.nonsmooth
            and self._steepest.max() < _NEARLY_EXACT
        ):
            self._measure_afresh(w)
        rows = self._rows(self._order[index])
        batch, smoothing = problem.data[rows], smoothed.smoothing(rows)
        baseline = None if anchor is None else smoothed.derivatives[rows]
        change, _ = problem.local_backend.gradient(batch, w, problem.loss, smoothing, baseline=baseline)
        change = problem.world.all_reduce(self.updated(change))
        scale = len(problem.data) / len(batch)
        if anchor is None:
            return change.mul_(scale), len(batch)
        return torch.add(self.updated(anchor.loss_gradient), change, alpha=scale, out=change), len(batch)

    def move(self, index: int, w: Tensor, loss_gradient: Tensor, factor: Tensor) -> None:
        """Step `w`, by `factor` of the full length. The rate falls through a pass, to average out noise."""
        progress, steepest = index / self.count, float(self._steepest.max())
        if self._anchor is None:
            # Under an exact preconditioner a rate of 1 / t averages the batches' own optima, which
            # alone can reach the tolerance. The less exact it is, the later that should set in.
            settled = max(index + 1 - _WARM_UP * self.count, 1)
            momentum, schedule = 0.0, min(1, 2 * (1 - progress), steepest**3 / settled)
        else:
            # Nesterov's momentum makes up for the small rate that steep directions force.
            momentum, schedule = min(0.7, 1 - 1 / steepest), 1 - 0.9 * progress
        rates, common = self._rates * factor * schedule, self._common
        if common:
            some, velocity = self.updated(w), self._velocity[: len(common.features)]
            descend(common.preconditioner, some, velocity, loss_gradient, common.ridge, momentum, rates)
            w.index_copy_(0, common.features, some)
        else:
            gradient = self._smoothed.add_l1_and_prior_gradient(loss_gradient, w)
            descend(self.preconditioner, w, self._velocity, gradient, self._smoothed.ridge, momentum, rates)

    def _precondition(self) -> None:
        self.preconditioner, rates = (
            Preconditioner.of(self._problem, self.sketch, self._floor),
            self._rare_rates,
        )
        self._common = None if rates is None else Common.of(self.preconditioner, self._smoothed.ridge, rates)

    def _rows(self, batch: int) -> slice:
        rows = len(self._problem.data)
        return slice(rows * batch // self.count, rows * (batch + 1) // self.count)

    def _measure_afresh(self, w: Tensor) -> None:
        problem, smoothed, rows = self._problem, self._smoothed, self._sample
        problem.backend.gradient(
            problem.data[rows], w, problem.loss, smoothed.smoothing(rows), out=smoothed.derivatives[rows]
        )
        self._measure(cautious=True)

    def _measure(self, cautious: bool, whole: Hessian | None = None) -> None:
        """Take the preconditioner and the rate from the derivatives stored for the sample."""
        smoothed = self._smoothed
        hessian = smoothed.hessian(self._sample, self._objective)
        if cautious:
            # A badly scored row has a large derivative but little curvature, so far from the optimum
            # rare classes would overshoot. Count it as a row on the boundary.
            hessian = replace(hessian, derivatives=hessian.derivatives.clamp(-0.5, 0.5))
        if self._probe is not None:  # They can be the largest things held.
            del self.sketch, self.preconditioner, self._common
        self.sketch = self._sketcher.sketch(hessian, cautious, whole)
        # A row counts many times over in a batch or a sample. Each feature gets at least the
        # curvature that its largest row would then give it, so that rare ones take safe steps.
        row_curvature = self.sketch.row_curvature * max(self.count, hessian.scale)
        self._floor, self._reuses = smoothed.scales.peak_squares * row_curvature, 0
        self._precondition()
        self._steepest = np.maximum(self._largest_eigenvalues(), 1)
        self._rates = self._velocity.new_tensor(1 / self._steepest)

    def _largest_eigenvalues(self) -> np.ndarray:
        """Of one batch's preconditioned Hessian, by power iteration from the last answer."""
        rows = slice(0, min(self._rows(0).stop, self._sample.stop))
        hessian, dot = self._smoothed.hessian(rows, self._objective), self._problem.dot
        iterations, common = 2, self._common
        if self._probe is None:
            iterations = 4
            noise = self._generator.random(self._velocity.shape, np.float32)
            self._probe = torch.from_numpy(noise).to(self._velocity).sub_(0.5)
            self._probe[self._problem.unknown] = 0
        probe = self.updated(self._probe)
        for _ in range(iterations):
            product = common.product(hessian, probe) if common else hessian.times(probe)
            solved = (common or self).preconditioner.solve(product)
            square = np.maximum(dot(solved, product), 1e-30)
            largest = square / np.maximum(dot(probe, product), 1e-30)
            probe = solved.div_(solved.new_tensor(np.sqrt(square)))
        self._probe = common.expanded(probe) if common else probe
        return largest
