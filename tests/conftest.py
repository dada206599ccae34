import gc
import os
import signal
from pathlib import Path
from unittest.mock import Mock

import fake_gpu
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from torchlin.io.options import ReadOptions
from torchlin.io.readers import reader_of

gc.set_threshold(100_000)
# Tests interrupt fits, and a shell's background job would ignore that.
signal.signal(signal.SIGINT, signal.default_int_handler)

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_configure(config):
    """Workers inherit these. Their idle threads would otherwise spin, and slow each other tenfold."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """The longest tests come first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name != "test_examples.py")


def pytest_collection_finish():
    """Searching the libraries' objects for garbage, again and again, took an eighth of the tests' time."""
    gc.freeze()


def pytest_unconfigure():
    """Triton would list its frozen objects as leaked."""
    gc.unfreeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_GPU:
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("triton"):
        pytest.importorskip("triton")


@pytest.fixture
def gpu(monkeypatch):
    """A real GPU if there is one, and otherwise one that is pretended. Mark its tests `triton`."""
    if HAS_GPU:
        yield torch.device("cuda", 0)
    else:
        with fake_gpu.installed(monkeypatch) as device:
            yield device


@pytest.fixture(autouse=True)
def blank_pictures(monkeypatch):
    """Rendering TensorBoard's figures takes most of a short run. `test_run_log.py` does render them."""
    monkeypatch.setattr("torchlin.training.events.pixels_of", lambda figure: np.zeros((1, 1, 3), np.uint8))


@pytest.fixture
def no_figures(monkeypatch):
    """Do not build them either, for tests that train on the same rows again and again."""
    monkeypatch.setattr("torchlin.training.run_log.figures", Mock())


@pytest.fixture(scope="session")
def data_dir():
    if "TORCHLIN_DATA" not in os.environ:
        pytest.skip("TORCHLIN_DATA does not name a folder of real data")
    return Path(os.environ["TORCHLIN_DATA"])


@pytest.fixture(scope="session")
def table():
    """Makes a seeded frame of numbers and categories, with holes, and labels that depend on both."""

    def make(rows, classes=2, seed=0):
        generator = np.random.default_rng(seed)
        numbers, shop = generator.normal(size=(rows, 3)), generator.zipf(1.5, rows) % 12
        scores = numbers @ generator.normal(size=(3, classes)) + generator.normal(size=(12, classes))[shop]
        frame = pd.DataFrame(numbers * [1, 10, 0.1] + [0, 30, 0], columns=["a", "b", "c"])
        frame["b"] = frame["b"].mask(generator.random(rows) < 0.1)
        frame["shop"] = [f"s{number}" for number in shop]
        frame["colour"] = pd.Categorical.from_codes(generator.integers(-1, 2, rows), ["red", "green"])
        return frame, (scores + generator.gumbel(size=scores.shape)).argmax(1)

    return make


@pytest.fixture
def read(tmp_path):
    """Write text or bytes to a file, or a dict of columns to Parquet, and read it back."""

    def write_and_read(content, name="rows.csv", **options):
        path = tmp_path / name
        if isinstance(content, dict):
            path = path.with_suffix(".parquet")
            pq.write_table(pa.table(content), path, row_group_size=2)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return reader_of(path).read(ReadOptions().overridden(**options))

    return write_and_read


@pytest.fixture
def small_cells(monkeypatch):
    """Gives a few hundred rows several cells under feature_map="local"."""
    monkeypatch.setattr("torchlin.fitting.kernel.cells.CELL_ROWS", 60)
