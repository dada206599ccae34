"""How long each method is expected to take, in the unit of `Problem.pass_cost`.

The counts of iterations are rough, since they depend on the labels. They need only rank the methods: one
that proves slower than its rival's estimate hands over to it.
"""

import math
from functools import cached_property

import torch

from torchlin.solvers.parts.accuracy import wants_exact_coefficients
from torchlin.solvers.parts.sketch import block_size
from torchlin.solvers.parts.whitening import correlations_work
from torchlin.solvers.problem import MULTIPLY_ADD, Problem

# An iteration's calls from Python; an operation on one weight; and a multiply-add in a float32 product.
_CALLS, _OPERATION, _PRODUCT = 1e6, 0.7, 0.05
_SAMPLE_ROWS = 256
_SHORTEST_HISTORY, _LONGEST_HISTORY = 5, 20


class Costs:
    """`accurate` is that of `Settings`."""

    def __init__(self, problem: Problem, accurate: bool) -> None:
        self.problem, self._accurate = problem, accurate
        self.one_pass, self._rows = problem.pass_cost(), len(problem.data)
        self._operation = _OPERATION * problem.features * problem.outputs
        self._entries = problem.data.cells / self._rows - problem.intercept

    @cached_property
    def _usual_factor(self) -> float:
        """The penalty's factor on a row's median entry, but no more than 1."""
        problem = self.problem
        if problem.penalty.least_factor >= 1:
            return 1
        rows, factors = problem.data[: _SAMPLE_ROWS // 8], problem.penalty.factors[:, 0]
        codes = torch.cat([rows.codes.flatten(), rows.ragged.codes]) if rows.ragged else rows.codes.flatten()
        by_entry = factors[: problem.intercept].repeat(len(rows)), factors[problem.intercept + 1 :][codes]
        return float(torch.cat(by_entry).median().nan_to_num_(1).clamp_(max=1))

    @cached_property
    def _condition(self) -> float:
        """The dual's condition number, less 1, if no column had a weaker penalty than the usual one."""
        return self._condition_above(self._usual_factor)

    @property
    def _imbalance(self) -> float:
        """What such columns multiply it by. They make the rows alike, which only the dual minds."""
        least = self.problem.penalty.least_factor
        return (
            1 if least >= self._usual_factor else self._condition_above(least) / max(self._condition, 1e-30)
        )

    def _condition_above(self, least_factor: float) -> float:
        """A typical row's curvature over the penalty's, with smaller factors raised to this one."""
        problem, rows = self.problem, self.problem.data[:_SAMPLE_ROWS]
        numbers = problem.backend.numbers(rows)
        rates = problem.penalty.factors[:, 0].clamp(min=max(least_factor, 1e-12)).reciprocal_()
        by_code, squares = rates[problem.intercept + 1 :], (numbers - numbers.mean(0)).square_().sum(0)
        total = (squares * rates[: problem.intercept]).sum() + by_code[rows.codes].sum()
        total += (rows.ragged.values.square() * by_code[rows.ragged.codes]).sum() if rows.ragged else 0
        square = float(total) / len(rows)
        # The hinge's curvature is nominal.
        curvature = float(problem.loss.curvature(torch.tensor(0.5), 1.0))
        return min(curvature * square * problem.total_weight / self._rows / problem.penalty.strength, 1e12)

    @property
    def difficulty(self) -> float:
        """For the primal methods. It is zero if the rows, or else the penalty, hold every weight firmly."""
        problem = self.problem
        # Against the rest, a class rests on about as many rows as it has.
        rows = self._rows / (1 if problem.is_likelihood else problem.outputs)
        return (
            min(10 * problem.features / rows, 1) * math.log1p(self._condition)
            if problem.penalty.strength
            else 1
        )

    @property
    def _collinearity(self) -> float:
        """What buckets and crosses of the same inputs multiply the primal's iterations by, outside a dense
        block. The dual has no such flat directions."""
        return 1 + (self.problem.overlap**2 - 1) * self.problem.levels / self.problem.features

    @cached_property
    def _for_coefficients(self) -> float:
        """What exact coefficients multiply the iterations by, where each gains as much as the last."""
        return 1.6 if self._accurate and wants_exact_coefficients(self.problem) else 1

    @property
    def _gram_row(self) -> float:
        width = self.problem.intercept + 1
        return MULTIPLY_ADD * (width**2 / 2 + 10 * self._entries * (self._entries / 2 + width)) + 3 * width

    @property
    def newton_cholesky(self) -> float:
        factor = MULTIPLY_ADD * self.problem.features**3 / 3
        # Along a regularisation path, one Hessian serves many steps.
        return (
            6 * (self.one_pass + factor + _CALLS / 2)
            + (3 if self._accurate else 0.5) * self._rows * self._gram_row
        )

    @property
    def column_entry(self) -> float:
        """Of a visit to an entry of a column. Outputs share the threads."""
        return 3 if self.problem.outputs == 1 else 1.5

    @property
    def proximal_newton(self) -> float:
        cells, difficulty = self.problem.data.cells, self.difficulty
        sweeps = (1 + 4 * difficulty) * cells * self.problem.outputs * self.column_entry
        return 40 * cells + (5 + difficulty) * (self.lbfgs_iteration + sweeps)

    @property
    def correlations(self) -> float:
        """Of `Whitening.with_correlations`."""
        return 2 * _PRODUCT * correlations_work(self.problem) + 3 * _CALLS

    @property
    def history(self) -> int:
        """The steps that L-BFGS remembers: as many as take no longer than a pass to apply."""
        affordable = self.one_pass / (4 * self._operation + _CALLS / 10)
        return int(min(max(affordable, _SHORTEST_HISTORY), _LONGEST_HISTORY))

    @property
    def lbfgs_iteration(self) -> float:
        return self.one_pass + (35 + 20 * self.problem.penalty.nonsmooth) * self._operation + 2 * _CALLS

    @property
    def lbfgs(self) -> float:
        problem, difficulty = self.problem, self.difficulty
        # Rows that cross the squared hinge's margin outdate the history.
        iterations = 10 + 4 * difficulty + (0 if problem.is_likelihood else difficulty**2)
        iterations *= (2 if problem.penalty.nonsmooth else 1) * self._for_coefficients * self._collinearity
        return iterations * self.lbfgs_iteration + 4 * self.one_pass + 2 * self.correlations

    @property
    def dual_visit(self) -> float:
        """Of one row, for one output or under softmax for all. One-vs-rest problems share the threads."""
        problem = self.problem
        visit = 25 + 0.7 * problem.intercept + 4 * self._entries
        if problem.loss.coupled:
            return 100 + visit + problem.outputs * (4 + 0.4 * (problem.intercept + self._entries))
        return visit if problem.outputs == 1 else visit / 2

    @property
    def dual_check(self) -> float:
        """Of measuring the duality gap."""
        return self.one_pass / 2 + 10 * self._rows * self.problem.outputs + 10 * self._operation + 2 * _CALLS

    @property
    def visits_worth_a_check(self) -> int:
        """For each output."""
        return int(0.75 * self.dual_check / self.dual_visit / self.problem.outputs)

    @property
    def dual_descent(self) -> float:
        problem = self.problem
        # A wide table's rows are nearly orthogonal, so each is soon settled however weak the penalty is.
        condition = min(self._condition, 5 + 10 * self._rows / problem.features)
        sweeps = (8 + 4 * condition * math.sqrt(self._imbalance)) * self._for_coefficients
        # Common levels are not centred, and without momentum steps that suit them are too short for numbers.
        sweeps *= 5 if problem.data.codes.shape[1] and problem.intercept and problem.is_likelihood else 1
        # In each of many one-vs-rest problems, most rows are far from the margin.
        visits = self._rows * (1 if problem.loss.coupled else min(problem.outputs, 5 + problem.outputs / 20))
        return sweeps * (visits * self.dual_visit + self.dual_check / 3) + 3 * self.one_pass

    @property
    def general(self) -> float:
        """SVRG and Newton-CG."""
        problem, size = self.problem, block_size(self.problem)
        passes, sketches = 7 + 6 * self.difficulty, 3 + self.difficulty
        if problem.nonsmooth:
            passes, sketches = (
                passes * (3 if problem.penalty.nonsmooth else 1.4 + self.difficulty / 2),
                2 * sketches,
            )
        if problem.loss.nonsmooth:  # Each Newton step needs a sketch of its own.
            sketches += self.difficulty**2
        if size <= problem.intercept:  # Correlations among the numbers are then left to the solves.
            passes *= 4
        passes *= self._collinearity if size < problem.features else 1
        drawn = min(30 * size, self._rows) * min(self._gram_row, MULTIPLY_ADD * size**2)
        each = _CALLS + 20 * min(self._rows, 100_000) + drawn + MULTIPLY_ADD * size**3
        return (
            passes * (self.one_pass + 90 * self._operation + 10 * _CALLS) + sketches * problem.outputs * each
        )
