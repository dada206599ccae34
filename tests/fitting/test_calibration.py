import numpy as np
import pandas as pd
import pytest
from benchmarks import kernel_data
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss

from torchlin import RBFSVM, InputError, LinearSVM
from torchlin.columns import Categorical
from torchlin.fitting.calibration import platt_scaling
from torchlin.metrics.scored import ScoredRows


@pytest.mark.parametrize("kind", [LinearSVM, RBFSVM])
def test_without_it_there_are_no_probabilities(table, kind):
    assert hasattr(kind(probability=True), "predict_proba")
    model = kind().fit(*table(40))
    assert not hasattr(model, "predict_proba")
    assert not hasattr(model.set_params(probability=True), "predict_log_proba")


def test_the_true_slope_and_offset_are_found():
    generator = np.random.default_rng(0)
    scores = generator.normal(size=100_000)
    targets = (generator.random(len(scores)) < expit(3 * scores - 1)).astype(int)
    slope, offsets = platt_scaling(ScoredRows.of(targets, scores, 1 + targets))
    assert (slope, *offsets) == pytest.approx((3, np.log(2) - 1), abs=0.04)


@pytest.mark.parametrize("kind", [LinearSVM, RBFSVM])
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_agree_with_predictions_and_with_the_margins(table, kind, classes):
    X, y = table(400, classes)
    model, plain = (kind(probability=flag).fit(X, y) for flag in (True, False))
    probabilities, found = model.predict_proba(X), model.calibration_
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_array_equal(probabilities.argmax(1), model.predict(X))
    expected = found["slope"] * plain.decision_function(X) + found["offsets"]
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [LinearSVM, RBFSVM])
def test_memorised_rows_teach_no_confidence(kind):
    X, y = pd.DataFrame({"id": np.arange(200).astype(str)}), np.random.default_rng(0).integers(2, size=200)
    model = kind(C=100, probability=True, columns=[Categorical("id")]).fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - y.mean()).max() < 0.2


def test_class_weights_do_not_move_the_base_rate():
    X, y = np.random.default_rng(0).normal(size=(100, 1)), np.arange(100) < 2
    model = LinearSVM(C=1e-6, class_weight="balanced", probability=True).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.02, abs=0.003)


def test_validation_rows_are_used_when_given(table):
    X, y = table(900)
    flipped = np.where(np.arange(300) % 4 == 0, 1 - y[600:], y[600:])
    sure, unsure = (
        LinearSVM(probability=True).fit(X[:600], y[:600], validation=(X[600:], labels)).calibration_["slope"]
        for labels in (y[600:], flipped)
    )
    assert 0 < unsure < 0.6 * sure


def test_a_class_that_cannot_be_held_out_is_named():
    X, y = np.arange(8.0)[:, None], list("aaaabbbc")
    with pytest.raises(InputError, match="2 training rows of each class, but class 'c' has 1"):
        LinearSVM(probability=True).fit(X, y)
    with pytest.raises(InputError, match="1 validation row of each class, but class 'c' has 0"):
        LinearSVM(probability=True).fit(X, y, validation=(X[:6], y[:6]))


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    ("name", "rows", "model"),
    [
        ("adult", 30_000, LinearSVM()),
        ("adult", 6000, RBFSVM(n_components=128)),
        ("usps", 1500, LinearSVM(C=0.03, scale=None, tol=1e-2)),
        ("usps", 1500, RBFSVM(C=10, scale=None, n_components=64, tol=1e-2)),
    ],
)
@pytest.mark.slow
def test_log_loss_is_that_of_scikit_learns_calibration(name, rows, model):
    X, y, test_X, test_y, _ = kernel_data.first(getattr(kernel_data, name)(), rows)
    theirs = CalibratedClassifierCV(model).fit(X, y).predict_proba(test_X)
    ours = type(model)(**{**model.get_params(), "probability": True}).fit(X, y).predict_proba(test_X)
    assert log_loss(test_y, ours) <= 1.02 * log_loss(test_y, theirs)
