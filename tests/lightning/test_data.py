import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from torchlin import InputError, LogisticRegression, TableDataModule
from torchlin.columns import Categorical


def equal(first, second):
    torch.testing.assert_close(first.tensors(), second.tensors())


@pytest.fixture
def frame(table):
    X, y = table(200)
    return X.assign(colour=X.colour.astype(str), label=np.array(["no", "yes"])[y], w=1.0 + (X.a > 0))


@pytest.mark.parametrize("source", ["csv", "folder", "disk", "stream"])
def test_every_source_gives_the_rows_that_a_frame_does(frame, tmp_path, source):
    def given(rows, name):
        (tmp_path / name).mkdir()
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        rows.to_parquet(tmp_path / name / "part-0.parquet")
        stream = pa.Table.from_pandas(rows).to_reader()
        return {"folder": tmp_path / name, "stream": stream}.get(source, str(tmp_path / f"{name}.csv"))

    rest, unlabelled = frame[150:], frame[150:].drop(columns=["label", "w"])
    expected = TableDataModule(frame[:150], "label", "w", test=(rest, "label", "w"), predict=unlabelled)
    data = TableDataModule(
        given(frame[:150], "train"),
        "label",
        "w",
        validation=(given(rest, "validation"), "label"),
        test=given(rest, "test"),
        predict=given(unlabelled, "predict"),
        memory_limit=1 if source == "disk" else None,
    )
    for split in ("train", "test", "predict"):
        equal(getattr(data, split), getattr(expected, split))
    equal(data.validation, data.test)
    assert data.test.weights.tolist() == rest.w.tolist() and data.test.fingerprint == data.encoder.fingerprint


def test_a_model_reads_new_rows_by_its_own_roles():
    """Alone, the new rows' column would be taken for numbers."""
    old = pd.DataFrame({"code": ["1", "2", "x", "y"] * 10, "label": [0, 1, 0, 1] * 10})
    new = old[old.code.isin(["1", "2"])]
    module = LogisticRegression(columns=[Categorical("code")]).fit(old, "label").to_module()
    data = TableDataModule(new, "label")
    data.use_inputs(module.inputs)
    assert module.labels_from_scores(module(data.train)).tolist() == new.label.tolist()


def test_sparse_rows():
    X = sparse.random_array((50, 9), density=0.3, rng=0).tocsr()
    data = TableDataModule(X, np.arange(50) % 2, predict=X[:5])
    assert data.predict.ragged.values.tolist() == pytest.approx(X[:5].data.tolist())


def test_what_is_lacking_is_named(frame):
    data = TableDataModule(frame.drop(columns="label"), frame.label, validation=frame)
    for loader, message in {"val": "validation must be", "test": "test=", "predict": "predict="}.items():
        with pytest.raises(InputError, match=message):
            getattr(data, f"{loader}_dataloader")()
    with pytest.raises(InputError, match="no training rows"):
        TableDataModule(test=(frame, "label")).test_dataloader()


def test_a_list_of_two_files_or_records_is_one_table(frame, tmp_path):
    frame.to_csv(path := str(tmp_path / "rows.csv"), index=False)
    tables = {400: [path, path], 200: [path, "label"], 2: frame[:2].to_dict("records")}
    assert [len(TableDataModule(frame, "label", test=given).test) for given in tables.values()] == [*tables]
