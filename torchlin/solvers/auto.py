"""The default solver: mini-batch steps while they pay, then full-batch ones, until the gap is small."""

import math

import torch
from torch import Tensor

from torchlin.solvers import newton
from torchlin.solvers.base import Problem, Report, Settings, Solver
from torchlin.solvers.curvature import Sketch
from torchlin.solvers.line_search import line_search
from torchlin.solvers.minibatch import MiniBatchSteps
from torchlin.solvers.newton import newton_direction
from torchlin.solvers.preconditioner import Preconditioner
from torchlin.solvers.sizes import Sizes
from torchlin.solvers.smoothed import Point, Smoothed

T = dict(B=16, minrows=1024, safety=2.0, csafety=1.5, flat=0.25, slow=0.35, kslow=0.7, sharp=2.0, s0=1.0, grow=1.5, debug=False, inner=1.0, easy=4, srows=30000, sdiv=8, mid=4, c2=1, small=100000)
_ALL = slice(None)


class AutoSolver(Solver):
    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.tol = (1e-3 if problem.loss.kinked else 1e-4) if settings.tol is None else settings.tol
        self.max_epochs = settings.max_epochs or 1000
        rows = len(problem.data)
        batches = min(T["B"], 2 ** int(math.log2(max(rows / T["minrows"], 1))))
        if batches < 8:
            batches = 1
        share = T["sdiv"]
        while share > 1 and rows / share < T["srows"]:
            share //= 2
        self._sample = slice(0, rows // share)
        sizes = Sizes.of(problem, problem.data[self._sample])
        self._units = sizes.mean_squares.clamp(min=1).rsqrt_() if sizes.mean_squares.max() > 2 else None
        self._smoothed = Smoothed(problem, self.tol, sizes)
        self._smoothed.sharpness = T["s0"]
        self._steps = MiniBatchSteps(self._smoothed, batches, self.generator) if batches > 1 else None
        self.w = problem.zeros()
        shares = torch.from_numpy(problem.class_totals / problem.total_weight)
        self.w[problem.intercept] = problem.loss.base_score(shares)[-problem.outputs :]
        scores = self.w[problem.intercept].double().cpu().expand(len(shares), -1)
        self.objective = float(problem.loss.of_rows(scores, torch.arange(len(shares))) @ shares) * problem.total_weight
        self._point: Point | None = None
        self._answer: tuple[Tensor, float] | None = None
        self._inner = self._slow = 0
        self._hidden = 1.0
        self._last_gap = self._fresh_at = math.inf
        self.epoch = 0

    def begin_epoch(self) -> int:
        steps, smoothed = self._steps, self._smoothed
        if steps is None:
            if self._point is None:
                self._point = smoothed.evaluate(self.w)
            return 1
        if self._point is None:
            self._start = self.w
            self._refresh(steps, True)
        elif smoothed.kinked or self._fresh_at > 1.01 * self.objective:
            steps.refresh(self._sample, self.objective, T.get("c3"))
            self._fresh_at = self.objective
        steps.begin(self._point)
        self.w = self.w.clone()
        return steps.count

    def _refresh(self, steps, first):
        problem, smoothed = self.problem, self._smoothed
        rows = self._sample
        batch = problem.data[rows]
        if True:
            sums = problem.backend.gradient(batch, self.w, problem.loss, smoothed.rounding(rows), out=smoothed.slopes[rows])[1]
            self._fresh_at = float(sums.loss.sum()) * len(problem.data) / len(batch)
        steps.refresh(rows, self.objective, first or T.get("c2"))

    def _clip(self, loss_gradient: Tensor) -> tuple[float, float]:
        scaled = loss_gradient if self._units is None else loss_gradient * self._units
        norm = math.sqrt(self.problem.dot(scaled, scaled).sum()) / self.problem.total_weight
        return norm, min(1.0, self.settings.clip_norm / max(norm, 1e-30))

    def step(self, index: int) -> Report:
        steps = self._steps
        if steps is None:
            return self._full_step()
        if self._point is None and index == T["mid"] and not self.problem.loss.kinked:
            self._refresh(steps, False)
        gradient, rows = steps.loss_gradient(index, self.w)
        norm, factor = self._clip(gradient)
        steps.move(index, self.w, gradient, factor)
        return Report(rows, 1, factor < 1, norm)

    def _full_step(self) -> Report:
        smoothed, start = self._smoothed, self._point
        assert start is not None
        hessian = smoothed.hessian(_ALL, start.objective, start.w).without_flat_rows()
        direction, promised = newton_direction(hessian, Preconditioner(Sketch(hessian, self.generator)), start.gradient)
        norm, factor = self._clip(start.loss_gradient)
        self._point = line_search(smoothed, start, direction, factor, T["flat"])
        fell = start.values.sum() - self._point.values.sum()
        self._excess = T["safety"] * max(promised, fell)
        self._lower = smoothed.lower_bound(start, self._excess)
        self.w = self._point.w
        self._inner += 1
        self.note = f"N cg {newton.T['its']} found {promised:.3g} fell {fell:.3g} rows {len(hessian.rows)} exc {self._excess/start.objective:.1e}"
        return Report(len(self.problem.data), 1, factor < 1, norm)

    def _gap_to(self, lower):
        return self._point.objective / lower - 1 if lower > 0 else math.inf

    def _end_pass(self, steps):
        problem, smoothed = self.problem, self._smoothed
        before = self._point
        point = self._point = smoothed.evaluate(steps.preconditioner.level(self.w))
        self.note = "S undone"
        if not point.objective < self.objective * (1.5 if smoothed.kinked and before is None else 1):
            self.w = self._start if before is None else before.w
            if smoothed.centers is not None and not math.isfinite(point.objective):
                smoothed.centers.zero_()
            self._steps, self._point, self._lower = None, smoothed.evaluate(self.w), 0.0
            return
        seen = problem.dot(point.gradient, steps.preconditioner.solve(point.gradient)).sum() / 2
        self._lower = smoothed.lower_bound(point, T["csafety"] * self._hidden * seen)
        gap = self._gap_to(smoothed.lower_bound(point, seen))
        self.note = f"S seen {seen/point.objective:.1e} top {steps.top.round(1)}"
        self._slow += gap > T["kslow" if smoothed.kinked else "slow"] * self._last_gap
        self._last_gap = gap
        if len(problem.data) < T["small"] and (self.epoch >= T.get("smalle", 2) or self._gap_to(self._lower) <= self.tol):
            self._lower, self._steps = 0.0, None
        elif self._gap_to(self._lower) <= self.tol:
            hessian = smoothed.hessian(self._sample, point.objective, point.w)
            sketch = Sketch(hessian, self.generator) if smoothed.kinked else steps.sketch
            promised = newton_direction(hessian, Preconditioner(sketch), point.gradient)[1]
            self._hidden = max(1.0, promised / max(seen, 1e-30))
            self._lower = smoothed.lower_bound(point, T["csafety"] * self._hidden * seen)
            self.note += f" check {promised/point.objective:.1e} cg {newton.T['its']}"
        if self._slow >= 2 or self._hidden > 10:
            self._steps = None

    def end_epoch(self) -> None:
        smoothed, steps = self._smoothed, self._steps
        self.epoch += 1
        if steps is not None:
            self._end_pass(steps)
        point = self._point
        self.objective, self.gap = point.objective, self._gap_to(self._lower)
        if T["debug"]:
            print(f"{self.epoch} true {point.objective / T['debug'] - 1:.2e} est {self.gap:.2e} drift {point.drift/point.objective:.1e} sh {smoothed.sharpness:.3g}", self.note)
        if self.gap <= self.tol:
            answer = smoothed.answer(point)
            if answer[1] / self._lower - 1 <= self.tol:
                self._answer, self.converged = answer, True
                self.stop_reason = f"the estimated gap fell below {self.tol:g}"
                return
        if smoothed.kinked:
            if steps is not None:
                smoothed.recenter(point.w, T["grow"])
                if self._steps is None:
                    self._point = smoothed.evaluate(point.w)
            elif self._excess < max(T["inner"] * point.drift, 0.1 * self.tol * point.objective):
                smoothed.recenter(point.w, T["sharp"] if self._inner <= T["easy"] else 1.0)
                self._point, self._inner = smoothed.evaluate(point.w), 0

    def result(self) -> tuple[Tensor, float]:
        assert self._point is not None
        return self._answer or self._smoothed.answer(self._point)
