import logging
import os
import warnings

import benchmark
import numpy as np
import pytest
from benchmarks import workloads
from benchmarks.cases import Case
from benchmarks.contestant import Task
from benchmarks.peers import PEERS, scikit_learn
from benchmarks.peers.encoding import Encoded
from benchmarks.race import Race, Result
from benchmarks.summary import Standing

import torchlin
from torchlin.datasets.synthetic import clicks


def small_clicks():
    frame = clicks(500).select(["I1", "I2", "C23", "C26", "click"]).to_pandas()
    frame["flag"] = (frame["I1"] > 0).astype(int)
    frame.loc[:20, "C26"] = None
    return frame.drop(columns="click"), frame["click"].to_numpy()


def test_the_peers_layouts_hold_one_matrix():
    encoded = Encoded(small_clicks()[0])
    np.testing.assert_array_equal(encoded.csr().toarray(), encoded.dense())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_peers_solve_the_references_problem():
    case = Case(small_clicks, "logistic", 0.1, 1e-4)
    model = scikit_learn.fit(*case.data, Task("logistic", 0.1, 2, 20), 20, "newton-cholesky", "float64")
    assert abs(case.gap(model)) < 1e-8


def test_the_search_finds_the_cheapest_setting(tmp_path):
    race, peer = Race(Case(small_clicks, "logistic", 0.1, 1e-4), tmp_path), PEERS[0]
    found = race.search(peer, limit=60)
    assert found.reached
    assert found.setting == peer.ladder[0] or not race.time(peer, found.setting - 1, 1, 60).reached
    race.remember(peer, found)
    assert race.remembered(peer) == found


def test_seeds_draw_every_family_and_setting():
    names, cases = zip(*map(workloads.drawn, range(300)), strict=True)
    assert len({(name.split()[0], case.loss) for name, case in zip(names, cases, strict=True)}) == 15
    assert min(case.C for case in cases) < 0.003 and max(case.C for case in cases) > 300
    assert {case.l1_ratio for case in cases} == {0, 1}


@pytest.mark.parametrize("family", workloads.FAMILIES)
def test_a_drawn_table_has_its_stated_shape_and_a_signal(family):
    shape = family(np.random.default_rng(0), 3, 0)
    X, y = shape.make(np.random.default_rng(1))
    assert X.shape[0] == len(y) == shape.rows and X.shape[1] <= shape.columns
    assert torchlin.LogisticRegression().fit(X, y).score(X, y) > np.bincount(y).max() / len(y)


def test_a_missed_gap_is_no_lead_and_a_peer_out_of_time_counts_at_its_limit():
    ours, peer = Result("torchlin", True, seconds=2.0), Result("peer", True, seconds=6.0)
    assert Standing("case", None, ours, [peer], 10).lead == 3
    assert Standing("case", None, ours, [Result("peer", note="not within 10 s")], 10).lead == 5
    assert not Standing("case", "dense", ours, [Result("peer", seconds=0.1)], 10).counts
    assert Standing("case", None, Result("torchlin", seconds=2.0), [peer], 10).lead == 0


def test_the_sweep_fills_the_cache(tmp_path, capsys):
    assert benchmark.main(["sweep", "--references-only", "--sets", "tiny", "--scale", "none"]) == 0
    assert len(list(tmp_path.glob("optimum-*"))) == 9
    assert "0 failed" in capsys.readouterr().out


@pytest.mark.parametrize("command", benchmark.COMMANDS)
def test_each_command_starts(command, capsys, monkeypatch):
    monkeypatch.setattr("os.environ", os.environ.copy())  # `cuda` sets a variable as it is imported.
    with pytest.raises(SystemExit, match="0"):
        benchmark.main([command, "--help"])
    assert "--help" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "last_line"),
    [
        ("files --rows 300", "three hashed crosses"),
        ("interfaces --rows 300 --only bandwidth", "A gradient over clicks"),
        ("sweep-random --count 1 --seed 3", "too loose to confirm 0"),
    ],
)
def test_a_small_run_reaches_its_end(arguments, last_line, capsys):
    with warnings.catch_warnings():
        assert benchmark.main(arguments.split()) == 0
    logging.disable(logging.NOTSET)
    assert last_line in capsys.readouterr().out.strip().splitlines()[-1]


def test_flags_with_no_command_are_those_of_the_linear_benchmark(monkeypatch):
    monkeypatch.setattr("benchmarks.commands.linear.run", lambda options: options.repeats)
    assert benchmark.main(["--peers", "lbfgs", "--repeats", "7"]) == 7
