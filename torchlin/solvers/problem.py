"""The problem that solvers are given: a loss over rows, plus a penalty."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels import Backend, Summed
from torchlin.kernels.blanks import scores_with_blanks
from torchlin.kernels.wrappers.float64 import in_float64
from torchlin.kernels.wrappers.projected import Projected, Projection
from torchlin.objective.losses import LOGISTIC, SOFTMAX, Loss
from torchlin.objective.penalties import Penalty
from torchlin.objective.prior import Prior
from torchlin.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from torchlin.solvers.smo.machine import KernelMachine

#: The dense matrices of all outputs together hold at most this many entries (256 MB).
MOST_ENTRIES = 2**25
#: The cost of a multiply-add in a float64 matrix product, in the unit of `Problem.pass_cost`.
MULTIPLY_ADD = 0.15


def column_dots(a: Tensor, b: Tensor) -> Tensor:
    """The (outputs,) inner products of two (features, outputs) matrices. `b` may have one column for all."""
    if a.shape[1] == 1:
        return torch.dot(a.view(-1), b.view(-1))[None]
    if a.shape == b.shape and a.stride(0) == b.stride(0) == 1:
        return torch.bmm(a.T[:, None], b.T[:, None].mT).view(-1)
    return (a * b).sum(0)


def column_major(matrix: Tensor) -> Tensor:
    """Along rows of only a few outputs, torch's broadcasts take up to twenty times as long."""
    return matrix.T.contiguous().T


