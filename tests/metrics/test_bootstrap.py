import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from torchlin.metrics.bootstrap import estimate
from torchlin.metrics.lift import lift_table
from torchlin.metrics.scored import ScoredRows


def values(rows):
    return estimate(rows).metrics


def rare(rows, seed):
    generator = np.random.default_rng(seed)
    scores = generator.normal(-2.5, 1.5, rows)
    return (generator.logistic(size=rows) < scores).astype(int), scores


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_equal_scikit_learns(seed, positive):
    y, scores = rare(700, seed)
    scores = scores.round(1) if seed % 2 else scores
    weights = np.random.default_rng(seed).integers(0, 5, 700) / 3 if seed > 1 else None
    found = values(ScoredRows.of(y, scores, weights, True, positive))
    chosen, p, called = (
        y == positive,
        special.expit(scores if positive else -scores),
        (scores > 0) == positive,
    )
    false, true, _ = metrics.roc_curve(chosen, p, sample_weight=weights)
    scorers = {
        "roc_auc": "roc_auc_score",
        "average_precision": "average_precision_score",
        "log_loss": "log_loss",
        "brier": "brier_score_loss",
    }
    wanted = {
        name: getattr(metrics, scorer)(chosen, p, sample_weight=weights) for name, scorer in scorers.items()
    }
    for name in ("accuracy", "precision", "recall", "f1"):
        wanted[name] = getattr(metrics, f"{name}_score")(chosen, called, sample_weight=weights)
    wanted |= {"ks": np.abs(true - false).max(), "gini": 2 * wanted["roc_auc"] - 1}
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-12)
    assert weights is not None or found["ks"] == pytest.approx(
        stats.ks_2samp(p[chosen], p[~chosen]).statistic
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_more_classes_equal_scikit_learns(weighted):
    generator = np.random.default_rng(0)
    y = generator.integers(4, size=600)
    scores, weights = (
        2 * np.eye(4)[y] + generator.normal(size=(600, 4)) - [0, 0, 0, 9],
        generator.random(600) if weighted else None,
    )
    rows, p, best = ScoredRows.of(y, scores, weights, True), special.softmax(scores, 1), scores.argmax(1)
    given = {"sample_weight": weights}
    averaged = metrics.precision_recall_fscore_support(y, best, average="macro", zero_division=0, **given)
    wanted = dict(zip(["precision", "recall", "f1"], averaged, strict=False)) | {
        "roc_auc": metrics.roc_auc_score(y, p, multi_class="ovr", **given),
        "average_precision": metrics.average_precision_score(np.eye(4)[y], p, **given),
        "log_loss": metrics.log_loss(y, p, **given),
        "brier": metrics.brier_score_loss(y, p, **given),
    }
    assert {name: values(rows)[name] for name in wanted} == pytest.approx(wanted, abs=1e-12)
    np.testing.assert_allclose(rows.confusion(), metrics.confusion_matrix(y, best, **given))


@pytest.mark.parametrize(("count", "weighted"), [(300, False), (2500, True)])
def test_intervals_are_those_of_resampling_the_rows(count, weighted):
    (y, scores), generator = rare(count, 0), np.random.default_rng(1)
    rows = ScoredRows.of(y, scores, generator.exponential(size=count) if weighted else None, True)
    drawn = [values(rows.take(generator.integers(count, size=count))) for _ in range(600)]
    for name, (low, high) in estimate(rows, 2000).intervals.items():
        ends = np.quantile([sample[name] for sample in drawn], [0.025, 0.975])
        # An end from 600 resamples is itself uncertain by 3% of the width.
        assert [low, high] == pytest.approx(ends, abs=0.12 * np.ptp(ends)), name


def test_repeating_each_groups_row_does_not_narrow_the_intervals():
    rows = ScoredRows.of(*rare(500, 0), None, True)
    repeats = np.arange(500).repeat(9)
    once, grouped, naive = (
        np.ptp(estimate(some, 1000, groups=groups).intervals["roc_auc"])
        for some, groups in ((rows, None), (rows.take(repeats), repeats), (rows.take(repeats), None))
    )
    assert grouped == pytest.approx(once, rel=0.05)
    assert naive == pytest.approx(once / 3, rel=0.2)


@pytest.mark.parametrize("count", [400, 30_000])
def test_frequencies_have_the_intervals_of_their_rows(count):
    y, scores = rare(count, 0)
    scores = scores.round()
    (some_y, some_scores), counts = np.unique([y, scores], axis=1, return_counts=True)
    table = estimate(ScoredRows.of(some_y, some_scores, counts * 1.0, True), 2000, frequencies=True)
    whole = estimate(ScoredRows.of(y, scores, None, True), 2000)
    assert table.metrics == pytest.approx(whole.metrics)
    for name, ends in whole.intervals.items():
        assert table.intervals[name] == pytest.approx(ends, abs=0.12 * np.ptp(ends)), name


def test_the_baseline_and_what_is_undefined():
    guessed = values(ScoredRows.of([1] * 2 + [0] * 98, np.arange(100.0), None, True).baseline())
    entropy = -0.02 * np.log(0.02) - 0.98 * np.log(0.98)
    assert guessed.pop("precision") is None and guessed.pop("calibration_slope") is None
    assert guessed == pytest.approx(
        {
            "roc_auc": 0.5,
            "average_precision": 0.02,
            "ks": 0,
            "gini": 0,
            "calibration_intercept": 0,
            "observed_over_expected": 1,
            "log_loss": entropy,
            "brier": 0.0196,
            "accuracy": 0.98,
            "recall": 0,
            "f1": 0,
        },
        abs=1e-9,
    )
    one_class = estimate(ScoredRows.of([0, 0], [1.0, -1.0]), 100).metrics
    assert [one_class[name] for name in ("roc_auc", "average_precision", "ks", "recall", "accuracy")] == [
        None
    ] * 4 + [0.5]


def test_lift():
    y, scores = rare(1000, 0)
    table = lift_table(ScoredRows.of(y, scores, None, True))
    rates = y[np.argsort(-scores)].reshape(10, -1).mean(1)
    assert [row["rate"] for row in table] == pytest.approx(rates)
    assert (table[0]["lift"], table[-1]["captured"]) == pytest.approx((rates[0] / y.mean(), 1))
    # Tied rows have no order, however the file is sorted.
    assert [row["lift"] for row in lift_table(ScoredRows.of(np.sort(y), np.zeros(1000)))] == pytest.approx(
        [1] * 10
    )
