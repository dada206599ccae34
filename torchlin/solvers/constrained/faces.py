"""What a sketch of the Hessian says under constraints: which face to go to, and how to precondition on it."""

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.constraints import Constraints
from torchlin.solvers.constrained.quadratic_program import QuadraticProgram
from torchlin.solvers.parts.preconditioner import Preconditioner
from torchlin.solvers.parts.sketch import Sketch, Sketcher
from torchlin.solvers.problem import Problem

# So many buckets join the block whatever the table's size. A face's Cholesky factor then takes up to 20 ms.
_MOST_BUCKETS = 1024


def _on_host(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


class ChainSketcher(Sketcher):
    """Its block has the whole of each chain that there is room for, and nothing of the others."""

    def _dense_features(
        self, problem: Problem, diagonal: Tensor, ridge: Tensor, spent: int, products: int
    ) -> Tensor:
        constraints = problem.penalty.constraints
        assert constraints is not None
        dense = super()._dense_features(problem, diagonal, ridge, spent, products).cpu().numpy()
        chosen, room = np.zeros(problem.features, bool), max(_MOST_BUCKETS, len(dense))
        chosen[dense] = True
        for start, stop, _ in sorted(constraints.chains, key=lambda chain: chain.stop - chain.start):
            room -= stop - start
            chosen[constraints.features[start:stop]] = room >= 0
        return torch.from_numpy(np.flatnonzero(chosen)).to(diagonal.device)


class SketchModel:
    """A quadratic model of the features that are in the sketch's block or are constrained.

    Attributes:
        metric: the Hessian's diagonal for the constrained features.
    """

    def __init__(self, problem: Problem, sketch: Sketch, constraints: Constraints) -> None:
        self._problem, self._sketch, self._constraints = problem, sketch, constraints
        self._inside = constraints.over(sketch.dense.cpu().numpy())
        self._outside = ~np.isin(constraints.features, self._inside.features)
        self.metric = constraints.read(sketch.diagonal + sketch.ridge)
        # As for the preconditioner, flatter directions than the gradient's rounding errors would be noise.
        block, noise = _on_host(sketch.blocks[0]), max(torch.finfo(problem.dtype).eps, 1e-12)
        self._matrix = block + np.diag(block.diagonal() * noise + self._inside.read(sketch.ridge))

    def minimum(self, w: Tensor, gradient: Tensor) -> tuple[Tensor, float]:
        """Within the constraints, with the model's fall. With no gradient, it is the nearest point to `w`."""
        problem, inside = self._problem, self._inside
        program = QuadraticProgram(self._matrix, inside.read(gradient), inside.read(w), inside)
        found, fall = self._moved_outside(w, gradient) if self._outside.any() else (w, 0.0)
        x = program.minimum()
        found = inside.written(found, x + (inside.read(found) - program.centre))
        return problem.world.broadcast(found), problem.world.broadcast_object(fall - program.value(x))

    def _moved_outside(self, w: Tensor, gradient: Tensor) -> tuple[Tensor, float]:
        """Features outside the block are centred, against the intercept, and are then independent."""
        constraints, intercept, metric = self._constraints, self._problem.intercept, self.metric
        assert self._sketch.means is not None
        x, means = constraints.read(w), constraints.read(self._sketch.means)
        derivatives = constraints.read(gradient) - means * float(gradient[intercept])
        end = np.where(self._outside, constraints.projected(x - derivatives / metric, metric), x)
        found = constraints.written(w, end)
        found[intercept] -= means @ (step := end - x)
        return found, -float(step @ (derivatives + metric * step / 2))


class FacePreconditioner(Preconditioner):
    """Its steps stay within one face: tied weights move as one, and those at a bound do not move."""

    #: For each feature the first of its pool; or the unknown level, whose weight is always zero.
    _leaders: Tensor

    @classmethod
    def on(
        cls, problem: Problem, sketch: Sketch, constraints: Constraints, active: np.ndarray
    ) -> "FacePreconditioner":
        (starts, sizes, free), everyone = constraints.pools(active), np.arange(problem.features)
        firsts, places, dense = everyone.copy(), everyone.copy(), sketch.dense.cpu().numpy()
        firsts[constraints.features] = np.where(free, constraints.features[starts], problem.unknown).repeat(
            sizes
        )
        leads = (firsts == everyone) & (everyone != problem.unknown)
        kept = dense[leads[dense]]
        places[kept], places[problem.unknown] = np.arange(len(kept)), len(kept)
        leaders, places_in_block, kept_features, idle = (
            torch.from_numpy(part).to(sketch.dense.device)
            for part in (firsts, places[firsts[dense]], kept, ~leads[:, None])
        )
        blocks = sketch.blocks
        for _ in range(2):
            sums = blocks.new_zeros((1, len(kept) + 1, blocks.shape[2]))
            blocks = sums.index_add_(1, places_in_block, blocks)[:, :-1].mT
        pooled = sketch._replace(
            dense=kept_features,
            blocks=blocks.contiguous(),
            diagonal=_pooled(problem, leaders, sketch.diagonal),
            ridge=_pooled(problem, leaders, sketch.ridge).masked_fill_(idle, 1),
            means=None if sketch.means is None else _pooled(problem, leaders, sketch.means),
        )
        preconditioner = cls.of(problem, pooled)
        preconditioner._leaders = leaders
        return preconditioner

    def pooled(self, gradient: Tensor) -> Tensor:
        """A gradient that is the same along the face, without the multipliers' large terms that cancel."""
        return _pooled(self.problem, self._leaders, gradient)

    def solve(self, gradient: Tensor) -> Tensor:
        return super().solve(self.pooled(gradient)).index_select(0, self._leaders)


def _pooled(problem: Problem, leaders: Tensor, values: Tensor) -> Tensor:
    sums = values.new_zeros(values.shape).index_add_(0, leaders, values)
    sums[problem.unknown].zero_()
    return sums
