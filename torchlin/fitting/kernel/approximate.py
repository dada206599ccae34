"""Nyström or Fourier features of the rows, for the linear solvers."""

import torch
from torch import Tensor, nn

from torchlin.batch import Batch
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features, backend_for, cells_per_row, over_all_rows
from torchlin.fitting.settings import AUTO_COMPONENTS, FitSettings
from torchlin.kernels import Mapped
from torchlin.nn import Linear
from torchlin.nn.feature_maps import FEATURE_MAPS, FeatureMap
from torchlin.runtime.distributed import current_group
from torchlin.runtime.jit import FEW_CELLS

#: Doubling the components lowers the optimum by about 15%, so they repay time better than a closer fit.
APPROXIMATE_TOL = 1e-2
_POOLED_ROWS_EACH = 24


def _feature_map(encoded: Encoded, kind: str, gamma: float, count: int, seed: int) -> FeatureMap:
    data, world = encoded.train, current_group()

    def made_from(rows: Batch) -> FeatureMap:
        return FEATURE_MAPS[kind].for_rows(
            encoded.sample_weighted(rows), encoded.encoder.levels, count, gamma, seed
        )

    if world.size == 1:
        return made_from(data)
    # Rounding alone can give other landmarks, so one rank makes them for all, from some rows of each.
    some = data[torch.arange(min(len(data), -(-_POOLED_ROWS_EACH * count // world.size)))]
    parts = world.gather((some if some.weights is None else some[some.weights > 0]).to("cpu"))
    return world.on_rank_zero(lambda: made_from(Batch.joined(parts).to(data.numbers.device)).cpu())


def approximate_features(
    settings: FitSettings, encoded: Encoded, kind: str, gamma: float, wanted: int
) -> Features:
    data, placement, world = encoded.train, encoded.placement, current_group()
    n_rows = len(data) * world.size
    feature_map = _feature_map(encoded, kind, gamma, wanted, settings.seed).to(placement.device)
    factor, n_components = feature_map.factor, feature_map.n_components
    exact, cells = factor is not None and (n_rows <= wanted or len(factor) < wanted), len(data) * n_components
    # An exact kernel is so ill-conditioned that float32 could not reach its optimum at a large C.
    small = cells <= AUTO_COMPONENTS**2 if exact else cells * (len(encoded.weights.classes) - 1) <= FEW_CELLS
    backend, dtype = backend_for(settings, placement, small)
    if factor is not None and (factor.is_cuda or dtype == torch.float64):
        factor = factor.double()  # On a GPU a solve in float32 would heed the caller's TF32 setting.
    mapped = Mapped(backend, placement.device, feature_map.columns(dtype, backend.name), n_components, factor)

    # Streamed rows stay on the host, where their features would be of no use to the GPU.
    room = settings.cache_bytes if placement.data_device == placement.device else 0
    batches, cached = [], []
    for batch in (data, *encoded.held_out):
        batch, needed = batch.to(placement.data_device, dtype), len(batch) * n_components * dtype.itemsize
        cached.append(not world.any(needed > room))
        batches.append(mapped.expanded(batch) if cached[-1] else batch)
        room -= needed if cached[-1] else 0

    def to_module(w: Tensor) -> nn.Module:
        linear = Linear.from_stacked(mapped.absorbed(w.to(dtype)).float().cpu().contiguous(), n_components)
        return nn.Sequential(feature_map.without_factor().cpu(), linear)

    return Features(
        batches[0],
        batches[1:],
        over_all_rows(mapped, placement),
        mapped.peaks().cpu().numpy(),
        n_categories=0,
        spans=[],
        # Computing a feature takes as long as reading a few, and one more for each 32 cells of the row.
        cells_per_row=n_components * (1 if cached[0] else 4 + cells_per_row(data) // 32),
        to_module=to_module,
        n_components=n_components,
        default_tol=None if exact else APPROXIMATE_TOL,
    )
