import fake_gpu
import pytest
import torch


@pytest.fixture
def whole_tiles(gpu, monkeypatch):
    """For fits, which launch hundreds of kernels. `test_encoding.py` and `tests/kernels` use many tiles."""
    if not torch.cuda.is_available():
        fake_gpu.with_whole_tiles(monkeypatch)
