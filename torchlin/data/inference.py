"""What a column holds, when nobody has said. The same rules serve frames and files."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.categories import Cells, Levels, matches
from torchlin.data.dates import ParsedDates, dates_in, format_advice, look_like_dates
from torchlin.data.free_text import is_free_text
from torchlin.data.notes import LIKE_CODES
from torchlin.data.numbers import TIME_SPAN, ZERO_PADDED, TextNumbers, plain_numbers
from torchlin.data.roles import Role, role_of_type
from torchlin.data.spellings import as_features, case_variants, have_one_spelling, stop_variants, usual_flags
from torchlin.data.table import Table
from torchlin.data.vector_inference import holds_vectors
from torchlin.data.vectors import read_vectors
from torchlin.errors import worded
from torchlin.io.arrow_types import is_scalar, vectors_to_arrow
from torchlin.io.source import listed
from torchlin.strings.buffers import TEXT
from torchlin.strings.numbers import NO_VALUE

_STRAY_SHARE = 0.05  # Words in at most this share of a column's rows look like mistakes, not like levels.
_FEW_VALUES = 30  # So few numbers, with words among them, are likely to be levels.
_FEW_MISTAKES = 10  # More words than this with digits in them, such as V57, are codes.
_EXACT_INTEGERS = 2**53
#: The first rows, in which integer codes are looked for.
HEAD_ROWS = 2000
# So many levels and rows are probed in Python, which spares most text every pattern below.
_PROBED = 32
_WORD = re.compile(rf"(?!{NO_VALUE}$|[+-]?(?i:inf|infinity)$).*[^\W\d_eE]")
_NUMBER = r"-?\d[\d.,]*"
_WITH_UNIT = re.compile(
    rf"""{_NUMBER} ?(?:[^\W\d_]|°)(?:[^\W\d_]|/){{0,5}}|[^\W\d_]{{0,3}}[$¢-¥₠-₿ ='"]+{_NUMBER}"?"""
)
_TIMESTAMP = re.compile(r"(?=.{,64}$)(?=.*\d:\d\d).*\d{4}.*")
_GROUPED_BY_DOTS = r"-?(0|[1-9]\d{0,2}(\.\d{3})?)"


@dataclass(frozen=True)
class ColumnInfo:
    """What one column turned out to be.

    Attributes:
        values: For a model; None if the table's own column will do.
        left_out_as: Why the column cannot help a model.
        notes: Each ends a sentence that starts with the column's name.
        stray: A row that is not like the others, and what to do about it. `role` is that of the others.
        proposal: The role that would best take in such rows; None if they call for another option.
        day_first: The order that its dates showed.
        flags: For text whose spellings were unified, its spelling of true and of false.
    """

    role: Role | None
    values: np.ndarray | Levels | pa.ChunkedArray | None = None
    left_out_as: str | None = None
    notes: tuple[str, ...] = ()
    stray: tuple[int, str] | None = None
    proposal: Role | None = None
    day_first: bool | None = None
    flags: dict[str, str] | None = None

    @property
    def is_blank(self) -> bool:
        """Whether it counts as numeric only because it has no value."""
        return self.role == Role.NUMERIC and self.left_out_as == "empty"


def readable_role(table: Table, name: str) -> Role | None:
    """That of its type; None for records, lists of lists, and bytes that are no text."""
    role, kind = table.role(name), table.arrow_type(name)
    return role if kind is None or role in (Role.MULTI_VALUED, Role.VECTOR) or is_scalar(kind) else None


def infer_column(table: Table, name: str, fold_case: bool = False) -> ColumnInfo:
    if (role := readable_role(table, name)) is None:
        return ColumnInfo(None, None, "not single values")
    if role != Role.NUMERIC and holds_vectors(table, name):
        return as_vectors(table, name, _vector_notes(table, name))
    if role == Role.VECTOR:
        if len(pc.list_flatten(table.column(name))):
            return ColumnInfo(role, None, "lists of several lengths")
        return _as_numbers(table, name, np.full(table.rows, np.nan))
    if role == Role.MULTI_VALUED:
        lists: pa.ChunkedArray = table.column(name)
        return ColumnInfo(role, lists, None if len(pc.list_flatten(lists)) else "empty")
    if role == Role.DATE:
        return _as_dates(table.dates(name))
    if role == Role.NUMERIC and table.source is None and not _has_long_integers(table.column(name)):
        return numbers_in_memory(table, name)
    if role == Role.CATEGORICAL and not table.holds_text(name):
        return as_categories(table, name, table.texts(name), fold_case)
    values = _plain_numbers(table, name)
    if values is not None and not _needs_its_digits(table, name, values):
        return _as_numbers(table, name, values)
    if table.holds_text(name) and (table.is_bare_column or is_free_text(table.column(name))):
        return as_free_text(table, name)
    return _infer_from_text(table, name, fold_case)


