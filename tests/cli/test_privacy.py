"""What docs/privacy.md says that each output holds, checked by planting values in the data."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchlin
from torchlin.columns import Bucketized, Categorical, Crossed, Hashed, MultiValued
from torchlin.export import to_onnx, to_sql
from torchlin.model import checkpoints, model_file

OUTLIER = 987.654


@pytest.fixture
def people(customers):
    """Three spellings of one rare level, so that the notes on the file quote them."""
    frame = customers.assign(id=[f"secret{n}" for n in range(300)])
    frame.loc[:2, "plan"], frame.loc[0, "age"] = ["SECRET", "Secret", "Secret."], OUTLIER
    return frame


def holding(text):
    return {path.name for path in Path().rglob("*") if path.is_file() and text in path.read_bytes().lower()}


def numbers_in(state):
    if isinstance(state, dict | list):
        parts = state.values() if isinstance(state, dict) else state
        return np.concatenate([[], *map(numbers_in, parts)])
    return np.ravel(state) if isinstance(state, np.ndarray | float) else []


@pytest.mark.parametrize(
    ("flags", "revealing"),
    [
        ("--report page.html", {"m", "model.safetensors", "last.ckpt", "m.onnx"}),
        ("--hash plan", set()),
        ("--min-count 5 --cross plan,member", set()),
    ],
)
def test_which_outputs_of_a_run_name_a_rare_level(train, run, people, flags, revealing):
    trained = train(f"--out m --validation 0 {flags}", frame=people)
    assert "'Secret.'" in trained.err and run("export m --out m.onnx").status == 0
    assert holding(b"secret") == {"rows.csv", *revealing}


@pytest.mark.parametrize(
    "column",
    [
        Hashed("plan", 8),
        Categorical("plan", min_count=5),
        Categorical("plan", max_levels=3),
        MultiValued(Categorical("plan", min_count=5), separator="|"),
        Crossed(["plan", "member"], 8),
        Crossed(["plan", "member"], min_count=5),
        Crossed([MultiValued("plan", separator="|"), "member"], min_count=5),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:.*Secret:torchlin.DataWarning")
def test_a_hashed_or_pooled_level_is_not_kept(people, column):
    people.to_csv("rows.csv", index=False)
    model = torchlin.LogisticRegression(columns=[column]).fit("rows.csv", "label")
    model.save("fitted")
    model.partial_fit(people, people.label).save("updated")
    Path("checkpoint").write_bytes(pickle.dumps(checkpoints.pack(model)))
    Path("pickled").write_bytes(pickle.dumps(model))
    assert holding(b"secret") == {"rows.csv"}


@pytest.mark.filterwarnings("ignore:.*Secret:torchlin.DataWarning")
def test_an_export_has_no_notes_and_given_boundaries_keep_no_value(people):
    people.to_csv("rows.csv", index=False)
    model = torchlin.LogisticRegression(columns=[Bucketized("age", [30, 50]), "plan"]).fit(
        "rows.csv", "label"
    )
    assert "fold_case=True" in str(model.metadata_["notes"])
    assert "fold_case=True" not in to_sql(model, "people") and b"fold_case=True" not in to_onnx(model)
    model.save("m")
    assert not np.isclose(numbers_in(model_file.read("m")), OUTLIER).any()


@pytest.mark.parametrize(
    ("feature_map", "kept"), [("exact", True), ("local", True), ("nystroem", True), ("fourier", False)]
)
def test_an_exact_kernel_keeps_its_rows_and_the_fourier_map_does_not(feature_map, kept):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("abc"))
    torchlin.RBFSVM(0.01, feature_map=feature_map, scale=None).fit(X, X.index % 2).save("m")
    saved = model_file.read("m")["feature_map"]
    points = saved["numbers"] + saved["centres"] if "numbers" in saved else saved["dense"].T + saved["centre"]
    distances = np.abs(points[:, None] - X.to_numpy()).max(2).min(0)
    assert (distances < 1e-5).tolist() == [kept] * 40
