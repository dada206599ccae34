"""What a Lightning checkpoint holds besides the weights, in a form that loads with `weights_only=True`."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from torchlin.errors import InputError
from torchlin.model import model_file
from torchlin.model.fitted import Model
from torchlin.model.state import inputs_from, inputs_state
from torchlin.nn import FeatureMap, SupportVectors

#: Our entry in a checkpoint.
KEY = "torchlin"
#: The parameters that an estimator and a `ClassifierModule` share, besides the loss.
OBJECTIVE = ("C", "alpha", "l1_ratio", "class_weight")


class Totals(NamedTuple):
    """Of the training rows. They set the penalty's share of each batch's objective."""

    rows: float
    by_class: list[float]


def pack(model: Model) -> dict[str, object]:
    """How the model reads, encodes and labels rows. It need have no `module_`."""
    encoder = model.encoder_
    parameters = {"columns": encoder.columns is not None, "scale": encoder.scale, "bins": encoder.bins}
    more = {"parameters": parameters, "metadata": model.metadata_, "fingerprint": encoder.fingerprint}
    description, arrays = model_file.describe(inputs_state(model) | more)
    tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
    return {"format_version": model_file.FORMAT_VERSION, "description": description, "arrays": tensors}


def unpack(packed: Mapping[str, object]) -> Model:
    """The inverse of `pack`."""
    if cast(int, packed["format_version"]) > model_file.FORMAT_VERSION:
        raise InputError("The checkpoint is from a newer torchlin. Upgrade torchlin.")
    arrays = {name: part.cpu().numpy() for name, part in cast(dict[str, Tensor], packed["arrays"]).items()}
    state = model_file.from_description(str(packed["description"]), arrays)
    model = inputs_from(state)
    model.encoder_.columns = model.encoder_.columns if state["parameters"]["columns"] else None
    model.encoder_.fingerprint, model.metadata_ = state["fingerprint"], state["metadata"]
    return model


def plain(value: object) -> object:
    """Without NumPy's scalars, which do not load with `weights_only`."""
    if isinstance(value, Mapping):
        return {plain(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def module_arguments(parameters: Mapping[str, object], module: torch.nn.Module) -> dict[str, object]:
    """Those of a `ClassifierModule` with an estimator's objective, given its parameters and `module_`."""
    arguments = {name: plain(parameters[name]) for name in OBJECTIVE}
    arguments["loss"] = parameters.get("loss", "logistic")
    if isinstance(module, torch.nn.Sequential):
        first = cast(FeatureMap | SupportVectors, module[0])
        arguments |= {
            "feature_map": first.kind,
            "n_components": first.n_components,
            "gamma": float(first.gamma),
        }
    return arguments
