import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin import reporting
from torchlin.data.table import as_table
from torchlin.reporting.figures import main_effects
from torchlin.reporting.uncertainty import Uncertainty, estimated_covariance


def test_errors_from_other_rows_are_near_the_training_rows_own():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.normal(500, 100, 8000), "c": generator.choice(list("aaabbc"), 8000)})
    y = generator.logistic(size=8000) < frame.x / 100 - 6 + (frame.c == "b")
    train, model = frame[:6000], torchlin.LogisticRegression(C=np.inf).fit(frame[:6000], y[:6000])
    design = np.column_stack([np.ones(6000), train.x, train.c == "b", train.c == "c"])
    exact = np.linalg.inv(design.T * model.predict_proba(train).prod(1) @ design)

    kept = (frame.index >= 6000) & (y | (frame.index % 2 == 0))  # With another rate of positives.
    evaluation = reporting.evaluate(model, frame[kept], y[kept], resamples=0)
    errors = Uncertainty.of(model, estimated_covariance(model, evaluation))
    np.testing.assert_allclose(errors.of_coefficients()[[0, 1, 3, 4]], np.sqrt(exact.diagonal()), rtol=0.1)

    errors, centred = (
        Uncertainty.of(model, reporting.summary(model, train, y[:6000]).covariance),
        design - design.mean(0),
    )
    for name, own in {"x": [1], "c": [2, 3]}.items():
        variances = (centred[:50, own] @ exact[np.ix_(own, own)] * centred[:50, own]).sum(1)
        assert errors.of_contributions(name, as_table(train[:50])) == pytest.approx(
            np.sqrt(variances), rel=0.01
        )


def test_other_rows_stand_in_for_counted_rows_but_not_for_sampled_ones():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(300, 1)), generator.integers(2, size=300)
    weights = np.where(y, 1, 20)
    model = torchlin.LogisticRegression().fit(X, y, weights)
    with pytest.raises(torchlin.InputError, match="With sampling weights"):
        estimated_covariance(model, reporting.evaluate(model, X, y, weights, resamples=0))
    counted = reporting.evaluate(model, X, y, weights, resamples=0, frequency_weights=True)
    exact = reporting.summary(model, X, y, weights, frequency_weights=True).covariance
    np.testing.assert_allclose(np.diag(estimated_covariance(model, counted)), np.diag(exact), rtol=0.05)


def test_another_models_summary_is_refused(table):
    X, y = table(400)
    model, other = (torchlin.LogisticRegression(C=C).fit(X, y) for C in (1, 0.01))
    summary = reporting.summary(model, X, y)
    assert main_effects(model, X[:50], summary).axes
    with pytest.raises(ValueError, match="another model"):
        main_effects(other, X[:50], summary)
