"""Encoded rows in an ONNX graph."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    from torchlin.export.graph import Graph


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Rows(NamedTuple):
    """A `Batch` as values of a graph."""

    graph: "Graph"
    #: (rows, numbers), or None if there are none; and each field's (rows,) codes.
    numbers: str | None
    codes: list[str]
    #: A (rows, 1) flag for each column whose blanks score as its average row, with its fields.
    blanks: list[tuple[str, range]]

    def products(self, dense: Tensor, table: Tensor, bias: np.ndarray) -> str:
        """(rows, outputs)."""
        graph, total = self.graph, self.graph.constant(bias)
        rows = graph.constant(as_array(table), np.float32) if self.codes else ""
        parts = [graph.real(graph.node("Gather", rows, codes)) for codes in self.codes]
        parts += [graph.node("MatMul", self.numbers, graph.constant(as_array(dense)))] if self.numbers else []
        for part in parts:
            total = graph.node("Add", total, part)
        return total

    def plus_blanks(self, total: str, terms: np.ndarray) -> str:
        """`terms` is (fields, width)."""
        for flag, fields in self.blanks:
            term = self.graph.node("Mul", flag, self.graph.constant(terms[fields].sum(0)))
            total = self.graph.node("Add", total, term)
        return total