def as_free_text(table: Table, name: str) -> ColumnInfo:
    """In memory it gets long offsets, without which no more than 2 GB of its rows could be taken."""
    column = table.column(name)
    widen = table.arrow_type(name) == pa.string() and not table.on_disk
    return ColumnInfo(Role.TEXT, pa.chunked_array(column).cast(TEXT) if widen else column)


def as_vectors(table: Table, name: str, notes: tuple[str, ...] = ()) -> ColumnInfo:
    matrix = np.asarray(read_vectors(table, name))
    return ColumnInfo(Role.VECTOR, vectors_to_arrow(matrix), notes=notes)


def _vector_notes(table: Table, name: str) -> tuple[str, ...]:
    kind = table.arrow_type(name)
    if kind is None or role_of_type(kind) != Role.MULTI_VALUED or kind.value_type.bit_width == 8:
        return ()
    remedy = worded(python=f"declare it as columns.MultiValued({name!r})", cli=f"pass --multi {name!r}")
    return (f"is read as quantised vectors. If its lists are of ids, {remedy}.",)


def first_numbers(table: Table, name: str) -> np.ndarray:
    return (table if table.rows <= HEAD_ROWS else table.take(np.arange(HEAD_ROWS))).host_numbers(name)


def numbers_in_memory(table: Table, name: str) -> ColumnInfo:
    """The model reads the table's own column, so its first rows are usually enough here."""
    head = first_numbers(table, name)
    empty = _is_empty(head) and _is_empty(table.host_numbers(name))
    return ColumnInfo(Role.NUMERIC, None, "empty" if empty else None, _code_notes(name, head))


def plain_values(block: Table, name: str, day_first: bool | None) -> tuple[np.ndarray, bool | None] | None:
    """A block's numbers, or its dates and their order, unless a cell could make the column something else."""
    if block.role(name) == Role.DATE:
        return block.dates(name).instants, None
    if (values := _plain_numbers(block, name)) is None:
        text = TextNumbers(block.texts(name).trimmed(), block.options)
        probed = _probed(text.levels)
        if look_like_dates(probed):
            flag = block.options.day_first
            dates = dates_in(text.levels, name, day_first if flag is None else flag)
            return None if dates.stray else (dates.instants, dates.day_first)
        if _mostly_words(text.levels, probed) or text.is_word.any():
            return None
        values = text.values()
    return None if _needs_its_digits(block, name, values) else (values.astype(np.float64, copy=False), None)


