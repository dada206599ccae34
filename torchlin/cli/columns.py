"""From the flags about columns to the columns of an estimator."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torchlin.cli.column_specs import from_spec
from torchlin.cli.config import specs_in
from torchlin.cli.flags import ColumnFlags
from torchlin.cli.lists import split_list
from torchlin.cli.shapes import with_shapes
from torchlin.columns import (
    Bucketized,
    Categorical,
    Column,
    Crossed,
    Date,
    Hashed,
    MultiValued,
    Numeric,
    Offset,
    Spline,
    Text,
)
from torchlin.columns.base import roles_of
from torchlin.columns.encoder import DEFAULT_KINDS
from torchlin.data.roles import Role
from torchlin.errors import InputError
from torchlin.io.arrow_types import is_list
from torchlin.io.source import Source, listed
from torchlin.strings.normalize import Spellings

_BUCKETS = 2**18
_CROSSED_BINS = 10
_NO_LEVELS = (Numeric, Offset, Spline)


def _sized(item: str) -> tuple[str, int | None]:
    """`city=1000` as its name and its number of buckets."""
    found = re.fullmatch(r"(.+?)\s*=\s*(\d+)", item)
    return (found[1], int(found[2])) if found else (item, None)


def _factor(item: str) -> tuple[str, float]:
    name, _, factor = item.rpartition("=")
    try:
        return name.strip(), float(factor)
    except ValueError:
        raise InputError(f"--penalty-factor takes COL=NUMBER, not {item!r}.") from None


@dataclass(frozen=True)
class Declared:
    """The columns that flags ask for, under the file's own spelling of each name.

    Attributes:
        single: Columns that take the place of what would be inferred for their inputs.
        crosses: Columns that are added. A part that is only a name waits for its role to be known.
        penalties: Factors on the penalty, by the name of a column.
    """

    flags: ColumnFlags
    single: list[Column]
    crosses: list[Crossed]
    penalties: dict[str, float]

    @classmethod
    def of(cls, flags: ColumnFlags, source: Source) -> "Declared":
        def named(flag: str) -> Callable[[str], str]:
            return lambda name: source.require([name], flag)[0]

        columns = [from_spec(spec, named("--columns")) for spec in specs_in(flags.columns)]
        columns += [Numeric(named("--log")(name), log=True) for name in split_list(flags.log)]
        columns = with_shapes(columns, flags, source)
        texts = source.require(split_list(flags.text), "--text")
        for given, buckets in map(_sized, split_list(flags.hash)):
            name, size = named("--hash")(given), _BUCKETS if buckets is None else buckets
            columns.append(
                Text(name, buckets=size) if name in texts else Hashed(name, size, fold_case=flags.fold_case)
            )
        lists = [
            column.name
            for column in columns
            if isinstance(column, Hashed) and is_list(source[column.name].type)
        ]
        for item in dict.fromkeys([*(flags.multi or ()), *lists]):
            name, _, separator = (item, "", "") if item in source else item.partition("=")
            name = named("--multi")(name)
            # --hash says how the entries of a list become levels.
            hashed = [column for column in columns if isinstance(column, Hashed) and column.name == name]
            columns = [column for column in columns if column not in hashed]
            inner = hashed[0] if hashed else _categorical(name, flags)
            columns.append(MultiValued(inner, separator=" " if separator == "space" else separator or None))
        for item in flags.cross or ():
            names, buckets = _sized(item)
            if len(parts := list(map(named("--cross"), split_list([names])))) < 2:
                raise InputError(
                    f"--cross takes two or more columns, as in --cross city,device; not {item!r}."
                )
            columns.append(Crossed(parts, buckets, min_count=1 if buckets else flags.min_count or 1))
        crosses = [column for column in columns if isinstance(column, Crossed)]
        penalties = dict(map(_factor, split_list(flags.penalty_factor)))
        penalties = {source.spelling_of(name) if name in source else name: x for name, x in penalties.items()}
        return cls(flags, [column for column in columns if column not in crosses], crosses, penalties)

    def roles(self) -> dict[str, Role | None]:
        """Of their inputs, with None where any will do."""
        parts = [part for cross in self.crosses for part in cross.parts]
        bare = dict.fromkeys(part for part in parts if isinstance(part, str))
        return bare | roles_of([*self.single, *(part for part in parts if isinstance(part, Column))])

    def columns(self, roles: Mapping[str, Role], plain: Sequence[str]) -> list[Column] | None:
        """In the order of the file, and then the crosses. None for a sparse matrix.

        `plain` are the inputs that are features in their own right, and not only parts of declared columns.
        """
        taken, order = roles_of(self.single), {name: position for position, name in enumerate(roles)}
        inferred = [
            self._inferred(name, roles[name]) for name in plain if name in roles and name not in taken
        ]
        columns = sorted([*inferred, *self.single], key=lambda column: order[column.name])
        for cross in self.crosses:
            parts = [
                self._part(part, roles[part], cross) if isinstance(part, str) else part
                for part in cross.parts
            ]
            columns.append(cross.with_options(parts=parts))
        offsets = [column.name for column in columns if isinstance(column, Offset)]
        if fixed := [name for name in self.penalties if name in offsets]:
            raise InputError(f"--penalty-factor names {listed(fixed)}, but an offset has no penalty.")
        names = list(dict.fromkeys(column.name for column in columns))
        if absent := [name for name in self.penalties if name not in names]:
            raise InputError(
                f"--penalty-factor names {listed(absent)}, but the features are {listed(names, 30)}."
            )
        return [
            column.with_options(penalty=self.penalties[column.name])
            if column.name in self.penalties
            else column
            for column in columns
        ] or None

    def _inferred(self, name: str, role: Role) -> Column:
        if role == Role.MULTI_VALUED:
            return MultiValued(_categorical(name, self.flags))
        if role == Role.TEXT:
            return Text(name, min_count=self.flags.min_count or 1)
        return _categorical(name, self.flags) if role == Role.CATEGORICAL else DEFAULT_KINDS[role](name)

    def _part(self, name: str, role: Role, cross: Crossed) -> str | Column:
        """What a name stands for in a cross: the column declared for it, or else the usual for its role."""
        if declared := [c for c in self.single if c.name == name and not isinstance(c, _NO_LEVELS)]:
            return declared[0].with_options(monotone=None) if declared[0].monotone else declared[0]
        if role == Role.NUMERIC:
            return Bucketized(name, bins=_CROSSED_BINS)
        if role == Role.DATE:
            return Date(name, ["weekday"], trend=False)
        if cross.buckets and role == Role.CATEGORICAL and not self.flags.fold_case:
            return name
        return self._inferred(name, role)


def _categorical(name: str, flags: ColumnFlags) -> Categorical:
    return Categorical(name, min_count=flags.min_count or 1, fold_case=flags.fold_case)


def subset(names: Sequence[str], columns: Sequence[Column], flag: str) -> list[Column]:
    """The columns that need no other inputs than these."""
    inputs = list(dict.fromkeys(name for column in columns for name, _ in column.inputs()))
    places = list(map(Spellings(inputs).find, names))
    if not names or min(places) < 0:
        absent = [name for name, place in zip(names, places, strict=True) if place < 0]
        raise InputError(
            f"{flag} names {listed(absent) or 'nothing'}, but the features are {listed(inputs, 30)}."
        )
    chosen = {inputs[place] for place in places}
    return [column for column in columns if all(name in chosen for name, _ in column.inputs())]
