"""Encoded rows in an ONNX graph."""

from collections.abc import Sequence
from functools import partial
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
    #: The (entries, rows) codes and values of each column of lists. A row may have a code more than once.
    bags: Sequence[tuple[str, str]] = ()

    def renumbered(self, slots: Tensor) -> "Rows":
        """With `slots[code]` for each code."""
        table = self.graph.integers(as_array(slots)) if self.has_levels else ""
        slot = partial(self.graph.node, "Gather", table)
        bags = [(slot(codes), values) for codes, values in self.bags]
        return self._replace(codes=list(map(slot, self.codes)), bags=bags)

    @property
    def has_levels(self) -> bool:
        return bool(self.codes or self.bags)

    def products(self, dense: Tensor, table: Tensor, bias: np.ndarray) -> str:
        """(rows, outputs)."""
        graph, total = self.graph, self.graph.constant(bias)
        rows = graph.constant(as_array(table), np.float32) if self.has_levels else ""
        parts = [graph.real(graph.node("Gather", rows, codes)) for codes in self.codes]
        for codes, values in self.bags:
            weights = graph.real(graph.node("Gather", rows, codes))
            terms = graph.node("Mul", weights, graph.node("Unsqueeze", values, graph.integers([2])))
            parts.append(graph.sum_of_entries(terms))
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
