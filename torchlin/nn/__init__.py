"""Plain `torch.nn` modules, for your own training loop or network."""

from torchlin.nn.linear import Linear
from torchlin.nn.objective import Objective

__all__ = ["Linear", "Objective"]
