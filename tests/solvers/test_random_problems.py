"""A quick sample of the random problems; `scripts/benchmark.py sweep-random` solves thousands."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from benchmarks.random_problems import draw
from benchmarks.verdicts import TOLERANCES, judge
from scipy import sparse

import torchlin

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning"),
]
QUICK = 1e9


def assert_true_stop(problem):
    verdict = judge(problem)
    assert verdict.converged is verdict.has_optimum, (problem, verdict)
    assert not verdict.converged or verdict.most <= 2, (problem, verdict)


@pytest.mark.parametrize("seed", range(36))
def test_a_fit_converges_if_and_only_if_there_is_an_optimum(seed):
    assert_true_stop(draw(seed, QUICK))


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(205, id="squared hinge, duplicated and unscaled"),
        pytest.param(268, id="squared hinge, a class of one row"),
        pytest.param(298, id="hinge with no penalty"),
        pytest.param(409, id="collinear but for rounding"),
        pytest.param(410, id="softmax under a weak L1"),
        pytest.param(429, id="separable, with no curvature at the start"),
        pytest.param(10046, id="collinear in mixed units, unscaled"),
        pytest.param(2000937, id="separable, with margins near their rounding errors"),
        pytest.param(2001059, id="one class of three is barely separable"),
        pytest.param(891, id="collinear, by the interior-point method"),
    ],
)
@pytest.mark.slow
def test_problems_that_are_hard(seed):
    assert_true_stop(draw(seed))


def assert_one_model(problem, first, second):
    assert first.converged_ == second.converged_
    if first.converged_:
        assert first.objective_ == pytest.approx(second.objective_, rel=TOLERANCES[problem.loss], abs=1e-6)


@pytest.mark.parametrize("seed", range(100, 108))
def test_weights_are_repeats(seed):
    problem = draw(seed, QUICK / 10)
    counts = np.random.default_rng(seed).integers(0, 4, len(problem.y))
    counts[np.unique(problem.y, return_index=True)[1]] += 1
    rows, table = np.arange(len(counts)).repeat(counts), problem.table
    repeated = replace(problem, table=table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows])
    if repeated.container == "arrow":
        repeated = replace(repeated, table=repeated.table.reset_index(drop=True))
    weighted = problem.estimator().fit(problem.X, problem.y, counts)
    assert_one_model(problem, weighted, problem.estimator().fit(repeated.X, problem.y[rows]))


@pytest.mark.parametrize("seed", range(200, 208))
def test_disk_is_memory_and_loaded_is_saved(seed, tmp_path):
    problem = draw(seed, QUICK / 3)
    on_disk = problem.estimator(memory_limit=1, cache_dir=tmp_path).fit(problem.X, problem.y, problem.weights)
    assert_one_model(problem, on_disk, problem.estimator().fit(problem.X, problem.y, problem.weights))
    on_disk.save(tmp_path / "model.safetensors")
    loaded = torchlin.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.decision_function(problem.X), on_disk.decision_function(problem.X))


def test_a_seed_draws_one_problem_and_the_seeds_draw_every_kind():
    problems = [draw(seed, QUICK / 10) for seed in range(100)]
    np.testing.assert_array_equal(draw(7, QUICK / 10).y, problems[7].y)
    assert {own.loss for own in problems} == set(TOLERANCES) and any(np.isinf(own.C) for own in problems)
    assert {type(own.table) for own in problems} == {np.ndarray, pd.DataFrame, sparse.csr_array}
    traits = {trait for own in problems for trait in own.traits}
    assert {"duplicated", "collinear", "heavy tails", "rare class", "sorted by label"} <= traits
