"""Features whose inner products approximate the RBF kernel, `exp(-gamma * |x - y|^2)`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels.mapped import block_rows, numbers_only, whitened
from torchlin.kernels.reference import allows_tf32
from torchlin.nn import geometry, landmarks

#: Nyström features take 12 bytes for each pair of components while they are made: 13 GB at this limit.
MAX_COMPONENTS = 32_768
# The table of levels holds at most this many entries (256 MB).
_MOST_ENTRIES = 2**26
# Added to the landmarks' kernel matrix. Flatter directions would be noise in float32.
_JITTER = 1e-6
# From this size of the exponent's terms on, float32 would lose the third digit of a feature.
_LARGE_TERMS = 3000
# Smaller kernel values are raised to this, which keeps slow subnormal numbers out of later products.
_LEAST_EXPONENT = -30.0


class FeatureMap(nn.Module):
    """Turns a `Batch` into one whose `numbers` are the features, and that has no codes. Nothing is trained.

    Make one with `for_rows`, and follow it with `Linear(feature_map.n_components, 0)`.

    Attributes:
        centre: (numbers,), taken off the numbers first so that large ones keep their digits.
        dense, table: (numbers, components) and (slots, components); each column is a point or a frequency.
        slots: (1 + levels,), the row of `table` that each code looks up. Row 0 is zero.
        factor: a lower triangle that the features are divided by, or None.
    """

    kind: ClassVar[str]
    gamma: Tensor
    centre: Tensor
    dense: Tensor
    table: Tensor
    slots: Tensor
    factor: Tensor | None

    def __init__(self, buffers: Mapping[str, Tensor]) -> None:
        """`buffers` is the `state_dict` of such a module."""
        super().__init__()
        for name, buffer in {"factor": None, **buffers}.items():
            self.register_buffer(name, buffer)

    @classmethod
    def for_rows(
        cls,
        batch: Batch,
        levels: int,
        n_components: int,
        gamma: float | str = "scale",
        random_state: int = 0,
        **options: Any,
    ) -> Self:
        """A map for rows like these, on their device. `levels` is `Encoder.levels`."""
        generator = np.random.default_rng(random_state)
        gamma = geometry.scale_gamma(batch, levels) if gamma == "scale" else float(gamma)
        size = landmarks.ROWS_EACH * n_components
        if len(batch) > size:
            batch = batch[
                np.sort(np.random.default_rng([random_state, 1]).choice(len(batch), size, replace=False))
            ]
        centre = geometry.mean_and_square(batch, levels)[0][: batch.numbers.shape[1]].float()
        slots = geometry.commonest_slots(batch, levels, _MOST_ENTRIES // n_components)
        sample = geometry.centred(batch.to(centre.device, torch.float32), centre)
        buffers = cls._drawn(sample, slots, n_components, gamma, generator, **options)
        return cls({"gamma": centre.new_tensor(gamma, dtype=torch.float64), "centre": centre, **buffers})

    @classmethod
    def _drawn(
        cls, sample: Batch, slots: Tensor, count: int, gamma: float, generator: np.random.Generator
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def _reach(self) -> float:
        """About how large the terms are that a feature's argument sums."""
        raise NotImplementedError

    def _prepared(self, dtype: torch.dtype) -> Callable[[Batch], Tensor]:
        raise NotImplementedError

    @property
    def n_components(self) -> int:
        return self.dense.shape[1]

    def columns(self, dtype: torch.dtype) -> Callable[[Batch], Tensor]:
        """A function from rows to their (rows, components) features, before any division by `factor`."""
        exact = self._reach() > _LARGE_TERMS or allows_tf32(self.dense)
        inner = torch.float64 if exact else dtype
        compute, centre = self._prepared(inner), self.centre.to(inner)
        return lambda rows: compute(geometry.centred(rows.to(centre.device, inner), centre)).to(dtype)

    def forward(self, batch: Batch) -> Batch:
        columns = self.columns(batch.numbers.dtype)
        size = block_rows(self.n_components, batch.numbers.device)
        features = batch.numbers.new_empty((len(batch), self.n_components))
        for start in range(0, len(batch), size):
            features[start : start + size] = columns(batch[start : start + size])
        return numbers_only(whitened(features, self.factor), batch)

    def without_factor(self) -> Self:
        """The map for weights that have absorbed `factor`. It is far smaller, and faster."""
        return type(self)({name: buffer for name, buffer in self.named_buffers() if name != "factor"})

    def extra_repr(self) -> str:
        return f"n_components={self.n_components}, gamma={float(self.gamma):.4g}"


