"""A sketch of the Hessian from sampled rows: a dense block for some features, and a diagonal for the rest."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.smoothing import Smoothed
from torchlin.solvers.problem import MOST_ENTRIES, Problem

# Numbers are nearly always correlated, so up to this many are all in the block from the start.
MOST_NUMBERS = 1024
# More join it once passes have spent this share of its multiply-adds, one cell counting as one.
_WAIT = 0.05
_LEAST_BLOCK = 256
# On an H100 and 45M rows of clicks, a block of 2,060 took 0.37 s in all, 1,024 took 0.29 and 400 took 0.64.
_MOST_ON_A_GPU = 1024
# Rows to draw for each feature of the block. Fifty get every direction within about 30%.
_FEWEST_DRAWS, _MOST_DRAWS = 10, 50
# From so many entries, the blocks are most of a fit's time, and get fewer.
_HUGE_BLOCKS, _HUGE_DRAWS = 2**21, 5
# Multiply-adds that the blocks may spend: a fraction of a millisecond's worth, or else a few passes' worth.
_FREE_WORK, _WORK_PER_CELL = 5e6, 20


class Sketch(NamedTuple):
    #: The block's features, ascending: the numbers, the intercept and the levels with the most curvature.
    dense: Tensor
    #: (outputs, dense, dense) and (features, outputs), of the loss alone.
    blocks: Tensor
    diagonal: Tensor
    #: (features, outputs), what the penalty adds to the diagonal.
    ridge: Tensor
    #: (features, outputs), the curvature-weighted means of the features outside the block, if there are any.
    means: Tensor | None
    #: (outputs,), the curvature of a typical row among those that have any.
    row_curvature: Tensor
    #: About how many passes over the rows the block's dense arithmetic is worth.
    cost: float
    #: Whether to apply the block's inverse. It costs 100 solves.
    invert: bool


def passes_before_full_block(problem: Problem) -> float:
    """After how many passes to put more than `MOST_NUMBERS` numbers in the block.

    That takes longer than all of an easy fit, and saves nine tenths of a hard one.
    """
    size, rows = problem.intercept + _LEAST_BLOCK, problem.data
    # A nonsmooth objective would need a new block for each step.
    if problem.nonsmooth or rows.numbers.is_cuda or not problem.has_room_for(size**2):
        return math.inf
    work = problem.outputs * size**2 * (min(_HUGE_DRAWS * size, len(rows)) + size)
    return _WAIT * work / max(problem.cells(rows), 1) / (1 + problem.outputs / 4)


def block_size(problem: Problem, size: int | None = None, all_numbers: bool = False) -> int:
    """How many features a block may hold, if so many are affordable beside the numbers."""
    size = size or Sketcher.affordable_size(problem)
    # A part of the numbers helps little, so if they do not all fit, none is taken.
    fits = all_numbers or problem.intercept <= MOST_NUMBERS
    size = max(size, problem.intercept + size // 2) if fits else _LEAST_BLOCK
    return min(size, problem.features, _largest_size(problem))


def _largest_size(problem: Problem) -> int:
    return int((MOST_ENTRIES / problem.outputs) ** 0.5)


def draw(weights: Tensor, rates: Tensor | float, start: float) -> tuple[Tensor, Tensor]:
    """Some rows, each with a chance of `weights * rates`, and the weights with which they stand for all."""
    chances = (weights * rates).clamp_(max=1)
    totals = chances.cumsum(0, dtype=torch.float64)
    # Systematic sampling: evenly spaced points on the running total pick each row as often as it deserves.
    points = torch.arange(int(totals[-1]) + 1, device=totals.device, dtype=totals.dtype) + start
    chosen = torch.searchsorted(totals, points[points < totals[-1]], right=True)
    return chosen, weights[chosen] / chances[chosen]


class Sketcher:
    """Sketches the Hessians of one fit on a table's encoded columns."""

    #: A sketch serves SVRG until the objective has fallen by this factor.
    stale_after = 1.25
    #: Whether one is cheap enough to be made again within the first pass.
    cheap = True
    #: Whether a row is so much work that mini-batches pay on far shorter tables.
    heavy_rows = False

    def __init__(self, smoothed: Smoothed, generator: np.random.Generator) -> None:
        self._smoothed, self._generator = smoothed, generator

    def sketch(
        self,
        hessian: Hessian,
        rough: bool = False,
        whole: Hessian | None = None,
        spent: int = 0,
        products: int = 0,
    ) -> Sketch:
        """
        Args:
            rough: whether it is soon to be replaced.
            whole: the Hessian of all rows, to take the diagonal from.
            spent: the passes that the fit has made so far.
            products: those of the last solve.
        """
        problem, diagonal = hessian.problem, self._diagonal(hessian, whole)
        ridge = hessian.ridge + problem.prior.outside_block() if problem.prior else hessian.ridge
        ridge = ridge.expand(-1, problem.outputs)
        dense = self._dense_features(problem, diagonal, ridge, spent, products)
        dense = problem.world.broadcast_object(dense.cpu()).to(dense.device)
        blocks, row_curvature, cost = self._blocks(hessian, diagonal, dense, rough)
        means = _means(hessian, diagonal, ridge, dense) if len(dense) < problem.features - 1 else None
        return Sketch(dense, blocks, diagonal, ridge, means, row_curvature, cost, self._inverts(blocks))

    def for_sample(self, hessian: Hessian, sketch: Sketch, stale: bool) -> tuple[Hessian, Sketch]:
        """A sample's Hessian and its sketch, for a Newton solve. A stale diagonal may be that of all rows."""
        return hessian, sketch._replace(diagonal=hessian.diagonal()) if stale else sketch

    def _diagonal(self, hessian: Hessian, whole: Hessian | None) -> Tensor:
        return (whole or hessian).diagonal()

    def _inverts(self, blocks: Tensor) -> bool:
        return blocks.is_cuda or (len(blocks) > 1 and blocks.shape[1] <= 256)

    @staticmethod
    def affordable_size(problem: Problem) -> int:
        """Factoring costs size**3, which should stay near the cost of a pass."""
        return max(_LEAST_BLOCK, int((5 * problem.cells(problem.data)) ** (1 / 3)))

    def _dense_features(
        self, problem: Problem, diagonal: Tensor, ridge: Tensor, spent: int, products: int
    ) -> Tensor:
        size = self.affordable_size(problem)
        size = min(size, _MOST_ON_A_GPU) if diagonal.is_cuda else size
        all_numbers = problem.intercept <= MOST_NUMBERS or spent >= passes_before_full_block(problem)
        size = block_size(problem, size, all_numbers)
        # After a solve that took longer than factoring the whole Hessian would, nothing is left out.
        if all_numbers and problem.in_passes(problem.outputs * problem.features**3 / 3) < products:
            size = min(problem.features, _largest_size(problem))
        worth = (diagonal / ridge).sum(1).clamp_(max=1e18)
        worth[: problem.intercept] += 1e20 if all_numbers else -1e20
        worth[problem.intercept] = torch.inf
        worth[problem.unknown] = -1
        if problem.prior:  # A block that is left out would make Newton solves stop short.
            worth.index_fill_(0, problem.prior.dense, torch.inf)
            size = max(size, len(problem.prior.dense) + 1)
        # A feature with less curvature than its penalty is well served by the diagonal.
        dense = (worth > (1 if problem.features > size else -1)).nonzero()[:, 0]
        return dense if len(dense) <= size else dense[worth[dense].topk(size).indices].sort().values

    def _draws(self, problem: Problem, size: int, cost: float, rough: bool) -> float:
        """How many rows to draw for a block of this size, at so many multiply-adds each."""
        fewest = _FEWEST_DRAWS if problem.outputs * size**2 < _HUGE_BLOCKS else _HUGE_DRAWS
        return min(
            max(_WORK_PER_CELL * problem.cells(problem.data) / cost, fewest * size), _MOST_DRAWS * size
        )

    def _blocks(
        self, hessian: Hessian, diagonal: Tensor, dense: Tensor, rough: bool
    ) -> tuple[Tensor, Tensor, float]:
        """Each output's, from rows drawn in proportion to their curvature; a typical row's; the cost."""
        problem, rows, size = hessian.problem, hessian.rows, len(dense)
        # A product with a level is scattered, and costs about ten of those among numbers.
        filled = min(problem.cells(rows) / len(rows) + 1, size)
        cost = problem.outputs * filled * (filled + 10 * max(filled - problem.intercept - 1, 0))
        draws, rates = int(max(self._draws(problem, size, cost, rough), _FREE_WORK / cost)), None
        if draws < len(rows):
            even = draws / (diagonal[problem.intercept] / hessian.scale).clamp(min=1e-20)
            rates = self._sampling_rates(hessian, diagonal, dense, even)
        blocks, typical, work = [], [], 0.0
        rates = None if rates is None else rates.T.contiguous()
        for output, weights in enumerate(hessian.row_curvatures()):
            typical.append(self._typical(problem, weights))
            if rates is None:
                chosen = weights.nonzero()[:, 0]
                weights = weights[chosen]
            else:
                chosen, weights = draw(weights, rates[output], self._generator.random())
            drawn = rows if len(chosen) == len(rows) and rates is None else rows[chosen]
            blocks.append(self._gram(hessian, drawn, weights, dense, typical[-1]))
            count = sum(problem.world.all_gather(len(chosen))) // problem.world.size
            work += count * min(problem.intercept, size) ** 2 + size**3
        stacked = blocks[0][None] if len(blocks) == 1 else torch.stack(blocks)
        return stacked.mul_(hessian.scale), torch.stack(typical), problem.in_passes(work, rows)

    def _gram(self, hessian: Hessian, rows: Batch, weights: Tensor, dense: Tensor, typical: Tensor) -> Tensor:
        return hessian.problem.backend.gram(rows, weights, dense, hessian.problem.features)

    def _typical(self, problem: Problem, weights: Tensor) -> Tensor:
        squares, total = problem.world.all_reduce(torch.stack([weights @ weights, weights.sum()]))
        return squares / total.clamp(min=1e-30)

    def _sampling_rates(self, hessian: Hessian, diagonal: Tensor, dense: Tensor, even: Tensor) -> Tensor:
        """(rows, outputs): a row's chance of being drawn, for each unit of its curvature.

        It is more than `even` if the row holds a feature that would otherwise be drawn too seldom.
        """
        diagonal, peak_squares = diagonal[dense] / hessian.scale, self._smoothed.scales.peak_squares[dense]
        rare = (diagonal > 1e-20) & (diagonal * even < _FEWEST_DRAWS * peak_squares)
        if not rare.any():
            return even.expand(len(hessian.rows), -1)
        probe = hessian.problem.zeros()
        probe[dense] = torch.where(rare, _FEWEST_DRAWS * peak_squares.sqrt() / diagonal, 0)
        return hessian.problem.backend.scores(hessian.rows, probe).abs_().add_(even).clamp_(max=1e30)


def _means(hessian: Hessian, diagonal: Tensor, ridge: Tensor, dense: Tensor) -> Tensor:
    problem, sums = hessian.problem, diagonal  # A code is its own square.
    if hessian.rows.ragged or int((dense < problem.intercept).sum()) < problem.intercept:
        unit, loss = problem.zeros(), replace(problem.loss, coupled=False)
        unit[problem.intercept] = hessian.scale
        sums = problem.backend.hessian_product(
            hessian.rows, unit, loss, hessian.sharpness, hessian.derivatives
        )
    total = diagonal[problem.intercept] + ridge[problem.intercept]
    if prior := problem.prior:
        total += (prior.diagonal - prior.outside_block())[problem.intercept]
    return (sums / total).index_fill_(0, dense, 0)
