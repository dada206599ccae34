"""Plain `torch.nn` modules, for your own training loop or network."""

from torchlin.nn.embedding import ColumnEmbedding
from torchlin.nn.feature_maps import FeatureMap, Nystroem, RandomFourier
from torchlin.nn.linear import Linear
from torchlin.nn.objective import Objective
from torchlin.nn.support_vectors import LocalSupportVectors, SupportVectors

__all__ = [
    "ColumnEmbedding",
    "FeatureMap",
    "Linear",
    "LocalSupportVectors",
    "Nystroem",
    "Objective",
    "RandomFourier",
    "SupportVectors",
]
