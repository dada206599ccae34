"""A cheap inverse of something close to the Hessian."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from torchlin.solvers.parts.centring import centre_levels, centred_gradient
from torchlin.solvers.parts.sketch import Sketch
from torchlin.solvers.problem import Problem, column_dots
from torchlin.solvers.state import State

# Condition numbers. A block that is sampled is a little off; one that ignores other classes can be far off.
_WELL_CONDITIONED, _ILL_CONDITIONED = 10.0, 1000.0
# Under the hinge no duality gap backs up a solve, so all that float32 can resolve is allowed for.
_WORST_CONDITIONED = 1e7
# A pivot is taken for true if it is this many times what was added against rounding errors.
_RESOLVED = 10
# Each takes a solve.
_MOST_VARIANCES = 20


def _jitter(dtype: torch.dtype) -> float:
    """Gradients are only as exact as their type, so flatter directions than this would be noise."""
    return max(torch.finfo(dtype).eps, 1e-12)


@dataclass
class Preconditioner:
    """Inverts a `Sketch`.

    Features outside the block are centred first: otherwise each column's rare levels together would repeat
    the intercept, and many such columns would force a small step.
    """

    problem: Problem
    dense: Tensor
    #: Of each output's block: its diagonal, its Cholesky factor and perhaps its inverse.
    diagonals: Tensor
    factor: Tensor
    inverse: Tensor | None
    #: For the features outside the block, if there are any: their means, and the inverse of their diagonal.
    outside: tuple[Tensor, Tensor] | None
    #: By about how many times, at worst, it overstates the curvature in some direction.
    condition: float

    @classmethod
    def of(cls, problem: Problem, sketch: Sketch, floor: Tensor | None = None) -> Self:
        """`floor` is the (features, outputs) least curvature to assume."""
        whole = sketch.diagonal if floor is None else torch.maximum(sketch.diagonal, floor)
        blocks, dense = sketch.blocks.clone(), sketch.dense
        if problem.prior:
            problem.prior.add_block(blocks, dense)
        diagonals = blocks.diagonal(dim1=1, dim2=2).mul_(1 + _jitter(problem.dtype))
        diagonals = diagonals.add_((whole[dense] - sketch.diagonal[dense] + sketch.ridge[dense]).T).clone()
        factor = torch.linalg.cholesky(blocks.mT, out=blocks.mT)
        inverse = torch.cholesky_inverse(factor).mT if sketch.invert else None
        outside, condition = None, _ILL_CONDITIONED if problem.loss.coupled else _WELL_CONDITIONED
        if sketch.means is not None:
            reciprocals = (whole + sketch.ridge).reciprocal_().index_fill_(0, dense, 0)
            reciprocals[problem.unknown] = 0
            # These features can cancel each other's loss curvature, but never the penalty's.
            overstated = problem.number((whole / sketch.ridge).index_fill_(0, dense, 0).max())
            most = _WORST_CONDITIONED if problem.loss.nonsmooth else _ILL_CONDITIONED
            outside, condition = (sketch.means, reciprocals), min(max(condition, overstated), most)
        return cls(problem, dense, diagonals, factor, inverse, outside, condition)

    def state_dict(self) -> State:
        """The constructor's arguments after `problem`."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def is_singular(self) -> bool:
        """Whether features are so nearly collinear that the curvature between them is lost in rounding.

        A column's levels always add up to the intercept, but no step goes that way.
        """
        problem, pivots = self.problem, self.factor.diagonal(dim1=1, dim2=2).square()
        lost = pivots < self.diagonals * (_RESOLVED * _jitter(problem.dtype))
        if problem.data.codes.shape[1]:
            lost &= self.dense <= problem.intercept
        return problem.number(lost.any()) > 0

    def worst_excess(self, errors: Tensor, allowed: float) -> float:
        """Half the square of the largest error in standard errors, from above; tight if that decides it.

        A variance is at least one over the Hessian's diagonal, and far more if features move together. Levels
        are taken as centred, since their common shift changes no score.
        """
        problem = self.problem
        errors = centre_levels(problem, errors.clone()).square_().div_(2)
        bounds = errors.clone()
        if self.outside:
            bounds /= self.outside[1].index_fill(0, self.dense, 1).clamp_(min=1e-30)
        bounds[self.dense] *= self.diagonals.T.to(errors)
        for _ in range(_MOST_VARIANCES):
            if (worst := problem.number(bounds.max())) <= allowed:
                return worst
            place, unit = int(problem.number(bounds.argmax())), torch.zeros_like(errors)
            unit.view(-1)[place].fill_(1)
            unit = centred_gradient(problem, unit)
            exact = errors.view(-1)[place] / problem.dot(unit, self.solve(unit)).sum()
            if (worst := problem.number(exact)) > allowed:
                return worst
            bounds.view(-1)[place].copy_(exact)
        return problem.number(bounds.max())

    def age(self) -> None:
        """Note that the Hessian has moved on since the sketch."""
        self.condition = _ILL_CONDITIONED

    def _without_class_means(self, values: Tensor) -> Tensor:
        """Adding the same to every class changes no probability, and only an L1 term could gain by it."""
        if not self.problem.loss.coupled:
            return values
        means, penalty = values.mean(1, keepdim=True), self.problem.penalty
        return values - (means * penalty.free if penalty.nonsmooth else means)

    def solve(self, gradient: Tensor) -> Tensor:
        # Before as well as after, or conjugate gradients would lose their symmetry.
        gradient, intercept = self._without_class_means(gradient), self.problem.intercept
        if self.outside:
            means, reciprocals = self.outside
            result = torch.addcmul(gradient, means, gradient[intercept], value=-1).mul_(reciprocals)
        else:
            result = torch.zeros_like(gradient)
        result.index_copy_(0, self.dense, self.solve_block(gradient.index_select(0, self.dense)))
        if self.outside:
            result[intercept] -= column_dots(means, result)
        return self._without_class_means(result)

    def solve_block(self, gradient: Tensor) -> Tensor:
        """For a (dense, outputs) gradient."""
        solved = gradient.to(self.factor.dtype).T[:, None]
        if self.inverse is None:
            half = torch.linalg.solve_triangular(self.factor, solved.mT, upper=False)
            solved = torch.linalg.solve_triangular(self.factor.mT, half, upper=True).mT
        else:
            solved = torch.bmm(solved, self.inverse)
        return solved[:, 0].T.to(gradient.dtype)

    def solve_centred(self, gradient: Tensor) -> Tensor:
        """`solve`, among weights that are `centred`."""
        return self.centred(
            self.solve(centred_gradient(self.problem, gradient) if self._centres else gradient)
        )

    @property
    def _centres(self) -> bool:
        """Steps centre levels outside the block only slowly. With no penalty, rounding errors shift them."""
        return bool(self.outside or self.problem.free_spans)

    def centred(self, w: Tensor) -> Tensor:
        """`centre_levels`, unless the block sees to that."""
        return centre_levels(self.problem, w) if self._centres else w
