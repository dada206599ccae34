import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import torchlin
from torchlin import reporting
from torchlin.columns import Bucketized, Crossed
from torchlin.export import to_sql

NASTY = 'o\'b "{0}"; --'


@pytest.fixture(scope="module")
def fitted():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": generator.integers(18, 70, 600) * 1.0,
            "debt": np.where(generator.random(600) < 0.1, np.nan, generator.gamma(2, 1000, 600)),
            NASTY: generator.choice(list("aaabbc"), 600),
            "2": generator.choice(list("xy"), 600),
        }
    )
    y = np.where(generator.logistic(size=600) < (frame[NASTY] == "c") * 2 - frame.age / 20 + 2, "no", "yes")
    columns = [Bucketized("age", bins=8, monotone="auto"), "debt", Bucketized("debt", bins=3), NASTY, "2"]
    model = torchlin.LogisticRegression(columns=[*columns, Crossed([NASTY, "2"])]).fit(frame, y)
    frame.loc[::7, ["age", NASTY]], frame.loc[::11, NASTY] = None, "new"
    return model.set_threshold(0.5, positive="no"), frame


@pytest.mark.parametrize("direction", ["any", "adverse", "favourable"])
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgresql"])
def test_a_database_gives_the_same_points_and_reasons(queried, fitted, dialect, direction):
    model, frame = fitted
    card = reporting.scorecard(model, names={"age": "Âge, in years"})
    table = pa.Table.from_pandas(frame.assign(place=np.arange(len(frame))))
    for source, expected in [
        (card, pd.concat([card.points(frame), card.reasons(frame, 6, direction=direction)], axis=1)),
        (model, reporting.reasons(model, frame, 2, direction=direction)),
    ]:
        query = to_sql(
            source, "rows", dialect, ["place"], reasons=6 if source is card else 2, direction=direction
        )
        found = queried(dialect, query, table, "rows").sort_values("place", ignore_index=True)
        assert list(found)[4:] == list(expected)
        for name, values in expected.items():
            if name.startswith("reason"):
                assert found[name].fillna("").tolist() == values.fillna("").tolist()
            else:
                np.testing.assert_allclose(found[name].astype(float), values, atol=1e-5)
    assert re.search(r"AS age_\d+", query) and not re.search(r"\bx\d+\b", query)
