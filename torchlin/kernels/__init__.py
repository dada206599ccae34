"""Loops over rows. They know losses and weights, but no model."""

from collections.abc import Callable

import torch

from torchlin.errors import InputError
from torchlin.kernels.base import SHARP, Backend, Rule, Smoothing, Sums
from torchlin.kernels.cpu import NumbaBackend
from torchlin.kernels.reference import TorchBackend
from torchlin.kernels.sparse import SparseBackend
from torchlin.kernels.wrappers.all_reduced import Summed
from torchlin.kernels.wrappers.mapped import Mapped
from torchlin.kernels.wrappers.scaled import Scaled
from torchlin.kernels.wrappers.streamed import Streamed
from torchlin.runtime.cuda import runs_triton

__all__ = [
    "BACKENDS",
    "SHARP",
    "Backend",
    "Mapped",
    "Rule",
    "Scaled",
    "Smoothing",
    "SparseBackend",
    "Streamed",
    "Summed",
    "Sums",
    "choose_backend",
]


def _triton() -> Backend:
    from torchlin.kernels.gpu.backend import TritonBackend  # Only CUDA builds of torch bring Triton.

    return TritonBackend()


BACKENDS: dict[str, Callable[[], Backend]] = {"numba": NumbaBackend, "torch": TorchBackend, "triton": _triton}


def choose_backend(name: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """The back end of that name. "auto" is numba on the CPU and Triton on a GPU, where they can run."""
    if name == "auto":
        compiled = "numba" if device.type == "cpu" else "triton" if runs_triton(device) else "torch"
        name = compiled if dtype == torch.float32 else "torch"
    if name == "numba" and device.type != "cpu":
        raise InputError(f"backend='numba' runs only on the CPU, not on {device}. Use backend='auto'.")
    if name == "triton" and not runs_triton(device):
        raise InputError(
            "backend='triton' needs the triton package and a CUDA GPU of compute capability 8.0 or more, "
            f"but this fit is on {device}. Use backend='auto'."
        )
    return BACKENDS[name]()
