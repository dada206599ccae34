"""The RBF kernel in an ONNX graph."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import torch

from torchlin.batch import UNKNOWN, Ragged
from torchlin.export.onnx_rows import Rows, as_array
from torchlin.kernels.rbf import geometry
from torchlin.nn import FeatureMap, Linear, RandomFourier, SupportVectors
from torchlin.nn.cells import Tree
from torchlin.runtime.chunks import chunks_of

_VECTORS_AT_ONCE, _BLOCK_ROWS = 1024, 32


def _squares(rows: Rows, centred: str | None) -> list[str]:
    """The (rows, 1) terms of each row's squared length, given its centred numbers."""
    graph = rows.graph
    known = (graph.node("Greater", codes, graph.integers(UNKNOWN)) for codes in rows.codes)
    squares = [graph.column(graph.real(flags)) for flags in known]
    for codes, values in rows.bags:  # Entries with one code add up before they are squared.
        same = graph.real(graph.node("Equal", graph.column(codes), codes))
        totals = graph.sum_of_entries(graph.node("Mul", same, graph.column(values)))
        squares.append(graph.column(graph.sum_of_entries(graph.node("Mul", totals, values))))
    return [*squares, graph.node("ReduceSumSquare", centred, graph.integers([1]))] if centred else squares


def kernel_features(rows: Rows, feature_map: FeatureMap, averages: Ragged) -> str:
    graph, node, dense, table = rows.graph, rows.graph.node, feature_map.dense, feature_map.table
    numbers = rows.numbers and node("Sub", rows.numbers, graph.constant(as_array(feature_map.centre)))
    mapped = rows._replace(numbers=numbers).renumbered(feature_map.slots)
    terms = as_array(feature_map.blank_terms(averages)) if rows.blanks else np.empty(0)
    if isinstance(feature_map, RandomFourier):
        # Runtimes have the sine in float64, but not always the cosine.
        angles = mapped.products(dense, table, as_array(feature_map.phases.double()) + math.pi / 2)
        logs = rows.plus_blanks(graph.constant(math.log(2 / feature_map.n_components) / 2), terms.real)
        return node("Mul", node("Sin", rows.plus_blanks(angles, terms.imag)), node("Exp", logs))
    exponents = mapped.products(dense, table, as_array(feature_map.get_buffer("squares")) / -2)
    for square in _squares(rows, numbers):
        exponents = node("Sub", exponents, node("Mul", square, graph.constant(0.5)))
    exponents = node("Mul", exponents, graph.constant(2 * float(feature_map.gamma)))
    return node("Exp", rows.plus_blanks(exponents, terms))


def _cells(rows: Rows, tree: Tree, cells: str) -> str:
    """Each row's cell, given (rows,) zeros."""
    graph, node, nodes = rows.graph, rows.graph.node, cells
    if not tree.depth:
        return cells
    normals, thresholds = graph.constant(as_array(tree.normals)), graph.constant(-as_array(tree.thresholds))
    starts = rows.renumbered(tree.slots * len(tree.thresholds))
    table = graph.constant(as_array(tree.table).ravel()) if rows.has_levels else ""
    for _ in range(tree.depth):
        terms = [node("Gather", thresholds, nodes)]
        terms += [node("Gather", table, node("Add", start, nodes)) for start in starts.codes]
        terms += [
            graph.sum_of_entries(node("Mul", node("Gather", table, node("Add", start, nodes)), values))
            for start, values in starts.bags
        ]
        if rows.numbers:
            products = node("Mul", rows.numbers, node("Gather", normals, nodes))
            terms.append(node("ReduceSum", products, graph.integers([1]), keepdims=0))
        above = graph.whole(node("Greater", reduce(partial(node, "Add"), terms), graph.constant(0)))
        nodes = node("Add", node("Add", nodes, nodes), node("Add", above, graph.integers(1)))
    return node("Sub", nodes, graph.integers(len(tree.thresholds)))


def _blank_terms(rows: Rows, vectors: SupportVectors, averages: Ragged) -> np.ndarray:
    """(support vectors, columns that have blanks)."""
    terms = []
    for chunk in chunks_of(vectors.n_components, _VECTORS_AT_ONCE):
        part = vectors.vectors[chunk]
        slots = geometry.slots_of(part, averages.codes)
        table = geometry.as_points(part, slots).table
        terms.append(as_array(geometry.kernel_blank_terms(averages, slots, table, float(vectors.gamma))))
    by_field = np.hstack(terms)
    return np.stack([by_field[fields].sum(0) for _, fields in rows.blanks], 1)


