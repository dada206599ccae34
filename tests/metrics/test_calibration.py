import numpy as np
import pytest
from scipy.optimize import root
from scipy.special import expit

from torchlin.metrics.bootstrap import estimate
from torchlin.metrics.scored import ScoredRows


@pytest.mark.parametrize(("stretch", "shift"), [(1, 0), (0.01, 3), (60, -200), (-2, 0)])
@pytest.mark.parametrize("positive", [0, 1])
def test_they_are_the_maximum_likelihood_estimates(stretch, shift, positive):
    generator = np.random.default_rng(0)
    true, weights = generator.normal(-1, 1.5, 800), generator.integers(4, size=800) / 2
    y, log_odds = generator.logistic(size=800) < true, stretch * true + shift
    rows = ScoredRows.of(y == positive, log_odds if positive else -log_odds, weights, True, positive)
    found = estimate(rows).metrics
    line = root(lambda line: [weights, weights * true] @ (y - expit(line[0] + line[1] * true)), [0, 1]).x
    assert found["calibration_slope"] == pytest.approx(line[1] / stretch)
    assert weights @ expit(log_odds + found["calibration_intercept"]) == pytest.approx(weights @ y)
    assert found["observed_over_expected"] == pytest.approx(weights @ y / (weights @ expit(log_odds)))


def test_classes_that_are_apart_have_no_slope():
    found = estimate(ScoredRows.of([0, 0, 1, 1], [-1.0, 0.0, 0.0, 1.0], None, True)).metrics
    assert found["calibration_slope"] is None and found["calibration_intercept"] == pytest.approx(0, abs=1e-9)
