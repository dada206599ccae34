"""feature_map="local"."""

import numpy as np
import pandas as pd
import pytest
import torch
from benchmarks.kernel_data import waves
from combinations import each_value
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.svm import SVC

from torchlin import RBFSVM
from torchlin.columns import Encoder
from torchlin.fitting.kernel import cells
from torchlin.runtime import memmap


def divided(X):
    encoder = Encoder().fit(X)
    batch = encoder.encode(X, np.zeros(len(X), int))
    return cells.as_many_cells(
        cells.distinct_rows(batch, encoder.levels, 0), encoder.levels, 0, batch.numbers.device
    )


TABLES = {
    "heavy tails": lambda generator, rows: generator.standard_cauchy((rows, 4)),
    "a line": lambda generator, rows: generator.random((rows, 1)),
    "a grid, repeated": lambda generator, rows: generator.integers(0, 2, (3 * rows, 12)),
    "rare levels": lambda generator, rows: pd.DataFrame(generator.integers(0, rows // 4, (rows, 2))).astype(
        "category"
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_cells_stay_small_and_each_row_is_scored_by_one(monkeypatch, name):
    monkeypatch.setattr(cells, "CELL_ROWS", 125)
    found = divided(TABLES[name](np.random.default_rng(0), 4000))
    owners = np.repeat(np.arange(len(found)), np.diff(found.starts))[found.is_own]
    assert len(found) == 32 and np.diff(found.starts).max() < 6 * 125 and np.bincount(owners).max() < 2 * 125
    assert (
        found.weights[found.is_own].sum() == len(found.rows) and 1.5 < len(found.members) / len(owners) < 2.1
    )
    np.testing.assert_array_equal(found.tree.cells_of(found.rows[found.members[found.is_own]]), owners)


def test_each_cell_is_the_svm_of_its_members_up_to_a_factor(monkeypatch):
    monkeypatch.setattr(cells, "CELL_ROWS", 150)
    X, y, test_X, *_ = waves(0, 600, 3, 2, 2.0, 0.3)
    model = RBFSVM(3, gamma=0.5, loss="hinge", feature_map="local", tol=1e-6).fit(X, y)
    found, rows = divided(X), model.encoder_.encode(test_X[:200])
    scores, owners = model.decision_function(test_X[:200]), found.tree.cells_of(rows)
    for cell in range(4):
        members = found.members[found.span(cell)]
        svc = SVC(C=3, gamma=0.5, tol=1e-8).fit(found.rows.numbers[members], y[members])
        wanted, found_here = svc.decision_function(rows.numbers[owners == cell]), scores[owners == cell]
        factor = found_here @ wanted / (wanted @ wanted)
        assert 0.5 < factor < 1.001
        np.testing.assert_allclose(found_here, factor * wanted, atol=5e-3)


@each_value({"loss": ["hinge", "squared_hinge"], "rare": [False, True]})
def test_scores_of_different_cells_are_comparable(loss, rare):
    X, y, test_X, test_y, gamma = waves(1, 8000, 3, 5 if rare else 2, 2.5, 0.3)
    y, test_y, figures = y == 1, test_y == 1, []
    for kind in ("exact", "local"):
        model = RBFSVM(3, gamma=gamma, loss=loss, feature_map=kind, probability=True, tol=1e-2)
        found = model.fit(X, y, validation=(test_X[:2000], test_y[:2000])).predict_proba(test_X[2000:8000])[
            :, 1
        ]
        figures.append((roc_auc_score(test_y[2000:8000], found), log_loss(test_y[2000:8000], found)))
    assert figures[1][0] > figures[0][0] - 0.005 and figures[1][1] < figures[0][1] * 1.05


def test_a_cell_scores_a_class_that_it_lacks_at_minus_one(monkeypatch):
    monkeypatch.setattr(cells, "CELL_ROWS", 50)
    X = np.linspace(0, 3, 400, endpoint=False)[:, None]
    model = RBFSVM(100, feature_map="local").fit(X, X[:, 0].astype(int))
    np.testing.assert_allclose(model.decision_function(X[[0, -1]]), [[1, -1, -1], [-1, -1, 1]], atol=1e-6)
    torch.testing.assert_close(model.module_(model.encoder_.encode(X[:1])), torch.tensor([[1.0, -1, -1]]))


def test_rows_on_disk_give_the_same_model(table, tmp_path, monkeypatch):
    mapped, map_file = [], memmap.mapped
    monkeypatch.setattr(memmap, "mapped", lambda *given: mapped.append(1) or map_file(*given))
    X, y = table(3000)
    X.assign(label=y).to_parquet(tmp_path / "rows.parquet")
    whole, on_disk = (
        RBFSVM(feature_map="local", memory_limit=limit, cache_dir=tmp_path, tol=1e-6).fit(
            tmp_path / "rows.parquet", "label"
        )
        for limit in (None, 20_000)
    )
    np.testing.assert_allclose(whole.decision_function(X), on_disk.decision_function(X), atol=5e-3)
    assert mapped
