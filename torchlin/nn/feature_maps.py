"""Features whose inner products approximate the RBF kernel, `exp(-gamma * |x - y|^2)`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchlin.batch import UNKNOWN, Batch, Ragged
from torchlin.errors import InputError
from torchlin.kernels.rbf import choose_rbf, geometry
from torchlin.kernels.reference import allows_tf32
from torchlin.kernels.wrappers.mapped import block_rows, numbers_only, whitened
from torchlin.nn import landmarks
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.cuda import full_precision

#: Nyström features take 12 bytes for each pair of components while they are made: 13 GB at this limit.
MAX_COMPONENTS = 32_768
# The table of levels holds at most this many entries (256 MB), and that of the numbers this many (1 GB).
_MOST_ENTRIES, _MOST_NUMBERS = 2**26, 2**28
# Added to the landmarks' kernel matrix. Flatter directions would be noise in float32. Rounding may
# call for more.
_JITTER = 1e-6
# From this size of the exponent's terms on, float32 would lose the third digit of a feature.
_LARGE_TERMS = 3000


def _check(kind: type["FeatureMap"], batch: object, levels: int, n_components: object, gamma: object) -> None:
    if not isinstance(batch, Batch) or not len(batch):
        raise InputError("A feature map is made from a Batch with rows in it; see Encoder.encode.")
    if not (isinstance(n_components, Integral) and 1 <= int(n_components) <= MAX_COMPONENTS):
        raise InputError(
            f"n_components must be a whole number from 1 to {MAX_COMPONENTS:,}, not {n_components!r}."
        )
    if gamma != "scale" and not (isinstance(gamma, Real) and 0 < float(gamma) < math.inf):
        raise InputError(f"gamma must be 'scale' or a finite number above 0, not {gamma!r}.")
    if any(codes.numel() and codes.max() > levels for codes in (batch.codes, *(batch.ragged or ())[1:2])):
        raise InputError(f"The batch has codes beyond levels={levels}; pass Encoder.levels.")
    if batch.numbers.shape[1] * kind._size(int(n_components), len(batch)) > _MOST_NUMBERS:
        raise InputError(
            f"n_components times the number of numeric columns may be at most {_MOST_NUMBERS:,}."
        )


class FeatureMap(nn.Module, ABC):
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
    @full_precision()
    def for_rows(
        cls,
        batch: Batch,
        levels: int,
        n_components: int,
        gamma: float | str = "scale",
        random_state: int = 0,
        **options: bool,
    ) -> Self:
        """A map for rows like these, on their device. Give it training rows only: it may use their targets.

        `levels` is `Encoder.levels`, and `gamma` is "scale" or a number.
        """
        _check(cls, batch, levels, n_components, gamma)
        generator = np.random.default_rng(random_state)
        gamma = geometry.scale_gamma(batch, levels) if gamma == "scale" else float(gamma)
        batch = landmarks.sample_of(batch, levels, n_components, random_state)
        centre = geometry.mean_and_square(batch, levels)[0][: batch.numbers.shape[1]].float()
        slots = geometry.largest_slots(batch, levels, _MOST_ENTRIES // cls._size(n_components, len(batch)))
        sample = geometry.centred(batch.to(centre.device, torch.float32), centre)
        buffers = cls._drawn(sample, slots, n_components, gamma, generator, **options)
        return cls({"gamma": centre.new_tensor(gamma, dtype=torch.float64), "centre": centre, **buffers})

    @classmethod
    @abstractmethod
    def _drawn(
        cls, sample: Batch, slots: Tensor, count: int, gamma: float, generator: np.random.Generator
    ) -> dict[str, Tensor]:
        """The buffers, but for `gamma` and `centre`."""

    @staticmethod
    def _size(n_components: int, rows: int) -> int:
        """The most features that these rows can give."""
        return n_components

    @abstractmethod
    def _term_size(self) -> float:
        """About how large the terms are that a feature's argument sums."""

    @abstractmethod
    def _prepared(self, dtype: torch.dtype, backend: str) -> Callable[[Batch, Tensor | None], Tensor]:
        """A function of centred rows and, if they have blanks, the sum of each one's `blank_terms`."""

    @property
    def n_components(self) -> int:
        return self.dense.shape[1]

    def fits(self, n_numeric: int, n_categories: int) -> bool:
        """Whether it is for an encoder of these sizes."""
        return (len(self.dense), len(self.slots)) == (n_numeric, 1 + n_categories)

    def linear_sizes(self) -> tuple[int, int]:
        """The numbers and levels of the `Linear` that follows it."""
        return self.n_components, 0

    @abstractmethod
    def blank_terms(self, averages: Ragged) -> Tensor:
        """See `geometry.blank_terms`."""

    def columns(self, dtype: torch.dtype, backend: str = "torch") -> Callable[[Batch], Tensor]:
        """A function from rows to their (rows, components) features, before any division by `factor`."""
        exact = self._term_size() > _LARGE_TERMS or allows_tf32(self.dense)
        inner = torch.float64 if exact else dtype
        compute, centre = self._prepared(inner, backend), self.centre.to(inner)
        terms = torch.empty(0)

        def features(rows: Batch) -> Tensor:
            nonlocal terms
            if rows.blanks and not len(terms):  # All rows come from one encoder.
                terms = self.blank_terms(rows.blanks.averages)
                terms = terms.to(inner.to_complex() if terms.is_complex() else inner)
            rows = geometry.centred(rows.to(centre.device, inner), centre)
            return compute(rows.without_blanks(), rows.blanks and rows.blanks.spread(terms)).to(dtype)

        return features

    @full_precision()
    def forward(self, batch: Batch) -> Batch:
        if batch.numbers.shape[1] != len(self.centre):
            raise InputError(
                f"The batch has {batch.numbers.shape[1]} numbers, but the map {len(self.centre)}."
            )
        columns = self.columns(batch.numbers.dtype)
        size = block_rows(self.n_components, batch.numbers.device)
        features = batch.numbers.new_empty((len(batch), self.n_components))
        for rows in chunks_of(len(batch), size):
            features[rows] = columns(batch[rows])
        return numbers_only(whitened(features, self.factor), batch)

    def without_factor(self) -> Self:
        """The map for weights that have absorbed `factor`. It is far smaller, and faster."""
        return type(self)({name: buffer for name, buffer in self.named_buffers() if name != "factor"})

    def extra_repr(self) -> str:
        return f"n_components={self.n_components}, gamma={float(self.gamma):.4g}"