def _bag_products(rows: Rows, vectors: Ragged, block: str, of_cell: Callable[[str], str]) -> str:
    """(support vectors of the cell, rows of the block): the inner products of their lists."""
    graph, node = rows.graph, rows.graph.node
    offsets, codes, values = map(as_array, vectors)
    # The levels that support vectors hold are numbered from 1, and their lists filled up with zeros.
    held, places = np.unique(codes, return_inverse=True)
    filled = np.arange(np.diff(offsets).max(initial=1)) < np.diff(offsets)[:, None]
    padded_places, padded_values = np.zeros(filled.shape, np.int32), np.zeros((*filled.shape, 1), np.float32)
    padded_places[filled], padded_values[filled, 0] = places + 1, values
    row_codes, row_values = (
        node("Concat", *(node("Gather", own, block, axis=1) for own in parts), axis=0)
        for parts in zip(*rows.bags, strict=True)
    )
    slots = np.zeros(held.max(initial=0) + 2, np.int32)
    slots[held] = np.arange(len(held)) + 1
    row_places = graph.take(slots, node("Min", row_codes, graph.integers(len(slots) - 1)), np.int32)
    shape = node("Concat", graph.integers([len(held) + 1]), node("Shape", block), axis=0)
    zeros = node("Expand", graph.constant(0), shape)
    dense = node("ScatterElements", zeros, row_places, row_values, reduction="add")
    found = node("Gather", dense, of_cell(graph.constant(padded_places, np.int32)))
    terms = node("Mul", found, graph.real(of_cell(graph.constant(padded_values, np.float32))))
    return node("ReduceSum", terms, graph.integers([1]), keepdims=0)


def support_vector_scores(rows: Rows, vectors: SupportVectors, linear: Linear, averages: Ragged) -> str:
    """(rows, outputs). A loop takes a block of rows at a time, or each row against its own cell."""
    graph, node, gamma = rows.graph, rows.graph.node, float(vectors.gamma)
    coefficients, intercepts = map(as_array, vectors.weights_in(linear))
    codes, starts = as_array(vectors.codes), as_array(vectors.starts)[:, None]

    def stored(values: np.ndarray) -> str:
        return graph.real(graph.constant(values, values.dtype))

    # The exponent is linear in a row's numbers, its squared length, 1, and its flags for blanks.
    first = rows.numbers or (rows.codes[0] if rows.codes else node("Transpose", rows.bags[0][0]))
    cells = _cells(rows, vectors.tree, node("Expand", graph.integers(0), node("Shape", first, end=1)))
    centred = rows.numbers and node("Sub", rows.numbers, graph.take(as_array(vectors.centres), cells))
    lengths = reduce(partial(node, "Add"), _squares(rows, centred))
    ones = node("Expand", graph.constant(1), node("Shape", lengths))
    inputs = [*([centred] if centred else []), lengths, ones, *(flag for flag, _ in rows.blanks)]
    by_row = node("Mul", node("Concat", *inputs, axis=1), graph.constant(2 * gamma))
    halves = as_array(geometry.squared_lengths(vectors.vectors.to("cpu", torch.float64)))[:, None] / -2
    others = [
        np.full_like(halves, -0.5),
        halves,
        *([_blank_terms(rows, vectors, averages) / (2 * gamma)] if rows.blanks else []),
    ]
    by_vector = node("Concat", stored(as_array(vectors.numbers)), stored(np.hstack(others)), axis=1)
    # An unknown level matches none.
    fields = [graph.constant(field[:, None], np.int32) for field in np.where(codes == UNKNOWN, -1, codes).T]
    weights = stored(coefficients.T.copy()), stored(intercepts)
    row_codes = [graph.cast(field, np.int32) for field in rows.codes]

    def score(block: str) -> str:
        cell = node("Gather", cells, node("Gather", block, graph.integers(0)))
        ends = [graph.take(part, cell, np.int64) for part in (starts[:-1], starts[1:])]

        def of_cell(values: str, axis: int = 0) -> str:
            return values if len(starts) == 2 else node("Slice", values, *ends, graph.integers([axis]))

        exponents = node("MatMul", of_cell(by_vector), node("Transpose", node("Gather", by_row, block)))
        matches = [
            graph.cast(node("Equal", of_cell(field), node("Gather", values, block)), np.float32)
            for field, values in zip(fields, row_codes, strict=True)
        ]
        products = [graph.real(node("Sum", *matches))] if matches else []
        products += (
            [_bag_products(rows, ragged, block, of_cell)] if (ragged := vectors.vectors.ragged) else []
        )
        for product in products:
            exponents = node("Add", exponents, node("Mul", product, graph.constant(2 * gamma)))
        sums = node("MatMul", of_cell(weights[0], 1), node("Exp", exponents))
        return node("Add", node("Transpose", sums), node("Gather", weights[1], cell))

    return graph.in_blocks(first, _BLOCK_ROWS if len(starts) == 2 else 1, score, intercepts.shape[1])
