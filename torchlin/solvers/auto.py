"""The default solver."""

import math

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import TrainingError
from torchlin.formulas.losses import signs
from torchlin.solvers.base import Problem, Report, Settings, Solver
from torchlin.solvers.curvature import Hessian, Preconditioner
from torchlin.solvers.line_search import line_search
from torchlin.solvers.smoothed import Point, Smoothed

T = dict(
    B=16,
    minrows=1024,
    eta=0.5,
    mom=0.0,
    sample=8,
    safety=2.0,
    flat=0.25,
    slow=0.35,
    sharp=2.0,
    s0=1.0,
    grow=1.5,
    debug=False,
    decay=0.0,
    cg=0.03,
)


class AutoSolver(Solver):
    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.tol = (1e-3 if problem.loss.kinked else 1e-4) if settings.tol is None else settings.tol
        self.max_epochs = settings.max_epochs or 1000
        data, rows = problem.data, len(problem.data)
        self.batches = min(T["B"], 2 ** int(math.log2(max(rows / T["minrows"], 1))))
        if self.batches < 8:
            self.batches = 1
        self.sample = slice(0, rows // T["sample"] if rows > 50000 else rows)
        sample = data[self.sample]
        self.peaks = data.numbers.new_ones((problem.features, 1))
        low, high = sample.numbers.amin(0), sample.numbers.amax(0)
        peaks = torch.maximum(-low, high).square()
        self.peaks[: problem.intercept, 0] = torch.where(peaks > 0, peaks, 1)
        from torchlin.formulas.losses import SQUARED_HINGE

        if sample.ragged:
            self.peaks[problem.intercept + 1 :, 0].scatter_reduce_(
                0,
                sample.ragged.codes.long(),
                sample.ragged.values.square().clamp(min=1e-30),
                "amax",
                include_self=False,
            )
        squares = problem.backend.hessian_diagonal(
            sample, problem.features, SQUARED_HINGE, 1.0, sample.numbers.new_ones((len(sample), 1))
        )
        squares = torch.where(squares > 0, squares / (2 * sample.total_weight), 1 / rows)
        self.units = squares.clamp(min=1).rsqrt()
        self.smoothed = Smoothed(problem, self.tol, squares)
        self.smoothed.sharpness = T["s0"]
        self.w = problem.zeros()
        shares = torch.from_numpy(problem.class_totals / problem.total_weight)
        self.w[problem.intercept] = problem.loss.base_score(shares)[-problem.outputs :]
        self.point = None
        self.epoch = 0
        self.stall = 0
        self.inner = 0
        self.kappa = 1.0
        self.cg = 0
        self.objective = problem.total_weight * 0.1
        self.decrement = math.inf
        self.final = None

    def hessian(self, rows: slice, everywhere=False) -> Hessian:
        problem, smoothed = self.problem, self.smoothed
        batch = problem.data[rows]
        ridge = smoothed.penalty_curvature(self.w, everywhere) + smoothed.mean_squares * (
            1e-6 * self.objective
        ) * (problem.l2 == 0)
        ridge[problem.intercept] = 1e-6 * self.objective
        return Hessian(
            problem, batch, smoothed.slopes[rows], smoothed.sharpness, len(problem.data) / len(batch), ridge
        )

    def rows_of(self, b):
        n = len(self.problem.data)
        return slice(n * b // self.batches, n * (b + 1) // self.batches)

    def refresh(self):
        problem = self.problem
        hessian = self.hessian(self.sample, True)
        self.pre = Preconditioner(hessian, self.peaks, max(self.batches, hessian.scale), self.generator)
        one = self.hessian(self.rows_of(self.batches - 1) if self.point else self.rows_of(0), True)
        g = torch.from_numpy(self.generator.standard_normal(self.w.shape, np.float32)).to(self.w)
        g[problem.unknown] = 0
        g = one.times(g)
        for _ in range(T.get("power", 6)):
            v = self.pre.solve(g)
            size = problem.dot(v, g)
            g = one.times(v)
            top = problem.dot(v, g) / np.maximum(size, 1e-30)
            g /= g.new_tensor(np.sqrt(np.maximum(size, 1e-30)) * np.maximum(top, 1e-3))
        self.top = top
        self.eta = self.w.new_tensor(T["eta"] / np.maximum(top, 1))

    def begin_epoch(self) -> int:
        problem, smoothed = self.problem, self.smoothed
        if self.batches == 1:
            if self.point is None:
                self.point = smoothed.evaluate(self.w)
            return 1
        if self.point is None:
            problem.backend.gradient(
                problem.data[self.sample],
                self.w,
                problem.loss,
                smoothed.rounding(self.sample),
                out=smoothed.slopes[self.sample],
            )
            if problem.loss.kinked:
                smoothed.slopes[self.sample] = 0.5
            self.refresh()
        elif self.epoch in T.get("refresh", (1, 3, 6, 10, 15)) or problem.loss.kinked:
            self.refresh()
        self.order = self.generator.permutation(self.batches)
        self.w = self.w.clone()
        self.velocity = torch.zeros_like(self.w)
        return self.batches

    def clip(self, loss_gradient):
        norm = float(torch.linalg.vector_norm(loss_gradient * self.units)) / self.problem.total_weight
        return norm, min(1.0, self.settings.clip_norm / max(norm, 1e-30))

    def step(self, index: int) -> Report:
        if self.batches == 1:
            return self.newton()
        problem, smoothed = self.problem, self.smoothed
        rows = self.rows_of(self.order[index])
        batch = problem.data[rows]
        g, _ = problem.backend.gradient(
            batch,
            self.w,
            problem.loss,
            smoothed.rounding(rows),
            baseline=smoothed.slopes[rows] if self.point else None,
        )
        scale = len(problem.data) / len(batch)
        g = torch.add(self.point.loss_gradient, g, alpha=scale, out=g) if self.point else g.mul_(scale)
        norm, factor = self.clip(g)
        step = self.pre.solve(smoothed.add_penalty_gradient(g, self.w))
        frac = index / self.batches
        decay = min(1, 2 * (1 - frac)) if not self.point else 1 - T["decay"] * frac
        if T["mom"] and self.point:
            self.velocity.mul_(T["mom"]).add_(step)
            step.add_(self.velocity, alpha=T["mom"])
        self.w.addcmul_(step, self.eta, value=-factor * decay)
        return Report(len(batch), 1, factor < 1, norm)

    def newton(self) -> Report:
        problem, smoothed, point = self.problem, self.smoothed, self.point
        hessian = self.hessian(slice(None)).without_flat_rows()
        hessian = Hessian(**{**vars(hessian), "scale": 1.0})
        pre = Preconditioner(hessian, self.peaks, 0, self.generator)
        residual = -point.gradient
        x = torch.zeros_like(residual)
        p = pre.level(pre.solve(residual))
        rz = first = np.maximum(problem.dot(residual, p), 0)
        found = 0.0
        for it in range(200):
            q = hessian.times(p)
            bend = problem.dot(p, q)
            alpha = np.where(bend > 0, rz / np.maximum(bend, 1e-300), 0)
            gain = (alpha * rz).sum() / 2
            found += gain
            a = x.new_tensor(alpha)
            x.addcmul_(p, a)
            residual.addcmul_(q, a, value=-1)
            z = pre.level(pre.solve(residual))
            new = np.maximum(problem.dot(residual, z), 0) * (bend > 0)
            p = z.addcmul_(p, x.new_tensor(new / np.maximum(rz, 1e-300)))
            rz = new
            if rz.sum() <= T["cg"] ** 2 * first.sum() or (
                it > 1 and gain * (it + 1) < T.get("nash", 0.1) * found and rz.sum() < 0.25 * first.sum()
            ):
                break
        self.cg += it + 1
        norm, factor = self.clip(point.loss_gradient)
        excess = T["safety"] * found
        self.lower = smoothed.lower_bound(point, excess)
        self.point = line_search(smoothed, point, x, factor, T["flat"])
        fell = point.values.sum() - self.point.values.sum()
        self.excess = max(excess, T["safety"] * fell)
        self.lower = smoothed.lower_bound(point, self.excess)
        self.w = self.point.w
        self.inner += 1
        self.note = (
            f"cg {it + 1} found {found:.3g} fell {fell:.3g} rows {len(hessian.rows)} head {len(pre._head)}"
        )
        return Report(len(problem.data), 1, factor < 1, norm)

    def end_epoch(self) -> None:
        problem, smoothed = self.problem, self.smoothed
        self.epoch += 1
        stochastic = self.batches > 1
        if stochastic:
            self.pre.level(self.w)
            before = self.point
            if before is None:
                self.point = smoothed.evaluate(self.w)
                if not self.point.objective < problem.total_weight * problem.outputs * 2:
                    self.w = problem.zeros()
                    self.point = smoothed.evaluate(self.w)
                    self.batches = 1
            else:
                self.point = smoothed.evaluate(self.w)
            self.w = self.point.w
            decrement = problem.dot(self.point.gradient, self.pre.solve(self.point.gradient)).sum() / 2
            if before is None:
                self.kappa = 10
            else:
                old = problem.dot(before.gradient, self.pre.solve(before.gradient)).sum() / 2
                fell = before.values.sum() - self.point.values.sum()
                self.kappa = max(1, fell / (old - decrement)) if old > decrement else 10
                if smoothed.kinked:
                    self.kappa = 2
                    if self.epoch > T.get("maxe", 12):
                        self.batches = 1
                elif decrement > T["slow"] * old or not fell > 0:
                    self.stall += 1
                    if self.stall >= 2 or not fell > 0:
                        self.batches = 1
                    if not fell > 0:
                        self.point = smoothed.evaluate(before.w)
                        self.w = before.w
                        decrement = old
            self.excess = T["safety"] * self.kappa * decrement
            self.lower = smoothed.lower_bound(self.point, self.excess)
            self.note = f"dec {decrement / self.point.objective:.2e} kappa {self.kappa:.2f} top {self.top.round(1)} head {len(self.pre._head)}"
        point = self.point
        self.objective = point.objective
        self.gap = point.objective / self.lower - 1 if self.lower > 0 else math.inf
        if T["debug"]:
            print(
                f"{self.epoch} {'S' if stochastic else 'N'} true {point.objective / T['debug'] - 1:.2e} est {self.gap:.2e} drift {point.drift / point.objective:.1e} exc {self.excess / point.objective:.1e} sh {smoothed.sharpness:.3g}",
                self.note,
            )
        if self.gap <= self.tol:
            self.final = smoothed.answer(point)
            if self.final[1] / self.lower - 1 <= self.tol:
                self.converged, self.stop_reason = True, f"the estimated gap fell below {self.tol:g}"
                return
            self.final = None
        if smoothed.kinked:
            if stochastic:
                smoothed.recenter(point.w, T["grow"])
            elif self.excess < max(T.get("inner", 1.0) * point.drift, 0.1 * self.tol * point.objective):
                smoothed.recenter(point.w, T["sharp"] if self.inner <= T.get("easy", 4) else 1.0)
                self.point = smoothed.evaluate(point.w)
                self.inner = 0
            if stochastic and self.batches == 1:
                self.point = smoothed.evaluate(point.w)

    def result(self):
        return self.final or self.smoothed.answer(self.point)
