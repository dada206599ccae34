"""Scores without information give the base rate, and weights are repeats."""

import numpy as np
import pandas as pd
import pytest
from combinations import each_value
from scipy import sparse
from sklearn.metrics import log_loss

from torchlin import RBFSVM, LinearSVM, LogisticRegression, reporting
from torchlin.fitting.calibration import platt_scaling
from torchlin.metrics.scored import ScoredRows


@pytest.mark.parametrize("kind", ["constant", "rounding", "noise", "backward"])
@pytest.mark.parametrize("classes", [2, 4])
def test_scores_without_information_give_the_base_rate(kind, classes):
    generator = np.random.default_rng(classes)
    targets = generator.choice(classes, 300, p=[0.7] + [0.3 / (classes - 1)] * (classes - 1))
    noise = generator.normal(size=(300, classes))
    spread = {"constant": 0 * noise, "rounding": 1e-8 * noise, "noise": noise}
    scores = -0.4 + spread.get(kind, noise - np.eye(classes)[targets])
    slope, offsets = platt_scaling(ScoredRows.of(targets, scores[:, 1] if classes == 2 else scores))
    odds = np.exp(slope * (noise - 0.4) + offsets)  # Later rows' scores may vary, though these did not.
    odds = np.column_stack([np.ones(300), odds[:, 1]]) if classes == 2 else odds
    assert np.abs(odds / odds.sum(1, keepdims=True) - np.bincount(targets) / 300).max() < 0.005


@each_value(
    {
        "model": [LinearSVM(l1_ratio=1, C=1e-3), LinearSVM(C=1e-7), LinearSVM(), RBFSVM(C=100, gamma=3)],
        "weight": [1, 50, 1e-3],
    },
    ids=repr,
)
def test_folds_of_noise_give_the_base_rate(model, weight):
    """The first two are all but constant within a fold, and the last learns its rows by heart."""
    generator = np.random.default_rng(0)
    X, y, weights = (
        generator.normal(size=(103, 8)),
        generator.random(103) < 0.3,
        generator.integers(1, 4, 103),
    )
    found = model.set_params(probability=True).fit(X, y, weight * weights).predict_proba(X)[:, 1]
    assert np.abs(found - np.average(y, weights=weights)).max() < 0.01


def test_the_folds_intercepts_do_not_drown_small_margins():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(2203, 2))
    y = generator.logistic(size=2203) < 2 * X[:, 0] - 1
    weak, usual = (LinearSVM(C=C, tol=1e-9, probability=True).fit(X[:203], y[:203]) for C in (1e-6, 1))
    assert log_loss(y[203:], weak.predict_proba(X[203:])) < 1.02 * log_loss(
        y[203:], usual.predict_proba(X[203:])
    )


@pytest.mark.parametrize("held_out", [False, True])
def test_a_table_of_counts_gives_its_rates(held_out):
    X, y, counts = {"g": list("aabb")}, [0, 1, 0, 1], [900, 100, 300, 700]
    model = LinearSVM(probability=True).fit(X, y, counts, validation=(X, y, counts) if held_out else None)
    assert model.predict_proba({"g": ["a", "b"]})[:, 1] == pytest.approx([0.1, 0.7], abs=0.003)


def test_levels_that_settle_the_label_are_trusted():
    levels = np.arange(600) % 30
    X = {"code": pd.Categorical(levels)}
    model = LinearSVM(probability=True).fit(X, levels < 10)
    assert np.abs(model.predict_proba(X)[:, 1] - (levels < 10)).max() < 0.02


def test_a_very_common_row_is_known_to_every_fold():
    generator = np.random.default_rng(0)
    X = np.vstack([generator.poisson(0.3, (600, 30)), np.zeros((600, 30))])
    y = (generator.logistic(size=1200) < X[:, 0] + 1) & X.any(1)
    assert LinearSVM(probability=True).fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(
        y.mean(), abs=0.02
    )


def test_normalised_weights_count_as_if_their_mean_were_one(table):
    X, y = table(200)
    weights = np.random.default_rng(0).uniform(0.2, 1.8, 200)
    small, usual = (
        LinearSVM(alpha=0.01, probability=True).fit(X, y, weights / total).predict_proba(X)
        for total in (weights.sum(), weights.mean())
    )
    np.testing.assert_allclose(small, usual, atol=2e-3)


def weighted_and_repeated(table, seed, classes):
    """The repeats are in another order."""
    frame, y = table(150, classes, seed)
    frame["tags"] = [["p", "q", "r"][: n % 4] for n in range(150)]
    X = [frame, frame[["shop", "colour"]], sparse.csr_array(frame[["a", "c"]].clip(0) * [1, 10])][seed % 3]
    generator = np.random.default_rng(seed)
    weights = generator.integers(0, 5, 150)
    rows = generator.permutation(np.arange(150).repeat(weights))
    return (X, y, weights), (X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows], y[rows])


@each_value(
    {
        "held_out": [False, True],
        "seed, kind, classes": [
            (0, LinearSVM, 2),
            (1, LinearSVM, 3),
            (2, LinearSVM, 2),
            (3, RBFSVM, 3),
            (4, RBFSVM, 2),
        ],
    }
)
def test_weights_are_repeats_in_calibration(table, seed, kind, classes, held_out):
    both = weighted_and_repeated(table, seed, classes)
    weighted, repeated = (
        kind(probability=True, tol=1e-9).fit(*rows, validation=rows if held_out else None) for rows in both
    )
    assert weighted.calibration_["slope"] > 0.1
    np.testing.assert_allclose(*(each.predict_proba(both[1][0]) for each in (weighted, repeated)), atol=1e-4)


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 2), (2, 2), (3, 4)])
def test_weights_are_repeats_in_thresholds_and_measures(table, seed, classes):
    both = weighted_and_repeated(table, seed, classes)
    model = LogisticRegression().fit(*both[0])
    for rule in [{}, {"costs": (1, 3)}, {"capacity": 0.45}, {"capacity": 0.7}] * (classes == 2):
        weighted, repeated = (model.choose_threshold(*rows, **rule).threshold_ for rows in both)
        assert weighted == pytest.approx(repeated, abs=1e-6)
    weighted, repeated = (reporting.evaluate(model, *rows, resamples=0) for rows in both)
    for part in ("metrics", "baseline", "base_rate"):
        assert getattr(weighted, part) == pytest.approx(getattr(repeated, part), abs=1e-6)
    for one, other in zip(
        *(each.lift + each.by_class + each.confusion for each in (weighted, repeated)), strict=True
    ):
        assert one == pytest.approx(other, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_hinge_whose_optimum_is_constant_is_never_worse_than_the_base_rate(seed):
    """Its weights are then the solver's noise, which may point anywhere."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(1000, 5))
    y = generator.logistic(size=1000) < 0.35 * X[:, :3].sum(1) - 1.9
    model = LinearSVM(loss="hinge", probability=True).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < log_loss(y, np.full(1000, y.mean())) + 1e-3
