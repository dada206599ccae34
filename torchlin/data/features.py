"""The schema step: from a raw table to the features that a model is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from torchlin.data.categories import Cells, Levels
from torchlin.data.ids import ids_among, may_be_serial, saved_index
from torchlin.data.inference import (
    HEAD_ROWS,
    ColumnInfo,
    as_categories,
    as_free_text,
    as_vectors,
    constancy,
    finite,
    infer_column,
    numbers_in_memory,
    readable_role,
)
from torchlin.data.roles import Role
from torchlin.data.schema import ColumnOptions, Schema, argument
from torchlin.data.spellings import as_features, is_plain
from torchlin.data.sync import synced_date_orders, synced_infos
from torchlin.data.table import Table
from torchlin.errors import InputError, worded
from torchlin.io.arrow_types import is_number
from torchlin.io.options import ReadOptions
from torchlin.io.source import Notify, Source, listed
from torchlin.runtime import memmap
from torchlin.runtime.distributed import current_group
from torchlin.strings.normalize import FEW_TEXTS

# With fewer rows, starting threads costs more than they save.
_MANY_ROWS = 20_000


def for_each[T](names: Collection[str], rows: int, work: Callable[[str], T]) -> dict[str, T]:
    if rows < _MANY_ROWS:
        return {name: work(name) for name in names}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow's kernels use one thread each, without the GIL.
        return dict(zip(names, pool.map(work, names), strict=True))


def read_features(table: Table, schema: Schema) -> Table:
    """Read a table by a schema that is settled."""
    source = table.source
    if source is None:  # The columns themselves read all that has no special spelling.
        special = schema.respelled
        spellings = {name: name for name in table.names if name in special and name in schema.roles}
        roles = schema.roles
    elif source.matrix is None:
        roles = schema.roles or dict.fromkeys(map(str, range(schema.width or 0)), Role.NUMERIC)
        spellings = dict(zip(roles, source.require(roles, "the model"), strict=True))
    elif schema.width is None:
        raise InputError(f"{source.name} holds a sparse matrix, but the model takes named columns.")
    else:
        return table.with_features({}, schema)

    def read(name: str) -> Cells | Levels:
        column, flags = spellings[name], schema.flags.get(name)
        if source and name in schema.blank:  # Whatever it holds now, the model has no use for it.
            return _stored(table, column, np.full(table.rows, np.nan))
        if (
            not source
            and flags is not None
            and table.rows <= FEW_TEXTS
            and is_plain(levels := table.levels(name), flags)
        ):
            return levels
        info = read_column(
            table, column, roles[name], name in schema.lenient, schema.day_first.get(name), flags
        )
        return _stored(table, column, info.values)

    return table.with_features(for_each(spellings, table.rows, read), schema)


def read_column(
    table: Table,
    name: str,
    role: Role,
    lenient: bool = False,
    day_first: bool | None = None,
    flags: dict[str, str] | None = None,
) -> ColumnInfo:
    """Read a column whose role is known."""
    if role == Role.NUMERIC:
        return ColumnInfo(role, finite(table, name, table.host_numbers(name, lenient)))
    if role == Role.VECTOR:
        return as_vectors(table, name)
    if role == Role.DATE:
        dates = table.dates(name, day_first, lenient=lenient)
        return ColumnInfo(role, dates.instants, day_first=dates.day_first)
    if role == Role.TEXT:
        return as_free_text(table, name)
    kind = table.arrow_type(name)
    is_spelled = kind is not None and (is_number(kind) or (pa.types.is_boolean(kind) and not flags))
    if role == Role.MULTI_VALUED or is_spelled:
        column: pa.ChunkedArray = table.column(name)
        return ColumnInfo(role, column)
    return ColumnInfo(role, as_features(table.texts(name).trimmed(), flags), flags=flags)


def read_categories(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A raw column with its levels spelled as a feature's are, to group rows by."""
    values = read_column(Table(pa.table({"": column})), "", Role.CATEGORICAL).values
    return values.to_arrow() if isinstance(values, Levels) else values


