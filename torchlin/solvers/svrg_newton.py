"""The general method: passes of SVRG while they pay, then Newton-CG steps, until the gap is small."""

import math

import torch
from torch import Tensor

from torchlin.batch import SHARDS
from torchlin.objective.updates import clip_factor
from torchlin.solvers.base import Report, Settings, Solver
from torchlin.solvers.interior_point import passes_worth
from torchlin.solvers.newton_cg import NewtonCG
from torchlin.solvers.parts.centring import centre_levels
from torchlin.solvers.parts.conjugate_gradients import Newton, newton_direction
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.parts.preconditioner import Preconditioner
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.parts.sketch import Sketch, Sketcher
from torchlin.solvers.parts.smoothing import Point, Smoothed
from torchlin.solvers.parts.stopping import MARGIN, Estimate, Stopping
from torchlin.solvers.parts.warm_start import Optima, Optimum
from torchlin.solvers.problem import Problem, column_dots
from torchlin.solvers.specialised import SpecialisedSolver
from torchlin.solvers.state import State
from torchlin.solvers.svrg import SVRG

# On 2M rows of clicks, 32 batches saved 5% of the passes and spent as much again on updates. Fewer
# than 8, or than 1,024 rows each, do no better than a full-batch step.
_BATCHES, _FEWEST_BATCHES, _FEWEST_ROWS = 16, 8, 1024
# Passes measure curvature on one batch's rows, but on no fewer than this. Where that means all
# rows, a pass costs less than its steps' overheads, and only the first is worth making.
_SAMPLE_ROWS = 50_000
# How much the smoothing narrows after a pass.
_PASS_SHARPENING = 1.75
# One Newton solve vouches for its own penalty and those that follow, this many in all.
_TRUSTED = 3
# A last step is taken unchecked only if no weight's change moves any row's score by more than this.
_HARMLESS = 0.1
# Nor may it predict more than so many times the tolerance.
_LONGEST_LAST_STEP = 10
# A pass in which one weight moves a usual row's score by this much has thrown a class or level so far into
# the loss's flat tail that Newton steps would crawl back, whatever the others have gained.
_WILD = 100


def _halvings(rows: int, least: int) -> int:
    """The largest power of two, up to `_BATCHES`, that cuts the rows into parts of at least `least`."""
    return min(2 ** int(math.log2(max(rows / least, 1))), _BATCHES)


def _batch_count(rows: int, batch_size: int | None, least: int) -> int:
    """A power of two, so that each batch is made of whole shards."""
    if batch_size is not None:
        return min(2 ** round(math.log2(max(rows / batch_size, 1))), SHARDS)
    count = _halvings(rows, least)
    return count if count >= _FEWEST_BATCHES else 1


def _effective_rows(problem: Problem) -> float:
    """Kish's effective sample size, over all ranks: as many rows of equal weight would vary as much."""
    weights = problem.data.weights
    squares = len(problem.data) if weights is None else float(weights.dot(weights))
    return problem.total_weight**2 / sum(problem.world.all_gather(squares))


