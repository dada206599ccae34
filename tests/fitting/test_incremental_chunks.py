"""Chunks equal the whole: on random tables, however they are cut and ordered."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import torchlin
from torchlin.columns import Bucketized, Categorical, Crossed, Date, Hashed, MultiValued, Numeric

ROWS, TEST_ROWS = 2000, 4000


def random_table(generator, classes):
    """Every kind of column, each of which bears on the label."""
    size = ROWS + TEST_ROWS
    x, z = generator.normal(size=(2, size))
    town, days = generator.zipf(1.6, size) % 40, generator.uniform(0, generator.choice([3, 500]), size)
    kind, tags = generator.integers(3, size=size), generator.random((size, 4)) < 0.3
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D").floor("s")
    effects = np.column_stack(
        [
            x,
            z,
            z > 0.5,
            days / days.max(),
            np.eye(7)[when.day_of_week] / 2,
            np.eye(40)[town] / 2,
            np.eye(3)[kind],
            tags,
        ]
    )
    y = (
        effects @ generator.normal(0, 0.6, (effects.shape[1], classes))
        + generator.gumbel(size=(size, classes))
    ).argmax(1)
    frame = pd.DataFrame(
        {
            "x": x * 10.0 ** generator.integers(-3, 4) + generator.choice([0, 1000]),
            "z": np.where(generator.random(size) < generator.choice([0, 0.1]), np.nan, z + x / 2),
            "count": np.floor(np.exp(z / 2)),
            "when": pd.Series(when).where(generator.random(size) > generator.choice([0, 0.05])),
            "town": pd.Series(town)
            .map("t{}".format)
            .where(generator.random(size) > generator.choice([0, 0.05])),
            "kind": np.array(list("abc"))[kind],
            "tags": [[f"g{at}" for at in np.flatnonzero(row)] for row in tags],
        }
    )
    return frame, y


def random_settings(generator):
    def one_of(*choices):
        return choices[generator.integers(len(choices))]

    town = one_of(
        "town", Categorical("town", min_count=8), Categorical("town", max_levels=6), Hashed("town", 64)
    )
    cross = one_of(
        Crossed(["town", "kind"], min_count=10),
        Crossed([Bucketized("z", bins=3), "kind"]),
        Crossed(["tags", "kind"]),
        Crossed(["town", "kind"], 32),
    )
    columns = [
        "x",
        "z",
        Numeric("count", log=one_of(False, True)),
        Date("when"),
        town,
        "kind",
        MultiValued("tags"),
        cross,
    ]
    return {
        "columns": one_of(None, columns, columns),
        "bins": one_of(None, None, "auto", 5),
        "scale": one_of("standard", "standard", "minmax"),
        "class_weight": one_of(None, None, "balanced"),
        **one_of({"C": 1.0}, {"C": 0.03}, {"alpha": 1e-3}),
    }


def mean_loss(model, X, y):
    scores, weights = model.decision_function(X), 1 / np.bincount(y)[y] if model.class_weight else None
    scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
    one_hot = np.eye(scores.shape[1])[y]
    if isinstance(model, torchlin.LogisticRegression):
        return np.average(np.logaddexp.reduce(scores, 1) - (scores * one_hot).sum(1), weights=weights)
    shortfalls = np.maximum(1 - scores * (2 * one_hot - 1), 0)[:, len(one_hot.T) == 2 :]
    return np.average((shortfalls ** (1 if model.loss == "hinge" else 2)).sum(1), weights=weights)


def losses(seed, order, tmp_path):
    """On held-out rows: of one fit, and of chunks."""
    generator = np.random.default_rng(seed)
    classes = generator.choice([2, 2, 4])
    (frame, y), settings = random_table(generator, classes), random_settings(generator)
    X, weights = frame, generator.integers(1, generator.choice([2, 4]), ROWS)
    if generator.random() < 0.15:
        X = sparse.csr_array(pd.get_dummies(frame[["count", "town", "kind"]]).to_numpy(float))
        settings |= {"columns": None, "bins": None}
    loss = generator.choice(["logistic", "logistic", "hinge", "squared_hinge"])
    make = (
        torchlin.LogisticRegression
        if loss == "logistic"
        else lambda **options: torchlin.LinearSVM(loss=str(loss), **options)
    )
    keys = {"shuffled": np.arange(ROWS), "label": y[:ROWS]}.get(order)
    rows = np.argsort(frame[order][:ROWS].rank().to_numpy() if keys is None else keys, kind="stable")
    cuts = np.unique([*generator.choice([1, 2, 30, 300], 2), *generator.integers(1, ROWS, 6)])
    model = make(**settings)
    for index, chunk in enumerate(np.split(rows, cuts)):
        given = X[chunk] if sparse.issparse(X) else X.iloc[chunk]
        if index == 0 and len(set(y[chunk])) == classes:
            model.fit(given, y[chunk], weights[chunk])
        else:
            model.partial_fit(given, y[chunk], range(classes), weights[chunk])
        if generator.random() < 0.3:
            model.save(tmp_path / "model")
            model = torchlin.load(tmp_path / "model")
    whole = make(**settings).fit(X[:ROWS], y[:ROWS], weights)
    return [mean_loss(fitted, X[ROWS:], y[ROWS:]) for fitted in (whole, model)]


@pytest.mark.parametrize(("seed", "order"), list(enumerate(["shuffled", "label", "x", "when", "town", "z"])))
def test_chunks_equal_the_whole(seed, order, tmp_path):
    whole, chunks = losses(seed, order, tmp_path)
    assert chunks < 1.03 * whole