def _stored(table: Table, name: str, values: Cells | Levels) -> Cells | Levels:
    """As a table holds them. If it is on disk, so must be the values that were made from its column."""

    def placed(array: np.ndarray) -> np.ndarray:
        if not (table.source and table.source.folder):
            return array
        is_view = array.ctypes.data == table.source[name].chunk(0).buffers()[1].address
        return array if is_view else memmap.spilled(array, table.source.folder)

    if isinstance(values, Levels):  # A file's levels keep their order in every subset of its rows.
        return Levels(placed(values.codes), values.texts) if table.source else values
    if isinstance(values, np.ndarray):
        return pa.array(placed(values)) if values.dtype.kind == "M" else placed(values)
    return values


def examine(
    table: Table,
    names: Sequence[str],
    chosen: ColumnOptions,
    labels: Cells | None = None,
    all_numeric: bool = False,
) -> dict[str, ColumnInfo]:
    """What each of the columns holds, on all ranks. Those with a given role are read by it.

    Args:
        labels: the target column, if it was taken out of a table in memory.
        all_numeric: whether the columns are numbers in memory that must stay numbers.
    """
    group = current_group()
    orders = synced_date_orders(table, [name for name in names if chosen.roles.get(name) == Role.DATE], group)

    def stored(name: str, info: ColumnInfo) -> ColumnInfo:
        return replace(info, values=_stored(table, name, info.values))

    def find(name: str) -> ColumnInfo:
        if all_numeric:
            return numbers_in_memory(table, name)
        if name not in chosen.roles:
            return infer_column(table, name, chosen.fold_case)
        if chosen.roles[name] == Role.VECTOR:
            return as_vectors(table, name)
        # A declared column reads a frame's cells just as they are.
        return (
            _as_given(table, name, chosen, orders.get(name))
            if table.source or (chosen.roles[name] == Role.TEXT and table.holds_text(name))
            else ColumnInfo(chosen.roles[name])
        )

    def reread(name: str, role: Role, day_first: bool | None, flags: dict[str, str] | None) -> ColumnInfo:
        return stored(name, read_column(table, name, role, name in chosen.lenient, day_first, flags))

    infos = for_each(names, table.rows, lambda name: stored(name, find(name)))
    # Rows with no label, such as a spreadsheet's blank ones, do not make a column vary or an id rare.
    labelled = _has_label(table.column(chosen.target) if table.source and chosen.target else labels)
    for name, info in infos.items():
        if labelled is not None and isinstance(info.values, Levels) and name not in chosen.roles:
            infos[name] = replace(info, left_out_as=constancy(info.values.codes[labelled]))
    infos = synced_infos(table, infos, reread, group)
    index, rows = saved_index(table), table.rows if labelled is None else int(labelled.sum())
    inferred = [name for name in infos if name not in chosen.roles]
    if table.typed:
        strays = set().union(*group.all_gather([name for name in inferred if infos[name].stray is not None]))
        for name in filter(strays.__contains__, inferred):
            infos[name] = stored(name, _as_categories_for_stray(table, name, infos[name], chosen.fold_case))
    candidates = {
        name: infos[name].values
        for name in inferred
        if infos[name].role in (Role.CATEGORICAL, Role.NUMERIC) and not infos[name].left_out_as
    }
    for name in ids_among(table, candidates, rows, group) | index.intersection(inferred):
        infos[name] = replace(infos[name], left_out_as="id-like", stray=None)
    return infos


def _has_label(labels: Cells | None) -> np.ndarray | None:
    """None unless only some rows have one."""
    if labels is None:
        return None
    if not isinstance(labels, pa.Array | pa.ChunkedArray):
        blank = np.asarray(pd.isna(labels))
    elif labels.null_count:
        blank = np.asarray(labels.is_null())
    else:
        return None
    return ~blank if blank.any() and not blank.all() else None


