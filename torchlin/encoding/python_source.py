"""Expressions as Python source, which computes them for one record many times as fast as walking them would.

The source holds only operators, numbers and names of its own. Keys, levels and whatever else came from a user
are objects in its namespace.
"""

import math
import re
import struct
from bisect import bisect_left, bisect_right
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from torchlin.data.cells import CellReader, NeedsTable
from torchlin.data.schema import Schema
from torchlin.encoding.expressions import (
    Call,
    Elements,
    Entries,
    Expression,
    Inexpressible,
    Input,
    Lookup,
    Ranges,
    Value,
)
from torchlin.encoding.features import LARGEST_UNSCALED
from torchlin.strings.buffers import TEXT
from torchlin.strings.hashing import murmur3_of_bytes
from torchlin.strings.normalize import folded
from torchlin.strings.numbers import ZERO_FRACTION

# More numbers than this are bisected where they lie, which spares the memory of a dict.
_MOST_KEYS = 10_000
_TEMPLATES = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "floor": "{0} // 1",
    "signed_log": "copysign(log1p(abs({0})), {0})",
    "clip": "{1} if {0} < {1} else {2} if {0} > {2} else {0}",
    "if_no_list": "{1} if {0} is None else {2}",
    "if_no_vector": "{1} if {0} is None else {2}",
    "trim": "{0}.strip()",
    # With all of Unicode at hand, this finds just the levels that a table's text would.
    "lower": "{0}.lower() if {0}.isascii() else fold({0})",
    "drop_zero_fraction": r"zero_fraction.sub(r'\1', {0}) if '.0' in {0} else {0}",
    "hash": "murmur3({0}.encode())",
    "hash_folded": "murmur3(({0}.lower().strip() if {0}.isascii() else fold({0})).encode())",
    "hash_levels": "hash_levels({all})",
}


def _fold(text: str) -> str:
    return str(folded(pa.array([text], TEXT))[0].as_py())


def _hash_levels(buckets: float, *levels: float) -> float:
    words = [*map(int, levels)]
    return murmur3_of_bytes(struct.pack(f"<{len(words)}I", *words)) % buckets if min(words) >= 0 else -1


def _bisected(keys: Sequence[float], values: Sequence[float], key: float, default: float) -> float:
    place = bisect_left(keys, key)
    return values[place] if place < len(keys) and keys[place] == key else default


def _weights(
    reader: CellReader, entries: Sequence[object] | None, cells: Sequence[object] | None
) -> list[float]:
    """A missing entry needs none."""
    pairs = zip(entries or (), map(reader.number, cells or ()), strict=True)
    weights = [0.0 if entry is None else weight for entry, weight in pairs]
    if not all(abs(weight) <= LARGEST_UNSCALED for weight in weights):
        raise NeedsTable
    return weights


def _combined(combiner: str, levels: list[float], weights: list[float]) -> list[tuple[int, float]]:
    """The known levels of a list, each with its value."""
    pairs = [pair for pair in zip(map(int, levels), weights, strict=True) if pair[0] >= 0]
    if combiner == "sum":
        return pairs
    known = [weight for _, weight in pairs]
    total = (sum(known) if combiner == "mean" else math.hypot(*known)) or math.inf
    return [(level, weight / total) for level, weight in pairs]


def _scaled(elements: Elements, vector: np.ndarray | None) -> list[float]:
    _, means, shifts, factor = elements
    if vector is not None and vector.shape != means.shape:
        raise NeedsTable
    with np.errstate(over="ignore"):
        return (((means if vector is None else vector) - shifts) * factor).tolist()


