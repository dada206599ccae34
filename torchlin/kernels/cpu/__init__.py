"""The numba back end: fused, threaded float32 loops for the CPU."""

from torchlin.kernels.cpu.backend import NumbaBackend

__all__ = ["NumbaBackend"]
