"""The iteration.

A Newton-CG step spends a pass on each product, and forgets them all when it ends. This spends one on each
step, and keeps what it showed. One-vs-rest problems go side by side, each with its own history and steps.
"""

import math

import numpy as np
import torch
from torch import Tensor

from torchlin.runtime.cuda import HOST, empty
from torchlin.solvers.base import Settings, Solver
from torchlin.solvers.lbfgs.history import Pair, dot, two_loop
from torchlin.solvers.lbfgs.point import Point
from torchlin.solvers.lbfgs.stopping import Stopping
from torchlin.solvers.parts.backtracking import NOISE
from torchlin.solvers.parts.centring import centre_levels, with_least_penalty
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.parts.scales import clipping_units
from torchlin.solvers.parts.whitening import Whitening
from torchlin.solvers.problem import Problem
from torchlin.solvers.specialised import Progress, SpecialisedSolver
from torchlin.solvers.state import State

# Under L1, steps only creep along the shifts that change no score. They are made after so many.
_SHIFT_EVERY = 8
# While each step gains less than this share of what the last did, the preconditioner is good enough.
_FAST = 0.2
# Beyond this gap it is renewed however loose `tol` is, as the coefficients may have far to go.
_NEAR = 1e-3
# A rise of this share is put down to rounding if the slopes at the step's two ends show a fall.
_NOISIEST = 10 * NOISE
# Outputs that sit out a step have together at most this share of its gain.
_NEGLECTED = 0.03
# That makes a pass shorter if there are so many outputs, and at most this share of them move.
_MANY_OUTPUTS, _MOST_MOVING = 8, 0.6
_PATIENCE = 20