class Nystroem(FeatureMap):
    """The kernel against a set of landmarks, whitened by the Cholesky factor of their own kernel matrix.

    Landmarks are k-means centres, or with `cluster=False` sampled rows. If there are no more distinct rows
    than components, each is a landmark and the kernel is exact.
    """

    kind = "nystroem"

    @classmethod
    def _drawn(
        cls,
        sample: Batch,
        slots: Tensor,
        count: int,
        gamma: float,
        generator: np.random.Generator,
        cluster: bool = True,
    ) -> dict[str, Tensor]:
        dense, table = landmarks.choose_landmarks(sample, len(slots) - 1, count, slots, generator, cluster)
        # In place, as 8,192 landmarks make a matrix of half a gigabyte.
        kernel = dense.double().T @ dense.double()
        for part in table[1:].split(1024):
            kernel.addmm_(part.double().T, part.double())
        squares = kernel.diagonal().clone()
        kernel.mul_(2).sub_(squares).sub_(squares[:, None]).mul_(gamma).clamp_(_LEAST_EXPONENT, 0).exp_()
        kernel.diagonal().fill_(1 + _JITTER)
        factor = torch.linalg.cholesky(kernel.T, out=kernel.T).float()
        del kernel
        factor = nn.functional.hardshrink(factor, math.exp(_LEAST_EXPONENT))
        return {"dense": dense.contiguous(), "table": table, "slots": slots, "factor": factor}

    def _reach(self) -> float:
        return float(self.gamma * landmarks.Points(self.dense, self.table).squared_lengths().median())

    def _prepared(self, dtype: torch.dtype) -> Callable[[Batch], Tensor]:
        gamma, points = float(self.gamma), landmarks.Points(self.dense.to(dtype), self.table.to(dtype))
        squares = points.squared_lengths()[None]
        # Two more numbers bring in the squared lengths, so that one product gives the whole exponent.
        dense = torch.cat([2 * points.dense, -squares, -torch.ones_like(squares)]).mul_(gamma)
        table = points.table * (2 * gamma)

        def compute(rows: Batch) -> Tensor:
            own = geometry.squared_lengths(rows)[:, None]
            numbers = torch.cat([rows.numbers, torch.ones_like(own), own], 1)
            exponents = geometry.products(rows, numbers, dense, self.slots, table)
            return exponents.clamp_(_LEAST_EXPONENT, 0).exp_()

        return compute


class RandomFourier(FeatureMap):
    """Cosines of random projections (Rahimi and Recht). They need more components than `Nystroem`."""

    kind = "fourier"
    phases: Tensor

    @classmethod
    def _drawn(
        cls, sample: Batch, slots: Tensor, count: int, gamma: float, generator: np.random.Generator
    ) -> dict[str, Tensor]:
        # Levels without a row of their own share the rows at random, which keeps them apart from most others.
        size = min(len(slots) - 1, _MOST_ENTRIES // count)
        shared = torch.from_numpy(generator.integers(1, max(size, 1) + 1, len(slots))).to(slots.device)
        if size == len(slots) - 1:
            slots = torch.arange(len(slots), device=slots.device)
        slots = torch.where(slots > 0, slots, shared)
        slots[UNKNOWN] = 0
        width = sample.numbers.shape[1]
        drawn = generator.standard_normal((width + 1 + size, count), np.float32) * math.sqrt(2 * gamma)
        drawn[width] = 0
        phases = generator.uniform(0, 2 * math.pi, count).astype(np.float32)
        parts = {"dense": drawn[:width].copy(), "table": drawn[width:].copy(), "phases": phases}
        return {
            "slots": slots,
            **{name: torch.from_numpy(part).to(slots.device) for name, part in parts.items()},
        }

    def _reach(self) -> float:
        return 0.0  # Nothing cancels: an argument's error is that of its inputs.

    def _prepared(self, dtype: torch.dtype) -> Callable[[Batch], Tensor]:
        dense, table = torch.cat([self.dense, self.phases[None]]).to(dtype), self.table.to(dtype)

        def compute(rows: Batch) -> Tensor:
            numbers = nn.functional.pad(rows.numbers, (0, 1), value=1.0)
            angles = geometry.products(rows, numbers, dense, self.slots, table)
            return angles.cos_().mul_(math.sqrt(2 / self.n_components))

        return compute


FEATURE_MAPS: dict[str, type[FeatureMap]] = {kind.kind: kind for kind in (Nystroem, RandomFourier)}