def _squares_and_factor(dense: Tensor, table: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Of landmarks: their squared lengths, and the Cholesky factor of their kernel matrix."""
    # In place, as 8,192 landmarks make a matrix of half a gigabyte.
    kernel = dense.double().T @ dense.double()
    for part in table[1:].split(1024):
        kernel.addmm_(part.double().T, part.double())
    squares = kernel.diagonal().clone()
    kernel.mul_(2).sub_(squares).sub_(squares[:, None]).mul_(gamma).clamp_(geometry.LEAST_EXPONENT, 0).exp_()
    rounding = geometry.check_spread(gamma, float(squares.max()), len(kernel))
    kernel.diagonal().fill_(1 + max(_JITTER, rounding))
    factor = torch.linalg.cholesky(kernel.T, out=kernel.T).float()
    del kernel
    return squares, nn.functional.hardshrink(factor, math.exp(geometry.LEAST_EXPONENT))


class Nystroem(FeatureMap):
    """The kernel against a set of landmarks, whitened by the Cholesky factor of their own kernel matrix.

    Landmarks are k-means centres, or with `cluster=False` sampled rows. If there are no more distinct rows
    than components, each is a landmark and the kernel is exact.
    """

    kind = "nystroem"
    squares: Tensor

    @staticmethod
    def _size(n_components: int, rows: int) -> int:
        return min(n_components, rows)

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
        squares, factor = _squares_and_factor(dense, table, gamma)
        dense = dense.contiguous()
        return {"dense": dense, "table": table, "slots": slots, "squares": squares, "factor": factor}

    def with_factor(self) -> "Nystroem":
        """The inverse of `without_factor`."""
        factor = _squares_and_factor(self.dense, self.table, float(self.gamma))[1]
        return Nystroem({**dict(self.named_buffers()), "factor": factor})

    def _term_size(self) -> float:
        return float(self.gamma * self.squares.max())

    def blank_terms(self, averages: Ragged) -> Tensor:
        return geometry.kernel_blank_terms(averages, self.slots, self.table, float(self.gamma))

    def _prepared(self, dtype: torch.dtype, backend: str) -> Callable[[Batch, Tensor | None], Tensor]:
        points = geometry.Points(self.dense.to(dtype), self.table.to(dtype))
        in_torch = geometry.kernel_against(points, self.squares, self.slots, float(self.gamma))
        rbf = choose_rbf(backend, self.dense.device, dtype, float(self.gamma))
        if rbf.name == "torch":
            return in_torch
        as_rows, threads = geometry.as_rows(points, self.slots), torch.get_num_threads()
        return lambda rows, terms: (
            rbf.values(rows, as_rows, threads) if terms is None else in_torch(rows, terms)
        )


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
        return {"slots": slots} | {
            name: torch.from_numpy(part).to(slots.device) for name, part in parts.items()
        }

    def _term_size(self) -> float:
        return 0.0  # Nothing cancels: an argument's error is that of its inputs.

    def blank_terms(self, averages: Ragged) -> Tensor:
        # A feature is the real part of a product of complex exponentials.
        return geometry.blank_terms(averages, self.slots, self.table, lambda frequencies: frequencies * 1j)

    def _prepared(self, dtype: torch.dtype, backend: str) -> Callable[[Batch, Tensor | None], Tensor]:
        dense, table = torch.cat([self.dense, self.phases[None]]).to(dtype), self.table.to(dtype)

        def compute(rows: Batch, terms: Tensor | None) -> Tensor:
            numbers = nn.functional.pad(rows.numbers, (0, 1), value=1.0)
            angles = geometry.products(rows, numbers, dense, self.slots, table)
            size = math.sqrt(2 / self.n_components)
            if terms is not None:
                return angles.add_(terms.imag).cos_().mul_(terms.real.exp()).mul_(size)
            return angles.cos_().mul_(size)

        return compute


FEATURE_MAPS: dict[str, type[FeatureMap]] = {kind.kind: kind for kind in (Nystroem, RandomFourier)}
