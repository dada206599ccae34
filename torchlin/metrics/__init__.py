"""Measures of a classifier, taken from its raw scores. Pictures are in `torchlin.metrics.figures`."""