class LBFGS(SpecialisedSolver):
    name, iterations_in_an_epoch = "lbfgs", 4
    saved = (*SpecialisedSolver.saved, "_point", "_pairs", "_lengths", "_objectives", "_measured")

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        # On the smallest tables, which are in float64, Newton steps are cheap unless they must smooth L1.
        able = problem.penalty.coercive and (problem.dtype == torch.float32 or problem.penalty.nonsmooth)
        return costs.lbfgs if able and not problem.loss.nonsmooth else math.inf

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._stopping = Stopping(problem, settings)
        sizes = self._stopping.usual.squares.sqrt() if problem.penalty.nonsmooth else torch.zeros(())
        self._whitening = Whitening.at_start(problem, sizes)
        self._units = torch.from_numpy(
            clipping_units(self._whitening.diagonal[:, :1].numpy(), problem.intercept)
        )
        self._derivatives = empty((len(problem.data), problem.outputs), problem.dtype, HOST)
        self._pairs: list[Pair] = []
        self._start_at(Point.evaluated(problem, self.w, self._derivatives))
        self._measure()

    def _start_at(self, point: Point) -> None:
        self._point, self._lengths = point, torch.ones(len(point.values), dtype=point.w.dtype)
        #: The objective after each iteration, and how many there had been when curvature was last measured.
        self._objectives, self._measured = [float(point.values.sum())], 0

    def take_over(self, earlier: Solver) -> None:
        self.w, self.objective = earlier.w, earlier.objective
        w = centre_levels(self.problem, self.w.clone())  # Steps keep the columns' means as they are.
        self._start_at(Point.evaluated(self.problem, w, self._derivatives))
        self._whitening = self._whitening.at(self._derivatives.clamp_(-0.5, 0.5))

    def warm_start(self, problem: Problem) -> None:
        added = problem.strengths[0] - self.problem.strengths[0]
        super().warm_start(problem)
        self._whitening = self._whitening.under(problem)
        self._start_at(Point.of(problem, *self._point[:3]))
        self._pairs = [
            Pair.of(problem, step, change.addcmul_(step, added)) for step, change, _ in self._pairs
        ]

    def state_dict(self) -> State:
        return {**super().state_dict(), "whitening": self._whitening.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._point, self._pairs = Point(*self._point), [Pair(*pair) for pair in self._pairs]
        self._whitening = Whitening(self.problem, **state["whitening"])

    def _measure(self, stale: bool = False) -> None:
        """Renew the preconditioner as the iterations double. Its dear part waits until they cost as much.

        The stored derivatives are `stale` if the last pass was not for all outputs.
        """
        problem, done = self.problem, len(self._objectives) - 1
        if done and done < 2 * self._measured + 4:
            return
        self._measured = done
        if stale:
            problem.backend.losses(
                problem.data, self._point.w.contiguous(), problem.loss, out=self._derivatives
            )
        # A badly scored row has little curvature, but will have more on its way.
        derivatives = self._derivatives.clamp_(-0.5, 0.5)
        if done:
            self._whitening = self._whitening.at(derivatives)
        if self.costs.correlations < (done + 4) * self.costs.lbfgs_iteration:
            self._whitening = self._whitening.with_correlations(derivatives, self.generator)

    def _direction(self) -> Tensor:
        direction = two_loop(self._pairs, self._whitening, self._point.gradient, self._point.is_free)
        if self.problem.penalty.nonsmooth:
            return direction
        # Later steps would only creep back along the shifts that change no score.
        if self.problem.loss.coupled:
            direction -= direction.mean(1, keepdim=True)
        return centre_levels(self.problem, direction)

    def _worth_a_step(self, direction: Tensor) -> Tensor | None:
        """Which one-vs-rest outputs have nearly all there is to gain, if they are few."""
        if self.problem.loss.coupled or self.problem.outputs < _MANY_OUTPUTS:
            return None
        gains = dot(self.problem, self._point.gradient, direction).abs_()
        worth = ~(gains <= _NEGLECTED * gains.mean())  # All, if any direction is not finite.
        worth[gains.topk(2).indices] = True
        return worth if worth.sum() <= _MOST_MOVING * len(worth) else None

    def _trial(self, direction: Tensor, lengths: Tensor, moving: Tensor | None) -> Point:
        problem, start = self.problem, self._point
        w = torch.addcmul(start.w, direction, lengths if moving is None else lengths * moving).nan_to_num_()
        if problem.penalty.nonsmooth:  # No penalised weight may leave its orthant. Adding 0 clears a sign.
            sides = start.w.sign().sub_(start.gradient.sign(), alpha=0.5).mul_(problem.strengths[1])
            w.mul_(sides.mul_(w).sign_().add_(1).clamp_(max=1)).add_(0)
        if moving is None:
            return Point.evaluated(problem, w, self._derivatives)
        return start.moved(problem, w, moving.nonzero()[:, 0])

    def _remember(self, point: Point, moving: Tensor | None) -> Pair:
        """The step to this point. One that fails still shows curvature."""
        problem, start, length = self.problem, self._point, self.costs.history
        step = point.w - start.w
        change = (point.loss_gradient - start.loss_gradient).addcmul_(step, problem.strengths[0])
        pair = Pair.of(
            problem, step, change.mul_(step.sign().abs_()) if problem.penalty.nonsmooth else change
        )
        # Outputs that sit out would otherwise forget their oldest pair.
        kept = pair if moving is None or len(self._pairs) < length else pair.where(moving, self._pairs[0])
        self._pairs = [*self._pairs[1 - length :], kept]
        return pair

    def _accept(self, point: Point, pair: Pair, slopes: Tensor) -> Tensor:
        """Move there in each problem where the objective fell, and return which those are.

        In the others the next step is shorter. There is no other line search.
        """
        start, longer = self._point, (4 * self._lengths).clamp_(max=1)
        rises = point.values - start.values
        fell = rises <= torch.where(slopes * pair.inverse < -0.5, _NOISIEST, NOISE) * start.values
        if fell.all():
            self._point, self._lengths = point, longer
            return fell
        shorter = (slopes / (slopes - rises)).nan_to_num_(0).clamp_(0.05, 0.5).to(longer)
        self._point = point.where(self.problem, fell, start)
        self._lengths = torch.where(fell, longer, self._lengths * shorter)
        self._stuck = bool(self._lengths.min() < 1e-6)
        return fell

    def _iterate(self) -> Progress:
        problem, start, objectives = self.problem, self._point, self._objectives
        scaled = (start.loss_gradient * self._units).T.ravel()
        factor, report = self._clip(math.sqrt(scaled.dot(scaled)), len(problem.data))
        moving = self._worth_a_step(direction := self._direction())
        pair = self._remember(trial := self._trial(direction, self._lengths * factor, moving), moving)
        fell = self._accept(trial, pair, slopes := dot(problem, start.gradient, pair.step))
        if problem.penalty.nonsmooth and len(objectives) % _SHIFT_EVERY == 0:
            self._point = Point.of(problem, with_least_penalty(problem, self._point.w), *self._point[1:3])
        objectives.append(objective := float(self._point.values.sum()))
        progress, predicted = (
            Progress(self._point.w, report, objective),
            -float(slopes.clamp(max=0).sum()) / 2,
        )
        progress = self._stopping.judged(
            progress, self._point, self._whitening, objectives, direction, predicted
        )
        falls, far = -np.diff(objectives[-3:]), objective > (1 + min(10 * self.tol, _NEAR)) * progress.lower
        if far and falls[-1] > _FAST * falls[0] and fell.float().mean() > 0.5:
            self._measure(stale=moving is not None)
        return progress

    def _pays(self) -> bool:
        objectives, costs = self._objectives, self.costs
        if self.iterations < 2 * _PATIENCE:
            return True
        idle = objectives[-_PATIENCE] - objectives[-1] < NOISE * objectives[-1]
        spent = (self.iterations - 2 * _PATIENCE) * costs.lbfgs_iteration
        # Newton steps soon get past outliers, unless they must smooth L1.
        hindered = self._whitening.is_singular or (not self.problem.nonsmooth and self._stopping.outliers)
        return not (idle or hindered) and spent < costs.general

    def handover(self) -> tuple[None, int]:
        return None, self.iterations
