"""Which columns are features, and whether each holds numbers or categories."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data import cells
from torchlin.data.cells import Levels
from torchlin.data.source import Notify, Source, listed
from torchlin.errors import InputError

_STRAY_SHARE = 0.05  # words in at most this share of a column's rows look like mistakes, not like levels
_SKIPPED_ID_SHARE = 0.05  # a row counter may have lost this share of its rows
_EXACT_INTEGERS = 2**53

_T = TypeVar("_T")


@dataclass(frozen=True)
class Features:
    """Columns ready for an estimator, and for each whether it is numeric."""

    table: pa.Table
    numeric: dict[str, bool]


@dataclass(frozen=True)
class _Finding:
    """What one column turned out to be."""

    values: np.ndarray | pa.Array | pa.ChunkedArray | None
    left_out_as: str | None = None
    note: str | None = None
    strays: Levels | None = None


def read_features(source: Source, numeric: Mapping[str, bool], lenient: Collection[str] = ()) -> pa.Table:
    """Read columns whose roles are known. In the `lenient` ones, a word is a missing number."""
    source.require(numeric, "the model")

    def read(name: str) -> np.ndarray | pa.Array | pa.ChunkedArray:
        if numeric[name]:
            return cells.read_numbers(source, name, words_are_missing=name in lenient)
        return cells.read_categories(source, name)

    return pa.table(_for_each(numeric, read))


def infer_features(
    source: Source,
    names: Sequence[str],
    notify: Notify,
    *,
    categorical: Collection[str] = (),
    numeric: Collection[str] = (),
    keep_all: bool = False,
) -> Features:
    """Give a role to each of `names`. Unless `keep_all`, those that cannot help a model are left out."""

    def examine(name: str) -> _Finding:
        if name in categorical:
            return _Finding(cells.read_categories(source, name))
        if name in numeric:
            values = cells.read_numbers(source, name, words_are_missing=True)
            missing = np.isnan(values).sum()
            return _Finding(values, note=f"has no number in {missing:,} of its rows." if missing else None)
        if not keep_all and not cells.is_scalar(source[name].type):
            return _Finding(None, "not single values")
        if not keep_all and name.startswith("__index_level_"):  # how pandas saves its index
            return _Finding(None, "id-like")
        return _examine(source, name)

    findings = _for_each(names, examine)
    _refuse_strays(source, {name: found.strays for name, found in findings.items() if found.strays})
    kept, left_out = {}, dict[str, list[str]]()
    for name, found in findings.items():
        if found.left_out_as and not keep_all:
            left_out.setdefault(found.left_out_as, []).append(name)
            continue
        kept[name] = found.values
        if found.note:
            notify(f"Column {name!r} {found.note}")
    for reason, columns in left_out.items():
        notify(f"Left out as {reason}: {listed(columns, 50)}.")
    if not kept:
        raise InputError(f"{source.name} has no feature columns left. Name the ones to use with --features.")
    return Features(pa.table(kept), {name: isinstance(values, np.ndarray) for name, values in kept.items()})


def _for_each(names: Iterable[str], work: Callable[[str], _T]) -> dict[str, _T]:
    # Arrow's kernels use one thread each and release the GIL.
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return dict(zip(names, pool.map(work, names), strict=True))


def _examine(source: Source, name: str) -> _Finding:
    column = source[name]
    if pa.types.is_boolean(column.type):
        return _Finding(column)
    if source.typed and not cells.is_numeric(column.type):
        return _as_categories(Levels.of(source, name))

    values, levels = cells.plain_numbers(column), None
    if values is None:
        levels = Levels.of(source, name)
        if levels.is_word.any() or not levels.is_number.any():
            return _examine_text(levels)
        values = levels.numbers()
    if _counts_rows(values):
        return _Finding(values, "id-like")
    if _may_be_codes(column, values):
        levels = levels or Levels.of(source, name)
        if (levels.matching(r"-?\d+") == levels.is_number).all():
            inexact = levels.matching(rf"{cells.ZERO_PADDED}|-?\d{{16,}}")
            if inexact.any():
                text = levels.first(inexact)[1]
                return _as_categories(levels, f"is read as categories, because {text} looks like a code.")
    return _Finding(cells.finite(source, name, values), "empty" if np.isnan(values).all() else None)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these are distinct whole numbers that all but fill their range, in any order."""
    if len(np.unique(values[:1000], equal_nan=False)) < len(values[:1000]):
        return False
    present = values[~np.isnan(values)]
    return bool(
        len(present) > max(2, len(values) / 2)
        and present.max() < present.min() + len(present) * (1 + _SKIPPED_ID_SHARE)
        and (present == np.floor(present)).all()
        and len(np.unique(present)) == len(present)
    )


def _may_be_codes(column: pa.ChunkedArray, values: np.ndarray) -> bool:
    """A quick test for digits that a float would lose: leading zeros, or too many."""
    if pa.types.is_floating(column.type):
        return False
    size = np.abs(values)
    if (size >= _EXACT_INTEGERS).any():
        return True
    if not pa.types.is_string(column.type):
        return False
    return bool(pc.any(pc.and_(pc.starts_with(pc.ascii_ltrim_whitespace(column), "0"), size >= 1)).as_py())


def _examine_text(levels: Levels) -> _Finding:
    """Tell a column of categories from a column of numbers with something else among them."""
    numbers, words = levels.counts[levels.is_number].sum(), levels.counts[levels.is_word].sum()
    if not words:
        return _as_categories(levels)
    formatted = levels.counts[levels.is_formatted_number].sum()
    number_levels = (levels.is_number | levels.is_formatted_number).sum()
    mostly_number_levels = 2 * number_levels >= (levels.is_number | levels.is_word).sum()
    if (
        mostly_number_levels
        and words - formatted <= max(1, _STRAY_SHARE * (numbers + words)) < numbers + formatted
    ):
        return _Finding(None, strays=levels)
    if mostly_number_levels or numbers >= words:
        text = levels.first(levels.is_word)[1]
        return _as_categories(levels, f"is read as categories, because it has {text} among its numbers.")
    return _as_categories(levels)


def _as_categories(levels: Levels, note: str | None = None) -> _Finding:
    filled = levels.counts.sum()
    if not filled:
        return _Finding(levels.categories(), "empty")
    unique = filled == len(levels.texts) and 2 * filled > len(levels.codes)
    advice = note and f"{note} --categorical or --numeric settles it."
    return _Finding(levels.categories(), "id-like" if unique else None, advice)


def _refuse_strays(source: Source, strays: Mapping[str, Levels]) -> None:
    if not strays:
        return
    (name, levels), *others = strays.items()
    if levels.is_formatted_number.any():
        row, text = levels.first(levels.is_formatted_number)
        problem = f"{text} is not a plain number. Write numbers as 1234.5, with no units or grouping"
    else:
        row, text = levels.first(levels.is_word)
        problem = f"{text} is among numbers. Correct it, or pass --numeric {name!r} to read words as missing"
    problem += f", or pass --categorical {name!r} to read the column as categories."
    if others:
        problem += f" The same goes for {listed([name for name, _ in others])}."
    if row == 0 and others:
        problem += " If this line is a second header, pass --skip-rows 1."
    raise source.fault(name, row, problem)
