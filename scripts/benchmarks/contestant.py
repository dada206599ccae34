"""What the benchmark asks of anything that it times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

# Settings from the cheapest to the most thorough.
ITERATIONS = tuple(sorted({round(1.26**k) for k in range(41)}))
TOLERANCES = tuple(float(f"{10 ** (1 - k / 4):.2g}") for k in range(37))


@dataclass(frozen=True)
class Task:
    """What a contestant is told of a case."""

    loss: str
    C: float
    classes: int
    width: int
    l1_ratio: float = 0.0
    rows: int = 0
    scale: str | None = "standard"

    @property
    def narrow(self) -> bool:
        """Whether a dense design matrix and Hessian fit in memory."""
        return self.width <= 1_000


@dataclass(frozen=True)
class Contestant:
    """`benchmarks.<module>.fit(X, y, task, setting, **options)`, at one of the settings on `ladder`.

    The module is imported only in the contestant's own process.
    """

    name: str
    module: str
    ladder: Sequence[float]
    enters: Callable[[Task], bool]
    options: dict[str, object] = field(default_factory=dict)
    #: The contestant that it stands in for, if that one levels off above the gap.
    instead_of: str | None = None


@dataclass(frozen=True)
class Fitted:
    """A model in the input's units, with the attributes that the reference reads."""

    coef_: np.ndarray
    intercept_: np.ndarray
    get_feature_names_out: Callable[[], Sequence[str]]