def _as_categories_for_stray(table: Table, name: str, info: ColumnInfo, fold_case: bool) -> ColumnInfo:
    """For a column that is stored as text, and has a cell that is no plain number or date on some rank."""
    written, reason = table.texts(name), None
    if info.stray:
        cell = listed([written.texts[written.codes[info.stray[0]]].as_py()])
        reason = f"{cell} is not clearly a {'date' if info.role == Role.DATE else 'number'}"
    return as_categories(table, name, written, fold_case, reason)


def _as_given(table: Table, name: str, chosen: ColumnOptions, day_first: bool | None) -> ColumnInfo:
    role, kind = chosen.roles[name], table.arrow_type(name)
    if role == Role.CATEGORICAL and (table.holds_text(name) or pa.types.is_dictionary(kind)):
        return replace(as_categories(table, name, table.texts(name), chosen.fold_case), left_out_as=None)
    info = read_column(table, name, role, name in chosen.lenient, day_first)
    if name not in chosen.lenient or not (missing := np.isnan(np.asarray(info.values)).sum()):
        return info
    what = "date" if role == Role.DATE else "number"
    if missing == table.rows and (levels := table.texts(name).trimmed()).rows_with():
        row, text = levels.first(np.ones(len(levels.texts), bool))
        raise table.fault(name, row, f"{text} is no {what}, and nor is any other cell. Write them plainly.")
    return replace(info, notes=(f"has no {what} in {missing:,} of its rows.",))


def infer_features(
    table: Table, schema: Schema, chosen: ColumnOptions, notify: Notify, labels: Cells | None = None
) -> Table:
    """Settle the schema. Columns that cannot help a model are left out, unless they were asked for.

    See `examine` for `labels`.
    """
    source = table.source
    if source:
        schema = replace(schema, options=_remembered_options(source), width=source.width)
    if source and source.matrix is not None:
        if chosen.declared or chosen.features or chosen.drop or chosen.roles:
            raise InputError(f"{source.name} holds a sparse matrix, whose columns are all used as they are.")
        if others := chosen.plain_names(source.names):
            notify(f"Left out, for standing beside a sparse matrix: {listed(others)}.")
        return table.with_features({}, schema)
    if not source and table.is_numeric_matrix:
        return table.with_schema(replace(schema, width=table.width))
    names = list(dict.fromkeys([*chosen.plain_names(table.names), *chosen.declared]))
    table.require(names)
    if not (source or chosen.target or chosen.roles) and not current_group().any(
        any(readable_role(table, name) != Role.NUMERIC for name in names)
    ):
        infos = _every_number(table, names, chosen, notify)
    else:
        infos = examine(table, names, chosen, labels)
        _refuse_strays(table, {name: info.stray for name, info in infos.items() if info.stray})
        infos = _useful(table, infos, {*chosen.features, *chosen.declared}, chosen, notify)
    schema = replace(
        _with_roles(schema, infos),
        width=schema.width if table.named else table.width,
        lenient=list(chosen.lenient),
        blank=[name for name, info in infos.items() if info.is_blank and name not in chosen.declared],
    )
    read = {name: info.values for name, info in infos.items() if info.values is not None}
    return table.with_features(read, schema)


def with_late_roles(table: Table, schema: Schema, notify: Notify) -> Schema:
    """For an update from a file: the schema, with roles for the blank columns that these rows fill."""
    if not (table.source and schema.blank):
        return schema
    spellings = dict(zip(schema.blank, table.source.require(schema.blank, "the model"), strict=True))
    chosen = ColumnOptions(lenient=schema.lenient, roles=dict.fromkeys(schema.lenient, Role.NUMERIC))
    infos = examine(table, list(spellings.values()), chosen)
    _refuse_strays(table, {name: info.stray for name, info in infos.items() if info.stray})
    infos = _useful(table, infos, infos, chosen, notify)
    filled = {
        name: infos[column] for name, column in spellings.items() if infos[column].left_out_as != "empty"
    }
    return replace(_with_roles(schema, filled), blank=[name for name in schema.blank if name not in filled])


