"""feature_map="auto"."""

import numpy as np
import pytest
from benchmarks.kernel_data import waves

from torchlin import RBFSVM
from torchlin.fitting.kernel import features, trial


@pytest.mark.parametrize(
    ("width", "frequency", "noise", "large", "wanted"),
    [
        (12, 1.0, 1.5, False, "nystroem"),
        (12, 1.0, 1.5, True, "nystroem"),
        (4, 5.0, 0.0, False, "exact"),
        (4, 5.0, 0.0, True, "local"),
    ],
)
def test_noise_gets_a_smooth_model_and_detail_the_kernel_itself(
    monkeypatch, width, frequency, noise, large, wanted
):
    if large:
        monkeypatch.setattr(features, "_MANY_ROWS", 8000)
        monkeypatch.setattr(trial, "_CHEAP_ROWS", 8000)
    X, y, test_X, test_y, gamma = waves(0, 9000, width, 2, frequency, noise)
    model = RBFSVM(10, gamma=gamma).fit(X, y)
    other = RBFSVM(10, gamma=gamma, **({"feature_map": "local"} if noise else {"n_components": 512})).fit(
        X, y
    )
    assert model.feature_map_ == wanted and model.converged_
    assert model.score(test_X, test_y) > other.score(test_X, test_y) + 0.01


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_rare_class_in_one_corner_is_not_smoothed_away(monkeypatch, seed):
    monkeypatch.setattr(features, "_MANY_ROWS", 8000)
    X = np.random.default_rng(seed).random((40_000, 2))
    y = (X < 0.15).all(1) & ((X // 0.0375).sum(1) % 2 == 0)
    model = RBFSVM(100, gamma=100).fit(X[:30_000], y[:30_000])
    assert 1 - model.score(X[30_000:], y[30_000:]) < y.mean() / 3


def test_repeats_count_once_toward_the_size(table):
    X, y = table(300)
    model = RBFSVM().fit(X.iloc[list(range(300)) * 40], list(y) * 40)
    assert model.feature_map_ == "exact"
    assert model.objective_ == pytest.approx(RBFSVM().fit(X, y, [40] * 300).objective_, rel=1e-4)


def test_calibration_takes_one_trial(table, monkeypatch):
    trials = []
    monkeypatch.setattr(features, "_FEW_ROWS", 100)
    monkeypatch.setattr(features, "try_nystroem", lambda *_: trials.append(1) or trial.NystroemChoice(20))
    assert RBFSVM(probability=True).fit(*table(500)).n_components_ == 20
    assert len(trials) == 1


def test_a_table_too_large_to_keep_gets_nystroem_untried(table, monkeypatch):
    monkeypatch.setattr(features, "_BYTES_PER_ENTRY", 10**15)
    assert RBFSVM().fit(*table(100)).feature_map_ == "nystroem"
