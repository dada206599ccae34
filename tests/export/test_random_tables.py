"""On random tables and columns, a model scores alike in Python, saved and loaded, and in each export."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from random_columns import draw_columns, draw_rows

import torchlin
from torchlin.model.predictions import prediction_columns

SEEDS = range(8)


@cache
def drawn(seed, for_onnx):
    """A model, and rows to score. A column of its training rows has no blanks, some, or nothing else."""
    generator = np.random.default_rng(seed)
    train = draw_rows(generator, 400, 1, generator.choice([0, 0.1, 1], 6, p=[0.65, 0.3, 0.05]), for_onnx)
    y = generator.integers(generator.choice([2, 3]), size=400) * (train.plan != "plus").to_numpy()
    settings = {
        "columns": draw_columns(generator, for_onnx),
        "scale": generator.choice(["standard", "minmax"]),
    }
    kinds = [torchlin.LogisticRegression(), torchlin.LinearSVM(C=0.1)]
    kinds += [torchlin.RBFSVM(n_components=16, feature_map=own) for own in ("nystroem", "fourier")] * for_onnx
    kinds += [torchlin.RBFSVM(feature_map=kind) for kind in ("exact", "local")] * for_onnx
    model = kinds[seed % len(kinds)].set_params(**settings).fit(train, y, generator.uniform(0.5, 2, 400))
    return model, draw_rows(generator, 150, 2, 0.2, for_onnx)


@pytest.mark.parametrize("seed", SEEDS)
def test_python_the_file_and_the_export_agree(served, target, small_cells, seed, tmp_path):
    model, rows = drawn(seed, target == "onnx")
    model.save(tmp_path / "model")
    loaded, scores = torchlin.load(tmp_path / "model"), model.decision_function(rows)
    np.testing.assert_array_equal(loaded.decision_function(rows), scores)
    wanted = pd.DataFrame({name: np.asarray(own) for name, own in prediction_columns(model, scores).items()})
    found = served(loaded, rows)
    np.testing.assert_allclose(found.iloc[:, 1:].to_numpy(float), wanted.iloc[:, 1:], atol=1e-5, rtol=0)