@dataclass(frozen=True)
class Problem:
    """Minimise `sum(weights * loss) + penalty`, and any prior.

    Methods do not branch on `components`, `in_memory` or the number of ranks, but ask what these allow.
    """

    data: Batch
    #: The total weight of each class.
    class_totals: np.ndarray
    #: The largest size of each number.
    peaks: np.ndarray
    levels: int
    #: The codes of each categorical column that knows the level of every row.
    spans: list[range]
    loss: Loss
    penalty: Penalty[Tensor]
    backend: Backend
    #: If the back end maps each row to this many features of its own, and what that costs in cells.
    components: int = 0
    cells_per_row: int = 0
    prior: Prior | None = None
    #: The ranks that each hold as many rows as `data`. The back end sums over them. Each rounds in its own
    #: way, so whatever steers is read through `number` or `by_problem`, which give rank 0's value.
    world: ProcessGroup = SINGLE_PROCESS
    #: Whether there is room to copy a large part of the rows.
    in_memory: bool = True
    #: What a weight of 1 stands for.
    unit: float = 1.0
    #: Whether the back end computes in float64 on rows of float32.
    widened: bool = False
    #: For a kernel SVM that is solved in its dual. The `components` are then its weights.
    machine: KernelMachine | None = None
    #: How many categorical columns of `data` an input feeds, on average. Theirs are nearly collinear levels.
    overlap: float = 1.0
    #: (1 + levels,): at least the weight of the rows with each code, or zero if none has it. None if unknown.
    level_weights: np.ndarray | None = None

    @property
    def dtype(self) -> torch.dtype:
        """Of weights and derivatives."""
        return torch.float64 if self.widened or self.machine else self.data.numbers.dtype

    @property
    def can_widen(self) -> bool:
        return self.dtype != torch.float64 and not self.components

    @property
    def local_backend(self) -> Backend:
        """The back end without its sum over the ranks."""
        return self.backend.inner if isinstance(self.backend, Summed) else self.backend

    def in_float64(self, projection: Projection | None = None) -> "Problem":
        device = self.data.numbers.device
        backend = in_float64(self.backend, device) if self.can_widen else self.backend
        backend = backend if projection is None else Projected(backend, device, projection)
        return replace(self, backend=backend, widened=True)

    @property
    def nonsmooth(self) -> bool:
        return self.loss.nonsmooth or self.penalty.nonsmooth

    @property
    def has_coefficients(self) -> bool:
        """Whether the features are the columns of `data`, so that users read their weights."""
        return not self.components

    @property
    def may_be_degenerate(self) -> bool:
        """Whether collinear or separating columns could leave the coefficients undetermined."""
        return self.has_coefficients and not (self.penalty.coercive or self.prior)

    @property
    def may_drop_rows(self) -> bool:
        """Whether a solver may work on a copy of any part of the rows. Ranks must keep equally many."""
        return self.in_memory and self.world.size == 1

    @property
    def is_plain(self) -> bool:
        """Whether the loss is a sum over the rows of `data` alone, as they stand in memory."""
        return self.may_drop_rows and self.has_coefficients and not self.prior

    def has_rows_of(self, other: "Problem") -> bool:
        """Whether its weights stand for the same features, or the same support vectors."""
        if self.machine and other.machine:
            return self.machine.cells is other.machine.cells
        return self.backend is other.backend

    def has_room_for(self, entries: int) -> bool:
        """For a matrix of so many for each output, and a copy of the rows that it is made from."""
        return self.in_memory and self.outputs * entries <= MOST_ENTRIES

    def rows_with(self, weights: Tensor) -> tuple[Batch, Tensor]:
        """The rows and these weights, for a sum over them: without the zeros, if that saves time."""
        if self.in_memory and 0 < len(held := weights.nonzero()[:, 0]) < len(weights) / 2:
            return self.data[held], weights[held]
        return self.data, weights

    @property
    def is_likelihood(self) -> bool:
        """Whether the loss is a log loss, which has standard errors and never reaches zero."""
        return self.loss in (LOGISTIC, SOFTMAX)

    @property
    def zero(self) -> float:
        """An objective that counts as none, as there is no relative gap from an optimum of zero."""
        return 1e-12 * self.total_weight

    @property
    def outputs(self) -> int:
        return 1 if len(self.class_totals) == 2 else len(self.class_totals)

    @property
    def intercept(self) -> int:
        """The intercept's row of `w`."""
        return self.components or self.data.numbers.shape[1]

    def cells(self, rows: Batch) -> int:
        """The work of a pass over these rows."""
        return len(rows) * self.cells_per_row or rows.cells

    def pass_cost(self, rows: Batch | None = None) -> float:
        """About the nanoseconds that a pass takes on two cores. Only ratios of such costs are used."""
        rows, outputs = self.data if rows is None else rows, self.outputs
        numbers = len(rows) * self.intercept * self.has_coefficients
        by_number, by_level = 0.25 if outputs == 1 else 0.4 + outputs / 16, 2 + outputs / 4
        by_cell = numbers * by_number + max(self.cells(rows) - numbers, 0) * by_level
        return 2e5 + len(rows) * (4 + 3 * outputs) + by_cell + self.features * outputs

    def in_passes(self, work: float, rows: Batch | None = None) -> float:
        """How many passes over the rows take as long as so many multiply-adds of dense arithmetic."""
        return work * MULTIPLY_ADD / self.pass_cost(rows)

    @property
    def unknown(self) -> int:
        """The row of `w` that stays zero."""
        return self.intercept + 1 + UNKNOWN

    @property
    def features(self) -> int:
        return self.intercept + 2 + self.levels

    @property
    def wide(self) -> bool:
        return self.is_wide_with(self.levels)

    def is_wide_with(self, levels: float) -> bool:
        """Whether that is a level for every ten rows, so that rows have little in common."""
        return levels * 10 >= len(self.data)

    @cached_property
    def total_weight(self) -> float:
        return float(self.class_totals.sum())

    @cached_property
    def strengths(self) -> tuple[Tensor, Tensor]:
        """The penalty's curvature and thresholds, in the type of the weights."""
        ridge = self.penalty.curvature.to(self.dtype)
        return ridge, self.penalty.thresholds.to(ridge) if self.penalty.nonsmooth else ridge.new_zeros(())

    @cached_property
    def free_spans(self) -> list[range]:
        """Those of columns with no penalty."""
        if self.penalty.coercive:
            return []
        free = self.penalty.free[self.intercept + 1 :, 0].cpu()
        return [span for span in self.spans if free[span.start]]

    @property
    def smooth_spans(self) -> list[range]:
        """Those of columns with no L1 term."""
        return self.free_spans if self.penalty.nonsmooth else self.spans

    @cached_property
    def span_layout(self) -> tuple[Tensor, Tensor]:
        """(2, smooth spans): the code before each and its last; and each code's span from 1, or else 0."""
        device = self.data.numbers.device
        ends = torch.tensor([(span.start - 1, span.stop - 1) for span in self.smooth_spans], device=device).T
        owners = torch.zeros(1 + self.levels, dtype=torch.int32, device=device)
        for index, span in enumerate(self.smooth_spans):
            owners[span.start : span.stop].fill_(index + 1)
        return ends, owners

    def zeros(self) -> Tensor:
        return self.data.numbers.new_zeros((self.features, self.outputs), dtype=self.dtype)

    def best_constant(self) -> tuple[Tensor, float]:
        """A start and its objective: the prior's centre, or only an intercept that suits the classes."""
        if self.prior and self.prior.diagonal.any():
            return self.prior.centre.clone(), self.objective(self.prior.centre)
        totals, w = torch.from_numpy(self.class_totals), self.zeros()
        scores = self.loss.base_score((totals / totals.sum()).clamp(1e-15, 1 - 1e-15))[-self.outputs :]
        w[self.intercept] = scores
        losses = self.loss.of_rows(scores.expand(len(totals), -1), torch.arange(len(totals)))
        return w, self.number(losses @ totals)

    def scores(self, rows: Batch, w: Tensor) -> Tensor:
        """Of any rows, such as held-out ones."""
        if self.machine:
            return self.machine.scores(rows, w)
        return scores_with_blanks(self.backend, rows, w, self.levels)

    def objective(self, w: Tensor) -> float:
        total = self.backend.losses(self.data, w, self.loss).sum() + self.penalty.terms(w).sum()
        return self.number(total + self.prior.value(w).sum() if self.prior else total)

    def dot(self, a: Tensor, b: Tensor) -> np.ndarray:
        """The inner product of two sets of weights, for each independent problem among the outputs."""
        return self.by_problem(column_dots(a, b))

    def merged(self, by_output: Tensor) -> Tensor:
        """Sums for each output, as sums for each independent problem."""
        return by_output.sum(0, keepdim=True) if self.loss.coupled else by_output

    def by_problem(self, by_output: Tensor) -> np.ndarray:
        """The same, as rank 0 has them."""
        return self.world.broadcast(self.merged(by_output).double().cpu()).numpy()

    def number(self, value: Tensor) -> float:
        return float(self.world.broadcast(value.double().cpu()))
