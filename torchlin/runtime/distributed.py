"""The processes that train one model together, each on its share of the rows."""

import atexit
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, cast

from torchlin.errors import InputError, RefusedByAnotherRank, TrainingError
from torchlin.runtime import forks

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup as TorchGroup

#: The variable in which `train --devices` names the file where its ranks meet.
RENDEZVOUS = "TORCHLIN_RENDEZVOUS"
_ERROR_KEY = "error"


@dataclass
class _Backends:
    """Torch's groups for the host's tensors and for a GPU's. None for the host is torch's default group."""

    gloo: "TorchGroup | None" = None
    #: With this rank's GPU, if every rank has one to itself.
    nccl: "tuple[TorchGroup, torch.device] | None" = None


# Those of each open `together`. Nothing else may hold one of torch's groups, as its threads end only when it
# is freed, and one that is still letting go of a tensor when Python exits aborts the process. Torch's default
# group will not do: modules imported later keep it in their default arguments. It serves a user's Trainer.
_backends = [_Backends()]


class ProcessGroup:
    """One process alone. Every method is a collective: all ranks must call it, in the same order."""

    rank, size = 0, 1

    def all_gather[T](self, value: T) -> list[T]:
        """Every rank's value, in order of rank."""
        return [value]

    def gather[T](self, value: T) -> list[T]:
        """The same, but only on rank 0. The others get an empty list."""
        return [value]

    def scatter[T](self, values: list[T] | None) -> T:
        """This rank's item of rank 0's list."""
        assert values is not None
        return values[0]

    def all_to_all[T](self, values: list[T]) -> list[T]:
        """Send each rank its item of the list, and return what each has sent to this one."""
        return values

    def broadcast_object[T](self, value: T) -> T:
        """Rank 0's value."""
        return value

    def on_rank_zero[T](self, compute: Callable[[], T]) -> T:
        """Call this on rank 0 alone. Every rank gets its result, or its `InputError`."""
        return compute()

    def on_rank_zero_alone[T](self, compute: Callable[[], T]) -> T:
        """The same, for work that would otherwise call on the other ranks."""
        alone = copy_context()
        alone.run(_current.set, SINGLE_PROCESS)
        return self.on_rank_zero(lambda: alone.run(compute))

    def all_reduce(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """Add the ranks' tensors up, in place."""
        return tensor

    def broadcast(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """Overwrite the tensor with rank 0's, in place. Floats that ranks compute alike can still differ."""
        return tensor

    def any(self, flag: bool) -> bool:
        return flag


@contextmanager
def _connected() -> Iterator[ModuleType]:
    """`torch.distributed`, whose failures say why the other ranks are gone."""
    import torch.distributed

    try:
        yield torch.distributed
    except RuntimeError as error:
        if message := _posted_error():
            raise RefusedByAnotherRank(message) from None
        raise TrainingError(f"Another rank has stopped, or cannot be reached: {error}") from None


def _post_error(message: str) -> bool:
    """Tell the ranks that will find this one gone why it left. Return whether another has said the same."""
    with suppress(RuntimeError):  # The store may have ended with the rank that served it.
        if group := _backends[-1].gloo:
            store = group.get_group_store()
            store.set(_ERROR_KEY, message.encode(errors="backslashreplace").decode())
            return store.add(ascii(message), 1) > 1
    return False


def _posted_error() -> str | None:
    with suppress(RuntimeError):
        if (group := _backends[-1].gloo) and group.get_group_store().check([_ERROR_KEY]):
            return group.get_group_store().get(_ERROR_KEY).decode()
    return None


def _in_place(collective: Callable[..., object], tensor: "torch.Tensor", **options: int) -> "torch.Tensor":
    """A CUDA tensor goes by NCCL if the ranks have agreed on that, and otherwise through the host."""
    group, device = (tensor.is_cuda and _backends[-1].nccl) or (_backends[-1].gloo, "cpu")
    collective(sent := tensor.to(device).contiguous(), group=group, **options)
    return tensor if sent is tensor else tensor.copy_(sent)


class DistributedGroup(ProcessGroup):
    """All the processes of the job."""

    def __init__(self) -> None:
        with _connected() as distributed:
            self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def all_gather[T](self, value: T) -> list[T]:
        with _connected() as distributed:
            distributed.all_gather_object(values := [value] * self.size, value, group=_backends[-1].gloo)
        return values

    def gather[T](self, value: T) -> list[T]:
        values = [value] * self.size if self.rank == 0 else None
        with _connected() as distributed:
            distributed.gather_object(value, values, group=_backends[-1].gloo)
        return values or []

    def scatter[T](self, values: list[T] | None) -> T:
        with _connected() as distributed:
            distributed.scatter_object_list(received := [None], values, group=_backends[-1].gloo)
        return cast(T, received[0])

    def all_to_all[T](self, values: list[T]) -> list[T]:
        import numpy as np
        import torch

        parts = [b"" if rank == self.rank else pickle.dumps(value, 5) for rank, value in enumerate(values)]
        lengths, group = list(map(len, parts)), _backends[-1].gloo
        coming = [theirs[self.rank] for theirs in self.all_gather(lengths)]
        sent = torch.from_numpy(np.concatenate([np.frombuffer(part, np.uint8) for part in parts]))
        with _connected() as distributed:
            # A user's Trainer may have only NCCL.
            sent = sent if "cpu" in distributed.get_backend_config(group) else sent.cuda()
            distributed.all_to_all_single(
                received := sent.new_empty(sum(coming)), sent, coming, lengths, group
            )
        return [
            values[rank] if rank == self.rank else pickle.loads(part.numpy())
            for rank, part in enumerate(received.cpu().split(coming))
        ]

    def broadcast_object[T](self, value: T) -> T:
        with _connected() as distributed:
            distributed.broadcast_object_list(received := [value], 0, group=_backends[-1].gloo)
        return received[0]

    def on_rank_zero[T](self, compute: Callable[[], T]) -> T:
        try:
            result = compute() if self.rank == 0 else None
        except InputError as error:
            self.broadcast_object((None, str(error)))
            raise
        result, message = self.broadcast_object((result, None))
        if message is not None:
            raise RefusedByAnotherRank(message)
        return cast(T, result)

    def all_reduce(self, tensor: "torch.Tensor") -> "torch.Tensor":
        with _connected() as distributed:
            return _in_place(distributed.all_reduce, tensor)

    def broadcast(self, tensor: "torch.Tensor") -> "torch.Tensor":
        with _connected() as distributed:
            return _in_place(distributed.broadcast, tensor, src=0)

    def any(self, flag: bool) -> bool:
        import torch

        return bool(self.all_reduce(torch.tensor([int(flag)])))


SINGLE_PROCESS = ProcessGroup()
_current: ContextVar[ProcessGroup] = ContextVar("process group", default=SINGLE_PROCESS)
forks.in_each_child(lambda: _current.set(SINGLE_PROCESS))  # A rank's worker is no rank.


def current_group() -> ProcessGroup:
    return _current.get()


def was_launched() -> bool:
    """Whether `torchrun`, or the like, started this process as one of several."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def together() -> Iterator[ProcessGroup]:
    """Within this, the processes that `torchrun` started fit one model, each giving `fit` its own rows.

    A path given to `fit` is divided among them. In a process on its own this changes nothing.
    """
    if not was_launched():
        yield SINGLE_PROCESS
        return
    with _connected() as distributed:
        if not distributed.is_initialized():
            _init_default_group()
        # Whatever the default group can carry, this one can carry objects and the host's tensors.
        with _starting_batch_threads():
            _backends.append(_Backends(distributed.new_group(backend="gloo")))
    token = _current.set(DistributedGroup())
    try:
        _agree_on_nccl(current_group())
        yield current_group()
    except (ValueError, OSError) as error:
        repeated = not isinstance(error, RefusedByAnotherRank) and _post_error(str(error))
        if repeated and type(error) is InputError:
            raise RefusedByAnotherRank(*error.args).with_traceback(error.__traceback__) from None
        raise
    finally:
        _current.reset(token)
        if _backends[-1].nccl:
            distributed.destroy_process_group(_backends[-1].nccl[0])
        distributed.destroy_process_group(_backends.pop().gloo)


@contextmanager
def _starting_batch_threads() -> Iterator[None]:
    """Threads started within this do not preempt another when they wake.

    Gloo's would spin on a lock held by the very thread that they displaced. With a core for each rank, that
    made a small all-reduce take 2.4 ms instead of 0.4.
    """
    with ExitStack() as stack:
        with suppress(AttributeError, OSError):  # Only Linux has the policy, and a sandbox may forbid it.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _init_default_group() -> None:
    """Once for the process's life: a second default group would find the addresses of the first."""
    import torch
    from torch import distributed

    if (gpu := int(os.environ.get("LOCAL_RANK", 0))) < torch.cuda.device_count():
        torch.cuda.set_device(gpu)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = distributed.FileStore(os.environ[RENDEZVOUS], size) if RENDEZVOUS in os.environ else None
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)


def _agree_on_nccl(group: ProcessGroup) -> None:
    """NCCL needs a GPU for each rank. Their numbers cannot tell, as each rank may see only its own."""
    import torch

    usable = torch.distributed.is_nccl_available() and torch.cuda.device_count()
    gpu = torch.device("cuda", torch.cuda.current_device()) if usable else None
    names = group.all_gather(gpu and str(torch.cuda.get_device_properties(gpu).uuid))
    if gpu and all(names) and len(set(names)) == group.size:
        with _connected() as distributed:
            _backends[-1].nccl = distributed.new_group(backend="nccl"), gpu
