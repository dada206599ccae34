"""Schema sync: ranks settle what each has found in its own rows, so that all read them alike."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.dates import dates_in
from torchlin.data.inference import ColumnInfo
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.io.source import Source
from torchlin.runtime.distributed import ProcessGroup

_MOST_LABELS = 10_000


def synced_date_orders(table: Table, names: Collection[str], group: ProcessGroup) -> dict[str, bool]:
    """The order of day and month that any rank's rows of these columns show."""
    if group.size == 1 or table.source is None:
        return {}
    texts = [name for name in names if table.role(name) == Role.CATEGORICAL]
    orders = {name: dates_in(table.texts(name).trimmed(), name, None).day_first for name in texts}
    views = group.all_gather(orders | dict(table.source.day_first))
    return {name: order for view in reversed(views) for name, order in view.items() if order is not None}


def _common_role(roles: set[Role | None]) -> Role | None:
    """One under which every rank can read its rows."""
    if len(roles) == 1:
        return roles.pop()
    if roles == {Role.VECTOR, Role.MULTI_VALUED}:
        return Role.MULTI_VALUED
    return Role.TEXT if Role.TEXT in roles else Role.CATEGORICAL


def synced_infos(
    table: Table,
    infos: dict[str, ColumnInfo],
    reread: Callable[[str, Role, bool | None, dict[str, str] | None], ColumnInfo],
    group: ProcessGroup,
) -> dict[str, ColumnInfo]:
    """Each column gets one role on all ranks. All must agree to drop one."""
    if group.size == 1:
        return infos
    first_row = table.take(np.arange(1))
    views: list[Mapping[str, tuple[ColumnInfo, str | None]]] = group.all_gather(
        {
            name: (
                replace(info, values=None),
                str(first_row.arrow(name)) if info.left_out_as == "constant" else None,
            )
            for name, info in infos.items()
        }
    )
    if any(view.keys() != infos.keys() for view in views):
        raise InputError("The ranks' tables have different columns.")
    synced = {}
    for name, info in infos.items():
        found, constants = zip(*(view[name] for view in views), strict=True)
        filled = [other for other in found if other.left_out_as != "empty"] or [found[0]]
        role = _common_role({other.role for other in filled})
        agree = len({other.left_out_as for other in filled}) == 1 and len(set(constants)) == 1
        order = next((other.day_first for other in found if other.day_first is not None), None)
        flags = None
        if role == Role.CATEGORICAL and any(other.flags is not None for other in found):
            flags = {
                meaning: word for other in reversed(found) for meaning, word in (other.flags or {}).items()
            }
        if role and (role, order, flags or {}) != (info.role, info.day_first, info.flags or {}):
            info = reread(name, role, order, flags)
        synced[name] = replace(
            info, left_out_as=filled[0].left_out_as if agree else None, day_first=order, flags=flags
        )
    return synced


def all_labels(table: Table, name: str, group: ProcessGroup) -> Table:
    """A few rows with each label that any rank has."""
    if group.size == 1:
        return table
    counted = pc.value_counts(table.arrow(name))[:_MOST_LABELS]
    few = np.repeat(np.arange(len(counted)), np.minimum(counted.field("counts").to_numpy(), 3))
    return _gathered(table, name, counted.field("values").take(few), group)


def whole_column(table: Table, name: str, group: ProcessGroup) -> Table:
    """That column of all ranks' rows."""
    return table if group.size == 1 else _gathered(table, name, table.arrow(name), group)


def _gathered(table: Table, name: str, column: pa.Array, group: ProcessGroup) -> Table:
    rows = pa.concat_tables(group.all_gather(pa.table({name: column})), promote_options="permissive")
    return Table(Source(table.title, rows, table.options, table.typed))
