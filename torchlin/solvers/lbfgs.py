"""L-BFGS, for Hessians that are too dear to factor: many numbers, or many classes. Under L1 it is OWL-QN.

A Newton-CG step spends a pass on each product, and forgets them all when it ends. This spends one on each
step, and keeps what it showed. One-vs-rest problems go side by side, each with its own history and steps.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.runtime.cuda import HOST, empty
from torchlin.solvers.base import Settings, Solver
from torchlin.solvers.parts.accuracy import allowed_excess
from torchlin.solvers.parts.backtracking import NOISE
from torchlin.solvers.parts.centring import centre_levels, with_least_penalty
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.duality_gap import left_in_box, left_to_gain
from torchlin.solvers.parts.outliers import OutlierGuard, RobustScales
from torchlin.solvers.parts.scales import Scales, clipping_units
from torchlin.solvers.parts.stopping import MARGIN
from torchlin.solvers.parts.whitening import Whitening
from torchlin.solvers.problem import Problem, column_dots, column_major
from torchlin.solvers.specialised import Progress, SpecialisedSolver
from torchlin.solvers.state import State

# A duality gap may overstate the true one a thousandfold. It need only be within this many times `tol` if
# the preconditioner sees every direction and no more to gain, and the objective has all but stopped falling.
_OVERSTATED = 30
# The step toward the optimum is taken to be at most this many times too short.
_SHORT = 3
# Under L1, steps only creep along the shifts that change no score. They are made after so many.
_SHIFT_EVERY = 8
# While each step gains less than this share of what the last did, the preconditioner is good enough.
_FAST = 0.2
_SAMPLE_ROWS, _PATIENCE = 2000, 20


class _Point(NamedTuple):
    """Its matrices are `column_major`, as are the steps."""

    w: Tensor
    loss_gradient: Tensor
    #: For each independent problem: the loss, and the objective.
    losses: Tensor
    values: Tensor
    #: The objective's. Under L1 it is the subgradient that is nearest to zero.
    gradient: Tensor
    #: Under L1: 1 for each weight that is not held at zero.
    is_free: Tensor | None


class LBFGS(SpecialisedSolver):
    name, iterations_in_an_epoch = "lbfgs", 4
    saved = (
        *SpecialisedSolver.saved,
        *("_point", "_pairs", "_lengths", "_objectives", "_measured"),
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
        self._start_at(self._evaluate(self.w))
        self._measure()

    def _start_at(self, point: _Point) -> None:
        self._point, self._lengths = point, torch.ones(len(point.values), dtype=point.w.dtype)
        #: The objective after each iteration, and how many there had been when curvature was last measured.
        self._objectives, self._measured = [float(point.values.sum())], 0

    def take_over(self, earlier: Solver) -> None:
        self.w, self.objective = earlier.w, earlier.objective
        self._start_at(self._evaluate(centre_levels(self.problem, self.w.clone())))
        self._whitening = self._whitening.at(self._derivatives.clamp_(-0.5, 0.5))

    def warm_start(self, problem: Problem) -> None:
        added = problem.strengths[0] - self.problem.strengths[0]
        super().warm_start(problem)
        self._whitening = self._whitening.under(problem)
        self._start_at(self._point_at(*self._point[:3]))
        self._pairs = [self._pair(step, change.addcmul_(step, added)) for step, change, _ in self._pairs]

    def state_dict(self) -> State:
        return {**super().state_dict(), "whitening": self._whitening.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._point, self._whitening = _Point(*self._point), Whitening(self.problem, **state["whitening"])

    def _dot(self, a: Tensor, b: Tensor) -> Tensor:
        """For each independent problem."""
        return a.T.ravel().dot(b.T.ravel())[None] if self.problem.loss.coupled else column_dots(a, b)

    def _evaluate(self, w: Tensor) -> _Point:
        problem = self.problem
        gradient, sums = problem.backend.gradient(
            problem.data, w.contiguous(), problem.loss, out=self._derivatives
        )
        return self._point_at(column_major(w), column_major(gradient), self._by_problem(sums.loss))

    def _point_at(self, w: Tensor, loss_gradient: Tensor, losses: Tensor) -> _Point:
        ridge, thresholds = self.problem.strengths
        slopes, is_free = w * ridge, None
        gradient = loss_gradient + slopes
        if self.problem.penalty.nonsmooth:
            signs = w.sign()
            # Away from zero the L1 term has its whole slope. At zero it has as much as opposes the rest.
            pushes = torch.add(gradient.neg(), signs, alpha=1e30).clamp_(-thresholds, thresholds)
            is_free = signs.abs_().add_(gradient.add_(pushes).abs()).sign_()
            slopes.add_(pushes, alpha=2)
        values = losses + self._by_problem(slopes.mul_(w).sum(0)) / 2
        return _Point(w, loss_gradient, losses, values, gradient, is_free)

    def _pair(self, step: Tensor, change: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One that shows no curvature has no effect."""
        product = self._dot(step, change)
        return step, change.nan_to_num_(0, 0, 0), torch.where(product > 1e-30, 1 / product, 0)

    def _direction(self) -> Tensor:
        """The two-loop recursion."""
        is_free, whitening = self._point.is_free, self._whitening
        direction, roots, shares = -self._point.gradient, whitening.roots_among(is_free), []
        for step, change, inverse in reversed(self._pairs):
            shares.append(self._dot(step, direction) * inverse)
            direction.addcmul_(change, shares[-1], value=-1)
        direction = whitening.solve(direction, roots)
        for _, change, inverse in self._pairs[-1:]:
            excess = self._by_problem(whitening.squared_norms(change, roots)) * inverse
            direction.mul_(torch.where(excess > 0, 1 / excess, 1))
        for (step, change, inverse), share in zip(self._pairs, reversed(shares), strict=True):
            direction.addcmul_(step, share - self._dot(change, direction) * inverse)
        if is_free is not None:
            return direction.mul_(is_free)
        # Later steps would only creep back along the shifts that change no score.
        if self.problem.loss.coupled:
            direction -= direction.mean(1, keepdim=True)
        return centre_levels(self.problem, direction)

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
        problem, start, (ridge, thresholds) = self.problem, self._point, self.problem.strengths
        lasso, scaled = problem.penalty.nonsmooth, (start.loss_gradient * self._units).T.ravel()
        factor, report = self._clip(math.sqrt(scaled.dot(scaled)), len(problem.data))
        direction = self._direction()
        w = torch.addcmul(start.w, direction, self._lengths * factor).nan_to_num_()
        if lasso:  # No penalised weight may leave its orthant.
            sides = start.w.sign().sub_(start.gradient.sign(), alpha=0.5).mul_(thresholds)
            w.mul_(sides.mul_(w).sign_().add_(1).clamp_(max=1))
        step, point = w - start.w, self._evaluate(w)
        change = (point.loss_gradient - start.loss_gradient).addcmul_(step, ridge)
        self._pairs = [
            *self._pairs[1 - self.costs.history :],
            self._pair(step, change.mul_(step.sign().abs_()) if lasso else change),
        ]
        # A step that fails still shows curvature. The next is shorter, and there is no other line search.
        rises, slopes = point.values - start.values, self._dot(start.gradient, step)
        fell, longer = rises <= NOISE * start.values, (4 * self._lengths).clamp_(max=1)
        if fell.all():
            self._lengths = longer
        else:
            shorter = (slopes / (slopes - rises)).nan_to_num_(0).clamp_(0.05, 0.5).to(w)
            self._lengths = torch.where(fell, longer, self._lengths * shorter)
            point = self._point_at(
                *(new.where(fell, old) for new, old in zip(point[:3], start, strict=False))
            )
        if lasso and len(self._objectives) % _SHIFT_EVERY == 0:
            point = self._point_at(with_least_penalty(problem, point.w), point.loss_gradient, point.losses)
        self._point, self._stuck = point, bool(self._lengths.min() < 1e-6)
        self._objectives.append(objective := float(point.values.sum()))
        predicted = -float(slopes.clamp(max=0).sum()) / 2
        progress = self._judged(Progress(point.w, report, objective), direction, predicted)
        falls = -np.diff(self._objectives[-3:])
        far = objective > (1 + 10 * self.tol) * progress.lower
        if far and falls[-1] > _FAST * falls[0] and fell.float().mean() > 0.5:
            self._measure()
        return progress

    @cached_property
    def _usual(self) -> tuple[RobustScales, OutlierGuard]:
        problem, sample = self.problem, self.problem.data[:_SAMPLE_ROWS]
        scales = Scales.of(problem, sample)
        usual = RobustScales.of(problem, sample, scales)
        return usual, OutlierGuard(problem, scales, usual)

    def _centred_gap(self) -> float:
        """The duality gap of the centred features, and a generous estimate of what the intercept has left.

        A proof would have to take the intercept's gain as linear in its derivative, and wait for that.
        """
        at, gradient, whitening = self.problem.intercept, self._point.gradient, self._whitening
        centred = whitening.centred(gradient).square_().div_(self.problem.strengths[0])
        centred[at] = _OVERSTATED * (gradient[at] * whitening.roots[at]).square_()
        return float(centred.sum()) / 2

    def _judged(self, progress: Progress, direction: Tensor, predicted: float) -> Progress:
        """With a lower bound: from the duality gap, or from the objective's fall if a looser gap agrees."""
        problem, objectives, objective = self.problem, self._objectives, progress.objective
        window, enough = max(len(objectives) // 5, 2), self.tol * objective / (1 + self.tol)
        lately = max(objectives[max(-1 - window, -len(objectives))] - objective, MARGIN * predicted)
        # It takes long under L1, and is then met only after the objective has settled.
        worth_a_look = lately <= enough if problem.penalty.nonsmooth else predicted <= _OVERSTATED * enough
        point, whitening = self._point, self._whitening
        left = left_to_gain(problem, point.w, point.loss_gradient) if worth_a_look else math.inf
        proved = left <= enough
        if worth_a_look and not (proved or problem.penalty.nonsmooth):
            # Outliers could have left the means far from where the curvature now is.
            centred = self._centred_gap()
            left = centred if centred <= enough and not self._usual[1] else left
        if min(left, lately) > enough:
            return progress._replace(lower=objective - min(left, lately))
        allowed = allowed_excess(problem, self.tol, self.settings.accurate)
        errors = (direction / whitening.roots).nan_to_num_(0, 0, 0).abs_().max() if left > allowed else 0
        progress = progress._replace(
            lower=objective - left, proved=proved, accurate=float(_SHORT * errors) ** 2 / 2 <= allowed
        )
        if left <= enough or not whitening.sees_every_direction:
            return progress
        usual, guard = self._usual
        if left > _OVERSTATED * enough:
            left = left_in_box(problem, usual, point.w, point.loss_gradient)
        # A poor history can stall the steps, and outliers can, but neither hides the gradient.
        seen = float(whitening.squared_norms(point.gradient, whitening.roots_among(point.is_free)).sum()) / 2
        estimate = max(lately, left / _OVERSTATED, seen, MARGIN * guard.hidden(point.gradient, objective))
        return progress._replace(lower=objective - estimate)

    def _pays(self) -> bool:
        objectives, costs = self._objectives, self.costs
        if self.iterations < 2 * _PATIENCE:
            return True
        idle = objectives[-_PATIENCE] - objectives[-1] < NOISE * objectives[-1]
        spent = (self.iterations - 2 * _PATIENCE) * costs.lbfgs_iteration
        return not (idle or self._whitening.is_singular or self._usual[1]) and spent < costs.general

    def handover(self) -> tuple[None, int]:
        return None, self.iterations
