import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import torchlin
from torchlin import reporting
from torchlin.reporting import figures


@pytest.mark.parametrize("classes", [2, 3])
def test_each_point_is_the_lassos_optimum(classes):
    generator = np.random.default_rng(0)
    z = generator.normal(size=(400, 3))
    z = (z - z.mean(0)) / z.std(0)
    y = np.digitize(z @ [2, -0.7, 0] + generator.logistic(size=400), [0, 1.5][: classes - 1])
    frame = pd.DataFrame(z * [1000, 1, 0.1], columns=["strong", "weak", "$noise^$"])
    model = torchlin.LogisticRegression(l1_ratio=1, alpha=5)
    path = reporting.regularisation_path(model, frame, y, Cs=None if classes == 2 else [0.1, 0.001, 0.02, 1])
    assert not hasattr(model, "classes_") and path.steps["nonzero"].iloc[0] == 0
    np.testing.assert_allclose(
        path.coefficients * np.resize([1000, 1, 0.1], 3 * (classes > 2) * 2 + 3), path.standardised
    )
    for strength, row in list(path.standardised.iterrows())[1 :: 7 if classes == 2 else 1]:
        w = row.to_numpy().reshape(-1, 3).T
        scores, intercepts = z @ (np.c_[0 * w, w] if classes == 2 else w), np.zeros(classes)
        for _ in range(100):
            intercepts += np.log(np.bincount(y) / (p := softmax(scores + intercepts, 1)).sum(0))
        gradient = (z.T @ (np.eye(classes)[y] - p))[:, -w.shape[1] :]
        np.testing.assert_allclose(gradient[w != 0], np.sign(w[w != 0]) / strength, atol=0.05)
        assert (np.abs(gradient[w == 0]) <= 1 / strength + 0.05).all()
        assert path.steps["loss"][strength] == pytest.approx(-np.log(p[np.arange(400), y]).mean(), abs=1e-4)
    assert repr(path).index("strong") < repr(path).index("weak") < repr(path).index("noise")
    figure = figures.regularisation_path(path)
    assert figure.legends[0].get_texts()[0].get_text().startswith("strong")


def test_a_kernel_has_no_path():
    with pytest.raises(torchlin.InputError, match="not of a RBFSVM"):
        reporting.regularisation_path(torchlin.RBFSVM(), np.eye(2), [0, 1])
