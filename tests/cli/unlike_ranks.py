"""What each of two ranks does that differ in their threads, their vector instructions and their shares."""

import errno
import json
import os
import pickle
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch import distributed

import torchlin
from torchlin.columns import Bucketized, Encoder
from torchlin.nn.feature_maps import Nystroem
from torchlin.runtime.distributed import current_group

rank, found = int(os.environ["RANK"]), {}
frame, cases = pickle.loads(Path("job.pickle").read_bytes())
# Like a user's NCCL group, this one cannot carry the host's tensors.
distributed.init_process_group("cuda:gloo", store=distributed.FileStore("store", 2), rank=rank, world_size=2)
warnings.simplefilter("ignore")

with torchlin.together(), patch.object(Nystroem, "for_rows", wraps=Nystroem.for_rows) as drawing:
    for name, (kind, settings, label, rows) in cases.items():
        local = frame[: rows // 3] if rank == 0 else frame[rows // 3 : rows]
        # Once, only the second rank has its rows on disk.
        model = getattr(torchlin, kind)(**settings, memory_limit=1 if rank and name == "softmax" else None)
        model.fit(local, local[label], local.w)
        Path(f"{name}.{rank}").write_bytes(pickle.dumps(model))
    found["maps drawn"] = drawing.call_count

full = OSError(errno.ENOSPC, "No space left on device")
with (
    torchlin.together(),
    patch("torch.utils.tensorboard.SummaryWriter.add_histogram", side_effect=full),
    patch("torchlin.training.resuming.replacing", side_effect=full),
    patch("torchlin.training.resuming._SECONDS", 0),
):
    found["unlogged"] = (
        torchlin.LogisticRegression(columns=["a"], log_dir="logs").fit(local, local.two).converged_
    )

with pytest.raises(torchlin.InputError) as refusal, torchlin.together():
    torchlin.LogisticRegression().fit({"x": [0, 1, 2]}, [0, 1, 0], [1, 1, -1 if rank else 1])
found["refusal"] = str(refusal.value)

# Only the rank that fits the column meets the cell.
with torchlin.together(), pytest.raises(torchlin.InputError, match="Column 'x'"):
    encoder = Encoder([Bucketized("x", bins=2)])
    encoder.fit({"x": [0, 1, torch.inf if rank else 2]}, world=current_group())


def transports(*gpus):
    """Those that this rank opens, if each sees only the GPU with its name here."""
    opened, new_group = [], distributed.new_group
    stand_ins = {
        "device_count": lambda: int(gpus[rank] is not None),
        "current_device": lambda: 0,
        "get_device_properties": lambda _: SimpleNamespace(uuid=gpus[rank]),
    }
    with (
        patch.multiple(torch.cuda, **stand_ins),
        patch.object(distributed, "is_nccl_available", lambda: True),
        patch.object(
            distributed, "new_group", lambda backend: opened.append(backend) or new_group(backend="gloo")
        ),
        torchlin.together() as world,
    ):
        assert world.broadcast(torch.full((2, 3), rank + 1.0)[:, ::2]).tolist() == [[1, 1], [1, 1]]
    return opened


found["transports"] = [transports(*gpus) for gpus in (("a", "b"), ("a", "a"), ("a", None))]
found["setting"] = [torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()]
distributed.destroy_process_group()
Path(f"rank{rank}.json").write_text(json.dumps(found))
