"""Columns that ranks fit between them, against one process's. The ranks here are threads."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest

from torchlin import InputError, columns
from torchlin.runtime.distributed import ProcessGroup


class ThreadRank(ProcessGroup):
    def __init__(self, rank, mail, barrier):
        self.rank, self.size, self._mail, self._barrier = rank, len(mail), mail, barrier

    def all_gather(self, value):
        self._mail[self.rank] = pickle.dumps(value)
        self._barrier.wait()
        values = list(map(pickle.loads, self._mail))
        self._barrier.wait()
        return values

    def all_to_all(self, values):
        return [theirs[self.rank] for theirs in self.all_gather(values)]

    def broadcast_object(self, value):
        return self.all_gather(value)[0]

    def any(self, flag):
        return any(self.all_gather(flag))


def on_three_ranks(work):
    """The future of `work(rows, world)` on each. Their shares are uneven."""
    mail, barrier, shares = [None] * 3, Barrier(3, timeout=60), [slice(1), slice(1, 200), slice(200, None)]
    with ThreadPoolExecutor(3) as pool:
        return [pool.submit(work, rows, ThreadRank(rank, mail, barrier)) for rank, rows in enumerate(shares)]


@pytest.fixture
def frame():
    rng, count = np.random.default_rng(3), 600
    blank = rng.random(count) < 0.1
    return pd.DataFrame(
        {
            "x": np.where(blank, np.nan, np.sort(rng.normal(size=count)).round(1)),
            "n": rng.integers(0, 9, count),
            "city": np.where(blank[::-1], None, np.sort(rng.zipf(1.5, count) % 30).astype(str)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, count), "D"),
            "tags": [list(set(map(str, rng.zipf(1.5, size) % 20))) for size in rng.integers(1, 4, count)],
        }
    )


def by_name(encoder, rows):
    """Levels that are equally common may be in another order."""
    batch, names = encoder.encode(rows), encoder.feature_names()
    levels = np.append("", names[encoder.numbers :])
    return (
        batch.numbers.numpy(),
        levels[batch.codes.numpy()],
        dict(zip(levels, encoder.level_totals, strict=True)),
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_every_rank_gets_the_columns_of_all_rows(frame, weighted):
    kinds = [
        *("x", "day", "tags"),
        columns.Categorical("city", min_count=4),
        columns.Categorical("n"),
        columns.Spline("n"),
        columns.Crossed(["city", columns.Bucketized("x", bins=4)]),
    ]
    weights = np.random.default_rng(0).integers(1, 4, len(frame))

    def fit(rows, world):
        return columns.Encoder(kinds, bins="auto").fit(
            frame[rows], weights[rows] if weighted else None, world
        )

    numbers, levels, totals = by_name(fit(slice(None), ProcessGroup()), frame)
    for rank in on_three_ranks(fit):
        found = by_name(rank.result(), frame)
        np.testing.assert_allclose(found[0], numbers, atol=1e-5)
        np.testing.assert_array_equal(found[1], levels)
        assert found[2] == pytest.approx(totals)


def test_every_rank_hears_of_a_fault_that_one_finds(frame):
    frame.loc[300, "x"] = np.inf
    kinds = ["city", columns.Bucketized("x", bins=4)]
    for rank in on_three_ranks(lambda rows, world: columns.Encoder(kinds).fit(frame[rows], None, world)):
        with pytest.raises(InputError, match="Column 'x' is inf"):
            rank.result()
