import numpy as np
import pandas as pd
import pytest

from torchlin import InputError, LogisticRegression
from torchlin.columns import Bucketized, Numeric


def frame(values, dtype=None):
    return pd.DataFrame({"x": np.array(values, dtype)})


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_bucket_includes_its_left_edge(expand, dtype):
    found = expand(Bucketized("x", [0, 0.7, 10]), frame([-1, 0, 0.69, 0.7, 10, np.nan], dtype))
    assert list(found) == [
        "x in (-inf, 0)",
        "x in [0, 0.7)",
        "x in [0.7, 10)",
        "x in [10, inf)",
        "x is missing",
    ]
    np.testing.assert_array_equal(found, np.eye(5)[[0, 1, 1, 2, 3, 4]])


def test_quantile_buckets_are_those_of_pandas(expand):
    rows = frame(np.random.default_rng(0).lognormal(size=800))
    np.testing.assert_array_equal(expand(Bucketized("x", bins=16), rows), pd.get_dummies(pd.qcut(rows.x, 16)))


@pytest.mark.parametrize("bins", [7, "auto"])
@pytest.mark.parametrize("seed", range(5))
def test_weights_equal_repeats_and_units_do_not_matter(expand, bins, seed):
    generator = np.random.default_rng(seed)
    rows, repeats = frame(generator.zipf(1.6, 900) % 40 / 10), generator.integers(0, 5, 900)
    column, seen = Bucketized("x", bins=bins), rows[repeats > 0]
    weighted = expand(column, rows, seen, repeats)
    pd.testing.assert_frame_equal(weighted, expand(column, rows.loc[rows.index.repeat(repeats)], seen))
    np.testing.assert_array_equal(weighted, expand(column, rows * 100, seen * 100, repeats))
    np.testing.assert_array_equal(weighted, expand(column, rows, seen.astype(np.float32), repeats))
    np.testing.assert_array_equal(weighted, expand(column, rows.astype(np.float32), seen, repeats))
    assert weighted.sum().min() > 0


def test_a_common_value_has_a_bucket_to_itself(active):
    values = np.append(np.random.default_rng(0).uniform(0, 100, 2000), [-999] * 500 + [50] * 500)
    found = [
        next(iter(row)) for row in active(Bucketized("x"), frame(values), frame([-999, -1, 49.99, 50, 50.01]))
    ]
    assert found[0] == "x in (-inf, -999]" and found[3] == "x in [50, 50]"
    assert len(set(found)) == 5


def test_each_value_of_a_discrete_column_has_a_further_weight(active):
    seen, between = active(Bucketized("x"), frame(np.arange(3000) % 60), frame([31, 31.5]))
    assert set(seen) - set(between) == {"x=31"} and len(between) == 1


def test_timestamps_keep_their_buckets_apart(expand):
    np.testing.assert_array_equal(
        expand(Bucketized("x", bins=4), frame(1760000000 + np.arange(4) * 20)), np.eye(4)
    )


@pytest.mark.parametrize("values", [[5, 5], [np.nan, np.nan], [5]])
def test_a_column_with_nothing_to_cut(expand, values):
    assert expand(Bucketized("x"), frame(values), frame([1, 9])).iloc[:, 0].tolist() == [1, 1]


def test_bins_adds_buckets_where_they_can_help():
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 400), "flag": [0, 1] * 200, "own": np.arange(400) % 7})
    y = rows.x.abs() > 0.5
    model = LogisticRegression(columns=[*map(Numeric, rows), Bucketized("own", [3])], bins=4).fit(rows, y)
    assert list(map(repr, model.columns_[3:])) == [
        "Bucketized('own', boundaries=[3.0])",
        "Bucketized('x', bins=4)",
    ]
    assert model.score(rows, y) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"bins": 1},
        {"bins": 10**6},
        {"bins": "many"},
        {"boundaries": [2, 1]},
        {"boundaries": 5},
        {"boundaries": [np.nan]},
        {"boundaries": [1], "bins": 2},
    ],
)
def test_options_that_cannot_work(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Bucketized("x", **options)


@pytest.mark.parametrize(
    "column", [Bucketized("x", bins=2), Bucketized("x", [1]), Numeric("x", log=True)], ids=repr
)
def test_an_infinite_number_is_placed(expand, column):
    with pytest.raises(InputError, match="'x' is inf in row 1"):
        expand(column, frame([1, np.inf, 3]))


def test_log_scaling(expand):
    found = expand(Numeric("x", log=True), frame([-9, 0, 99, np.nan]))
    assert list(found) == ["log(x)", "x is missing"]
    np.testing.assert_allclose(found["log(x)"], np.log([0.1, 1, 100, 10 ** (1 / 3)]), rtol=1e-6)
