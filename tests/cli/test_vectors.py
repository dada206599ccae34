from pathlib import Path

import numpy as np
import pytest

import torchlin


@pytest.fixture
def embedded(customers):
    vectors = (
        np.random.default_rng(0).normal(size=(300, 40)) + (customers.label == "good").to_numpy()[:, None]
    )
    cells = [None if row % 30 == 0 else vector for row, vector in enumerate(vectors.round(3).tolist())]
    return customers.drop(columns="id").assign(v=cells, point=vectors[:, :2].round(2).tolist())


def test_a_vector_is_one_column_from_inspect_to_the_report(run, train, embedded):
    assert train("--out model --vector point --report page.html", frame=embedded).status == 0
    assert repr(torchlin.load("model").columns_[-2:]) == "[Vector('v'), Vector('point')]"
    for shown in (Path("page.html").read_text(), run("explain model").out):
        assert "Vectors, each as a whole" in shown
        assert "v is missing" in shown
        assert "v[" not in shown
    column = run("inspect --data rows.csv --target label --json").report["columns"]["v"]
    assert (column["role"], column["missing"]) == ("vector", pytest.approx(1 / 30))


def test_a_config_declares_vectors(train, embedded):
    Path("c.yaml").write_text("columns: [{kind: vector, name: point, penalty: 2}]\ndrop: [v]")
    assert train("--out model --config c.yaml", frame=embedded).status == 0
    assert repr(torchlin.load("model").columns_[-1]) == "Vector('point', penalty=2.0)"
