"""Which method goes first, on shapes where one is several times faster than the rest."""

import numpy as np
import pandas as pd
import pytest
from benchmarks.ours import estimator
from scipy import sparse

from torchlin.columns import Categorical
from torchlin.solvers import auto


class Chosen(Exception):
    pass


@pytest.fixture(autouse=True)
def stop_at_the_choice(monkeypatch):
    def stop(solver, *given):
        raise Chosen(type(auto._first_method(*given)).__name__)

    monkeypatch.setattr(auto.AutoSolver, "__init__", stop)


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
def test_the_first_method(rows, width, density, classes, loss, wanted):
    generator = np.random.default_rng(0)
    if density < 1:
        X = sparse.random_array((rows, width), density=density, rng=0, format="csr") / 3
    else:
        X = generator.normal(size=(rows, width))
    with pytest.raises(Chosen, match=wanted):
        estimator(loss, 1.0).fit(X, generator.integers(classes, size=rows))


@pytest.mark.parametrize(
    ("first", "others", "wanted"),
    [(1, 1, "OneVsRestDescent"), (1e-6, 1, "SVRGNewton"), (1e-6, 1e-6, "OneVsRestDescent")],
)
def test_the_dual_is_not_chosen_if_one_column_is_all_but_free(first, others, wanted):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.integers(30, size=(4000, 20))).add_prefix("c")
    kinds = [Categorical(name, penalty=first if name == "c0" else others) for name in X]
    with pytest.raises(Chosen, match=wanted):
        estimator("hinge", 10.0 * others, columns=kinds).fit(X, generator.integers(2, size=len(X)))
