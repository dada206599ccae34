"""Building an ONNX graph from expressions. Importing this module needs the onnx package."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from torchlin import __version__
from torchlin.encoding.expressions import (
    Call,
    Elements,
    Expression,
    Inexpressible,
    Input,
    Lookup,
    Ranges,
    Value,
)
from torchlin.errors import InputError
from torchlin.export.onnx_hash import hash_levels
from torchlin.strings.numbers import ZERO_FRACTION

_OPSETS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}
_PLAIN = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "floor": "Floor"}
_MOST_BYTES = 2**31 - 2**20
# Stands between the entries of a list that has no separator of its own.
_UNIT_SEPARATOR = "\x1f"


def _inputs_of(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    """With those in the body of a loop."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _inputs_of(attribute.g.node)


class Graph:
    """Every value has one entry for each row. Names start with a prefix that no column's has."""

    def __init__(self, taken: list[str]) -> None:
        self.nodes, self.constants = list[onnx.NodeProto](), list[TensorProto]()
        self._prefix, self._written, self._inputs = "_", dict[Value, str](), dict[str, str]()
        self._numbers, self._sizes = itertools.count(), dict[str, list[int]]()
        #: For each input that is a list, what its entries are joined with.
        self.separators: dict[str, str] = {}
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"

    def _new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float64) -> str:
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def nodes_of(self, kind: str, *inputs: str, outputs: int, **attributes: Any) -> list[str]:
        """The outputs of a new node."""
        names = [self._new_name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes_of(kind, *inputs, outputs=1, **attributes)[0]

    def in_blocks(self, rows: str, size: int, body: Callable[[str], str], width: int) -> str:
        """(rows, width): `body` of the indices of each block of up to `size` of the rows that `rows` has."""
        node, one = self.node, self.integers(1)
        count = node("Squeeze", shape := node("Shape", rows, end=1))
        length = node("Max", node("Min", count, self.integers(size)), one)
        last, steps = node("Sub", count, one), node("Range", self.integers(0), length, one)
        first, block, going = len(self.nodes), self._new_name(), self._new_name()
        # The last block is filled up with the last row.
        result = body(node("Min", node("Add", node("Mul", block, length), steps), last))
        goes_on = node("Identity", going)
        self.nodes, inner = self.nodes[:first], self.nodes[first:]
        value = helper.make_tensor_value_info
        inputs = [value(block, TensorProto.INT64, []), value(going, TensorProto.BOOL, [])]
        outputs = [value(goes_on, TensorProto.BOOL, []), value(result, TensorProto.DOUBLE, [None, width])]
        trips, graph = (
            node("Div", node("Add", last, length), length),
            helper.make_graph(inner, "block", inputs, outputs),
        )
        stacked = node("Loop", trips, self.constant(True, bool), body=graph)
        return node("Slice", node("Reshape", stacked, self.integers([-1, width])), self.integers([0]), shape)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def whole(self, value: str) -> str:
        return self.cast(value, np.int64)

    def real(self, value: str) -> str:
        return self.cast(value, np.float64)

    def column(self, value: str) -> str:
        return self.node("Unsqueeze", value, self.integers([1]))

    def sum_of_entries(self, values: str) -> str:
        """Along the first axis."""
        return self.node("ReduceSum", values, self.integers([0]), keepdims=0)

    def take(self, values: ArrayLike, places: str, dtype: DTypeLike = np.float64) -> str:
        return self.node("Gather", self.constant(values, dtype), places)

    def define(self, expression: Expression, value: str) -> None:
        self._written[expression] = value

    @contextmanager
    def binding(self, source: Input, value: str) -> Iterator[None]:
        """Meanwhile, this value stands for the input."""
        outer, self._written = self._written, {source: value}
        try:
            yield
        finally:
            self._written = outer

    def write(self, value: Value) -> str:
        if not isinstance(value, Expression):
            return self.constant(value)
        if value not in self._written:
            if isinstance(value, Input):
                return self._input(value)
            self.define(
                value, self._lookup(value) if isinstance(value, Lookup) else self._call(cast(Call, value))
            )
        return self._written[value]

    def _input(self, source: Input) -> str:
        name, form = source.name, "text" if source.form == "list" else source.form
        if self._inputs.setdefault(name, form) != form:
            raise Inexpressible(f"another column reads {name!r} as another type")
        self._sizes[name] = [source.size] if source.size else []
        separator = source.separator or _UNIT_SEPARATOR
        if source.form == "list" and self.separators.setdefault(name, separator) != separator:
            raise Inexpressible(f"another column reads {name!r} with another separator")
        return name

    def _no_vector(self, vectors: str) -> str:
        """(rows, 1): whether all its elements are missing."""
        fewest = self.node("ReduceMin", self.real(self.node("IsNaN", vectors)), self.integers([1]))
        return self.cast(fewest, bool)

    def scaled(self, elements: Elements) -> str:
        """(rows, size)"""
        vectors, factor = self.write(elements.source), self.constant(elements.factor)
        means, shifts = self.constant(elements.means), self.constant(elements.shifts)
        filled = self.node("Where", self._no_vector(vectors), means, vectors)
        return self.node("Mul", self.node("Sub", filled, shifts), factor)

    def _call(self, call: Call) -> str:
        if call.function == "hash_folded":
            raise Inexpressible("a hash with fold_case")
        node, (first, *others) = self.node, map(self.write, call.arguments)
        if call.function in _PLAIN:
            return node(_PLAIN[call.function], first, *others)
        if call.function == "signed_log":
            size = node("Log", node("Add", node("Abs", first), self.constant(1)))
            return node("Mul", node("Sign", first), size)
        if call.function == "if_missing":
            return node("Where", node("IsNaN", first), *others)
        if call.function == "if_no_vector":
            return node("Where", node("Squeeze", self._no_vector(first), self.integers([1])), *others)
        if call.function == "clip":
            for test, end in zip(("Less", "Greater"), others, strict=True):
                first = node("Where", node(test, first, end), end, first)
            return first
        if call.function == "fill":
            for other in others:
                first = node("Where", node("IsNaN", first), other, first)
            return first
        if call.function == "hash":
            return self.real(node("MurmurHash3", first, domain="com.microsoft", seed=0, positive=1))
        if call.function == "hash_levels":
            return hash_levels(self, first, *others)
        if call.function == "if_no_list":
            return node(
                "Where", node("Equal", self.of_texts("trim", first), self.constant("", object)), *others
            )
        return self.of_texts(call.function, first)

    def split(self, texts: str, delimiter: str = "", **options: int) -> list[str]:
        """The (texts, most pieces) pieces, and each text's count of them. The default splits at spaces."""
        return self.nodes_of("StringSplit", texts, outputs=2, delimiter=delimiter, **options)

    def of_texts(self, function: str, texts: str) -> str:
        """`lower`, `trim` or `drop_zero_fraction`."""
        node = self.node
        # These take a last, plain text along: with no rows, or only blank ones, their results change shape.
        texts = node("Concat", texts, self.constant(["x"], object), axis=0)
        if function == "lower":
            lower = partial(node, "StringNormalizer", case_change_action="LOWER", is_case_sensitive=1)
            texts = lower(texts, locale="C")
        elif function == "trim":
            texts = node("Reshape", self.split(texts, maxsplit=0)[0], self.integers([-1]))
        else:
            digits = node("Gather", self.split(texts, ".", maxsplit=1)[0], self.integers(0), axis=1)
            texts = node("Where", node("RegexFullMatch", texts, pattern=ZERO_FRACTION), digits, texts)
        return node("Slice", texts, self.integers([0]), self.integers([-1]))

    def _lookup(self, lookup: Lookup) -> str:
        node, key, keys = self.node, self.write(lookup.argument), lookup.keys
        values = np.append(lookup.values, lookup.default)
        if isinstance(keys, np.ndarray):
            places, default = self._bisected(key, keys), self.constant(lookup.default)
            if isinstance(lookup, Ranges):
                return node("Where", node("IsNaN", key), default, self.take(values, places))
            found = node("Equal", self.take(np.append(np.nan, keys), places), key)
            return node("Where", found, self.take(np.roll(values, 1), places), default)
        # An encoder must have a key, and one that finds the default changes nothing.
        texts, numbers = (keys.to_pylist(), list(range(len(keys)))) if len(keys) else ([""], [-1])
        encoder = partial(node, "LabelEncoder", domain="ai.onnx.ml", default_int64=-1)
        return self.take(values, encoder(key, keys_strings=texts, values_int64s=numbers))

    def _bisected(self, key: str, cuts: np.ndarray) -> str:
        """How many of the cuts are at or below the key."""
        steps = max(len(cuts).bit_length(), 1)
        table = self.constant(np.concatenate([[np.nan], cuts, np.full(2**steps - len(cuts), np.nan)]))
        places = self.integers(0)
        for step in reversed(range(steps)):
            further = self.node("Add", places, self.integers(2**step))
            reached = self.node("LessOrEqual", self.node("Gather", table, further), key)
            places = self.node("Where", reached, further, places)
        return places

    def serialized(
        self, title: str, order: Iterable[str], outputs: list[tuple[str, str, DTypeLike]]
    ) -> bytes:
        """The file, with its inputs in this order. Each output is a name, a value and a type."""

        def described(name: str, dtype: DTypeLike) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, kind, ["rows", *self._sizes.get(name, [])])

        types = {name: object if form == "text" else np.float64 for name, form in self._inputs.items()}
        inputs, results = [described(name, types[name]) for name in order if name in types], {}
        for name, value, dtype in outputs:
            while name in types or name in results:
                name += "_"
            self.nodes.append(helper.make_node("Identity", [value], [name]))
            results[name] = described(name, dtype)
        needed = set(_inputs_of(self.nodes))  # The runtime would warn of any other constant.
        self.constants = [constant for constant in self.constants if constant.name in needed]
        if sum(part.ByteSize() for parts in (self.constants, self.nodes) for part in parts) > _MOST_BYTES:
            raise InputError("The model is too large for an ONNX file, which holds 2 GB.")
        graph = helper.make_graph(self.nodes, title, inputs, list(results.values()), self.constants)
        domains = {node.domain for node in self.nodes}
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)]
        producer = {"producer_name": "torchlin", "producer_version": __version__}
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9, **producer)
        helper.set_model_props(model, {"separators": json.dumps(self.separators)})
        return model.SerializeToString()
