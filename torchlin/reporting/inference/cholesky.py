"""Factoring a positive semidefinite matrix that may be singular, or nearly so."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

#: A smaller diagonal entry counts as this, so that a feature with no curvature left can be scaled.
LEAST_CURVATURE = 1e-30
# Added to a unit diagonal. It covers the rounding of the sums, and leaves a variance inflated by 1e8 with
# four digits.
_RIDGE = 1e-12
# Rows are float32, so a combination with this share of its features' squares is mostly rounding error.
_NULL = 1e-10


class Cholesky(NamedTuple):
    """Of `matrix / outer(sizes, sizes) + ridge * eye`."""

    lower: Tensor
    sizes: np.ndarray
    ridge: float

    @classmethod
    def of(cls, matrix: np.ndarray, diagonal: np.ndarray, ridge: float = _RIDGE) -> "Cholesky":
        """`diagonal` is at least the matrix's own, and says what counts as small."""
        sizes = np.sqrt(diagonal.clip(min=LEAST_CURVATURE))
        scaled = torch.from_numpy(matrix / sizes / sizes[:, None])
        scaled.diagonal().add_(ridge)
        lower, failed = torch.linalg.cholesky_ex(scaled)
        return cls.of(matrix, diagonal, 10 * ridge) if failed else cls(lower, sizes, ridge)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        scaled = torch.from_numpy(vector / self.sizes)[:, None]
        half = torch.linalg.solve_triangular(self.lower, scaled, upper=False)
        return torch.linalg.solve_triangular(self.lower.T, half, upper=True)[:, 0].numpy() / self.sizes

    def inverse(self) -> np.ndarray:
        return torch.cholesky_inverse(self.lower).numpy() / self.sizes / self.sizes[:, None]


def dependent(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Which columns of a Gram matrix are combinations of earlier ones."""
    lower, _, ridge = Cholesky.of(matrix, diagonal, _NULL / 10)
    # Each row is what is left of a column after the earlier ones, scaled to a unit sum of squares.
    remainders = torch.linalg.solve_triangular(lower, torch.eye(len(lower), dtype=lower.dtype), upper=False)
    return (remainders.square_().sum(1) * ridge > 0.1).numpy()
