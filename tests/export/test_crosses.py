import numpy as np
import pandas as pd
import pytest

from tests.export.test_export import check
from torchlin import LogisticRegression


def rows(n, seed, dtype):
    rng = np.random.default_rng(seed)
    x, kind = rng.normal(size=n), rng.integers(4, size=n)
    flags = pd.get_dummies(pd.Categorical(kind, range(4)), prefix="kind", dtype=dtype, drop_first=True)
    return flags.assign(x=x), rng.logistic(size=n) < 3 * np.sign(x) * (-1) ** kind


@pytest.fixture(scope="module", params=[float, bool])
def fitted(request):
    return LogisticRegression(crosses="auto").fit(*rows(600, 0, request.param)), request.param


def test_one_hot_flags_are_crossed_as_one_category(served, fitted):
    model, dtype = fitted
    assert {column.name for column in model.columns_[4:]} == {"kind_1..kind_3 x x"}
    X, y = rows(60, 1, dtype)
    assert model.score(X, y) > 0.85
    check(served, model, X.assign(x=X.x.mask(X.index % 7 == 0), kind_1=X.kind_1.shift(fill_value=dtype())))
