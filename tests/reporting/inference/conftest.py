import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def study():
    """Makes a frame, its labels, and the matrix with treatment coding that statsmodels takes."""

    def make(rows=600, classes=2, seed=0):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(
            {
                "income": rng.lognormal(10, 0.5, rows),
                "age": rng.integers(20, 70, rows),
                "shop": rng.choice(["a", "b", "c", "d"], rows, p=[0.2, 0.45, 0.2, 0.15]),
                "sex": rng.choice(["f", "m"], rows, p=[0.65, 0.35]),
            }
        )
        design = pd.get_dummies(X, prefix_sep="=", dtype=float).drop(columns=["shop=b", "sex=f"])
        scores = ((design - design.mean()) / design.std()).to_numpy() @ rng.normal(0, 0.4, (6, classes))
        y = (scores + rng.gumbel(size=scores.shape)).argmax(1)
        return X, y, design.assign(**{"(intercept)": 1.0})

    return make


@pytest.fixture
def agree():
    """Checks a summary against statsmodels' result, feature by feature, to more than four digits."""

    def check(found, wanted, names=None):
        names = list(wanted.params.index if names is None else names)
        table = found.coefficients.loc[names]
        np.testing.assert_allclose(table.estimate, wanted.params[names], 2e-5)
        np.testing.assert_allclose(table.std_error, wanted.bse[names], 5e-5)

    return check
