"""The default solver: mini-batch passes while they pay, then full-batch steps, until the gap is small."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchlin.batch import PILES
from torchlin.solvers import newton as newton_module
from torchlin.solvers.base import Problem, Report, Settings, Solver
from torchlin.solvers.curvature import Sketch
from torchlin.solvers.line_search import line_search
from torchlin.solvers.minibatch import MiniBatchSteps
from torchlin.solvers.newton import newton_direction
from torchlin.solvers.preconditioner import Preconditioner
from torchlin.solvers.sizes import Sizes
from torchlin.solvers.smoothed import Point, Smoothed

T = dict(B=16, slow=0.35, kslow=0.7, sharp=2.0, grow=1.5, debug=False, inner=1.0, easy=4, sdiv=8, smalle=1)

# A pass needs at least this many batches, of at least this many rows, to beat a full-batch step.
_FEWEST_BATCHES, _FEWEST_ROWS = 8, 1024
# Curvature is measured on an eighth of the rows, but no fewer than this. Where that would be all of
# them, a pass costs less than its steps' overheads, and only the first is worth making.
_SAMPLE_ROWS = 30_000
# The quadratic model's promise is multiplied by these. A logistic tail holds twice what it
# promises; a sampled Hessian errs toward promising too much.
_FULL_MARGIN, _SAMPLE_MARGIN = 2.0, 1.5


def _batch_count(rows: int, batch_size: int | None) -> int:
    """A power of two, so that each batch is made of whole piles."""
    if batch_size is not None:
        return min(2 ** round(math.log2(max(rows / batch_size, 1))), PILES)
    count = min(2 ** int(math.log2(max(rows / _FEWEST_ROWS, 1))), T["B"])
    return count if count >= _FEWEST_BATCHES else 1


class AutoSolver(Solver):
    """Each epoch ends at a point whose objective and gradient are exact.

    From these, a Newton solve estimates how much is left to gain, which gives a lower bound on
    the optimum. Training stops when the objective is within `tol` of that bound.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.tol = (1e-3 if problem.loss.kinked else 1e-4) if settings.tol is None else settings.tol
        self.max_epochs = settings.max_epochs or 1000
        rows = len(problem.data)
        self._sample = slice(0, rows // min(T["sdiv"], 2 ** int(math.log2(max(rows / _SAMPLE_ROWS, 1)))))
        sizes = Sizes.of(problem, problem.data[self._sample])
        self._units = sizes.mean_squares.clamp(min=1).rsqrt_() if sizes.mean_squares.max() > 2 else None
        self._smoothed = Smoothed(problem, self.tol, sizes)
        count = _batch_count(rows, settings.batch_size)
        self._steps = MiniBatchSteps(self._smoothed, count, self._sample, self.generator) if count > 1 else None
        self.w, self.objective = problem.best_constant()
        self._point: Point | None = None
        self._answer: tuple[Tensor, float] | None = None
        # The bound on the optimum, and whether it is sure enough to stop on.
        self._lower, self._sure = 0.0, False
        self._excess = self._pass_gap = self._best = math.inf
        # How many times more a Newton solve promised than the preconditioner alone.
        self._understatement = 1.0
        self._slow_passes = self._steps_since_recentering = self._idle_epochs = 0

    def begin_epoch(self) -> int:
        if self._steps is None:
            self._point = self._point or self._smoothed.evaluate(self.w)
            return 1
        self._steps.begin(self.w, self.objective, self._point)
        self._pass_start, self.w = self.w, self.w.clone()
        return self._steps.count

    def step(self, index: int) -> Report:
        if self._steps is None:
            return self._full_step()
        gradient, rows = self._steps.loss_gradient(index, self.w)
        norm, factor = self._clip(gradient)
        self._steps.move(index, self.w, gradient, factor)
        return Report(rows, 1, factor < 1, norm)

    def _clip(self, loss_gradient: Tensor) -> tuple[float, float]:
        """The mean loss's gradient norm, with large columns at unit scale, and the factor that clips it.

        The factor shortens the whole step. Clipping the loss's part alone would move the optimum.
        """
        scaled = loss_gradient if self._units is None else loss_gradient * self._units
        norm = math.sqrt(self.problem.dot(scaled, scaled).sum()) / self.problem.total_weight
        return norm, self.settings.clip_norm / norm if norm > self.settings.clip_norm else 1.0

    def _stopping_test(self, point: Point, margin: float, stepping: bool) -> Callable[[float], bool]:
        def would_stop(fall: float) -> bool:
            objective = point.objective - fall * stepping
            return objective <= (1 + self.tol) * self._smoothed.lower_bound(point, margin * fall)

        return would_stop

    def _full_step(self) -> Report:
        smoothed, start = self._smoothed, self._point
        assert start is not None
        hessian = smoothed.hessian(slice(None), start.objective, start.w).without_flat_rows()
        preconditioner = Preconditioner(Sketch(hessian, self.generator))
        newton = newton_direction(hessian, preconditioner, start.gradient, self._stopping_test(start, _FULL_MARGIN, True))
        norm, factor = self._clip(start.loss_gradient)
        self._point = point = line_search(smoothed, start, newton.direction, factor)
        fell = float(start.values.sum() - point.values.sum())
        self._excess = _FULL_MARGIN * max(newton.promised, fell)
        self._lower = smoothed.lower_bound(start, self._excess)
        surely = smoothed.lower_bound(start, self._excess + _FULL_MARGIN * newton.hidden)
        self.w, self._sure = point.w, point.objective <= (1 + self.tol) * surely
        self._steps_since_recentering += 1
        self.note = f"N cg {newton_module.T['its']} found {newton.promised:.3g} fell {fell:.3g} hid {newton.hidden:.3g} rows {len(hessian.rows)}"
        return Report(len(self.problem.data), 1, factor < 1, norm)

    def _end_pass(self, steps: MiniBatchSteps) -> None:
        """Evaluate the pass's result, and give up on passes if they have stopped paying."""
        problem, smoothed, first = self.problem, self._smoothed, self._point is None
        point = smoothed.evaluate(steps.preconditioner.level(self.w))
        self._sure, self.note = False, "S undone"
        # Centres start at zero, so a first pass under the hinge may well end above where it began.
        if not point.objective < self.objective * (1.5 if first and smoothed.kinked else 1):
            smoothed.clean_centers()
            self._steps, self.w = None, self._pass_start
            self._point = smoothed.evaluate(self.w)
            return
        self._point = point
        seen = float(problem.dot(point.gradient, steps.preconditioner.solve(point.gradient)).sum() / 2)
        would_stop = self._stopping_test(point, _SAMPLE_MARGIN, False)
        small = self._sample.stop == len(problem.data) and self.settings.batch_size is None
        self.note = f"S seen {seen/point.objective:.1e} top {steps._steepest.round(1)}"
        if not small and would_stop(seen * self._understatement):
            hessian = smoothed.hessian(self._sample, point.objective, point.w)
            sketch = Sketch(hessian, self.generator) if smoothed.kinked else steps.sketch
            newton = newton_direction(hessian.without_flat_rows(), Preconditioner(sketch), point.gradient, would_stop)
            self._understatement = max(1.0, newton.promised / max(seen, 1e-300))
            self._sure = would_stop(newton.promised + newton.hidden)
            self.note += f" check {newton.promised/point.objective:.1e} cg {newton_module.T['its']}"
        self._lower = smoothed.lower_bound(point, _SAMPLE_MARGIN * self._understatement * seen)
        gap = 1 - smoothed.lower_bound(point, seen) / point.objective
        self._slow_passes += gap > T["kslow" if smoothed.kinked else "slow"] * self._pass_gap
        self._pass_gap = gap
        if small or self._slow_passes >= 2 or self._understatement > 10:
            self._steps = None

    def end_epoch(self) -> None:
        smoothed, steps = self._smoothed, self._steps
        if steps is not None:
            self._end_pass(steps)
        point = self._point
        assert point is not None
        self.objective = point.objective
        self.gap = max(point.objective / self._lower - 1, 0.0) if self._lower > 0 else None
        if T["debug"]:
            print(f"true {point.objective / T['debug'] - 1:.2e} est {self.gap or 9:.2e} drift {point.drift/point.objective:.1e} sh {smoothed.sharpness:.3g}", self.note)
        self._answer = None
        if self._sure:
            self._answer = smoothed.answer(point)
            if self._answer[1] <= (1 + self.tol) * self._lower:
                self.converged, self.stop_reason = True, f"the estimated gap fell below {self.tol:g}"
                return
        self._idle_epochs = 0 if point.objective < self._best else self._idle_epochs + 1
        self._best = min(self._best, point.objective)
        # With kinks the true objective need not fall at every step.
        if self._idle_epochs >= (50 if smoothed.kinked else 5):
            self.stop_reason = f"rounding errors stopped all progress before the gap fell below {self.tol:g}"
        elif smoothed.kinked and steps is not None:
            smoothed.recenter(point.w, T["grow"])
            if self._steps is None:
                self._point = smoothed.evaluate(point.w)
        elif smoothed.kinked and self._excess < max(T["inner"] * point.drift, self.tol * point.objective / 10):
            # The rounded problem is solved as well as its centres deserve. Narrow it if that was easy.
            smoothed.recenter(point.w, T["sharp"] if self._steps_since_recentering <= T["easy"] else 1.0)
            self._point, self._steps_since_recentering = smoothed.evaluate(point.w), 0

    def result(self) -> tuple[Tensor, float]:
        assert self._point is not None
        return self._answer or self._smoothed.answer(self._point)
