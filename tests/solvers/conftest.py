import json
from pathlib import Path

import pytest
from benchmarks import cache

OPTIMA = Path(__file__).with_name("optima.json")


@pytest.fixture(scope="session", autouse=True)
def recorded_optima(tmp_path_factory):
    """What the reference solver has proved, each under a digest of its problem. It solves any other anew.

    To record them again, delete the file and run `pytest tests/solvers`.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHLIN_BENCHMARK_CACHE", str(folder := tmp_path_factory.mktemp("optima")))
        for key, value in json.loads(OPTIMA.read_text()).items() if OPTIMA.exists() else ():
            cache.write(key, value)
        yield
        if not OPTIMA.exists():
            lines = (f'"{path.stem}": {path.read_text()}' for path in sorted(folder.iterdir()))
            OPTIMA.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@pytest.fixture
def general_method(monkeypatch):
    monkeypatch.setattr("torchlin.solvers.auto.SPECIALISED", ())
