import struct
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import murmurhash3_32

from torchlin import InputError
from torchlin.columns import Bucketized, Categorical, Crossed, Date, Encoder, Hashed, MultiValued, Numeric

PARTS = {
    "level": Categorical("a"),
    "known": Categorical("a", ["x", "y"]),
    "hashed": Hashed("a", 2),
    "bucket": Bucketized("n", bins=3),
    "weekday": Date("d", ["weekday"]),
    "list": MultiValued("t"),
    "mean": MultiValued("u", separator=" ", combiner="mean"),
}


def rows(count, seed):
    generator = np.random.default_rng(seed)
    lists = [
        [list(generator.choice(list("pqr"), size)) for size in generator.integers(0, 4, count)]
        for _ in range(2)
    ]
    return pd.DataFrame(
        {
            "a": generator.choice(["x", "y", "z", None], count),
            "n": generator.choice([1, 2, 3, 4, np.nan], count),
            "d": np.datetime64("2024-01-01") + generator.integers(0, 4, count),
            "t": lists[0],
            "u": list(map(" ".join, lists[1])),
        }
    )


@pytest.mark.parametrize(
    "names",
    [
        "level bucket",
        "known weekday",
        "hashed bucket weekday",
        "list level",
        "bucket mean",
        "list known mean",
        "list list",
    ],
)
def test_a_cross_is_the_product_of_its_parts(expand, names):
    parts, train, scored = [PARTS[name] for name in names.split()], rows(40, 0), rows(200, 1)

    def products(table):
        factors = [expand(part, train, table).drop(columns="d", errors="ignore") for part in parts]
        return pd.DataFrame(
            {
                " & ".join(levels): np.prod(
                    [own[level] for own, level in zip(factors, levels, strict=True)], axis=0
                )
                for levels in product(*factors)
            }
        )

    found, seen = expand(Crossed(parts), train, scored), products(train).any()
    assert sorted(found) == sorted(seen.index[seen])
    np.testing.assert_allclose(found, products(scored)[found.columns], rtol=1e-6)
    hashed = expand(Crossed(parts, buckets=50), train, scored)
    np.testing.assert_allclose(hashed.sum(axis=1), products(scored).sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize("buckets", [None, 10_000])
def test_parts_do_not_run_together(expand, buckets):
    found = expand(Crossed(["a", "b"], buckets), {"a": ["ab", "a", "c"], "b": ["c", "bc", "ab"]})
    assert len(set(found.idxmax(axis=1))) == 3


def test_a_hashed_cross_is_pinned_and_keeps_no_levels(active):
    words = [murmurhash3_32(text, positive=True) % 2**27 for text in ("new", "7")]
    bucket = murmurhash3_32(struct.pack("<2I", *words), positive=True) % 1000
    found = active(Crossed(["a", "b"], 1000), {"a": ["x"], "b": [1]}, {"a": ["new"], "b": [7.0]})
    assert found == [{f"a x b#{bucket}": 1}]


def test_rare_and_unseen_combinations(active):
    train, scored = {"a": list("xxy"), "t": [[1], [1], [1, 2]]}, {"a": list("xyz"), "t": [[1, 2], [2], [1]]}
    assert active(Crossed(["a", "t"]), train, scored) == [{"a=x & t=1": 1}, {"a=y & t=2": 1}, {}]
    assert Encoder([Crossed(["a", "t"])]).fit(train).unseen_shares(scored) == {"a x t": 2 / 3}
    other = {"a x t is other": 1}
    assert active(Crossed(["a", "t"], min_count=2), train, scored) == [
        {"a=x & t=1": 1, **other},
        other,
        other,
    ]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ("ab", "takes a list"),
        (["a", Numeric("n")], "use Bucketized"),
        ([Hashed("a", 2**27)] * 3, "Give buckets"),
        (["t", "t"], "row 0 .* 160,000 combinations"),
    ],
)
def test_crosses_that_cannot_work(parts, message):
    with pytest.raises(InputError, match=message):
        Encoder([Crossed(parts)]).fit({"a": ["x"], "n": [1], "t": [list(range(400))]})
