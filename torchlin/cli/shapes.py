"""The flags that shape a number's effect: splines, monotone buckets, signs and offsets."""

from collections.abc import Callable, Iterator, Sequence

from torchlin.cli.flags import ColumnFlags
from torchlin.cli.lists import split_list
from torchlin.columns import Bucketized, Column, Numeric, Offset, Spline
from torchlin.errors import InputError
from torchlin.io.source import Source


def with_shapes(columns: Sequence[Column], flags: ColumnFlags, source: Source) -> list[Column]:
    """A flag amends the column of its kind that is declared already, or else adds one."""
    columns = list(columns)

    def items[T](
        flag: str, form: str, read: Callable[[str], T], default: str = ""
    ) -> Iterator[tuple[str, T]]:
        for item in split_list(getattr(flags, flag)):
            name, _, text = (item, "", default) if item in source or "=" not in item else item.rpartition("=")
            name = source.require([name.strip()], f"--{flag}")[0]
            try:
                value = read(text.strip())
            except ValueError:
                raise InputError(f"--{flag} takes {form}, not {item!r}.") from None
            yield name, value

    def amend(kind: type[Column], name: str, **options: object) -> None:
        if not any(isinstance(column, kind) and column.name == name for column in columns):
            columns.append(kind(name))
        for place, column in enumerate(columns):
            if isinstance(column, kind) and column.name == name:
                columns[place] = column.with_options(**options)

    for name, df in items("spline", "COL or COL=WHOLE_NUMBER", lambda text: int(text) if text else None):
        amend(Spline, name, **({} if df is None else {"df": df}))
    for name, direction in items("monotone", "COL or COL=WAY", str, "auto"):
        amend(Bucketized, name, monotone=direction)
    special = list(items("special", "COL=NUMBER", float))
    for name in dict(special):
        amend(Bucketized, name, special=[value for owner, value in special if owner == name])
    for name, sign in items("sign", "COL=+1 or COL=-1", int):
        amend(Numeric, name, sign=sign)
    for name in split_list(flags.offset):
        amend(Offset, source.require([name], "--offset")[0])
    return columns
