"""Column specifications, and the encoder that turns a table into a `Batch`."""

from torchlin.columns.base import Column
from torchlin.columns.categorical import Categorical, Hashed
from torchlin.columns.encoder import Encoder
from torchlin.columns.numeric import Numeric

__all__ = ["Categorical", "Column", "Encoder", "Hashed", "Numeric"]
