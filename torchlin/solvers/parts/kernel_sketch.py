"""Sketches of the Hessian over a kernel's features, whose rows are dense and dear to compute."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.solvers.parts.hessian import Hessian
from torchlin.solvers.parts.sketch import Sketch, Sketcher
from torchlin.solvers.parts.smoothing import Smoothed
from torchlin.solvers.problem import Problem

_HEAVY_COMPONENTS = 1000
# Rows to draw for each feature of the block: for a rough start, and later.
_ROUGH_DRAWS, _DRAWS = 3, 6
# A landmark that no drawn row is near would seem to have no curvature, and take a huge step. So each is
# credited with this share of a drawn row. It took the condition number on covertype from 170 to 17.
_UNDRAWN = 0.3
# One that the sample leaves bare would predict far too much, so each is credited with this share of a
# sampled row. On covertype the estimate then matches the true gap.
_UNSAMPLED = 0.1
# All features are in the block while outputs * size**2 is within this many entries, and this many for each
# cell of a column. On covertype that took 8 passes, where a quarter of them took 136.
_MOST_ENTRIES, _ENTRIES_PER_CELL = 2**27, 300


class KernelSketcher(Sketcher):
    stale_after, cheap = 1.5, False

    def __init__(self, smoothed: Smoothed, generator: np.random.Generator) -> None:
        super().__init__(smoothed, generator)
        self.heavy_rows = smoothed.problem.components >= _HEAVY_COMPONENTS

    def for_sample(self, hessian: Hessian, sketch: Sketch, stale: bool) -> tuple[Hessian, Sketch]:
        mean = sketch.diagonal[hessian.problem.intercept] / len(hessian.problem.data)
        credit = self._smoothed.scales.peak_squares * mean * (_UNSAMPLED * (hessian.scale - 1))
        return replace(hessian, ridge=hessian.ridge + credit), sketch

    def _diagonal(self, hessian: Hessian, whole: Hessian | None) -> Tensor:
        return hessian.diagonal()

    def _inverts(self, blocks: Tensor) -> bool:
        return False

    def _dense_features(
        self, problem: Problem, diagonal: Tensor, ridge: Tensor, spent: int, products: int
    ) -> Tensor:
        """The first so many, since each holds what the ones before it have left."""
        count, most = problem.components, int((_MOST_ENTRIES / problem.outputs) ** 0.5)
        whole = problem.outputs * count**3 <= _ENTRIES_PER_CELL * problem.cells(problem.data)
        size = min(count if whole else self.affordable_size(problem), count, most)
        first = torch.arange(size + 1, device=diagonal.device)
        return first.masked_fill_(first == size, problem.intercept)

    def _draws(self, problem: Problem, size: int, cost: float, rough: bool) -> float:
        return (_ROUGH_DRAWS if rough else _DRAWS) * size

    def _sampling_rates(self, hessian: Hessian, diagonal: Tensor, dense: Tensor, even: Tensor) -> Tensor:
        return even.expand(len(hessian.rows), -1)

    def _gram(self, hessian: Hessian, rows: Batch, weights: Tensor, dense: Tensor, typical: Tensor) -> Tensor:
        gram = super()._gram(hessian, rows, weights, dense, typical)
        drawn_row = (self._typical(hessian.problem, weights) - typical / hessian.scale).clamp(min=0)
        gram.diagonal().add_(self._smoothed.scales.peak_squares[dense, 0] * drawn_row * _UNDRAWN)
        return gram
