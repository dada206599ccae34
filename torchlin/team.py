"""The processes that train one model together, each on its share of the rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from torchlin.errors import TrainingError

T = TypeVar("T")


class Team:
    """One process alone. Every method is a collective: all ranks must call it, in the same order."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in order of rank."""
        return [value]

    def gather_to_first(self, value: T) -> list[T]:
        """The same, but only on rank 0. The others get an empty list."""
        return [value]

    def scatter(self, values: list[T] | None) -> T:
        """This rank's item of rank 0's list."""
        assert values is not None
        return values[0]

    def first(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def sum(self, tensor: T) -> T:
        """Add the ranks' tensors up, in place."""
        return tensor

    def any(self, flag: bool) -> bool:
        return flag


@contextmanager
def _connected() -> Iterator[Any]:
    import torch.distributed

    try:
        yield torch.distributed
    except RuntimeError as error:
        raise TrainingError(f"Another rank has stopped, or cannot be reached: {error}") from None


class Ranks(Team):
    """Those of torch's default process group."""

    def __init__(self) -> None:
        with _connected() as group:
            self.rank, self.size = group.get_rank(), group.get_world_size()

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        with _connected() as group:
            group.all_gather_object(values, value)
        return values

    def gather_to_first(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size * (self.rank == 0)
        with _connected() as group:
            group.gather_object(value, values or None)
        return values

    def scatter(self, values: list[T] | None) -> T:
        own: list[Any] = [None]
        with _connected() as group:
            group.scatter_object_list(own, values)
        return own[0]

    def first(self, value: T) -> T:
        own = [value]
        with _connected() as group:
            group.broadcast_object_list(own, 0)
        return own[0]

    def sum(self, tensor: T) -> T:
        with _connected() as group:
            group.all_reduce(tensor)
        return tensor

    def any(self, flag: bool) -> bool:
        import torch

        return bool(self.sum(torch.tensor([int(flag)])))


ALONE = Team()
_current: ContextVar[Team] = ContextVar("team", default=ALONE)


def current() -> Team:
    return _current.get()


def was_launched() -> bool:
    """Whether `torchrun`, or the like, started this process as one of several."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def together() -> Iterator[Team]:
    """Within this, the processes that `torchrun` started fit one model, each giving `fit` its own rows.

    A path given to `fit` is divided among them. In a process on its own this changes nothing.
    """
    if not was_launched():
        yield ALONE
        return
    import torch

    with _connected() as group:
        if ours := not group.is_initialized():
            cards = group.is_nccl_available() and torch.cuda.device_count() > int(
                os.environ.get("LOCAL_RANK", 0)
            )
            if cards:
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
            group.init_process_group("cpu:gloo,cuda:nccl" if cards else "gloo")
    token = _current.set(Ranks())
    try:
        yield current()
    finally:
        _current.reset(token)
        if ours:
            group.destroy_process_group()
