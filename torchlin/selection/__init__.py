"""Choosing among models and parameters by cross-validation."""

from torchlin.selection.search import SearchCV

__all__ = ["SearchCV"]
