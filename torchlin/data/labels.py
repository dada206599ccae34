"""The target column: its classes, and each row's index among them."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data import cells
from torchlin.data.cells import Levels
from torchlin.data.source import Notify, Source, listed
from torchlin.errors import InputError

Label: TypeAlias = bool | int | float | str

MOST_CLASSES = 2000
_MOST_FRACTIONAL_CLASSES = 20
_BOOLEAN = "(?i:true|false)"


def find_classes(source: Source, name: str, aliases: Mapping[str, str], notify: Notify) -> list[Label]:
    """The sorted classes of a target column: integers or booleans if all are written so, or else text."""
    levels = Levels.of(source, name)
    place = f"{source.name}, column {name!r}"
    fractional = levels.is_number & ~levels.matching(r"[+-]?\d{1,18}(\.0*)?|[+-]?\d(\.\d*)?[eE]\+?0?\d")
    if len(levels.texts) > MOST_CLASSES or fractional.sum() > _MOST_FRACTIONAL_CLASSES:
        raise InputError(
            f"{place} has {len(levels.texts):,} distinct values, so it looks like a measurement or an id. "
            f"A target holds classes, at most {MOST_CLASSES:,} of them."
        )
    texts = [aliases.get(text, text) for text in levels.texts.to_pylist()]
    stated = ~levels.matching(cells.NO_VALUE)
    keys = [_key(text) for text, is_stated in zip(texts, stated, strict=True) if is_stated]
    kind = source[name].type
    declared_text = source.typed and "string" in str(kind)
    classes: list[Label]
    if not declared_text and all(isinstance(key, bool) for key in keys):
        classes = [*sorted({bool(key) for key in keys})]
    elif not declared_text and all(map(_is_whole, keys)) and not levels.matching(cells.ZERO_PADDED).any():
        classes = [*sorted({int(key) for key in keys})]
    else:
        classes = [*sorted(set(texts))]
        _point_out_doubtful(levels, stated, place, notify)
    if len(classes) < 2:
        found = f"only the class {listed(classes)}" if classes else "no labels"
        raise InputError(f"{place} has {found}. Training needs at least two classes.")
    return classes


def read_targets(
    source: Source, name: str, classes: Sequence[Label], aliases: Mapping[str, str]
) -> np.ndarray:
    """Each row's index in `classes`, or -1 where it has no label."""
    levels = Levels.of(source, name)
    index = ClassIndex(classes)
    # Past this many, some label is sure to be unknown, and the first of those is all that is needed.
    texts = levels.texts[: 4 * len(classes) + MOST_CLASSES].to_pylist()
    indices = np.full(len(levels.texts), -1)
    indices[: len(texts)] = [index.find(aliases.get(text, text)) for text in texts]
    unknown = (indices < 0) & ~levels.matching(cells.NO_VALUE)
    if unknown.any():
        row, text = levels.first(unknown)
        raise source.fault(
            name, row, f"the label {text} was not seen in training. The classes are {listed(classes)}."
        )
    return levels.per_row(indices, -1)


class ClassIndex:
    """Finds a class from its spelling: `1.0` is the class 1, and `TRUE` the class True."""

    def __init__(self, classes: Sequence[Label]) -> None:
        self._by_text = {str(label).strip(): index for index, label in enumerate(classes)}
        self._by_key = {_key(text): index for text, index in self._by_text.items()}

    def find(self, text: str) -> int:
        """The index of the class, or -1."""
        return self._by_text.get(text, self._by_key.get(_key(text), -1))


def _key(text: str) -> bool | Decimal | str:
    if re.fullmatch(_BOOLEAN, text):
        return text.lower() == "true"
    # A long exponent is more likely a hexadecimal code than a number.
    if re.fullmatch(cells.DECIMAL, text) and not re.search(r"[eE][+-]?\d{3}", text):
        return Decimal(text)
    return text


def _is_whole(key: bool | Decimal | str) -> bool:
    return isinstance(key, Decimal) and abs(key) < 2**63 and key == int(key)


def _point_out_doubtful(levels: Levels, stated: np.ndarray, place: str, notify: Notify) -> None:
    if not stated.all():
        notify(
            f"{place}: {levels.first(~stated)[1]} counts as a class. Only a blank is a missing text label."
        )
    if len(pc.unique(pc.utf8_lower(levels.texts))) < len(levels.texts):
        notify(f"{place}: labels that differ only in case count as different classes.")
    if lone := levels.texts.filter(pa.array(levels.counts == 1)).to_pylist():
        notify(f"{place}: only one row has the label {listed(lone)}.")
