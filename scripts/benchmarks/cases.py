"""The problems that are timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from benchmarks import dual_ascent
from benchmarks.datasets import REAL, Dataset
from benchmarks.reference import Reference
from torchlin.data.synthetic import clicks

_ROWS = 2_000_000
# Beyond this many columns a direct solve is out of reach.
_DIRECT_WIDTH = 100_000


@dataclass(frozen=True)
class Case:
    """A data set, a loss, its C and the gap to reach, with numbers standardised."""

    load: Callable[[], Dataset]
    loss: str
    C: float
    target: float
    # Dual solvers penalise the intercept: less as its column grows, which also slows them. At 1 their
    # optimum on adult is 1.3e-4 from the true one.
    intercept_scaling: float = 1.0

    @property
    def data(self) -> Dataset:
        return _loaded(self.load)

    @property
    def reference(self) -> Reference:
        return _expanded(self.load)

    @cached_property
    def optimum(self) -> float:
        """Right to a hundredth of the target gap or better, as its duality gap shows."""
        tol = self.target / 100
        wide = self.reference.design.matrix.width > _DIRECT_WIDTH
        solver = partial(dual_ascent.solve, tol=tol) if wide else None
        return self.reference.optimum(self.loss, self.C, solver=solver, tol=tol)

    def gap(self, model: Any) -> float:
        return self.reference.objective(model, self.loss, self.C) / self.optimum - 1


# The large sets take gigabytes, so only the latest is kept.
@lru_cache(1)
def _loaded(load: Callable[[], Dataset]) -> Dataset:
    return load()


@lru_cache(1)
def _expanded(load: Callable[[], Dataset]) -> Reference:
    return Reference(*_loaded(load))


def _clicks() -> Dataset:
    frame = clicks(_ROWS).to_pandas()
    labels = frame.pop("click").to_numpy()
    return frame, labels


def _dense() -> Dataset:
    """100 columns that share ten factors, each with its own mean and spread."""
    rng = np.random.default_rng(0)
    loadings, truth = rng.normal(0, 0.6, (10, 100)).astype(np.float32), rng.normal(0, 0.1, 100)
    X = rng.standard_normal((_ROWS, 100), np.float32)
    # Term by term, because a matrix product rounds differently from one BLAS to the next, and the cache
    # of optima is keyed by content.
    for block in np.array_split(X, _ROWS // 1_000):
        for loading in loadings:
            block += rng.standard_normal((len(block), 1), np.float32) * loading
    labels = rng.logistic(size=_ROWS) < np.einsum("ij,j", X, truth) - 0.5
    X += rng.normal(size=100).astype(np.float32)
    X *= rng.uniform(0.2, 5, 100).astype(np.float32)
    return X, labels.astype(np.int8)


CASES = {
    "clicks-logistic": Case(_clicks, "logistic", 0.1, 1e-4),
    "clicks-hinge": Case(_clicks, "hinge", 0.03, 1e-3),
    "dense": Case(_dense, "logistic", 1.0, 1e-4),
    "adult-logistic": Case(REAL["adult"], "logistic", 1.0, 1e-4, intercept_scaling=2.0),
    "adult-hinge": Case(REAL["adult"], "hinge", 1.0, 1e-3),
    "covertype-logistic": Case(REAL["covertype-binary"], "logistic", 1.0, 1e-4),
    "covertype-hinge": Case(REAL["covertype-binary"], "hinge", 1.0, 1e-3),
    "covertype-softmax": Case(REAL["covertype"], "logistic", 1.0, 1e-4),
}
