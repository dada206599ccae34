"""Which method goes first, on shapes where one is several times faster than the rest."""

import numpy as np
import pytest
from benchmarks.ours import estimator
from scipy import sparse

from torchlin.solvers import auto


class Chosen(Exception):
    pass


@pytest.mark.parametrize(
    ("rows", "width", "density", "classes", "loss", "wanted"),
    [
        (5000, 20_000, 0.001, 100, "squared_hinge", "OneVsRestDescent"),
        (5000, 20_000, 0.001, 100, "logistic", "SoftmaxDescent"),
        (4000, 500, 1, 60, "logistic", "LBFGS"),
        (10_000, 20, 1, 2, "logistic", "NewtonCholesky"),
        (40_000, 100, 1, 2, "hinge", "SVRGNewton"),
    ],
)
def test_the_first_method(monkeypatch, rows, width, density, classes, loss, wanted):
    def stop(solver, *given):
        raise Chosen(type(auto._first_method(*given)).__name__)

    generator = np.random.default_rng(0)
    if density < 1:
        X = sparse.random_array((rows, width), density=density, rng=0, format="csr") / 3
    else:
        X = generator.normal(size=(rows, width))
    monkeypatch.setattr(auto.AutoSolver, "__init__", stop)
    with pytest.raises(Chosen, match=wanted):
        estimator(loss, 1.0).fit(X, generator.integers(classes, size=rows))
