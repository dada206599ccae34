import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHLIN_BENCHMARK_CACHE", str(tmp_path))
