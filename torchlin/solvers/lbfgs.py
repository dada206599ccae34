"""L-BFGS, for Hessians that are too dear to factor: many numbers, or many classes. Under L1 it is OWL-QN.

A Newton-CG step spends a pass on each product, and forgets them all when it ends. This spends one on each
step, and keeps what it showed. One-vs-rest problems go side by side, each with its own history and steps.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from torchlin.runtime.cuda import HOST, empty
from torchlin.solvers.base import Settings, Solver
from torchlin.solvers.parts.accuracy import allowed_excess
from torchlin.solvers.parts.backtracking import NOISE
from torchlin.solvers.parts.centring import with_least_penalty
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.duality_gap import left_in_box, left_to_gain
from torchlin.solvers.parts.outliers import OutlierGuard, RobustScales
from torchlin.solvers.parts.scales import Scales, clipping_units
from torchlin.solvers.parts.stopping import MARGIN
from torchlin.solvers.parts.whitening import Whitening
from torchlin.solvers.problem import Problem, column_dots
from torchlin.solvers.specialised import Progress, SpecialisedSolver
from torchlin.solvers.state import State

# A duality gap may overstate the true one a thousandfold. It need only be within this many times `tol` if
# the preconditioner sees every direction and no more to gain, and the objective has all but stopped falling.
_OVERSTATED = 30
# The step toward the optimum is taken to be at most this many times too short.
_SHORT = 3
# Under L1, steps only creep along the shifts that change no score. They are made after so many.
_SHIFT_EVERY = 8
_SAMPLE_ROWS, _PATIENCE = 2000, 20


class LBFGS(SpecialisedSolver):
    name, iterations_in_an_epoch = "lbfgs", 4
    saved = (
        *SpecialisedSolver.saved,
        *("_point", "_losses", "_loss_gradient", "_pairs", "_lengths", "_objectives", "_measured"),
    )

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        # On the smallest tables, which are in float64, Newton steps are cheap unless they must smooth L1.
        able = problem.penalty.coercive and (problem.dtype == torch.float32 or problem.penalty.nonsmooth)
        return costs.lbfgs if able and not problem.loss.nonsmooth else math.inf

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        sizes = self._usual[0].squares.sqrt() if problem.penalty.nonsmooth else torch.zeros(())
        self._whitening = Whitening.at_start(problem, sizes)
        self._units = torch.from_numpy(
            clipping_units(self._whitening.diagonal[:, :1].numpy(), problem.intercept)
        )
        self._derivatives = empty((len(problem.data), problem.outputs), problem.dtype, HOST)
        #: Each step, the change in the gradient that it made, and one over their product.
        self._pairs: list[tuple[Tensor, Tensor, Tensor]] = []
        self._point, (self._loss_gradient, self._losses) = self.w, self._evaluate(self.w)
        self._take_penalty()
        self._measure()

    def _take_penalty(self) -> None:
        penalty = self.problem.penalty
        self._ridge, self._thresholds = penalty.curvature.to(self.w), penalty.thresholds.to(self.w)
        self._lengths = torch.ones(len(self._losses), dtype=self.w.dtype)
        #: The objective after each iteration, and how many there had been when curvature was last measured.
        self._objectives, self._measured = [float(self._values(self._point, self._losses).sum())], 0

    def take_over(self, earlier: Solver) -> None:
        self.w, self.objective = earlier.w, earlier.objective
        self._point, (self._loss_gradient, self._losses) = self.w, self._evaluate(self.w)
        self._take_penalty()
        self._whitening = self._whitening.at(self._derivatives.clamp_(-0.5, 0.5))

    def warm_start(self, problem: Problem) -> None:
        super().warm_start(problem)
        before, self._whitening = self._ridge, self._whitening.under(problem)
        self._take_penalty()
        added = self._ridge - before
        self._pairs = [self._pair(step, change.addcmul_(step, added)) for step, change, _ in self._pairs]

    def state_dict(self) -> State:
        return {**super().state_dict(), "whitening": self._whitening.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._whitening = Whitening(self.problem, **state["whitening"])

    def _dot(self, a: Tensor, b: Tensor) -> Tensor:
        """For each independent problem."""
        return column_dots(a.view(-1, 1), b.view(-1, 1)) if self.problem.loss.coupled else column_dots(a, b)

    def _evaluate(self, w: Tensor) -> tuple[Tensor, Tensor]:
        problem = self.problem
        gradient, sums = problem.backend.gradient(problem.data, w, problem.loss, out=self._derivatives)
        return gradient, torch.from_numpy(problem.by_problem(sums.loss))

    def _values(self, w: Tensor, losses: Tensor) -> Tensor:
        slopes = w * (self._ridge / 2)
        if self.problem.penalty.nonsmooth:
            slopes.addcmul_(w.sign(), self._thresholds)
        return losses + torch.from_numpy(self.problem.by_problem(slopes.mul_(w).sum(0)))

    def _pair(self, step: Tensor, change: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One that shows no curvature has no effect."""
        product = self._dot(step, change)
        return step, change.nan_to_num_(0, 0, 0), torch.where(product > 1e-30, 1 / product, 0)

    def _steepest(self) -> Tensor:
        """The gradient; under L1, the subgradient that is nearest to zero."""
        w, gradient = self._point, torch.addcmul(self._loss_gradient, self._point, self._ridge)
        if not self.problem.penalty.nonsmooth:
            return gradient
        at_zero = gradient.neg().clamp_(-self._thresholds, self._thresholds)
        return gradient.add_(torch.where(w == 0, at_zero, w.sign().mul_(self._thresholds)))

    def _is_free(self, gradient: Tensor) -> Tensor | None:
        """Under L1: 1 for each weight that is not held at zero."""
        return (
            (self._point != 0).logical_or_(gradient != 0).to(gradient)
            if self.problem.penalty.nonsmooth
            else None
        )

    def _direction(self, gradient: Tensor, is_free: Tensor | None) -> Tensor:
        """The two-loop recursion."""
        direction, shares = -gradient, []
        for step, change, inverse in reversed(self._pairs):
            shares.append(self._dot(step, direction) * inverse)
            direction.addcmul_(change, shares[-1], value=-1)
        direction = self._whitening.solve(direction, is_free)
        for _, change, inverse in self._pairs[-1:]:
            excess = self._dot(change, self._whitening.solve(change, is_free)) * inverse
            direction.mul_(torch.where(excess > 0, 1 / excess, 1))
        for (step, change, inverse), share in zip(self._pairs, reversed(shares), strict=True):
            direction.addcmul_(step, share - self._dot(change, direction) * inverse)
        return direction if is_free is None else direction.mul_(is_free)

    def _measure(self) -> None:
        """Renew the preconditioner as the iterations double. Its dear part waits until they cost as much."""
        done = len(self._objectives) - 1
        if done and done < 2 * self._measured + 4:
            return
        self._measured = done
        # A badly scored row has little curvature, but will have more on its way.
        derivatives = self._derivatives.clamp_(-0.5, 0.5)
        if done:
            self._whitening = self._whitening.at(derivatives)
        if self.costs.correlations < (done + 4) * self.costs.lbfgs_iteration:
            self._whitening = self._whitening.with_correlations(derivatives, self.generator)

    def _iterate(self) -> Progress:
        problem, start, gradient = self.problem, self._point, self._steepest()
        lasso, before = problem.penalty.nonsmooth, self._values(start, self._losses)
        factor, report = self._clip((self._loss_gradient * self._units).numpy(), len(problem.data))
        direction = self._direction(gradient, self._is_free(gradient))
        point = torch.addcmul(start, direction, self._lengths * factor).nan_to_num_()
        if lasso:  # No penalised weight may leave its orthant.
            sides = start.sign().sub_(gradient.sign(), alpha=0.5).mul_(self._thresholds.sign())
            point.masked_fill_(sides.mul_(point) < 0, 0)
        step, (loss_gradient, losses) = point - start, self._evaluate(point)
        change = (loss_gradient - self._loss_gradient).addcmul_(step, self._ridge)
        self._pairs = [
            *self._pairs[1 - self.costs.history :],
            self._pair(step, change.mul_(step != 0) if lasso else change),
        ]
        # A step that fails still shows curvature. The next is shorter, and there is no other line search.
        rises, slopes = self._values(point, losses) - before, self._dot(gradient, step)
        fell = rises <= NOISE * before
        shorter = (slopes / (2 * (slopes - rises))).nan_to_num_(0).mul_(2).clamp_(0.05, 0.5).to(start)
        self._lengths = torch.where(fell, (4 * self._lengths).clamp_(max=1), self._lengths * shorter)
        if not fell.all():
            point, losses = point.where(fell, start), losses.where(fell, self._losses)
            loss_gradient = loss_gradient.where(fell, self._loss_gradient)
        values = before + rises.where(fell, 0)
        if lasso and len(self._objectives) % _SHIFT_EVERY == 0:
            point = with_least_penalty(problem, point)
            values = self._values(point, losses)
        self._point, self._loss_gradient, self._losses = point, loss_gradient, losses
        self._objectives.append(objective := float(values.sum()))
        self._stuck = bool(self._lengths.min() < 1e-6)
        progress = self._judged(
            Progress(point, report, objective), direction, -float(slopes.clamp(max=0).sum()) / 2
        )
        if fell.float().mean() > 0.5 and objective > (1 + 10 * self.tol) * progress.lower:
            self._measure()
        return progress

    @cached_property
    def _usual(self) -> tuple[RobustScales, OutlierGuard]:
        problem, sample = self.problem, self.problem.data[:_SAMPLE_ROWS]
        scales = Scales.of(problem, sample)
        usual = RobustScales.of(problem, sample, scales)
        return usual, OutlierGuard(problem, scales, usual)

    def _duality_gap(self) -> float:
        at, penalty = self.problem.intercept, self.problem.penalty
        if penalty.nonsmooth:
            return left_to_gain(self._point, self._loss_gradient, at, penalty)
        gradient = self._steepest()  # The same for L2 alone, in a tenth of the time.
        of_intercept = float(gradient[at].abs() @ (self._point[at].abs() + 1))
        gradient[at] = 0
        return float(gradient.square_().div_(self._ridge.clamp(min=1e-30)).sum()) / 2 + of_intercept

    def _judged(self, progress: Progress, direction: Tensor, predicted: float) -> Progress:
        """With a lower bound: from the duality gap, or from the objective's fall if a looser gap agrees."""
        problem, objectives, objective = self.problem, self._objectives, progress.objective
        window, enough = max(len(objectives) // 5, 2), self.tol * objective / (1 + self.tol)
        lately = max(objectives[max(-1 - window, -len(objectives))] - objective, MARGIN * predicted)
        # It takes long under L1, and is then met only after the objective has settled.
        worth_a_look = lately <= enough if problem.penalty.nonsmooth else predicted <= _OVERSTATED * enough
        left = self._duality_gap() if worth_a_look else math.inf
        if min(left, lately) > enough:
            return progress._replace(lower=objective - min(left, lately))
        allowed = allowed_excess(problem, self.tol, self.settings.accurate)
        errors = (
            (direction / self._whitening.roots).nan_to_num_(0, 0, 0).abs_().max() if left > allowed else 0
        )
        progress = progress._replace(
            lower=objective - left, accurate=float(_SHORT * errors) ** 2 / 2 <= allowed
        )
        if left <= enough or not self._whitening.sees_every_direction:
            return progress
        usual, guard = self._usual
        if left > _OVERSTATED * enough:
            left = left_in_box(problem, usual, self._point, self._loss_gradient)
        # A poor history can stall the steps, and outliers can, but neither hides the gradient.
        gradient = self._steepest()
        seen = float(self._dot(gradient, self._whitening.solve(gradient, self._is_free(gradient))).sum()) / 2
        estimate = max(lately, left / _OVERSTATED, seen, MARGIN * guard.hidden(gradient, objective))
        return progress._replace(lower=objective - estimate, proved=False)

    def _pays(self) -> bool:
        objectives, costs = self._objectives, self.costs
        if self.iterations < 2 * _PATIENCE:
            return True
        idle = objectives[-_PATIENCE] - objectives[-1] < NOISE * objectives[-1]
        spent = (self.iterations - 2 * _PATIENCE) * costs.lbfgs_iteration
        return not (idle or self._whitening.is_singular or self._usual[1]) and spent < costs.general

    def handover(self) -> tuple[None, int]:
        return None, self.iterations
