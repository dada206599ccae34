"""A log folder that fills up, at any moment, costs no model."""

import errno
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from tensorboard.summary.writer.record_writer import RecordWriter

import torchlin

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


@pytest.fixture
def fill(monkeypatch):
    """Fill the disk of `logs` just as the first thing whose name has this text is made there."""
    monkeypatch.setattr("torchlin.training.run_log.RunLog._write_results", lambda *_: None)  # It is slow.
    real_open, real_mkdir, state = Path.open, Path.mkdir, {"from": None, "full": False}

    def is_full(path):
        there = path.absolute().is_relative_to(Path("logs").absolute())
        state["full"] |= there and state["from"] in path.name
        return there and state["full"]

    def opened(path, mode="r", *arguments, **options):
        path = Path("/dev/full") if mode[0] in "wa" and is_full(path) else path
        return real_open(path, mode, *arguments, **options)

    def mkdir(path, *arguments, **options):
        if is_full(path) and not path.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        real_mkdir(path, *arguments, **options)

    def add_record(writer, record):
        if is_full(Path(writer._writer.filename.decode())):
            raise OSError(errno.ENOSPC, "No space left on device")
        real_add_record(writer, record)

    real_add_record = RecordWriter.write
    monkeypatch.setattr(RecordWriter, "write", add_record)
    monkeypatch.setattr(Path, "open", opened)
    monkeypatch.setattr(Path, "mkdir", mkdir)
    return lambda name: state.update({"from": name})


@pytest.mark.filterwarnings("always:Could not write")
@pytest.mark.parametrize("moment", ["logs", "config", "events", "resume", "last.ckpt", "safetensors"])
def test_train_keeps_its_model(train, customers, fill, moment):
    fill(moment)
    result = train("--log-dir logs --out m --json")
    assert result.report["objective"] == torchlin.load("m").objective_
    assert re.search("Warning: Could not write .* in logs.*: No space left on device", result.err)
    assert not list(Path().rglob(".*.*"))  # Scratch files.


@pytest.mark.filterwarnings("always:Could not write")
def test_tune_keeps_its_model(run, customers, fill):
    customers.to_csv("rows.csv", index=False)
    fill("version")
    result = run("tune --data rows.csv --target label --cv 2 --log-dir logs --out m --json")
    assert result.report["run_dir"] is None and torchlin.load("m").converged_
    assert "No space left on device" in result.err


def test_without_out_a_folder_that_is_full_already_is_refused(train, fill):
    fill("logs")
    assert (
        train("--log-dir logs").refusal
        == "Error: --log-dir logs cannot be written: No space left on device.\n"
    )


def test_without_out_the_error_says_where_the_model_went(train, fill, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fill("safetensors")
    message = train("--log-dir logs").refusal
    assert torchlin.load(re.search(r"No space left on device. The model is in (.*)\.", message)[1]).converged_


@pytest.mark.parametrize("moment", ["version", "events", "last.ckpt"])
def test_fit_returns_its_model_even_if_warnings_are_errors(table, fill, caplog, moment):
    X, y = table(300)
    fill(moment)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        model = torchlin.LogisticRegression(log_dir="logs").fit(X, y)
    np.testing.assert_array_equal(model.coef_, torchlin.LogisticRegression().fit(X, y).coef_)
    assert "No space left on device" in caplog.text
