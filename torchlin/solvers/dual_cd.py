"""Dual coordinate descent, for rows that share few features or that a strong penalty keeps apart.

Each such row can be settled almost alone. The weights are always the sum of the rows times their dual
variables, over the penalty's curvature. The free intercept asks that each output's dual variables cancel,
which an augmented Lagrangian sees to.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchlin.kernels.cpu import ascend
from torchlin.kernels.cpu.ascend_softmax import ascend_softmax
from torchlin.kernels.cpu.backend import as_rows
from torchlin.kernels.cpu.design import Design, measure_squares, scratch_for_ascent
from torchlin.kernels.cpu.stages import derivatives_stage
from torchlin.kernels.cpu.sweep import scratch_for
from torchlin.objective.losses import signs
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.jit import thread_count
from torchlin.runtime.simd import padded
from torchlin.solvers.base import Report, Settings
from torchlin.solvers.interior_point import passes_worth
from torchlin.solvers.lbfgs import LBFGS
from torchlin.solvers.parts.accuracy import allowed_excess
from torchlin.solvers.parts.costs import Costs
from torchlin.solvers.problem import Problem
from torchlin.solvers.specialised import Progress, SpecialisedSolver
from torchlin.solvers.state import State

# The intercept's squared feature, as a share of the mean row's square. From 0.03 to 0.3 it matters little.
_INTERCEPT_SQUARE = 0.05
# It is at least this times the mean loss's penalty, or the dual variables would take many epochs to cancel.
_LEAST_SQUARE = 100
# In an epoch: the first one-vs-rest ones, and any under softmax.
_SWEEPS, _SOFTMAX_SWEEPS = 2, 3
# In the first epochs the working sets change, and momentum would cost a third more time.
_BEFORE_MOMENTUM = 5
# However cheap the epochs, no more than this many are waited for.
_PATIENCE = 100
_BLOCK_ENTRIES = 1 << 17
# The multiples of the weights that are tried: 1, and from 1.00003 to 1.5. float32 holds them exactly.
_SCALES = np.append(1, 1 + 2.0 ** np.arange(-15, 0))
# No margin is further off than this in float32.
_ROUNDING = 0.05


class DualCoordinateDescent(SpecialisedSolver):
    """It works on centred numbers, which changes only the intercept.

    Its (features, outputs) weights and (rows, outputs) dual variables are views of what the kernels take.
    """

    name = "dual-coordinate-descent"
    saved = (*SpecialisedSolver.saved, "_gaps", "_spent")
    _w: Tensor
    _duals: Tensor

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        penalty = problem.penalty
        ridge = penalty.strongly_convex and not penalty.nonsmooth
        return costs.dual_descent if problem.backend.has_coordinates and ridge else math.inf

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        data, width = problem.data, problem.intercept
        assert data.targets is not None
        self._weights = torch.ones(len(data), dtype=torch.float32) if data.weights is None else data.weights
        mean = self._summed(torch.full((len(data), 1), 1 / problem.total_weight, dtype=torch.float32))
        self._means = mean[:width].T
        shifts, factors = problem.backend.scalings(width)
        scalings = padded((width,)), padded((width,))
        scalings[0][:], scalings[1][:] = factors.numpy(), (-shifts * factors - mean[:width, 0]).numpy()
        #: (features, 1), unless they are all 1: the penalty's factors, and their inverses.
        self._factors = self._rates = torch.empty((0, 1), dtype=torch.float32)
        if not problem.penalty.uniform:
            self._factors = problem.penalty.factors.clamp(1e-15, 1e15).float()
            self._rates = self._factors.reciprocal()
            self._rates[problem.unknown] = 0
        by_row = data.targets.numpy(), self._weights.numpy(), np.empty(len(data), np.float32)
        loss, one = problem.loss, torch.ones(())
        hinge = np.float32(loss.dual(-1e30 * one, 0.0, 1.0)), np.float32(2 - 2 * loss.dual_objective(one))
        self._design = Design(
            as_rows(data), *scalings, self._rates.numpy()[:, 0], *by_row, np.float32(0), *hinge
        )
        self._parts = thread_count(data.cells * problem.outputs)
        self._scratch = scratch_for_ascent(self._parts, self._design.rows)
        measure_squares(self._parts, (self._design, self._scratch[0]))
        self._mean_square = (
            float(torch.from_numpy(self._design.squares) @ self._weights) / problem.total_weight
        )
        self._take_penalty()

    def _take_penalty(self) -> None:
        problem, l2 = self.problem, self.problem.penalty.l2
        square = max(_INTERCEPT_SQUARE * self._mean_square, _LEAST_SQUARE * l2 / problem.total_weight)
        self._design = self._design._replace(
            row_costs=(self._weights / l2).clamp_(min=1e-35).numpy(), intercept_square=np.float32(square)
        )
        #: After each epoch: the least gap so far over what it must reach, and the cost so far.
        self._gaps: list[float] = []
        self._spent: list[float] = [0.0]

    def warm_start(self, problem: Problem) -> None:
        """The weights stay as they are, so the dual variables shrink with the penalty."""
        self._duals *= problem.penalty.l2 / self.problem.penalty.l2
        super().warm_start(problem)
        self._take_penalty()

    def state_dict(self) -> State:
        return {**super().state_dict(), "centred": self._w.contiguous(), "duals": self._duals}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._w.copy_(state["centred"])
        self._duals.copy_(state["duals"])

    @abstractmethod
    def _sweep(self, seed: int) -> tuple[Tensor, Tensor, int]:
        """Weights to offer, the loss of each independent problem there, and the visits that were made."""

    @abstractmethod
    def _dual_objective(self, duals: Tensor, rows: slice) -> Tensor:
        """(rows, problems): the terms of these rows."""

    @abstractmethod
    def _feasible(self) -> Tensor:
        """The dual variables, with each class's scaled down until they cancel."""

    def _settle(self, gaps: Tensor, enough: float) -> None:
        """Note each problem's gap, and how small it need be."""

    def _iterate(self) -> Progress:
        problem, l2 = self.problem, self.problem.penalty.l2
        found, losses, visits = self._sweep(int(self.generator.integers(2**62)))
        objectives = losses + l2 * self._square(found, self._factors) / 2
        # This takes the intercept to be in its place. The true bound costs a pass, and is left for the end.
        misplaced = self.problem.merged(self._w[problem.intercept] * self._excess())
        lowers = self._dual_sum(self._duals) - l2 * self._square(self._w, self._factors) / 2 - misplaced
        objective = float(objectives.sum())
        allowed, enough = allowed_excess(problem, self.tol, self.settings.accurate), self.tol * objective
        if objective - lowers.sum() <= enough:
            duals = self._feasible()
            lowers = self._dual_sum(duals) - self._square(self._summed(duals), self._rates) / (2 * l2)
        gaps, lower = objectives - lowers, float(lowers.sum())
        if allowed < enough and objective <= (1 + self.tol) * lower:
            gaps = self._excesses(found)
        enough = min(enough, allowed)
        self._settle(gaps, enough / len(gaps))
        # Against the objective alone, early gaps are all near 1, and would hide how fast they fall.
        wanted = max(enough * min(max(lower / max(objective, 1e-300), self.tol), 1), 1e-300)
        self._gaps.append(min([float(gaps.sum()) / wanted, *self._gaps[-1:]]))
        self._spent.append(self._spent[-1] + visits * self.costs.dual_visit + self.costs.dual_check)
        return Progress(
            found, Report.unclipped(visits // len(gaps)), objective, lower, bool(gaps.sum() <= allowed)
        )

    def _excesses(self, w: Tensor) -> Tensor:
        """Each problem's gap from the gradient, which keeps digits that a difference of objectives loses."""
        problem, at = self.problem, self.problem.intercept
        gradient = problem.backend.gradient(problem.data, w, problem.loss)[0]
        slopes = gradient.addcmul_(w, problem.penalty.curvature.float())[at]
        gradient[:at].addmm_(self._means.T, slopes[None], alpha=-1)
        # The intercept is as cheap to move as a feature that every row holds at full length, or cheaper.
        return (
            self._square(gradient, self._rates) + self.problem.merged(slopes.square()) * self._mean_square
        ) / (2 * problem.penalty.l2)

    def _pays(self) -> bool:
        """Whether the gap, falling as it has over the later half of the epochs, will close soon enough."""
        gaps, spent = self._gaps, self._spent[1:]
        rival = min(self.costs.general, LBFGS.cost(self.problem, self.costs))
        # A weak penalty slows this method far beyond its estimate, and all others but the interior-point one.
        rival *= 1 + self.costs.difficulty / 2
        rival = min(rival, 2 * passes_worth(self.problem) * self.costs.one_pass)
        if not 1 < gaps[-1] < math.inf or spent[-1] > 3 * rival + 8 * spent[0] or len(gaps) > 2 * _PATIENCE:
            return False
        # Momentum takes a while to gather, so the first gaps foretell little.
        if not self.problem.is_likelihood and spent[-1] < rival / 2:
            return True
        half = (len(gaps) - 1) // 2
        # What is left to gain, in multiples of what the later half gained.
        halves = math.log(gaps[-1]) / max(math.log(gaps[half] / gaps[-1]), 1e-30)
        return len(gaps) < 4 or (halves * (spent[-1] - spent[half]) < rival and halves * half < _PATIENCE)

    def result(self) -> tuple[Tensor, float]:
        """Rows at the hinge's corner add up their margins' rounding errors, which a small objective shows."""
        problem = self.problem
        if problem.loss.nonsmooth and self.objective < problem.total_weight / math.sqrt(len(problem.data)):
            scores = problem.backend.scores(problem.data, self.w)
            assert problem.data.targets is not None
            near = (scores * signs(scores, problem.data.targets) < 1 + _ROUNDING).any(1)
            return self.w, replace(problem.in_float64(), data=problem.data[near]).objective(self.w.double())
        return super().result()

    def handover(self) -> tuple[Tensor | None, int]:
        return -self._duals if self._duals.isfinite().all() else None, 0

    def _uncentred(self, w: Tensor) -> Tensor:
        w = w.clone(memory_format=torch.contiguous_format)
        w[self.problem.intercept] -= (self._means @ w[: self.problem.intercept])[0]
        return w

    def _blocks(self, count: int) -> list[slice]:
        """So short that sums within them may be in float32, and temporaries stay in cache."""
        return chunks_of(count, max(_BLOCK_ENTRIES // self.problem.outputs, 256))

    def _excess(self) -> Tensor:
        """(outputs,): by how much the dual variables fail to cancel."""
        return self._weighted_sums(lambda rows: self._duals[rows])

    def _weighted_sums(self, values_of: Callable[[slice], Tensor]) -> Tensor:
        """Over the rows, of the (rows, columns) values of each block."""
        blocks = self._blocks(len(self._duals))
        return torch.stack([self._weights[rows] @ values_of(rows) for rows in blocks]).double().sum(0)

    def _dual_sum(self, duals: Tensor) -> Tensor:
        terms = (
            self._dual_objective(duals[rows], rows).mul_(self._weights[rows, None]).sum(0)
            for rows in self._blocks(len(duals))
        )
        return torch.stack(list(terms)).double().sum(0)

    def _square(self, w: Tensor, factors: Tensor) -> Tensor:
        """Without the intercept, and times the `factors` if there are any."""
        at, w = self.problem.intercept, w * factors.sqrt() if len(factors) else w
        parts = (
            part[block].square().sum(0) for part in (w[:at], w[at + 1 :]) for block in self._blocks(len(part))
        )
        return self.problem.merged(torch.stack(list(parts)).double().sum(0))

    def _summed(self, factors: Tensor) -> Tensor:
        """The sum of the rows, times their weights and these."""
        zeros = torch.zeros((self.problem.features, factors.shape[1]), dtype=torch.float32)
        return self.problem.backend.transposed(self.problem.data, factors.contiguous(), zeros)


class OneVsRestDescent(DualCoordinateDescent):
    """Each output is solved alone, on a working set of rows, and threads share out the outputs."""

    saved = (*DualCoordinateDescent.saved, "_scores", "_mean", "_open", "_moves", "_streaks")

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        return math.inf if problem.loss.coupled else DualCoordinateDescent.cost(problem, costs)

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        shape = problem.outputs, len(problem.data)
        self._w, self._duals = (
            self.w.T.clone(memory_format=torch.contiguous_format).T,
            torch.from_numpy(np.zeros(shape, np.float32)).T,
        )
        self._scores = np.repeat(self.w[problem.intercept, :, None].numpy(), shape[1], axis=1)
        # The last weights jitter under the hinge, and their mean far less. Otherwise the last are better.
        self._mean = np.zeros((problem.outputs, problem.features * problem.loss.nonsmooth), np.float32)

    def _take_penalty(self) -> None:
        super()._take_penalty()
        outputs = self.problem.outputs
        self._open, self._streaks = np.arange(outputs), np.zeros(outputs, np.int64)
        self._moves = np.zeros((outputs, 0), np.float32)

    def _sweep(self, seed: int) -> tuple[Tensor, Tensor, int]:
        problem, (outputs, count) = self.problem, self._scores.shape
        if self.iterations == _BEFORE_MOMENTUM and not problem.is_likelihood:
            self._moves = np.zeros((outputs, count), np.float32)
        # Early working sets lack rows that will matter, so later ones are worth more sweeps.
        later, new_rows = self.iterations // 3, max(16 * count // outputs, 1024)
        budget = ascend.Budget(_SWEEPS + later, self.costs.visits_worth_a_check * (1 + later), new_rows, seed)
        visits = np.zeros(outputs, np.int64)
        duals = self._duals.T.numpy(), self._moves, self._streaks
        arrays = (self._scores, *duals, self._w.T.numpy(), self._mean, visits)
        job = (self._design, budget, self._open, arrays, self._scratch)
        ascend.ascent_for(problem.loss)(min(self._parts, len(self._open)) or 1, job)
        found = self._uncentred(torch.from_numpy(self._mean).T if problem.loss.nonsmooth else self._w)
        torch.from_numpy(self._scores).copy_(problem.backend.scores(problem.data, found).T)
        return *self._best_multiple(found), int(visits.sum())

    def _best_multiple(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """Of each output's weights, which have the stored scores; and its loss.

        Under a weak penalty, rows that fall a little short of the hinge's margin cost far more than weights
        that are a little too large.
        """
        problem, scales = self.problem, _SCALES[: None if self.problem.loss.nonsmooth else 1]
        sums = np.zeros((problem.outputs, len(scales)))
        job = (self._design, self._scores, scales, sums)
        ascend.losses_for(problem.loss)(min(self._parts, problem.outputs), job)
        if len(scales) == 1:
            return w, torch.from_numpy(sums[:, 0] * problem.penalty.l2)
        best = (sums + self._square(w, self._factors).numpy()[:, None] * scales**2 / 2).argmin(1)
        losses = sums[np.arange(problem.outputs), best] * problem.penalty.l2
        return w.mul_(torch.from_numpy(scales[best]).float()), torch.from_numpy(losses)

    def _settle(self, gaps: Tensor, enough: float) -> None:
        self._open = np.flatnonzero(gaps.numpy() > enough / 2)

    def _dual_objective(self, duals: Tensor, rows: slice) -> Tensor:
        return self.problem.loss.dual_objective(duals.abs())

    def _feasible(self) -> Tensor:
        excess, duals = self._excess(), self._duals.clone()
        whole = self._weighted_sums(lambda rows: duals[rows].abs())
        cut, side = (
            (2 * excess.abs() / (whole + excess.abs()).clamp_(min=1e-300)).float(),
            excess.sign().float(),
        )
        for rows in self._blocks(len(duals)):
            duals[rows].addcmul_((duals[rows] * side).clamp_(min=0), side * cut, value=-1)
        return duals


class SoftmaxDescent(DualCoordinateDescent):
    """A row's dual variables move together."""

    @staticmethod
    def cost(problem: Problem, costs: Costs) -> float:
        return (
            DualCoordinateDescent.cost(problem, costs) if problem.loss.coupled and problem.wide else math.inf
        )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._w = torch.from_numpy(padded(tuple(self.w.shape))).copy_(self.w)
        self._duals = torch.from_numpy(np.zeros((len(problem.data), problem.outputs), np.float32))
        self._classes = torch.from_numpy(self._design.targets).long()

    def _sweep(self, seed: int) -> tuple[Tensor, Tensor, int]:
        problem, design = self.problem, self._design
        scratch = scratch_for(1, problem.intercept, problem.outputs)[0][0], self._scratch
        stage, arrays = derivatives_stage(problem.loss), (self._duals.numpy(), self._w.numpy())
        for sweep in range(_SOFTMAX_SWEEPS):
            self._w[problem.intercept] += float(design.intercept_square) / problem.penalty.l2 * self._excess()
            ascend_softmax(design, stage, *arrays, scratch, seed + sweep)
        found = self._uncentred(self._w)
        losses = problem.backend.losses(problem.data, found, problem.loss)
        return found, self.problem.merged(losses), _SOFTMAX_SWEEPS * len(problem.data)

    def _dual_objective(self, duals: Tensor, rows: slice) -> Tensor:
        """The entropy."""
        own = duals.gather(1, self._classes[rows, None]).clamp_(0, 1)
        others = duals.neg().clamp_(min=1e-30)
        return -(others.log().mul_(others).sum(1, keepdim=True) + torch.special.xlog1py(1 - own, -own))

    def _feasible(self) -> Tensor:
        """The factors are the stationary distribution of the flow from each class to the others."""
        outputs = self.problem.outputs
        flows = torch.zeros((outputs, outputs), dtype=torch.float64)
        for rows in self._blocks(len(self._duals)):
            flows.index_add_(0, self._classes[rows], (self._duals[rows] * self._weights[rows, None]).double())
        # A trace of the identity picks the factors nearest to 1, if some classes exchange nothing.
        flows.diagonal().sub_(flows.sum(1))
        trace = 1e-9 * flows.diagonal() + 1e-200
        factors = torch.linalg.solve_ex(flows.T + trace.diag(), trace).result.clamp_(min=0)
        return self._duals * (factors / factors.max()).float()[self._classes, None]
