"""An optimiser's settings in a checkpoint, so that a module that is loaded trains on as it did."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypedDict, cast

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from torchlin.errors import InputError
from torchlin.model.checkpoints import plain

type OptimizerFactory = Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer | OptimizerLRScheduler]


class OptimizerSettings(TypedDict):
    #: The classes of the optimiser and of any scheduler.
    names: list[str]
    #: The optimiser's arguments; None unless it is torch's, and they are all that it takes to make it again.
    arguments: dict[str, object] | None


def settings_of(trainer: Trainer) -> OptimizerSettings:
    parts = [*trainer.optimizers, *(config.scheduler for config in trainer.lr_scheduler_configs)]
    names, first = [type(part).__name__ for part in parts], trainer.optimizers[0]
    if len(parts) > 1 or len(first.param_groups) > 1 or vars(torch.optim).get(names[0]) is not type(first):
        return {"names": names, "arguments": None}
    taken = inspect.signature(type(first)).parameters
    arguments = {name: value for name, value in first.param_groups[0].items() if name in taken}
    del arguments["params"]
    return {"names": names, "arguments": cast(dict[str, object], plain(arguments))}


def factory_of(settings: OptimizerSettings | None) -> OptimizerFactory:
    if settings is None:
        return partial(torch.optim.Adagrad, lr=0.1)
    kind = vars(torch.optim).get(settings["names"][0])
    is_optimizer = isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)
    if settings["arguments"] is None or not is_optimizer:
        raise InputError(
            f"The checkpoint was trained with {' and '.join(settings['names'])}, and holds no code to set "
            "that up again. Pass the same optimizer= to the module, or to load_from_checkpoint."
        )
    return partial(cast(OptimizerFactory, kind), **settings["arguments"])
