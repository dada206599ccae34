"""Settling among ranks what each has found in its own share of a file."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.data.features import Habits, read_column
from torchlin.data.inference import Finding
from torchlin.data.source import Source
from torchlin.roles import Role
from torchlin.team import Team

_MOST_LABELS = 10_000


def agreed_findings(
    source: Source, findings: Mapping[str, Finding], lenient: Collection[str], team: Team
) -> dict[str, Finding]:
    """A column that any rank finds to be categories is that on all, and it is left out only if all agree."""
    if team.size == 1:
        return dict(findings)
    views = team.gather(
        {name: (replace(found, values=None), source[name][0].as_py()) for name, found in findings.items()}
    )
    agreed = {}
    for name, own in findings.items():
        if not all(name in view for view in views):  # Another rank has left it on the way, as an id.
            agreed[name] = replace(own, left_out_as="id-like", stray=None)
            continue
        found, firsts = zip(*(view[name] for view in views), strict=True)
        filled = [other for other in found if other.left_out_as != "empty"] or [found[0]]
        role = filled[0].role if len({other.role for other in filled}) == 1 else Role.CATEGORICAL
        reasons = {other.left_out_as for other in filled}
        reason = reasons.pop() if len(reasons) == 1 else None
        if reason == "constant" and len(set(map(str, firsts))) > 1:
            reason = None
        order = next((other.day_first for other in found if other.day_first is not None), None)
        flags = {meaning: word for other in reversed(found) for meaning, word in (other.flags or {}).items()}
        unified = any(other.flags is not None for other in found) and role == Role.CATEGORICAL
        if role and (role, order, flags) != (own.role, own.day_first, own.flags or {}):
            habits = Habits(
                list(lenient), {} if order is None else {name: order}, {name: flags} if unified else {}
            )
            own = read_column(source, name, role, habits)
        agreed[name] = replace(own, left_out_as=reason, day_first=order, flags=flags if unified else None)
    return agreed


def all_labels(source: Source, name: str, team: Team) -> Source:
    """A few rows with each label that any rank has."""
    if team.size == 1:
        return source
    counted = pc.value_counts(_plain(source[name]))[:_MOST_LABELS]
    few = np.repeat(np.arange(len(counted)), np.minimum(counted.field("counts").to_numpy(), 3))
    return _gathered(source, name, counted.field("values").take(few), team)


def whole_column(source: Source, name: str, team: Team) -> Source:
    """That column of all ranks' rows."""
    return source if team.size == 1 else _gathered(source, name, _plain(source[name]).combine_chunks(), team)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _gathered(source: Source, name: str, own: Any, team: Team) -> Source:
    parts = team.gather(pa.table({name: own}))
    return replace(
        source,
        table=pa.concat_tables(parts, promote_options="permissive"),
        locate=None,
        matrix=None,
        folder=None,
    )
