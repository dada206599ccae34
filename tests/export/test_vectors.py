import json

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

from torchlin import RBFSVM, LogisticRegression
from torchlin.export import to_onnx, to_sql


def rows(classes: int, blanks: bool) -> tuple[dict[str, np.ndarray], np.ndarray]:
    rng = np.random.default_rng(0)
    y, vectors = np.arange(90) % classes, rng.normal(3, 2, (90, 5))
    vectors[:, 0] += y
    vectors[: 9 * blanks] = np.nan
    return {"x": rng.normal(size=90), "it's": vectors}, y


@pytest.mark.parametrize(("classes", "blanks"), [(2, False), (3, True)])
@pytest.mark.parametrize("kind", [LogisticRegression, RBFSVM])
def test_onnx_takes_a_matrix(kind, classes, blanks):
    model, X = kind().fit(*rows(classes, blanks)), rows(classes, True)[0]
    predictions, *_, last = onnxruntime.InferenceSession(to_onnx(model)).run(None, X)
    expected = model.decision_function(X) if kind is RBFSVM else model.predict_proba(X)
    assert last == pytest.approx(expected.reshape(90, -1)[:, -1], abs=1e-5)
    assert list(predictions) == list(model.predict(X))


@pytest.mark.parametrize(("classes", "blanks"), [(2, False), (3, True)])
@pytest.mark.parametrize(
    ("dialect", "stored"),
    [
        ("sqlite", "TEXT"),
        ("duckdb", "TEXT"),
        ("duckdb", None),
        ("postgresql", "JSON"),
        ("postgresql", "REAL[]"),
    ],
)
def test_sql_takes_arrays_or_their_text(queried, dialect, stored, classes, blanks):
    model, X = LogisticRegression().fit(*rows(classes, blanks)), rows(classes, False)[0]
    cells = [None, [], *X["it's"][2:].tolist()]
    expected = model.predict_proba(pd.DataFrame(X | {"it's": cells}))[:, -1]
    cells[-1], expected[-1] = [0.5] * 4, np.nan
    if stored in ("TEXT", "JSON"):
        cells = [None, *map(json.dumps, cells[1:])]
    table = pa.table(X | {"it's": cells, "place": np.arange(90)})
    found = queried(dialect, to_sql(model, "rows", dialect, ["place"]), table, "rows", stored or "TEXT")
    scores = found.sort_values("place").iloc[:, -1].to_numpy(float)
    assert scores == pytest.approx(expected, abs=1e-5, nan_ok=True)
