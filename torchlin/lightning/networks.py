"""What a `ClassifierModule` scores with: a linear layer, alone or behind a feature map, or any network."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch.nn import Module, Sequential

from torchlin.columns import Encoder
from torchlin.errors import InputError
from torchlin.nn import ColumnEmbedding, FeatureMap, Linear, LocalSupportVectors, Nystroem, SupportVectors
from torchlin.nn.feature_maps import FEATURE_MAPS
from torchlin.nn.support_vectors import SUPPORT_VECTORS

#: From the encoder and the number of outputs.
type NetworkFactory = Callable[[Encoder, int], Module]


def checked_network(network: Module, encoder: Encoder) -> Module:
    if not all(part.fits(encoder) for part in network.modules() if isinstance(part, ColumnEmbedding)):
        raise InputError(
            "The network's ColumnEmbedding was made for another encoder than the checkpoint's or the data "
            "module's. For network=, pass a function of the encoder and the number of outputs."
        )
    return network


def behind(feature_map: FeatureMap | SupportVectors, encoder: Encoder, outputs: int) -> Sequential:
    """The feature map, and a linear layer over its features."""
    if not feature_map.fits(encoder.numbers, encoder.levels):
        raise InputError("The feature map was made for the rows of another encoder.")
    if weighted := [column.name for column in encoder.columns_ if column.penalty_factor != 1]:
        raise InputError(
            f"A feature map has no weight for each column, so it cannot take the penalty= of {weighted[0]!r}."
        )
    linear = Linear(*feature_map.linear_sizes(), outputs)
    if isinstance(feature_map, SupportVectors):
        linear.to(feature_map.feature_type.dtype)
    return Sequential(feature_map, linear)


def saved_feature_map(kind: str, state_dict: Mapping[str, Tensor]) -> FeatureMap | SupportVectors:
    """That of a `ClassifierModule`'s `state_dict`."""
    prefix = "model.0."
    buffers = {
        name.removeprefix(prefix): part for name, part in state_dict.items() if name.startswith(prefix)
    }
    return (FEATURE_MAPS | SUPPORT_VECTORS)[kind](buffers)


def _with_weight(feature_map: FeatureMap, weight: Tensor, bias: Tensor) -> Sequential:
    stacked = torch.cat(
        [weight.float(), bias[None].float(), torch.zeros_like(bias[None], dtype=torch.float32)]
    )
    return Sequential(feature_map, Linear.from_stacked(stacked, len(weight)))


@torch.no_grad()
def whitened(model: Sequential, levels: int) -> Sequential:
    """An estimator's kernel model over features on which its penalty is the plain one. It scores the same."""
    first, linear = model[0], cast(Linear, model[1])
    if isinstance(first, LocalSupportVectors):
        raise InputError(
            "A model with feature_map='local' is many machines, with no one objective to go on training. "
            "Fit it with feature_map='nystroem'."
        )
    if isinstance(first, SupportVectors):  # They become the landmarks.
        vectors = replace(first.vectors, numbers=first.numbers + first.centres[0])
        feature_map = Nystroem.for_rows(vectors, levels, len(vectors), float(first.gamma), cluster=False)
        features = feature_map(vectors.to(linear.weight.device, torch.float64)).numbers
        return _with_weight(feature_map, features.T @ linear.weight.double(), linear.bias)
    if isinstance(first, Nystroem) and first.factor is None:
        feature_map = first.with_factor()
        assert feature_map.factor is not None
        return _with_weight(feature_map, feature_map.factor.double().T @ linear.weight.double(), linear.bias)
    return model


@torch.no_grad()
def absorbed(model: Sequential) -> Sequential:
    """The reverse, as estimators keep it: the weights take the factor in."""
    first, linear = model[0], cast(Linear, model[1])
    if not isinstance(first, FeatureMap):
        return model
    weight = linear.weight.double()
    if first.factor is not None:
        weight = torch.linalg.solve_triangular(first.factor.double().T, weight, upper=True)
    return _with_weight(first.without_factor(), weight, linear.bias)
