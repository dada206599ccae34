import numpy as np
import pytest

from tests.export.test_export import check
from tests.solvers.test_constrained import COLUMNS, rows
from torchlin import LogisticRegression
from torchlin.columns import Bucketized, Spline


@pytest.fixture(scope="module")
def model():
    X, y = rows(1500)
    X = X.assign(b=X.b.mask(X.index % 9 == 0), whole=X.down.mul(3).round())
    columns = [*COLUMNS, Spline("b", df=5), Spline("down", df=1), Bucketized("whole", special=[0])]
    return LogisticRegression(columns=columns).fit(X, y)


def test_offsets_splines_and_special_values(served, model):
    X = rows(60, seed=1)[0]
    X = X.assign(b=X.b.mask(X.index % 9 == 0) * 3, down=X.down.mask(X.index % 7 == 0), up=X.up.shift())
    check(served, model, X.assign(whole=np.resize([0, 1, 0.5, -2, np.nan], 60)))