def finite(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`, read from the named column, unless one is infinite."""
    if (infinite := np.isinf(values)).any():
        raise table.fault(
            name, int(infinite.argmax()), "the number is infinite. Correct it or leave it blank."
        )
    return values


def _plain_numbers(table: Table, name: str) -> np.ndarray | None:
    """None for text that must be looked at more closely."""
    if table.role(name) == Role.NUMERIC:
        return table.host_numbers(name)
    return None if table.typed else plain_numbers(table.column(name), table.options)


def _is_empty(values: np.ndarray) -> bool:
    return bool(np.isnan(values[0]) and np.isnan(values).all())


def _is_constant(values: np.ndarray) -> bool:
    return bool((values[:100] == values[0]).all() and (values == values[0]).all())


def constancy(indices: np.ndarray) -> str | None:
    """Why levels cannot help, if so. A blank counts as one: whether a cell is filled can tell much."""
    return ("constant" if indices[0] >= 0 else "empty") if _is_constant(indices) else None


def _as_numbers(table: Table, name: str, values: np.ndarray) -> ColumnInfo:
    """A constant one stays, as it does in an array."""
    reason = "empty" if _is_empty(values) else None
    return ColumnInfo(
        Role.NUMERIC, finite(table, name, values), reason, _code_notes(name, values[:HEAD_ROWS])
    )


def _as_dates(dates: ParsedDates) -> ColumnInfo:
    reason = "empty" if _is_empty(dates.instants) else "constant" if _is_constant(dates.instants) else None
    return ColumnInfo(Role.DATE, dates.instants, reason, day_first=dates.day_first)


def _code_notes(name: str, head: np.ndarray) -> tuple[str, ...]:
    """A measured number of five digits seldom comes twice, unless it is round or has a narrow range."""
    if len(head) < HEAD_ROWS or 2 * len(large := head[head >= 10_000]) < HEAD_ROWS:
        return ()
    distinct = np.unique(large)
    if not 2 < len(distinct) < min(0.8 * len(large), np.ptp(distinct) / 10):
        return ()
    if (distinct % 1).any() or 2 * np.count_nonzero(distinct % 5) < len(distinct):
        return ()
    remedy = worded(python=f"declare it as columns.Categorical({name!r})", cli=f"pass --categorical {name!r}")
    return (f"{LIKE_CODES} If they are codes, {remedy}.",)


def _has_long_integers(column: Cells) -> bool:
    """Whether a column of numbers has a type, and values, that a float cannot hold exactly."""
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "iu" and max(int(column.max()), -int(column.min())) >= _EXACT_INTEGERS
    kind = getattr(column, "type", pa.null())
    if not (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        return False
    return any(abs(end or 0) >= _EXACT_INTEGERS for end in pc.min_max(column).as_py().values())


def _needs_its_digits(table: Table, name: str, values: np.ndarray) -> bool:
    """A quick test for what a float would lose: leading zeros, too many digits, or dots between thousands."""
    if table.role(name) == Role.NUMERIC:
        return _has_long_integers(table.column(name))
    column: pa.ChunkedArray = table.column(name)
    head = values[:1000]
    if matches(pc.utf8_trim_whitespace(column[:1000].drop_null()), _GROUPED_BY_DOTS).all():
        if (values > np.floor(values)).any():
            return True
    elif (head > np.floor(head)).any():
        return False
    if max(float(np.fmax.reduce(values)), -float(np.fmin.reduce(values))) >= _EXACT_INTEGERS:
        return True
    zeros = pc.starts_with(pc.ascii_ltrim_whitespace(column), "0")
    return bool((np.asarray(zeros.fill_null(False)) & (values >= 1)).any())


def _probed(levels: Levels) -> list[str]:
    return levels.texts[:: len(levels.texts) // _PROBED + 1].to_pylist()


def _mostly_words(levels: Levels, probed: list[str]) -> bool:
    """Whether numbers are rare among the levels, and among the rows too."""

    def are_words(texts: list[str]) -> bool:
        return sum(_WORD.match(text) is not None for text in texts) > 0.75 * len(texts)

    rows = levels.codes[:: len(levels.codes) // _PROBED + 1]
    return are_words(probed) and are_words(levels.texts.take(rows[rows >= 0]).to_pylist())


def _few(strays: int, rows: int) -> bool:
    return strays <= max(1, _STRAY_SHARE * rows) < rows - strays


def _infer_from_text(table: Table, name: str, fold_case: bool) -> ColumnInfo:
    """Tell categories from dates or numbers, which may have something else among them."""
    written = table.texts(name)
    levels = written.trimmed()
    text, probed = TextNumbers(levels, table.options), _probed(levels)
    found: ColumnInfo | str | None
    if look_like_dates(probed):
        found = _dates_or_reason(levels, name, table.options.day_first)
    elif (
        any(re.fullmatch(TIME_SPAN, cell) for cell in probed[:3]) and (seconds := text.seconds()) is not None
    ):
        found = ColumnInfo(Role.NUMERIC, seconds)
    elif _mostly_words(levels, probed):
        found = None
    elif text.is_word.any():
        found = _strays_or_reason(text, name)
    else:
        found = _numbers_or_reason(table, name, text) if text.is_number.any() else None
    if isinstance(found, ColumnInfo):
        return found
    info = as_categories(table, name, written, fold_case, found or _unparsed_reason(name, probed))
    if info.left_out_as == "empty" and not table.typed:  # Nothing says that it is text.
        return _as_numbers(table, name, np.full(table.rows, np.nan))
    return info


def _dates_or_reason(levels: Levels, name: str, day_first: bool | None) -> ColumnInfo | str:
    """Here and below, text in place of a result is the reason to read the column as categories."""
    dates = dates_in(levels, name, day_first)
    if dates.stray is None:
        return _as_dates(dates)
    if dates.is_word is None:
        return ColumnInfo(Role.DATE, dates.instants, stray=dates.stray)
    word = levels.first(dates.is_word)[1]
    if not _few(levels.rows_with(dates.is_word), levels.rows_with()):
        return f"it has {word} among its dates"
    proposal = None if re.search(r"\d", word) else Role.DATE
    return ColumnInfo(Role.DATE, dates.instants, stray=dates.stray, proposal=proposal)


def _numbers_or_reason(table: Table, name: str, text: TextNumbers) -> ColumnInfo | str | None:
    """For a column with no words."""
    levels = text.levels
    is_whole = levels.matching(r"-?\d+")
    all_whole = (is_whole == text.is_number).all()
    if (
        all_whole
        and (inexact := levels.matching(ZERO_PADDED) | (abs(text.by_level()) >= _EXACT_INTEGERS)).any()
    ):
        return f"{levels.first(inexact)[1]} looks like a code"
    # Whole numbers that were stored as text are usually codes, such as postcodes. Fractions seldom are.
    if table.typed and is_whole.all():
        return "its whole numbers are stored as text"
    # True fractions would not all have three digits while some numbers of three digits have none.
    grouped = (levels.matching(_GROUPED_BY_DOTS) == text.is_number).all() and levels.matching(
        r"-?\d{3}"
    ).any()
    if all_whole or not grouped or table.options.decimal != ".":
        return _as_numbers(table, name, text.values())
    row, cell = levels.first(text.is_number & ~is_whole)
    remedy = worded(
        python=f"If so, read with decimal=',' and thousands='.'; if not, declare columns.Numeric({name!r})",
        cli=f"If so, pass --decimal , --thousands . and if not, --numeric {name!r}",
    )
    return ColumnInfo(
        Role.NUMERIC, text.values(), stray=(row, f"the dot in {cell} may group thousands. {remedy}")
    )


def _strays_or_reason(text: TextNumbers, name: str) -> ColumnInfo | str | None:
    """For a column with some words."""
    levels = text.levels
    numbers, words, formatted = map(
        levels.rows_with, (text.is_number, text.is_word, text.is_formatted_number)
    )
    number_levels = (text.is_number | text.is_formatted_number).sum()
    mostly_number_levels = 2 * number_levels >= (text.is_number | text.is_word).sum()
    codes = (text.is_word & ~text.is_formatted_number & levels.matching(r"\w*\d[\w.]*")).sum()
    if mostly_number_levels and _few(words - formatted, numbers + words) and codes <= _FEW_MISTAKES:
        coded = number_levels <= _FEW_VALUES or codes > 1
        proposal = None if formatted else Role.CATEGORICAL if coded else Role.NUMERIC
        return ColumnInfo(Role.NUMERIC, text.values(), stray=text.advice(name), proposal=proposal)
    if mostly_number_levels or numbers >= words:
        return f"it has {levels.first(text.is_word)[1]} among its numbers"
    return None


def _unparsed_reason(name: str, probed: list[str]) -> str | None:
    """A reason, if the levels are numbers such as `12 kg`, or timestamps that no parser knows."""
    if len(probed) < 10:
        return None
    if all(map(_TIMESTAMP.fullmatch, probed)):
        return f"no parser knows times such as {listed(probed[:1])}. For dates, {format_advice(name)}"
    if sum(_WITH_UNIT.fullmatch(cell) is not None for cell in probed) < 0.9 * len(probed):
        return None
    few_units = 3 * len({re.sub(_NUMBER, "", cell) for cell in probed}) <= min(len(probed), 15)
    return f"its numbers have units or marks, as in {listed(probed[:1])}" if few_units else None


def as_categories(
    table: Table, name: str, written: Levels, fold_case: bool, because: str | None = None
) -> ColumnInfo:
    """With `fold_case` the columns will merge levels that differ by case, so those need no note."""
    notes = []
    if because:
        remedy = worded(
            python=f"columns.Categorical({name!r}) says so.", cli="--categorical or --numeric settles it."
        )
        notes.append(f"is read as categories, because {because}. {remedy}")
    levels, flags = written, dict[str, str]()
    if not have_one_spelling(written):
        levels = written.trimmed()
        levels = as_features(levels, flags := usual_flags(levels))
        remedy = f"columns.Categorical({name!r}, fold_case=True) merges them."
        notes += filter(None, [None if fold_case else case_variants(levels, remedy), stop_variants(levels)])
    # A frame that was tidy needs no tidying when it is scored, which would slow the scoring of one row.
    tidied = table.source is not None or levels is not written
    return ColumnInfo(
        Role.CATEGORICAL, levels, constancy(levels.codes), tuple(notes), flags=flags if tidied else None
    )
