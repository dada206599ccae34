"""A model as an ONNX graph, computed in float64."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator

from torchlin.encoding.expressions import Expressions
from torchlin.errors import InputError
from torchlin.estimators.wrapped import bare_classifier
from torchlin.export.columns import translate_columns
from torchlin.export.onnx_kernel import kernel_features, support_vector_scores
from torchlin.export.onnx_lists import write_bag
from torchlin.export.onnx_rows import Rows, as_array
from torchlin.model.fitted import Model
from torchlin.model.predictions import output_names, score_sign
from torchlin.model.threshold import Decision
from torchlin.nn import SupportVectors

if TYPE_CHECKING:
    from torchlin.export.graph import Graph

_LABEL_TYPES: dict[str, DTypeLike] = {"i": np.int64, "u": np.int64, "f": np.float64, "b": bool}


def _scores(graph: "Graph", model: Model) -> str:
    node, spans, averages = graph.node, model.encoder_.spans, model.encoder_.averages
    numeric, levels, blanks = list[str](), list[str](), list[tuple[str, range]]()
    bags = list[tuple[str, str]]()

    def encode(column: Expressions, _: range, fields: range) -> None:
        if column.elements:
            numeric.append(graph.scaled(column.elements))
        numeric.extend(graph.column(graph.write(feature)) for feature in column.numeric)
        levels.extend(map(graph.write, column.levels))
        if column.bag:
            bags.append(write_bag(graph, column.bag))
        if column.blank:
            blanks.append((graph.column(graph.real(node("IsNaN", graph.write(column.blank)))), fields))

    def code(level: str, span: range) -> str:
        zero, shifted = graph.constant(0), node("Add", level, graph.constant(span.start))
        return graph.whole(node("Where", node("GreaterOrEqual", level, zero), shifted, zero))

    translate_columns(model, "ONNX", encode, bags=True)
    numbers, linear = node("Concat", *numeric, axis=1) if numeric else None, model._linear()
    bags = [
        (code(own, span), values) for (own, values), span in zip(bags, model.encoder_.bag_spans, strict=True)
    ]
    rows = Rows(graph, numbers, list(map(code, levels, spans)), blanks, bags)
    if isinstance(feature_map := model._feature_map(), SupportVectors):
        scores = support_vector_scores(rows, feature_map, linear, averages)
    else:
        if feature_map is not None:
            rows = Rows(graph, kernel_features(rows, feature_map, averages), [], [])
        scores = rows.products(linear.weight, linear.table.weight, as_array(linear.bias))
        if rows.blanks:
            scores = rows.plus_blanks(scores, as_array(averages.sums(linear.table.weight.double())))
    for level in levels:  # Where `predict` would refuse a row, its level is NaN, and so is its score.
        scores = node("Add", scores, graph.column(node("Sub", level, level)))
    return scores


def _outputs(graph: "Graph", model: Model, scores: str) -> list[tuple[str, DTypeLike]]:
    node, classes = graph.node, model.classes_

    def columns(matrix: str, count: int) -> list[str]:
        return [node("Gather", matrix, graph.integers(index), axis=1) for index in range(count)]

    if len(classes) == 2:
        decision = model.decision_ if model.decision_ and model.threshold_ is not None else Decision()
        (score,) = columns(scores, 1)
        toward = node("Mul", score, graph.constant(decision.sign))
        best = graph.whole(node("Greater", toward, graph.constant(decision.cut)))
        classes, values = classes[:: decision.sign], [node("Mul", score, graph.constant(score_sign(model)))]
        scores = node("Mul", scores, graph.constant([0, 1]))
    else:
        best, values = node("ArgMax", scores, axis=1, keepdims=0), columns(scores, len(classes))
    if model._gives_log_odds():
        values = columns(node("Softmax", scores, axis=1), len(classes))
    dtype = _LABEL_TYPES.get(classes.dtype.kind, object)
    return [(graph.take(classes, best, dtype), dtype), *((value, np.float64) for value in values)]


def to_onnx(model: BaseEstimator) -> bytes:
    """An ONNX file, with an input (rows,) for each raw column and an output for each of `predict`'s.

    Numbers are float64, with NaN for missing; dates the same, in seconds since 1970; and categories text,
    with "" for missing. A list is one text, joined with what the JSON under "separators" in the file's
    metadata has for its name. A vector is (rows, size), and all NaN if missing. An output that has the name
    of an input gets an underscore after it.
    """
    try:
        from torchlin.export.graph import Graph
    except ImportError:
        raise InputError("Exporting to ONNX needs the onnx package: pip install onnx") from None
    model = bare_classifier(model, "An export")
    names, inputs = output_names(model), list(model.encoder_.roles)
    graph = Graph([*inputs, *names])
    outputs = zip(names, _outputs(graph, model, _scores(graph, model)), strict=True)
    return graph.serialized(type(model).__name__, inputs, [(name, *output) for name, output in outputs])
