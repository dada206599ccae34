"""Column specifications, and the encoder that turns a table into a `Batch`."""

from torchlin.columns.base import Column
from torchlin.columns.bucketized import Bucketized
from torchlin.columns.categorical import Categorical
from torchlin.columns.code import Code
from torchlin.columns.crossed import Crossed
from torchlin.columns.date import Date
from torchlin.columns.encoder import Encoder
from torchlin.columns.hashed import Hashed
from torchlin.columns.identity import Identity
from torchlin.columns.multi_valued import MultiValued
from torchlin.columns.numeric import Numeric
from torchlin.columns.offset import Offset
from torchlin.columns.one_hot import OneHot
from torchlin.columns.spline import Spline
from torchlin.columns.text import Text
from torchlin.columns.vector import Vector

__all__ = [
    "Bucketized",
    "Categorical",
    "Code",
    "Column",
    "Crossed",
    "Date",
    "Encoder",
    "Hashed",
    "Identity",
    "MultiValued",
    "Numeric",
    "Offset",
    "OneHot",
    "Spline",
    "Text",
    "Vector",
]
