"""Allowing for columns of very many levels without inverting their block of the Hessian.

The others' covariance is the inverse of a Schur complement. That needs only solves with the large block,
which is sparse, and for a single column diagonal.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from torchlin.errors import InputError
from torchlin.fitting.placement import require_memory
from torchlin.reporting.inference.cholesky import LEAST_CURVATURE
from torchlin.reporting.inference.design import LARGE_BLOCK, Block, Design
from torchlin.reporting.inference.likelihood import Fitted, by_class_pairs
from torchlin.reporting.inference.parameters import Parameters
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.threads import product

# The residual that conjugate gradients leave. The Schur complement's error is about its square.
_TOLERANCE, _MOST_ITERATIONS = 1e-7, 5000
_SOLVED_TOGETHER = 64


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _ratios(a: np.ndarray, b: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=wanted & (b > 0))


class Absorbed:
    """The absorbed parameters' rows of the Hessian: their own block, and `cross` with the dense ones."""

    def __init__(self, design: Design, parameters: Parameters) -> None:
        self._design, self._parameters = design, parameters
        self._basis = parameters.absorbed.basis[design.batch.numbers.shape[1] + 1 :]
        count, outputs = len(parameters.absorbed.features), parameters.outputs
        pairs = sum(
            float(np.square(np.diff(self.levels(block).indptr), dtype=float).sum())
            for block in self._blocks()
        )
        entries = min(pairs / count, count) + len(parameters.dense.features)
        require_memory("A summary", count, int(32 * outputs**2 * entries))
        #: (absorbed, dense): the own block's inverse times `cross`.
        self.projection = np.zeros((outputs * count, outputs * len(parameters.dense.features)))

    def _blocks(self) -> Iterator[Block]:
        return self._design.blocks(self._design.rows_in(LARGE_BLOCK))

    def levels(self, block: Block) -> sparse.csr_array:
        """(rows, absorbed features)"""
        return block.levels @ self._basis

    def move_to(self, fitted: Fitted, weights: np.ndarray) -> np.ndarray:
        """Returns what the absorbed parameters take from the dense ones' block."""
        (dense, absorbed, outputs), count = self._parameters, self._basis.shape[1]

        def sums(first: int, second: int) -> tuple[sparse.csr_array, np.ndarray]:
            curvatures = weights * fitted.curvatures(first, second)
            own, cross = sparse.csr_array((count, count)), np.zeros((count, len(dense.features)))
            for block in self._blocks():
                levels = self.levels(block)
                weighted = (levels.T @ sparse.diags_array(curvatures[block.rows])).tocsr()
                own += weighted @ levels
                cross += block.premultiplied(weighted, dense.basis)
            return own, cross

        blocks = by_class_pairs(sums, outputs)
        self._own = sparse.block_array([[own for own, _ in row] for row in blocks], format="csr")
        self.cross = np.block([[cross for _, cross in row] for row in blocks])
        self._diagonal = (self._own.diagonal() + absorbed.ridge.sparse_part.diagonal()).clip(LEAST_CURVATURE)
        taken = np.empty((self.cross.shape[1],) * 2)
        for some in chunks_of(len(taken), _SOLVED_TOGETHER):
            self.projection[:, some] = self.solve(self.cross[:, some], self.projection[:, some])
        for some in chunks_of(len(taken), _SOLVED_TOGETHER):
            # With the residual added, the solves' errors cancel to first order.
            corrected = self.cross[:, some] - self._times(np.ascontiguousarray(self.projection[:, some]))
            taken[:, some] = product(self.projection.T, corrected)
        taken += product(self.cross.T, self.projection)
        return (taken + taken.T) / 2

    def _times(self, v: np.ndarray) -> np.ndarray:
        return self._own @ v + self._parameters.absorbed.ridge.times(v)

    def solve(self, targets: np.ndarray, start: np.ndarray) -> np.ndarray:
        """With the own block, by conjugate gradients for all the columns of `targets` at once."""
        scales, solution = 1 / self._diagonal[:, None], np.array(start, order="C")
        residual = targets - self._times(solution)
        direction, enough = residual * scales, _TOLERANCE**2 * _dots(targets, targets * scales)
        norms = _dots(residual, direction)
        for _ in range(_MOST_ITERATIONS):
            if not (going := norms > enough).any():
                return solution
            image = self._times(direction)
            lengths = _ratios(norms, _dots(direction, image), going)
            solution += lengths * direction
            residual -= lengths * image
            scaled = residual * scales
            earlier, norms = norms, _dots(residual, scaled)
            direction = scaled + _ratios(norms, earlier, going) * direction
        raise InputError(
            "The columns with very many levels are too nearly collinear for standard errors. Pool their rare "
            "levels with min_count, or give them a stronger penalty."
        )

    @property
    def degrees_of_freedom(self) -> float:
        """Exact for one column with no penalty, and otherwise a little high."""
        return float((self._own.diagonal() / self._diagonal).sum())
