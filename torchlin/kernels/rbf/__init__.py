"""The RBF kernel between two sets of rows."""

import torch

from torchlin.kernels.rbf.cpu import NumbaRBF
from torchlin.kernels.rbf.reference import RBF

__all__ = ["RBF", "choose_rbf"]


def choose_rbf(backend: str, device: torch.device, dtype: torch.dtype, gamma: float) -> RBF:
    """Compiled loops for float32 on the CPU, unless the back end is "torch"; otherwise matrix products."""
    compiled = backend != "torch" and device.type == "cpu" and dtype == torch.float32
    return (NumbaRBF if compiled else RBF)(gamma, device, dtype)
