import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    if "TORCHLIN_DATA" not in os.environ:
        pytest.skip("TORCHLIN_DATA does not name a folder of real data")
    return Path(os.environ["TORCHLIN_DATA"])