def _with_roles(schema: Schema, infos: Mapping[str, ColumnInfo]) -> Schema:
    roles = {name: info.role for name, info in infos.items() if info.role}
    day_first = {name: info.day_first for name, info in infos.items() if info.day_first is not None}
    flags = {name: info.flags for name, info in infos.items() if info.flags is not None}
    return replace(
        schema,
        roles={**schema.roles, **roles},
        day_first=schema.day_first | day_first,
        flags=schema.flags | flags,
    )


def _every_number(
    table: Table, names: Sequence[str], chosen: ColumnOptions, notify: Notify
) -> dict[str, ColumnInfo]:
    """scikit-learn's contract: numbers, with labels apart from them, get a coefficient for each column."""
    examined = names
    if current_group().size == 1:
        index = saved_index(table)
        # A fraction is neither an id nor a code, and so few rows can show nothing but an id.
        examined = [name for name in names if name in index or not _starts_with_fraction(table, name)]
        if table.rows < HEAD_ROWS:
            examined = [
                name for name in examined if table.named and (name in index or may_be_serial(table, name))
            ]
    for name, info in examine(table, examined, chosen, all_numeric=True).items() if examined else ():
        for note in info.notes:
            notify(f"Column {name!r} {note}")
        if info.left_out_as == "id-like" and table.named and name not in chosen.declared:
            notify(
                f"Column {name!r} looks like an id or a saved index, which can give away the labels. "
                "Drop it, or list it in columns=[...] to keep it without this warning."
            )
    return dict.fromkeys(names, ColumnInfo(Role.NUMERIC))


def _starts_with_fraction(table: Table, name: str) -> bool:
    column = table.column(name)
    first = column[0].as_py() if isinstance(column, (pa.Array, pa.ChunkedArray)) else column[0].item()
    return isinstance(first, float) and first % 1 > 0


def _useful(
    table: Table,
    infos: Mapping[str, ColumnInfo],
    wanted: Collection[str],
    chosen: ColumnOptions,
    notify: Notify,
) -> dict[str, ColumnInfo]:
    may_change = ("constant", "empty") if chosen.incremental else ()
    reasons = {
        name: info.left_out_as
        for name, info in infos.items()
        if info.left_out_as and name not in wanted and info.left_out_as not in may_change
    }
    if len(reasons) == len(infos):
        raise InputError(
            f"{table.title} has no feature columns left. Name the ones to use with {argument('features')}, "
            f"and declare any short texts with {worded(python='columns.Text(name)', cli='--text')}."
        )
    for name, info in infos.items():
        if info.role is None and name not in reasons:
            raise InputError(
                f"{table.title}, column {name!r} holds {table.arrow_type(name)}, not single values."
            )
        for note in info.notes:
            notify(f"Column {name!r} {note}")
    for reason in dict.fromkeys(reasons.values()):
        notify(f"Left out as {reason}: {listed([name for name in reasons if reasons[name] == reason], 50)}.")
    return {name: info for name, info in infos.items() if name not in reasons}


def _refuse_strays(table: Table, strays: Mapping[str, tuple[int, str]]) -> None:
    if not strays:
        return
    (name, (row, advice)), *others = strays.items()
    remedy = worded(python=f"declare columns.Categorical({name!r})", cli=f"pass --categorical {name!r}")
    problem = f"{advice}; or {remedy} to read the column as categories."
    if others:
        problem += f" The same goes for {listed([name for name, _ in others])}."
    raise table.fault(name, row, problem)


def _remembered_options(source: Source) -> ReadOptions:
    """With what later files need to be read alike."""
    options = replace(source.options, remembered=True)
    if source.typed or options.has_header or options.names:
        return options
    names = source.all_names or source.names
    # A separator at the end of each row makes a last column that is empty.
    spare = not current_group().any(names[-1] not in source or source[names[-1]].null_count < source.rows)
    return replace(options, names=names[: len(names) - spare])
