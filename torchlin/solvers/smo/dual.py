"""The dual problems of each class against the rest, on one set of rows and one kernel cache."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from torchlin.batch import Batch
from torchlin.kernels.rbf import RBF, choose_rbf, geometry
from torchlin.runtime.threads import in_threads
from torchlin.solvers.smo import loops
from torchlin.solvers.smo.cache import KernelCache
from torchlin.solvers.smo.interior_point import interior_point
from torchlin.solvers.smo.working_set import working_set
from torchlin.solvers.state import State, Stateful

# SMO goes on until this share of the violation is left,
_LEFT = 0.1
# or for as long as the interior-point method would take: this many steps for each pair of the set's rows.
_STEPS_PER_PAIR, _LEAST_STEPS_PER_ROW = 0.2, 100
# A score may be off by this many times its typical rounding error.
_ROUNDINGS = 4
_FLOAT64_SHARE = 2.0**-29
# Costs are counted in reads of a cached value. Computing one takes 2, and 1 for every 8 entries of a row.
_READS_PER_VALUE, _ENTRIES_PER_READ = 2, 8
_READS_TO_STORE = 5
# A support vector moves about 5 times in a fit. Beyond this many, even a narrow table's cache pays.
_USUAL_VISITS = 8
# A power of a cached value multiplies its rounding error by as much.
_LARGEST_POWER = 16
# Below this many rows a step is too short to share among threads.
_FEW_ROWS = 1500


@dataclass(frozen=True, eq=False)
class DualProblem:
    #: Centred.
    rows: Batch
    #: (outputs, rows), +1 or -1; and (rows,), `C` times the weight.
    signs: np.ndarray
    costs: np.ndarray
    #: Whether the loss is the squared hinge.
    squared: bool
    rbf: RBF
    tol: float


class _Move(NamedTuple):
    #: Among the active rows.
    places: np.ndarray
    steps: np.ndarray
    #: Whether SMO ran out of steps.
    is_slow: bool


class Dual(Stateful):
    """Call `step` while any output `is_open`. See `loops` for the variables.

    Kernel values are float32 until rounding or a large `C` holds the solver up, and then float64.

    Attributes:
        beta, products: (outputs, rows). Products are up to date only in the `active` rows.
        squares: each output's `beta @ K @ beta`.
        intercepts, scales: an output's score is `scale * (products + intercept)`.
        bounds, gaps: each output's dual objective, and how far above that the objective of its scores is.
        visits: how many times a row has moved.
    """

    saved = (
        *("beta", "products", "squares", "intercepts", "scales", "bounds", "gaps", "violations", "is_open"),
        *("active", "visits", "_joined", "_excess", "_states", "_spent", "_widened"),
    )

    def __init__(
        self, problem: DualProblem, cache_size: float, threads: int, start: np.ndarray | None
    ) -> None:
        """`start` is a `beta` for these rows under another `C` or gamma."""
        self.problem = problem
        self._threads = threads if len(problem.rows) >= _FEW_ROWS else 1
        self.beta, self.products = np.zeros(problem.signs.shape), np.zeros(problem.signs.shape)
        self.squares, self.intercepts, self.scales = np.zeros((3, len(self.beta)))
        self.bounds, self.gaps, self.violations, self._noise = np.zeros((4, len(self.beta)))
        self._joined, self.visits = np.zeros(self.beta.shape, np.int64), 0
        self._widened = geometry.is_flat(problem.rows, problem.rbf.gamma)
        self._cache = KernelCache(self._rbf(), problem.rows, cache_size, self._threads)
        self._activate(np.arange(len(problem.rows)))
        if start is not None:
            self.beta[:] = start
            self._recompute()
        self._restart()

    def change_to(self, problem: DualProblem) -> None:
        """Go on to the same rows under another `C`, `tol` or gamma."""
        ratio, self.problem = problem.rbf.gamma / self.problem.rbf.gamma, problem
        every = np.arange(len(problem.rows))
        if ratio > 1 and self._widened:  # A sharper kernel may do without.
            self._widened, self._power = geometry.is_flat(problem.rows, problem.rbf.gamma), np.inf
        shrunk, worth_caching = len(self.active) < len(every), self._reads_per_value() > _READS_TO_STORE
        if ratio > 1 and worth_caching and not shrunk and ratio * self._power <= _LARGEST_POWER:
            self._power *= ratio
            self._cache.rescale_gamma(self._rbf())
        elif ratio != 1 or shrunk:
            self._activate(every)
        if ratio != 1 or shrunk:
            self._recompute()
        self._restart()

    def _rbf(self) -> RBF:
        rbf = self.problem.rbf
        return choose_rbf(rbf.name, rbf.device, torch.float64, rbf.gamma) if self._widened else rbf

    def _reads_per_value(self) -> float:
        return _READS_PER_VALUE + self.problem.rows.cells / len(self.problem.rows) / _ENTRIES_PER_READ

    def _activate(self, active: np.ndarray) -> None:
        """Work on these rows alone, with an empty cache."""
        rows, self.active, self._spent, self._power = self.problem.rows, active, 0.0, 1.0
        self._cache.restart(self._rbf(), rows if len(active) == len(rows) else rows[active])
        self._excess = np.zeros((len(self.beta), len(active)))
        self._states = np.zeros(self._excess.shape, np.int8)

    def _keep(self, places: np.ndarray, needed: np.ndarray) -> None:
        """Cache these rows if that pays. Filling new memory takes longer than computing a narrow kernel."""
        if self._reads_per_value() > _READS_TO_STORE or self.visits > _USUAL_VISITS * self.beta.any(0).sum():
            self._cache.keep(places, needed)

    def _recompute(self) -> None:
        """The products of all rows, which must be active."""
        held = np.flatnonzero(self.beta.any(0))
        self._keep(held, self.beta.any(0))
        self.products = self._cache.product(np.ascontiguousarray(self.beta.T[held]), held)

    def _restart(self) -> None:
        """Scale each output's variables to where its dual objective is highest within their bounds."""
        problem, alphas = self.problem, np.abs(self.beta)
        self.squares = (self.beta * self.products).sum(1)
        curvatures = self.squares + (np.square(alphas) @ (0.5 / problem.costs) if problem.squared else 0)
        factors = alphas.sum(1) / np.maximum(curvatures, 1e-300)
        if not problem.squared:
            factors = np.minimum(factors, 1 / np.maximum((alphas / problem.costs).max(1), 1e-300))
        self.beta *= factors[:, None]
        self.products *= factors[:, None]
        self.squares *= np.square(factors)
        if not problem.squared:  # Rounding must not free a variable that is at its bound.
            bound = np.abs(self.beta) > problem.costs * (1 - 1e-12)
            self.beta[bound] = (problem.signs * problem.costs)[bound]
        geometry.check_spread(problem.rbf.gamma, float(geometry.squared_lengths(problem.rows).max()))
        self._errors = np.square(
            geometry.rounding_errors(problem.rows, problem.rbf.gamma).double().cpu().numpy()
        )
        self._measure_all()

    def _measure_all(self) -> None:
        self.is_open = np.ones(len(self.beta), bool)
        self._measure()

    def _measure(self) -> None:
        outputs = np.flatnonzero(self.is_open)
        in_threads(self._measure_output, outputs.tolist(), self._threads)
        self.is_open[outputs] = (self.gaps > self.problem.tol * self.bounds)[outputs]

    def _measure_output(self, output: int) -> None:
        problem, beta = self.problem, self.beta[output]
        squares = np.square(beta)
        noise = self._power * float(np.sqrt((squares * self._errors).sum()))
        self._noise[output] = noise = _ROUNDINGS * noise * (_FLOAT64_SHARE if self._widened else 1)
        variables = loops.Variables(problem.signs[output], problem.costs, beta, self.products[output])
        arrays = self._excess[output], self._states[output], np.empty(len(loops.LIFTS))
        found = loops.measure(variables, problem.squared, self.active, self.squares[output], noise, *arrays)
        self.violations[output], self.intercepts[output], self.scales[output], self.gaps[output] = found
        ridge = (squares / problem.costs).sum() / 4 if problem.squared else 0
        self.bounds[output] = np.abs(beta).sum() - self.squares[output] / 2 - ridge

    def _working_set(self, output: int) -> np.ndarray:
        joined, is_free = self._joined[output], self._states[output] == loops.FREE
        kept, new = working_set(self._excess[output], is_free, joined[self.active], self._widened)
        joined[self.active[new]] = self.visits
        return np.sort(np.append(kept, new))

    def _optimise(self, output: int, chosen: np.ndarray, threads: int) -> _Move:
        problem, (places, matrix) = self.problem, self._cache.block(chosen, threads)
        rows = self.active[places]
        signs, costs, old = problem.signs[output, rows], problem.costs[rows], self.beta[output, rows]
        ridge, limits = (0.5 / costs, signs * np.inf) if problem.squared else (0 * costs, signs * costs)
        gradient = signs - self.products[output, rows] - ridge * old - self.intercepts[output]
        beta, box = old.copy(), (np.minimum(limits, 0), np.maximum(limits, 0))
        arrays = (array.astype(matrix.dtype) for array in (gradient, ridge, np.zeros((2, len(rows)))))
        most = int(len(rows) * max(len(rows) * _STEPS_PER_PAIR, _LEAST_STEPS_PER_ROW))
        taken = loops.optimise_pairs(matrix, beta, *box, *arrays, _LEFT * self.violations[output], most)
        is_slow = 0 < most == taken
        if is_slow and self._widened:
            hessian = matrix + np.diag(ridge)
            beta = interior_point(
                hessian, beta, gradient - hessian @ (beta - old), signs, costs, not problem.squared
            )
        self.beta[output, rows] = beta
        return _Move(places[beta != old], (beta - old)[beta != old], is_slow)

    def step(self) -> None:
        """Improve a working set of each open output."""
        outputs = np.flatnonzero(self.is_open).tolist()
        threads = self._threads if len(outputs) == 1 else 1
        sets = dict(zip(outputs, in_threads(self._working_set, outputs, self._threads), strict=True))
        chosen = np.unique(np.concatenate(list(sets.values())))
        needed = (self._states[outputs] == loops.FREE).any(0)
        needed[chosen] = True
        self._keep(chosen, needed)
        moves = in_threads(
            lambda output: self._optimise(output, sets[output], threads), outputs, self._threads
        )
        places = np.unique(np.concatenate([move.places for move in moves]))
        steps = np.zeros((len(places), len(outputs)))
        for column, move in enumerate(moves):
            steps[np.searchsorted(places, move.places), column] = move.steps
        self._update(outputs, places, steps)
        self._measure()
        stuck = self.is_open & (self.violations <= self._noise)
        stuck[outputs] |= self.is_open[outputs] & ~steps.any(0)
        # Errors in the scores move the gap by their square, but the objective itself in proportion.
        errors = self._noise / _ROUNDINGS * np.sqrt(np.einsum("ij,ij->i", self.beta, self.beta))
        rounding_dominates = errors > self.problem.tol * self.bounds
        if not self._widened and ((stuck | rounding_dominates).any() or any(move.is_slow for move in moves)):
            self._widened = True
            self._activate(np.arange(len(self.problem.rows)))
            self._recompute()
            self._restart()
            return
        self.is_open &= ~stuck
        if self.is_open.any():
            self._shrink()
        if not self.is_open.any():
            self.unshrink()

    def _update(self, outputs: list[int], places: np.ndarray, steps: np.ndarray) -> None:
        """Bring the active rows' products in line with these steps of their variables."""
        added = self._cache.product(steps, places)
        active = self.active if len(self.active) < self.beta.shape[1] else slice(None)
        for output, of_output, change in zip(outputs, steps.T, added, strict=True):
            before = self.products[output, self.active[places]]
            self.squares[output] += (of_output * (2 * before + change[places])).sum()
            self.products[output, active] += change
        self.visits += len(places)
        self._spent += len(places) + self._cache.misses(places) * self._reads_per_value()

    def _shrink(self) -> None:
        """Set aside the rows that no output is likely to move.

        That waits until updating them has cost as much as it will to compute their products anew.
        """
        if self._spent < self.beta.any(0).sum() * self._reads_per_value():
            return
        unsettled = (self._states[self.is_open] != loops.SETTLED).any(0)
        if unsettled.mean() < 0.5:
            self._activate(self.active[unsettled])
            self._measure()

    def unshrink(self) -> None:
        """Take back the rows that were set aside, so that the gaps are those of all rows."""
        problem, every = self.problem, np.arange(len(self.problem.rows))
        if len(self.active) < len(every):
            held, idle = np.flatnonzero(self.beta.any(0)), np.setdiff1d(every, self.active)
            weights, rows = torch.from_numpy(self.beta.T[held]), (problem.rows[held], problem.rows[idle])
            self.products[:, idle] = self._rbf().product(weights, *rows, self._threads).cpu().numpy()
            self._activate(every)
            self._measure_all()

    @property
    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The (rows, outputs) coefficients and (outputs,) intercepts, in the type of the kernel's values."""
        real = np.float64 if self._widened else np.float32
        return (self.beta.T * self.scales).astype(real), (self.intercepts * self.scales).astype(real)

    def objective(self, rows: np.ndarray) -> float:
        """The part of it that falls to the rows of a mask: their losses, and their share of the penalty."""
        problem, scales = self.problem, self.scales[:, None]
        beta, products = self.beta[:, rows] * scales, self.products[:, rows] * scales
        shortfalls = np.maximum(
            1 - problem.signs[:, rows] * (products + self.intercepts[:, None] * scales), 0
        )
        return float((shortfalls ** (1 + problem.squared) * problem.costs[rows] + beta * products / 2).sum())

    def state_dict(self) -> State:
        return {**super().state_dict(), "held": self._cache.held}

    def load_state_dict(self, state: State) -> None:
        self._widened = state["_widened"]
        self._activate(state["active"])
        super().load_state_dict(state)
        self._cache.refill(state["held"])
