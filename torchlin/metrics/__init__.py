"""Measures of a classifier, taken from its raw scores. Pictures are in `torchlin.metrics.figures`."""

from torchlin.metrics.summary import summarise

__all__ = ["summarise"]
