"""Which of the RBF SVM's methods a fit takes, and its features."""

import math
from functools import cached_property

import numpy as np
import torch

from torchlin.errors import InputError
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import BYTES_EACH, Features, backend_for, over_all_rows
from torchlin.fitting.kernel.approximate import APPROXIMATE_TOL, approximate_features
from torchlin.fitting.kernel.cells import Distinct, as_many_cells, as_one_cell, cell_growth, distinct_rows
from torchlin.fitting.kernel.trial import try_nystroem
from torchlin.fitting.placement import has_memory, require_memory
from torchlin.fitting.settings import AUTO_COMPONENTS, FitSettings, KernelSettings, most_components
from torchlin.kernels.rbf import choose_rbf
from torchlin.kernels.rbf.geometry import scale_gamma
from torchlin.runtime.distributed import current_group
from torchlin.solvers.smo.machine import Cells, KernelMachine

#: "exact" refuses more distinct rows than this.
MAX_EXACT_ROWS = 1_000_000
# "auto" solves exactly up to so many distinct rows, on which a trial would cost much and tell little; and
# never above so many, or fewer if they are wide.
_FEW_ROWS, _MANY_ROWS = 8000, 65_536
# What a local model may need in memory, for each entry of the table and for each row and output.
_BYTES_PER_ENTRY, _BYTES_PER_SCORE = 16, 50


class KernelFeatures:
    """For one set of encoded rows. What does not depend on `C` or gamma is made once."""

    def __init__(self, settings: FitSettings, encoded: Encoded) -> None:
        if weighted := [column.name for column in encoded.encoder.columns_ if column.penalty_factor != 1]:
            raise InputError(
                f"RBFSVM has no weight for each column, so it cannot take the penalty= of {weighted[0]!r}. "
                "Drop it, or use LinearSVM."
            )
        require_memory("Training", encoded.encoder.levels, BYTES_EACH)
        self._encoded, self._seed = encoded, settings.seed
        self._by_growth: dict[float, Cells] = {}

    @cached_property
    def _distinct(self) -> Distinct:
        return distinct_rows(self._encoded.train, self._encoded.encoder.levels, self._seed)

    @cached_property
    def _one_cell(self) -> Cells:
        if (count := len(self._distinct.places)) > MAX_EXACT_ROWS:
            raise InputError(
                f"feature_map='exact' takes up to {MAX_EXACT_ROWS:,} distinct rows, as its time grows with "
                f"their square, but there are {count:,}. Use 'local' or 'auto'."
            )
        return as_one_cell(self._distinct)

    def _many_cells(self, growth: float) -> Cells:
        if growth not in self._by_growth:
            levels, device = self._encoded.encoder.levels, self._encoded.placement.device
            self._by_growth[growth] = as_many_cells(self._distinct, levels, self._seed, device, growth)
        return self._by_growth[growth]

    @property
    def _growth(self) -> float:
        return cell_growth(self._distinct.rows, len(self._encoded.weights.classes))

    @cached_property
    def _scale_gamma(self) -> float:
        rows, encoder, world = (
            self._encoded.sample_weighted(self._encoded.train),
            self._encoded.encoder,
            current_group(),
        )
        # Under scale=None some columns are centred all the same, and scikit-learn's would not be.
        shifts = torch.from_numpy(
            encoder.scalings()[0] if encoder.scale is None else np.zeros(encoder.numbers)
        )
        return world.broadcast_object(
            scale_gamma(rows, encoder.levels, shifts.to(rows.numbers.device), world)
        )

    def gamma(self, kernel: KernelSettings) -> float:
        if kernel.gamma == "auto":
            return 1 / (self._encoded.encoder.numbers + self._encoded.encoder.levels)
        return self._scale_gamma if kernel.gamma == "scale" else float(kernel.gamma)

    def for_settings(self, settings: FitSettings) -> Features:
        kernel, encoded = settings.kernel, self._encoded
        assert kernel is not None
        gamma, kind = self.gamma(kernel), kernel.feature_map
        if kind == "auto" and not settings.setting_that_needs_features:
            return self._chosen(settings, gamma)
        if kind in ("exact", "local"):
            return self._machine(settings, kind, gamma)
        count = kernel.component_count(len(encoded.train) * current_group().size)
        return approximate_features(settings, encoded, "nystroem" if kind == "auto" else kind, gamma, count)

    def _chosen(self, settings: FitSettings, gamma: float) -> Features:
        encoded, world = self._encoded, current_group()
        entries = sum(world.all_gather(encoded.train.cells))
        if not has_memory(
            entries * _BYTES_PER_ENTRY + encoded.n_rows * (1 + encoded.weights.outputs) * _BYTES_PER_SCORE
        ):
            return approximate_features(settings, encoded, "nystroem", gamma, most_components(encoded.n_rows))
        distinct = self._distinct
        count = len(distinct.places)
        can_be_exact = count <= _MANY_ROWS / math.sqrt(cell_growth(distinct.rows, 1))
        if count > _FEW_ROWS:
            local = self._machine(settings, "local", gamma, 1 if can_be_exact else None)
            choice = world.on_rank_zero_alone(
                lambda: try_nystroem(settings, encoded, distinct, local, can_be_exact)
            )
            if choice:
                features = approximate_features(settings, encoded, "nystroem", gamma, choice.n_components)
                return features._replace(default_tol=choice.tol)
        features = self._machine(settings, "exact" if can_be_exact else "local", gamma)
        # Accuracy settles long before the objective does.
        return features._replace(default_tol=APPROXIMATE_TOL) if count > AUTO_COMPONENTS else features

    def _machine(
        self, settings: FitSettings, kind: str, gamma: float, growth: float | None = None
    ) -> Features:
        encoded, placement = self._encoded, self._encoded.placement
        cells = self._one_cell if kind == "exact" else self._many_cells(growth or self._growth)
        backend = backend_for(settings, placement, False)[0]
        rbf = choose_rbf(backend.name, placement.device, torch.float32, gamma)
        machine = KernelMachine(kind, cells, rbf, settings.cache_bytes)
        return Features(
            encoded.train,
            encoded.held_out,
            over_all_rows(backend, placement),
            np.ones(machine.n_weights, np.float32),
            n_categories=0,
            spans=[],
            cells_per_row=len(cells.members) // len(cells),
            to_module=lambda w: torch.nn.Sequential(*machine.modules(w)),
            n_components=machine.n_weights,
            default_tol=APPROXIMATE_TOL if len(cells) > 1 else None,
            machine=machine,
        )
