import pytest
from lightning.pytorch import Trainer


@pytest.fixture
def trainer():
    """Makes a user's own Trainer, without its outputs."""
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lambda **options: Trainer(accelerator="cpu", enable_model_summary=False, **quiet | options)
