"""How Lightning places, synchronises and saves a solver's run."""

from pathlib import Path

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import SingleDeviceStrategy

from torchlin.runtime.distributed import current_group
from torchlin.runtime.files import replacing


class SolverStrategy(SingleDeviceStrategy):
    """Moves nothing, and lets callbacks agree among the ranks of `together`.

    The solver has already placed its tensors. The CUDA accelerator would only change the caller's current
    GPU, and empty its memory cache.
    """

    def setup(self, trainer: Trainer) -> None:
        self.global_rank = current_group().rank
        if not trainer.barebones:
            self.setup_optimizers(trainer)

    def teardown(self) -> None:
        pass

    def batch_to_device[T](self, batch: T, device: torch.device | None = None, dataloader_idx: int = 0) -> T:
        return batch

    @property
    def is_global_zero(self) -> bool:
        return current_group().rank == 0

    def broadcast[T](self, obj: T, src: int = 0) -> T:
        return current_group().broadcast_object(obj)

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        return not current_group().any(not decision) if all else current_group().any(bool(decision))


class _OneProcess(LightningEnvironment):
    def teardown(self) -> None:
        """The parent class deletes WORLD_SIZE from the environment."""


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, object], path: str | Path, storage_options: object = None
    ) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch, scratch.open("wb") as file:  # Given a path, torch drops the errno.
            torch.save(checkpoint, file)


def plugins() -> list[ClusterEnvironment | CheckpointIO]:
    return [_OneProcess(), _AtomicCheckpoints()]
