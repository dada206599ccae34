"""On random tables and columns, a model scores alike in Python, saved and loaded, and in each export."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin.columns import Bucketized, Categorical, Crossed, Date, Hashed, Identity, Numeric
from torchlin.model.predictions import prediction_columns

SEEDS = range(8)


def draw_rows(generator, rows, reach, blanks):
    """A greater `reach` gives values beyond those of a smaller one."""
    frame = pd.DataFrame(
        {
            "amount": generator.standard_t(3, rows) * 10.0**reach,
            "count": generator.integers(9 * reach, size=rows) / reach,
            "slot": generator.integers(4 * reach, size=rows).astype(float),
            "city": [f"c{own}" for own in generator.zipf(1.6, rows) % (8 * reach)],
            "plan": generator.choice(["basic", "plus", "pro", "new"][: 2 + reach], rows),
            "at": pd.Timestamp("2023-11-01")
            + pd.to_timedelta(generator.integers(-(10**7), 10**7, rows) * reach**3, "s"),
        }
    ).astype({"at": "datetime64[us]"})
    return frame.mask(generator.random(frame.shape) < blanks)


def draw_columns(generator, hashes):
    levelled = [
        *(Bucketized("amount", [-5, 0, 5, 1e6]), Bucketized("amount", bins=5), Bucketized("count")),
        *(Categorical("city"), Categorical("city", min_count=9), Categorical("plan", ["plus", "other"])),
        *(Categorical("plan"), Identity("slot", 6, default=1), Date("at"), Date("at", ["quarter", "day"])),
        *[Hashed("city", 11), Categorical("plan", ["pro"], oov_buckets=3)] * hashes,
    ]
    crosses = [
        Crossed(list(generator.choice(levelled, 2, replace=False)), min_count=least) for least in (1, 1, 4)
    ]
    plain = [Numeric("amount", log=True), Numeric("count"), Date("at", [])]
    return list(generator.choice([*levelled, *crosses, *plain], generator.integers(2, 9), replace=False))


@cache
def drawn(seed, for_onnx):
    """A model, and rows to score. A column of its training rows has no blanks, some, or nothing else."""
    generator = np.random.default_rng(seed)
    train = draw_rows(generator, 400, 1, generator.choice([0, 0.1, 1], 6, p=[0.65, 0.3, 0.05]))
    y = generator.integers(generator.choice([2, 3]), size=400) * (train.plan != "plus").to_numpy()
    settings = {
        "columns": draw_columns(generator, for_onnx),
        "scale": generator.choice(["standard", "minmax"]),
    }
    kinds = [torchlin.LogisticRegression(), torchlin.LinearSVM(C=0.1)]
    kinds += [torchlin.RBFSVM(n_components=16, feature_map=own) for own in ("nystroem", "fourier")] * for_onnx
    kinds += [torchlin.RBFSVM(feature_map=kind) for kind in ("exact", "local")] * for_onnx
    model = kinds[seed % len(kinds)].set_params(**settings).fit(train, y, generator.uniform(0.5, 2, 400))
    return model, draw_rows(generator, 150, 2, 0.2)


@pytest.mark.parametrize("seed", SEEDS)
def test_python_the_file_and_the_export_agree(served, target, small_cells, seed, tmp_path):
    model, rows = drawn(seed, target == "onnx")
    model.save(tmp_path / "model")
    loaded, scores = torchlin.load(tmp_path / "model"), model.decision_function(rows)
    np.testing.assert_array_equal(loaded.decision_function(rows), scores)
    wanted = pd.DataFrame({name: np.asarray(own) for name, own in prediction_columns(model, scores).items()})
    found = served(loaded, rows)
    np.testing.assert_allclose(found.iloc[:, 1:].to_numpy(float), wanted.iloc[:, 1:], atol=1e-5, rtol=0)
