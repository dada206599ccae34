"""The RBF kernel in an ONNX graph."""

import math
from functools import partial, reduce

import numpy as np
import torch
from numpy.typing import DTypeLike

from torchlin.batch import UNKNOWN, Ragged
from torchlin.export.onnx_rows import Rows, as_array
from torchlin.kernels.rbf import geometry
from torchlin.nn import FeatureMap, Linear, RandomFourier, SupportVectors
from torchlin.nn.cells import Tree
from torchlin.runtime.chunks import chunks_of

_VECTORS_AT_ONCE = 1024


def kernel_features(rows: Rows, feature_map: FeatureMap, averages: Ragged) -> str:
    graph, node, dense, table = rows.graph, rows.graph.node, feature_map.dense, feature_map.table
    numbers = rows.numbers and node("Sub", rows.numbers, graph.constant(as_array(feature_map.centre)))
    slots = graph.integers(as_array(feature_map.slots)) if rows.codes else ""
    mapped = rows._replace(numbers=numbers, codes=[node("Gather", slots, codes) for codes in rows.codes])
    terms = as_array(feature_map.blank_terms(averages)) if rows.blanks else np.empty(0)
    if isinstance(feature_map, RandomFourier):
        # Runtimes have the sine in float64, but not always the cosine.
        angles = mapped.products(dense, table, as_array(feature_map.phases.double()) + math.pi / 2)
        logs = rows.plus_blanks(graph.constant(math.log(2 / feature_map.n_components) / 2), terms.real)
        return node("Mul", node("Sin", rows.plus_blanks(angles, terms.imag)), node("Exp", logs))
    squares = [graph.column(graph.real(node("Greater", codes, graph.integers(0)))) for codes in rows.codes]
    squares += [node("ReduceSumSquare", numbers, graph.integers([1]))] if numbers else []
    exponents = mapped.products(dense, table, as_array(feature_map.get_buffer("squares")) / -2)
    for square in squares:
        exponents = node("Sub", exponents, node("Mul", square, graph.constant(0.5)))
    exponents = node("Mul", exponents, graph.constant(2 * float(feature_map.gamma)))
    return node("Exp", rows.plus_blanks(exponents, terms))


def _cells(rows: Rows, tree: Tree, cells: str) -> str:
    """Each row's cell, given (rows,) zeros."""
    graph, node, nodes = rows.graph, rows.graph.node, cells
    if not tree.depth:
        return cells
    normals, thresholds = graph.constant(as_array(tree.normals)), graph.constant(-as_array(tree.thresholds))
    slots = graph.integers(as_array(tree.slots) * len(tree.thresholds)) if rows.codes else ""
    table = graph.constant(as_array(tree.table).ravel()) if rows.codes else ""
    for _ in range(tree.depth):
        terms = [node("Gather", thresholds, nodes)]
        terms += [
            node("Gather", table, node("Add", node("Gather", slots, codes), nodes)) for codes in rows.codes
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
    return np.stack([np.hstack(terms)[fields].sum(0) for _, fields in rows.blanks], 1)


def support_vector_scores(rows: Rows, vectors: SupportVectors, linear: Linear, averages: Ragged) -> str:
    """(rows, outputs). A loop takes each row against its own cell, so memory does not grow with the rows."""
    graph, node, gamma = rows.graph, rows.graph.node, float(vectors.gamma)
    coefficients, intercepts = map(as_array, vectors.weights_in(linear))
    parts = {
        "numbers": rows.numbers,
        "codes": rows.codes and node("Concat", *map(graph.column, rows.codes), axis=1),
        "blanks": rows.blanks and node("Concat", *(flag for flag, _ in rows.blanks), axis=1),
    }
    by_row = {name: value for name, value in parts.items() if value}
    count = node("Shape", next(iter(by_row.values())), end=1)
    cells = _cells(rows, vectors.tree, node("Expand", graph.integers(0), count))

    def score(row: str) -> str:
        cell, *values = (node("Gather", value, row) for value in (cells, *by_row.values()))
        own, starts = dict(zip(by_row, values, strict=True)), as_array(vectors.starts)[:, None]

        def of_cell(values: np.ndarray, dtype: DTypeLike = np.float64) -> str:
            if len(starts) == 2:
                return graph.constant(values, dtype)
            ends = (graph.take(part, cell, np.int64) for part in (starts[:-1], starts[1:]))
            return node("Slice", graph.constant(values, dtype), *ends)

        def summed(values: str) -> str:
            return node("ReduceSum", values, graph.integers([-1]), keepdims=0)

        # Of minus half the squared distance to each support vector.
        terms = [of_cell(as_array(geometry.squared_lengths(vectors.vectors.to("cpu", torch.float64))) / -2)]
        if "numbers" in own:
            centred = node("Sub", own["numbers"], graph.take(as_array(vectors.centres), cell))
            terms.append(node("MatMul", graph.real(of_cell(as_array(vectors.numbers), np.float32)), centred))
            terms.append(node("Mul", summed(node("Mul", centred, centred)), graph.constant(-0.5)))
        if "codes" in own:
            known = graph.real(node("Greater", own["codes"], graph.integers(UNKNOWN)))
            equal = graph.real(node("Equal", of_cell(as_array(vectors.codes), np.int64), own["codes"]))
            terms += [node("MatMul", equal, known), node("Mul", summed(known), graph.constant(-0.5))]
        if "blanks" in own:
            terms.append(
                node("MatMul", of_cell(_blank_terms(rows, vectors, averages) / (2 * gamma)), own["blanks"])
            )
        kernel = node("Exp", node("Mul", reduce(partial(node, "Add"), terms), graph.constant(2 * gamma)))
        sums = node(
            "ReduceSum",
            node("Mul", graph.column(kernel), of_cell(coefficients)),
            graph.integers([0]),
            keepdims=0,
        )
        return node("Add", sums, graph.take(intercepts, cell))

    return graph.loop(count, score, intercepts.shape[1])
