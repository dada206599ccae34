"""Columns of lists in an ONNX graph. A list comes as one text, so that every input has one cell a row."""

from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from torchlin.encoding.expressions import Bag, Entries
from torchlin.encoding.features import LARGEST_UNSCALED
from torchlin.strings.numbers import DECIMAL

if TYPE_CHECKING:
    from torchlin.export.graph import Graph


def _numbers(graph: "Graph", texts: str) -> str:
    is_number = graph.node("RegexFullMatch", texts, pattern=DECIMAL)
    return graph.real(graph.node("Where", is_number, texts, graph.constant("nan", object)))


def _split(graph: "Graph", entries: Entries) -> tuple[list[str], str, list[str]]:
    """The flat texts of the entries and of any weights, their (entries, rows) shape, and the rows' counts.

    Short lists are filled up with empty texts.
    """
    node, first, last = graph.node, graph.integers([0]), graph.integers([-1])
    lists = [own for own in (entries.source, entries.weights) if own]
    # They are split together to be equally wide, and with a last text so that they have a width at all.
    texts = node("Concat", *map(graph.write, lists), graph.constant(["x"], object), axis=0)
    padded = entries.source.separator is not None
    texts = graph.of_texts("trim", texts) if padded else texts
    pieces, counts = graph.split(texts, graph.separators[entries.source.name])
    sizes = node("Concat", *[node("Shape", graph.write(entries.source))] * len(lists), axis=0)
    matrices, counts_by_list = (
        graph.nodes_of("Split", node("Slice", whole, first, last), sizes, outputs=len(lists))
        for whole in (pieces, counts)
    )
    matrices = [node("Transpose", matrix) for matrix in matrices]
    flat = [node("Reshape", matrix, last) for matrix in matrices]
    flat = [graph.of_texts("trim", own) for own in flat] if padded else flat
    return flat, node("Shape", matrices[0]), counts_by_list


def _entries(graph: "Graph", entries: Entries) -> tuple[str, str]:
    """(entries, rows) levels and values. A value is 0 if its entry is dropped, and NaN for an error."""
    node, zero, error = graph.node, graph.constant(0), graph.constant(np.nan)
    (texts, *given), shape, counts = _split(graph, entries)
    cells = texts if entries.entry.form == "text" else _numbers(graph, texts)
    with graph.binding(entries.entry, cells):
        levels = node("Reshape", graph.write(entries.level), shape, allowzero=1)
    if not given:
        weights = graph.constant(1)
    else:
        weights = node("Reshape", _numbers(graph, given[0]), shape, allowzero=1)
        usable = node("LessOrEqual", node("Abs", weights), graph.constant(LARGEST_UNSCALED))
        weights = node("Where", usable, weights, error)
    values = node("Where", node("GreaterOrEqual", levels, zero), weights, zero)
    if entries.combiner != "sum":
        reduction = "ReduceL2" if entries.combiner == "sqrtn" else "ReduceSum"
        totals = node(reduction, values, graph.integers([0]))
        values = node(
            "Div", values, node("Where", node("Equal", totals, zero), graph.constant(np.inf), totals)
        )
    values = node("Where", node("IsNaN", levels), error, values)
    return levels, node("Where", node("GreaterOrEqual", *counts), values, error) if given else values


def write_bag(graph: "Graph", bag: Bag) -> tuple[str, str]:
    """(combinations, rows) levels and values. The value of a level of -1 is 0."""
    node, zero, factors = graph.node, graph.constant(0), []
    for axis, entries in enumerate(bag.lists):
        # Each list has an axis of its own. Rows come last, so that their single values broadcast.
        others = [other for other in range(len(bag.lists)) if other != axis]
        levels, values = (
            node("Unsqueeze", own, graph.integers(others)) if others else own
            for own in _entries(graph, entries)
        )
        graph.define(entries, levels)
        factors.append(values)
    levels = graph.write(bag.level)
    values = reduce(partial(node, "Mul"), factors, graph.real(node("GreaterOrEqual", levels, zero)))
    values = node("Where", node("IsNaN", levels), levels, values)
    return node("Flatten", levels, axis=-1), node("Flatten", values, axis=-1)