class SVRGNewton(Solver):
    """Each epoch, a pass or one Newton step, ends at a point whose objective and gradient are exact.

    From these a Newton solve estimates how much is left to gain, and `Stopping` judges whether that is all.
    """

    saved = (
        *Solver.saved,
        "_smoothed",
        "_stopping",
        "_passes",
        "_steps",
        "_point",
        "_pass_start",
        "_pass_gap",
    )
    saved += ("_slow_passes", "_understatement", "_trusted")

    def __init__(self, problem: Problem, settings: Settings, sketcher: type[Sketcher] = Sketcher) -> None:
        super().__init__(problem, settings)
        rows = len(problem.data)
        self._sample = slice(0, rows // _halvings(rows, _SAMPLE_ROWS))
        self._drawn = _effective_rows(problem) * self._sample.stop / rows
        scales = Scales.of(problem, problem.data[self._sample])
        self._units = scales.mean_squares.clamp(min=1).rsqrt_() if scales.mean_squares.max() > 2 else None
        self._usual = RobustScales.of(problem, problem.data[self._sample], scales)
        self._smoothed = smoothed = Smoothed(problem, self.tol, scales, self._usual)
        self._sketcher = sketcher(smoothed, self.generator)
        self._heavy = self._sketcher.heavy_rows and not problem.nonsmooth
        count = _batch_count(rows, settings.batch_size, _FEWEST_ROWS // (1 + self._heavy))
        self._svrg = (
            SVRG(smoothed, self._sketcher, count, self._sample, self.generator) if count > 1 else None
        )
        self.w, self.objective = problem.best_constant()
        self._pass_start = self.w
        self._point: Point | None = None
        # How many times more a Newton solve predicts than the passes' preconditioner alone.
        self._understatement = 1.0 if problem.nonsmooth else 2.0
        # For how many more penalties that figure may stand in for a solve.
        self._trusted = 0
        self._optima = Optima()
        if problem.dtype == torch.float64 and problem.may_be_degenerate:
            smoothed.widen()
        self._start(self._svrg, 0)

    def _start(self, passes: SVRG | None, spent: int) -> None:
        self._reopen()
        self._stopping = Stopping(self._smoothed, self._usual, self.tol, self.settings.accurate)
        self._passes, self._steps = passes, NewtonCG(self._smoothed, self._sketcher, self._stopping, spent)
        self._estimate, self._pass_gap, self._slow_passes = Estimate(), math.inf, 0

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._point = Point.restored(state["_point"])

    def take_over(self, earlier: Solver) -> None:
        """Take Newton steps from where a specialised method has got to."""
        assert isinstance(earlier, SpecialisedSolver)
        derivatives, spent = earlier.handover()
        self._start(None, spent)
        w = centre_levels(
            self.problem, earlier.w.clone()
        )  # Newton steps keep the columns' means as they are.
        if derivatives is not None:
            self._smoothed.derivatives.copy_(derivatives)
        self._smoothed.update_multipliers(w, 1.0)
        self._point = self._smoothed.evaluate(w)
        self.w, self.objective = w, self._point.objective

    def warm_start(self, problem: Problem) -> None:
        assert self._point is not None
        super().warm_start(problem)
        smoothed, last = self._smoothed, self._point
        smoothed.update_multipliers(last.w, 1.0)
        smoothed.penalise(problem)
        self._understatement, self._trusted = min(self._understatement, 8.0), self._trusted - 1
        large = self._sample.stop < len(problem.data) or self._heavy
        self._start(self._svrg if large else None, self._steps.spent)
        self._point = last = smoothed.point_from(last.w, last.loss_gradient, last.sums)
        self.w, self.objective = last.w.to(self.w), last.objective
        if problem.nonsmooth:
            self._point = smoothed.evaluate(last.w)
            return
        self._optima.add(
            Optimum(last.w, last.loss_gradient, smoothed.derivatives[: None if self._passes else 0].clone())
        )
        guess = self._optima.mixed(smoothed.problem)
        if self._passes:
            self._passes.warm_start(last.objective)
            smoothed.derivatives.copy_(guess.derivatives)
            self.w, self._point = guess.w, last._replace(loss_gradient=guess.loss_gradient)
            return
        point = smoothed.evaluate(guess.w)
        self._point = point if point.objective <= last.objective else smoothed.evaluate(last.w)
        self.w, self.objective = self._point.w.to(self.w), self._point.objective

    def begin_epoch(self) -> int:
        smoothed, point = self._smoothed, self._point
        if self._passes is not None:
            if point is not None and self.problem.nonsmooth:
                smoothed.update_multipliers(point.w, _PASS_SHARPENING)
            self._pass_start, self.w = self.w, self.w.clone()
            self._passes.begin(self.w, self.objective, point)
            return self._passes.count
        self._point = smoothed.evaluate(self.w) if point is None else self._steps.begin(point)
        return 1

    def step(self, index: int) -> Report:
        if self._passes is None:
            assert self._point is not None
            norm, factor = self._clip(self._point.loss_gradient, self._units)
            self._point, self._estimate = self._steps.step(self._point, self.problem.number(factor))
            self.w = self._point.w.to(self.w)
            return Report(len(self.problem.data), 1, factor < 1, norm)
        gradient, rows = self._passes.loss_gradient(index, self.w)
        norm, factor = self._clip(
            gradient, None if self._units is None else self._passes.updated(self._units)
        )
        self._passes.move(index, self.w, gradient, factor)
        return Report(rows, 1, factor < 1, norm)

    def end_epoch(self) -> None:
        stepped, stopping = self._passes is None, self._stopping
        self._ran("newton-cg" if stepped else "svrg")
        if self._passes is not None:
            self._end_pass(self._passes)
        assert self._point is not None
        stopping.judge(self._point, self._estimate, stepped)
        self.objective = self._point.objective
        self.converged, self.stop_reason = stopping.converged, stopping.reason
        self._note_gap(self.objective, stopping.lower)
        dear, hindered = passes_worth(self.problem), stopping.wants_float64 or stopping.reason
        if stepped and not self.converged and dear < math.inf and (hindered or self._steps.effort > dear / 2):
            self.gave_up, self.stop_reason = True, None
        elif stopping.wants_float64:
            self._smoothed.widen()
            self._svrg, self._optima = None, Optima()
            self._start(None, self._steps.spent)
            self._point = self._smoothed.evaluate(self._smoothed.minimum_norm(self._point.w.double()))

    def result(self) -> tuple[Tensor, float]:
        assert self._point is not None
        return self._smoothed.answer(self._point)

    def _clip(self, loss_gradient: Tensor, units: Tensor | None) -> tuple[Tensor, Tensor]:
        """The mean loss's gradient norm, with large columns at unit scale, and the factor that clips it.

        The factor shortens the whole step. Clipping the loss's part alone would move the optimum.
        """
        scaled = loss_gradient if units is None else loss_gradient * units
        norm = column_dots(scaled, scaled).sum(dtype=torch.float64).sqrt_() / self.problem.total_weight
        return norm, clip_factor(norm, self.settings.clip_norm)

    def _end_pass(self, passes: SVRG) -> None:
        """Evaluate the pass's result, and give up on passes if they have stopped paying."""
        problem, smoothed, stopping = self.problem, self._smoothed, self._stopping
        point, self._estimate = smoothed.evaluate(passes.preconditioner.centred(self.w)), Estimate()
        # Multipliers start at zero, so if there are any, a good first pass may well end above where it began.
        better = point.objective < self.objective * (
            1.5 if self.problem.nonsmooth and self._point is None else 1
        )
        moves = (point.w - self._pass_start).square_().mul_(self._usual.squares)
        if not (better and problem.number(moves.max()) < _WILD**2):
            # Under a new penalty the pass began at a guess, and the anchor has the best known weights.
            self._passes, self.w = None, self._pass_start if self._point is None else self._point.w
            self._point = smoothed.evaluate(self.w)
            return
        self._point = point
        seen = max(
            float(problem.dot(point.gradient, passes.preconditioner.solve(point.gradient)).sum() / 2), 0
        )
        close = stopping.is_close(point.objective, point, seen * self._understatement)
        small = self._sample.stop == len(problem.data)
        trusted = 0 < self._trusted < _TRUSTED
        sure, excess, step, lower = False, math.inf, None, None
        # Few nonsmooth terms have curvature at once, so a sample tells too little; a Newton step must check.
        if trusted and stopping.is_close(point.objective, point, 1.5 * seen * self._understatement):
            sure = True
        elif (close or self._step_would_do(point, seen, 0)) and not (small or self.problem.nonsmooth):
            sure, excess, step = self._check_on_sample(point, passes.sketch, seen)
        elif close or (small and not self._heavy and self.settings.batch_size is None):
            self._passes = None
        if sure and (
            stopping.is_masked(point) or (problem.can_widen and passes.preconditioner.is_singular())
        ):
            sure, self._passes = False, None
        elif sure and step:
            self.w = problem.world.broadcast(point.w + step.direction)
            self._point = point._replace(w=self.w, objective=point.objective - step.predicted)
            lower = self._point.objective - MARGIN * excess
        elif sure and excess > 1000 * stopping.allowed:  # Newton steps add digits faster.
            self._passes = None
        lower = lower or smoothed.lower_bound(point, MARGIN * self._understatement * seen)
        self._estimate = Estimate(lower, sure, suffices=True, excess=excess)
        gap = 1 - smoothed.lower_bound(point, seen) / point.objective
        self._slow_passes += gap > (0.7 if self.problem.nonsmooth else 0.35) * self._pass_gap
        self._pass_gap = gap
        if self._slow_passes >= 2 or self._understatement > 10:
            self._passes = None

    def _after_step(self, point: Point, predicted: float, unsolved: float) -> float:
        """What a Newton step on the sample's Hessian leaves. That Hessian is a little off, and drifts."""
        missed = self.problem.features / self._drawn + predicted / point.objective
        return 4 * missed * predicted + 2 * unsolved

    def _step_would_do(self, point: Point, predicted: float, unsolved: float) -> bool:
        """Whether such a step could end training with no pass after it. A path needs the gradient there."""
        enough = self.tol * point.objective
        able = self.settings.accurate and self.problem.penalty.coercive
        allowed = min(self._stopping.allowed, enough / 10)
        return (
            able
            and predicted < _LONGEST_LAST_STEP * enough
            and self._after_step(point, predicted, unsolved) <= allowed
        )

    def _check_on_sample(
        self, point: Point, sketch: Sketch, seen: float
    ) -> tuple[bool, float, Newton | None]:
        """A Newton solve on the sample's Hessian, which errs toward predicting too much.

        Returns whether training may end; the `Estimate.excess`; and the solve, if both are for the point
        after its step, which is then safe to take without another pass.
        """
        problem, stopping, peaks = self.problem, self._stopping, self._smoothed.scales.peak_squares
        hessian = self._smoothed.hessian(self._sample, point.objective, point.w)
        hessian, sketch = self._sketcher.for_sample(hessian, sketch, stale=bool(self._optima))
        preconditioner = Preconditioner.of(hessian.problem, sketch)

        def lands(predicted: float, hidden: float) -> bool:
            solved = stopping.is_close(point.objective, point, hidden)
            return solved and self._step_would_do(point, predicted, hidden / preconditioner.condition)

        def would_stop(predicted: float, hidden: float) -> bool:
            if self._step_would_do(point, predicted, 0):
                return lands(predicted, hidden)
            return stopping.is_close(point.objective, point, predicted + hidden)

        newton = newton_direction(hessian, preconditioner, point.gradient, would_stop)
        self._understatement, self._trusted = max(1.0, newton.predicted / max(seen, 1e-300)), _TRUSTED
        excess, unsolved = newton.predicted + newton.hidden, newton.hidden / preconditioner.condition
        sure = stopping.is_close(point.objective, point, excess)
        if sure and (excess <= stopping.allowed or not problem.penalty.coercive):
            return True, excess, None
        if (
            lands(newton.predicted, newton.hidden)
            and problem.number((newton.direction.square() * peaks).max()) < _HARMLESS**2
        ):
            return True, self._after_step(point, newton.predicted, unsolved), newton
        worst = preconditioner.worst_excess(newton.direction, stopping.allowed) if sure else excess
        return sure, min(excess, worst), None
