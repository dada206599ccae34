"""Where a fit keeps its rows: on a GPU, in memory or on disk."""

import math
from dataclasses import replace
from pathlib import Path

from torchlin.data.dataset import Dataset
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.fitting.settings import FitSettings
from torchlin.model.devices import Placement, for_training
from torchlin.runtime import memmap
from torchlin.runtime.cuda import HOST
from torchlin.runtime.distributed import current_group

# Below so many cells and bytes, it is not worth asking how much memory is free.
_FEW_CELLS, _FEW_BYTES = 1 << 24, 24 << 24


def choose_placements(settings: FitSettings, table: Table) -> list[Placement]:
    """Those to try, best first."""
    world, cells = current_group(), table.cells
    if settings.kernel:
        cells = max(cells, table.rows * min(settings.kernel.component_count(table.rows), table.rows))
    cells = max(world.all_gather(cells))
    step_cells = math.inf if settings.solver == "auto" else (settings.batch_size or 1) * cells / table.rows
    placements = for_training(settings.device, settings.backend or "auto", table, cells, step_cells)
    # Solvers take other steps on a GPU, so all ranks use one or none does.
    if world.any(placements[0].device == HOST):
        placements = placements[-1:]
    if world.any(scratch_folder(settings, table) is not None):
        placements = [placement for placement in placements if placement.data_device == HOST]
    return placements if world.size == 1 else placements[:1]  # One rank cannot start again alone.


def placed(rows: Dataset, placement: Placement) -> Dataset:
    """With a cache of its own, so that the columns that are converted go when these rows do."""
    rows = rows if rows.table.device == placement.data_device else rows.on_host()
    return replace(rows, table=rows.table.fresh())


def scratch_folder(settings: FitSettings, table: Table) -> Path | None:
    """Where the encoded rows go, if memory is not to hold them."""
    limit = settings.memory_limit
    small = table.device != HOST or (limit is None and table.cells < _FEW_CELLS)
    large = table.on_disk or (not small and 4 * table.cells > memmap.memory_limit(limit))
    return memmap.scratch_folder(settings.cache_dir) if large else None


def has_memory(needed: int) -> bool:
    """Whether every rank has so many bytes free."""
    return needed < _FEW_BYTES or not current_group().any(needed > 2 * memmap.memory_limit(None))


def require_memory(work: str, n_categories: int, bytes_each: int) -> None:
    needed = n_categories * bytes_each
    if not has_memory(needed):
        raise InputError(
            f"{work} with {n_categories:,} levels needs over {needed / 1e9:.1f} GB of memory, which is more "
            "than is free. Use fewer buckets, or pool rare levels."
        )