class Function:
    """A function of a `record`, written a statement at a time. It raises `ValueError` for a level of NaN."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._numbers, self._depth = schema, count(), 1
        self._reading, self._lines = list[str](), list[str]()
        #: The variable of each expression, in this block and in those around it.
        self._written: ChainMap[Expression, str] = ChainMap()
        self._namespace: dict[str, object] = {
            **{"nan": math.nan, "inf": math.inf, "copysign": math.copysign, "log1p": math.log1p},
            **{
                "bisect": bisect_right,
                "zero_fraction": re.compile(rf"\A{ZERO_FRACTION}\Z", re.ASCII),
                "fold": _fold,
            },
            **{"murmur3": murmur3_of_bytes, "hash_levels": _hash_levels},
        }

    def compiled(self, result: str) -> Callable:
        lines = ["def function(record):", *self._reading, *self._lines, f" return {result}"]
        exec(compile("\n".join(lines), "<expressions of a model's columns>", "exec"), self._namespace)
        return self._namespace.pop("function")  # type: ignore[return-value]

    def constant(self, value: object) -> str:
        self._namespace[name := f"c{next(self._numbers)}"] = value
        return name

    def variable(self, source: str | None = None) -> str:
        name = f"v{next(self._numbers)}"
        if source:
            self.line(f"{name} = {source}")
        return name

    def line(self, statement: str) -> None:
        self._lines.append(" " * self._depth + statement)

    @contextmanager
    def block(self, head: str, *defined: tuple[Expression, str]) -> Iterator[None]:
        """What is computed within it is not known after it."""
        self.line(f"{head}:")
        self._depth, self._written = self._depth + 1, self._written.new_child(dict(defined))
        yield
        self._depth, self._written = self._depth - 1, self._written.parents

    def write(self, value: Value) -> str:
        """A variable or a literal that has the value."""
        if not isinstance(value, Expression):
            return repr(float(value))
        if value in self._written:
            return self._written[value]
        if isinstance(value, Input):
            return self._input(value)
        if isinstance(value, Lookup):
            self._written[value] = self.variable(self._lookup(value))
        elif isinstance(value, Call):
            self._written[value] = self._call(value)
        return self._written[value]

    def _input(self, source: Input) -> str:
        """Each is read first, since a bad cell is an error even where nothing needs it."""
        reader = CellReader(
            source.name, self._schema, source.separator, source.day_first, source.format, source.rounded
        )
        name, read = self.variable(), self.constant(getattr(reader, source.form))
        self._reading.append(f" {name} = {read}(record[{self.constant(source.name)}])")
        self._written.maps[-1][source] = name
        return name

    def _call(self, call: Call) -> str:
        first, *others = call.arguments
        if call.function == "fill":
            result = self.variable(self.write(first))
            for other in others:
                with self.block(f"if {result} != {result}"):
                    self.line(f"{result} = {self.write(other)}")
            return result
        if call.function == "if_missing":
            test, result = self.write(first), self.variable()
            for head, other in zip((f"if {test} != {test}", "else"), others, strict=True):
                with self.block(head):
                    self.line(f"{result} = {self.write(other)}")
            return result
        if call.function not in _TEMPLATES:
            raise Inexpressible(call.function)
        arguments = [*map(self.write, call.arguments)]
        return self.variable(_TEMPLATES[call.function].format(*arguments, all=", ".join(arguments)))

    def _lookup(self, lookup: Lookup) -> str:
        key, default, keys, values = (
            self.write(lookup.argument),
            self.write(lookup.default),
            lookup.keys,
            lookup.values,
        )
        if isinstance(lookup, Ranges):
            place = f"bisect({self.constant(keys.tolist())}, {key})"
            return f"{self.constant(values.tolist())}[{place}] if {key} == {key} else {default}"
        if not len(keys):
            return default
        if isinstance(keys, np.ndarray) and len(keys) > _MOST_KEYS:
            find = partial(_bisected, keys.data, values.data)
            return f"{self.constant(find)}({key}, {default})"
        return (
            f"{self.constant(dict(zip(keys.tolist(), values.tolist(), strict=True)))}.get({key}, {default})"
        )

    def scaled(self, elements: Elements) -> str:
        """A variable with the list of these features."""
        return self.variable(f"{self.constant(partial(_scaled, elements))}({self.write(elements.source)})")

    def combined(self, entries: Entries) -> str:
        """A variable with the list's known levels, each in a pair with its value."""
        cells, levels, entry = self.write(entries.source), self.variable("[]"), self.variable()
        read = self.constant(getattr(CellReader(entries.source.name, Schema()), entries.entry.form))
        with self.block(f"for {entry} in map({read}, {cells} or ())", (entries.entry, entry)):
            self.line(f"{levels}.append({self.write(entries.level)})")
        weights = f"[1.0] * len({levels})"
        if entries.weights:
            read = self.constant(partial(_weights, CellReader(entries.weights.name, Schema())))
            weights = f"{read}({cells}, {self.write(entries.weights)})"
        return self.variable(f"{self.constant(partial(_combined, entries.combiner))}({levels}, {weights})")
