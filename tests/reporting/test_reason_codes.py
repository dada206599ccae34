import numpy as np
import pytest
from scipy import sparse

import torchlin
from torchlin import reporting


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("direction", "sign"), [("adverse", 1), ("favourable", -1)])
def test_reasons_point_one_way(form, direction, sign):
    X = np.random.default_rng(0).normal(size=(200, 3))
    X -= X.mean(0)
    model = torchlin.LogisticRegression().fit(form(X), np.where(X @ [2, -1, 1] > 0, "bad", "good"))
    parts = -np.sort(-sign * X * -model.coef_, 1)  # The coefficients point toward "good".
    found = reporting.reasons(model, form(X), 4, "bad", direction=direction)
    expected = np.where(parts > 0, sign * parts, np.nan)
    np.testing.assert_allclose(found.filter(like="contribution").iloc[:, :3], expected, atol=1e-5)
    assert (found.reason_1.isna() == (parts[:, 0] <= 0)).all() and found.reason_4.isna().all()


def test_a_direction_needs_an_event():
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = torchlin.LogisticRegression().fit(X, np.arange(60) % 3)
    with pytest.raises(torchlin.InputError, match="label="):
        reporting.reasons(model, X, direction="adverse")
    with pytest.raises(torchlin.InputError, match="direction must be"):
        reporting.reasons(model, X, direction="bad")
    assert reporting.reasons(model, X, label=2, direction="adverse").contribution_1.min() > 0
