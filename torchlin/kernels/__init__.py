"""Loops over rows. They know losses and weights, but no model."""

import torch

from torchlin.errors import InputError
from torchlin.kernels.base import SHARP, Backend, Rounding, Rule, Sums
from torchlin.kernels.cpu import NumbaBackend
from torchlin.kernels.reference import TorchBackend

__all__ = ["BACKENDS", "SHARP", "Backend", "Rounding", "Rule", "Sums", "choose_backend"]

BACKENDS: dict[str, type[Backend]] = {"numba": NumbaBackend, "torch": TorchBackend}


def choose_backend(name: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """The back end of that name. "auto" is numba wherever it can run: on the CPU, in float32."""
    if name == "auto":
        name = "numba" if device.type == "cpu" and dtype == torch.float32 else "torch"
    if name == "numba" and device.type != "cpu":
        raise InputError(f"backend='numba' runs only on the CPU; use backend='torch' on {device}.")
    return BACKENDS[name]()
