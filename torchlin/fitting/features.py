"""What a model is linear in: the encoded columns themselves, or a kernel's features of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.batch import Batch
from torchlin.encoding.compaction import FEWEST_WEIGHTS, Compaction
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.placement import require_memory
from torchlin.fitting.settings import FitSettings
from torchlin.kernels import Backend, Scaled, SparseBackend, Streamed, Summed, choose_backend
from torchlin.model.devices import Placement
from torchlin.nn import Linear
from torchlin.runtime.cuda import HOST
from torchlin.runtime.distributed import current_group
from torchlin.runtime.jit import FEW_CELLS
from torchlin.solvers.smo.machine import KernelMachine

# No fit gets by with fewer bytes for each of its weights, or a kernel for each level.
BYTES_EACH = 24


class Features(NamedTuple):
    """The rows as `backend` takes them. Fields that `Problem` has too are described there."""

    train: Batch
    held_out: list[Batch]
    backend: Backend
    peaks: np.ndarray
    n_categories: int
    spans: list[range]
    cells_per_row: int
    #: From the solver's weights on the host to the module that scores encoded rows.
    to_module: Callable[[Tensor], nn.Module]
    #: If only the levels that the rows hold are features, which of the encoder's they are.
    compaction: Compaction | None = None
    n_components: int = 0
    #: None leaves it to the solver.
    default_tol: float | None = None
    machine: KernelMachine | None = None


def backend_for(settings: FitSettings, placement: Placement, small: bool) -> tuple[Backend, torch.dtype]:
    exact = small and settings.solver == "auto" and placement.backend in ("auto", "torch")
    dtype = torch.float64 if exact and current_group().size == 1 else torch.float32
    return choose_backend(placement.backend, placement.device, dtype), dtype


def over_all_rows(backend: Backend, placement: Placement) -> Backend:
    """Wherever they are: off the device, or on other ranks."""
    world = current_group()
    backend = backend if placement.data_device == placement.device else Streamed(backend, placement.device)
    return backend if world.size == 1 else Summed(backend, world)


def cells_per_row(data: Batch) -> int:
    """The same on every rank."""
    return max(current_group().all_gather(data.cells // len(data)))


def _compaction(encoded: Encoded) -> Compaction | None:
    """If most levels are in no row, and there are more weights than cells to renumber."""
    data, encoder, world = encoded.train, encoded.encoder, current_group()
    n_weights = encoder.levels * encoded.weights.outputs
    if n_weights < FEWEST_WEIGHTS or not encoder.columns_ or n_weights <= max(world.all_gather(data.cells)):
        return None
    if np.count_nonzero(encoder.level_totals) > encoder.levels // 2:
        return None
    # The weights of a list's entries may sum to zero.
    entries = world.all_gather(data.ragged.codes.unique().cpu()) if data.ragged else []
    # An empty bucket must keep its place in an order.
    entries += [torch.tensor(codes) for column, *_, codes in encoder.layout() if column.monotone]
    return Compaction.of([torch.from_numpy(np.flatnonzero(encoder.level_totals)), *entries], encoder.levels)


def linear_features(settings: FitSettings, encoded: Encoded, previous: PreviousFit | None = None) -> Features:
    # An old file may not say which levels its rows held.
    compaction = _compaction(encoded) if previous is None or len(previous.encoder.level_totals) else None
    data, encoder, placement, world = encoded.train, encoded.encoder, encoded.placement, current_group()
    n_categories = len(compaction.codes) - 1 if compaction else encoder.levels
    require_memory("Training", n_categories, BYTES_EACH * encoded.weights.outputs)
    # Such tables are solved by torch in float64, which is also more exact.
    small = (data.cells + len(data)) * (len(encoded.weights.classes) - 1) <= FEW_CELLS
    backend, dtype = backend_for(settings, placement, small)
    if dtype == torch.float64 and placement.device == HOST:
        backend = SparseBackend()
    backend = over_all_rows(backend, placement)
    shifts, factors, peaks = encoder.scalings()
    if encoded.unscaled:
        backend = Scaled(backend, torch.from_numpy(shifts[:, None]), torch.from_numpy(factors[:, None]))
    batches = [batch.to(placement.data_device, dtype) for batch in (data, *encoded.held_out)]
    by_rank = world.all_gather(encoder.full_spans(data))
    spans = [span for span in by_rank[0] if all(span in theirs for theirs in by_rank[1:])]
    if compaction:
        batches, spans = list(map(compaction.rows, batches)), list(map(compaction.span, spans))

    def to_module(w: Tensor) -> nn.Module:
        w = torch.from_numpy(compaction.expanded(w.numpy())) if compaction else w
        return Linear.from_stacked(w, encoder.numbers)

    cells = max(cells_per_row(data), 1) if world.size > 1 else 0
    return Features(
        batches[0], batches[1:], backend, peaks, n_categories, spans, cells, to_module, compaction
    )
