"""A model, with its preprocessing, for systems that have no torch."""

from torchlin.export.onnx import to_onnx
from torchlin.export.sql import to_sql

__all__ = ["to_onnx", "to_sql"]
