"""Opening a file or stream: whole, in blocks or as a rank's share, in memory or on disk."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path

from torchlin.data.arguments import PathLike
from torchlin.data.labels import ClassIndex
from torchlin.data.roles import Role
from torchlin.data.schema import ColumnOptions, Schema
from torchlin.data.spool import Needs, spool
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.io.options import Expected
from torchlin.io.parts import joined
from torchlin.io.readers import Reader, reader_of
from torchlin.io.source import Notify, Source
from torchlin.runtime import memmap
from torchlin.runtime.distributed import SINGLE_PROCESS, ProcessGroup, current_group


@dataclass(frozen=True)
class Storage:
    """When, and where, columns are kept on disk. Each field has the name of its argument."""

    memory_limit: float | str | None = None
    cache_dir: PathLike | None = None

    def reader(self, data: object) -> Reader:
        return reader_of(data, None if self.cache_dir is None else Path(self.cache_dir))

    def open(self, data: object, schema: Schema, needs: Callable[[Source], Needs], notify: Notify) -> Source:
        """This rank's rows. `needs` is asked, with the first block, only if they go to disk."""
        group, reader = current_group(), self.reader(data)
        large = reader.exceeds(memmap.memory_limit(self.memory_limit), group)
        if not large and group.size == 1:
            return _noted(
                reader.read(schema.options.overridden(**reader.given), _expected(schema)), schema, notify
            )

        def blocks() -> Iterator[Source]:
            return begun.pop() if begun else read_blocks(reader, schema, lambda _: None, group)

        # Taken before any reading, so that a file that changes meanwhile leaves no cache that looks current.
        name, stamps = reader.identity()
        begun: list[Iterator[Source]] = []
        rest = blocks()
        first = next((block for block in rest if block.rows), None)
        if first is None:
            advice = f" for rank {group.rank}. Use fewer ranks." if group.size > 1 else "."
            raise InputError(f"{reader.name} has no rows{advice}")
        begun.append(chain(iter([first]), rest))
        if not large or first.matrix is not None:
            source = joined(reader.name, list(blocks()))
        else:
            needed = needs(first)
            # Keep id-like columns for now: their values may repeat in the rows of another rank.
            if group.size > 1:
                needed = needed._replace(wanted=needed.names)
            first = replace(first, name=reader.name, table=first.table.schema.empty_table())
            folder = memmap.scratch_folder(self.cache_dir)
            logging.getLogger("torchlin").info(
                "%s is over the memory limit, so its columns go to %s.", reader.name, folder
            )
            source = spool(blocks, first, needed, self.cache_dir, [[name, group.rank, group.size], stamps])
            begun.clear()
        for note in dict.fromkeys(source.notes):
            notify(note)
        return source


def read_blocks(
    reader: Reader, schema: Schema, notify: Notify, group: ProcessGroup = SINGLE_PROCESS
) -> Iterator[Source]:
    """All rows, or a rank's share, a block at a time. No note is given twice."""
    once, options = cache(notify), schema.options.overridden(**reader.given)
    return (_noted(block, schema, once) for block in reader.blocks(options, _expected(schema), group))


def needs_of(first: Source, schema: Schema, chosen: ColumnOptions) -> Needs:
    """What must be kept of data that starts with this block."""
    chosen = chosen.spelled_as_in(first)
    texts = [*map(first.spelling_of, chosen.keep), *filter(None, [chosen.target, chosen.group])]
    if schema.is_settled:
        roles = dict(zip(first.require(schema.roles, "the model"), schema.roles.values(), strict=True))
        others = [*schema.day_first, *filter(None, [schema.target, schema.weight])]
        optional = {name: first.spelling_of(name) for name in others if name in first}
        plain, wanted = [], [*roles, *optional.values()]
        texts += [spelled for name, spelled in optional.items() if name != schema.weight]
    else:
        roles, plain = dict(chosen.roles), chosen.plain_names(first.names)
        wanted = [*chosen.features, *chosen.declared, *roles]
    texts += [
        name for name, role in roles.items() if role in (Role.CATEGORICAL, Role.MULTI_VALUED, Role.TEXT)
    ]
    wanted += [*texts, *chosen.special.values()]
    needed = {*plain, *wanted}
    return Needs([name for name in first.names if name in needed], set(texts), set(wanted))


def _expected(schema: Schema) -> Expected:
    return Expected(schema.target, list(schema.roles), schema.width)


def _noted(source: Source, schema: Schema, notify: Notify) -> Source:
    options = source.options
    if schema.is_settled and not source.typed and not options.has_header and options.names:
        source = _without_absent_target(source, schema)
        if len(options.names) > len(source.names):
            note = f"{source.name} is one column short, so it is taken to lack the target, {schema.target!r}."
            source = replace(source, notes=[*source.notes, note])
    for note in source.notes:
        notify(note)
    return source


def _without_absent_target(source: Source, schema: Schema) -> Source:
    """A separator at the end of each row makes up the count of a file that lacks its target."""
    if schema.target not in source.names[:-1] or source.table.columns[-1].null_count < source.rows:
        return source
    index, labels = ClassIndex(schema.classes), Table(source).texts(schema.target).trimmed().texts[:1000]
    if all(index.find(schema.aliases.get(label, label)) >= 0 for label in labels.to_pylist()):
        return source
    names = [name for name in source.names if name != schema.target]
    return replace(source, table=source.table.drop_columns(source.names[-1]).rename_columns(names))
