import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchlin


@pytest.fixture
def noted(customers):
    endings = [f"about {'o' * row}k" for row in range(len(customers))]
    mood = np.where(customers.label == "good", "the client was pleased ", "the client was furious ")
    return customers.drop(columns="id").assign(note=mood + endings, title=customers.plan + " plan")


def test_free_text_is_inferred_reported_and_explained(train, run, noted):
    result = train("--out run --report page.html --json --validation 0.4", frame=noted)
    assert json.loads(result.out)["features"]["note"] == "text"
    page = Path("page.html").read_text()
    assert "note=furious" in page
    assert "oook" not in page  # One row has it.
    assert run("predict run --data rows.csv --out new.csv --reasons 3").status == 0
    assert pd.read_csv("new.csv").filter(like="reason").stack().str.match(
        "note=.*(pleased|furious)"
    ).sum() >= len(noted)


def test_flags_declare_hash_and_pool_it(train, noted):
    assert (
        train(
            "--out run --features note,title --text title,note --hash title=32 --min-count 2", frame=noted
        ).status
        == 0
    )
    columns = torchlin.load("run").columns_
    assert repr(columns) == "[Text('note', min_count=2), Text('title', buckets=32)]"
    spec = "{kind: text, name: title, ngrams: [1, 1], chars: [3, 5], idf: false}"
    assert train("--out other --features title --columns", spec, frame=noted).status == 0
    assert repr(torchlin.load("other").columns_) == "[Text('title', ngrams=(1, 1), chars=(3, 5), idf=False)]"
    assert "cannot be both" in train("--text note --categorical note", frame=noted).err
