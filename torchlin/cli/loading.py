"""From the flags of a command that trains to its rows and columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from torchlin.cli import console
from torchlin.cli.columns import Declared, subset
from torchlin.cli.estimator import with_auto
from torchlin.cli.flags import ColumnFlags, ModelFlags
from torchlin.cli.inputs import amended
from torchlin.cli.lists import split_list
from torchlin.columns import Column
from torchlin.data.dataset import Dataset, on_every_rank
from torchlin.data.labelling import to_dataset
from torchlin.data.labels import choose_positive
from torchlin.data.notes import without_code_notes
from torchlin.data.opening import needs_of
from torchlin.data.roles import Role
from torchlin.data.schema import ColumnOptions, Schema
from torchlin.data.table import Table
from torchlin.datasets.builtin import Builtin, load_dataset
from torchlin.errors import InputError
from torchlin.io.source import Part, Source, listed
from torchlin.model.inputs import schema_of, storage_of
from torchlin.runtime.distributed import current_group

if TYPE_CHECKING:
    from torchlin.model.fitted import Model


@dataclass(frozen=True)
class Loaded:
    """Everything that was read. The raw text has been let go.

    Attributes:
        splits: "train", and those of "validation" and "test" that there are.
        source_rows: How many rows the training file has, with a label or without.
    """

    columns: list[Column] | None
    splits: dict[str, Dataset]
    source_rows: int

    @property
    def train(self) -> Dataset:
        return self.splits["train"]

    @property
    def schema(self) -> Schema:
        return self.train.schema


def open_dataset(flags: ColumnFlags, keep: Sequence[str] = ()) -> Builtin:
    """With this rank's share of the rows. Of a large file, only the columns that the flags call for."""
    if flags.data is None:
        dataset = _built_in(flags)
        positive = dataset.schema.positive if flags.target in (None, dataset.schema.target) else None
        return replace(dataset, schema=replace(amended(dataset.schema, flags), positive=positive))
    schema = amended(Schema(), flags)
    source = storage_of(flags).open(
        flags.data,
        schema,
        lambda first: needs_of(first, schema, column_options(flags, Builtin(schema, first), keep)),
        console.note,
    )
    return Builtin(schema, source)


def _built_in(flags: ColumnFlags) -> Builtin:
    dataset, group = load_dataset(str(flags.dataset), flags.rows, console.note), current_group()
    part = Part(group.rank / group.size, (group.rank + 1) / group.size)
    return replace(
        dataset,
        train=dataset.train.sliced(part.of(dataset.train.rows)),
        test=dataset.test and dataset.test.sliced(part.of(dataset.test.rows)),
    )


def column_options(flags: ColumnFlags, dataset: Builtin, keep: Sequence[str] = ()) -> ColumnOptions:
    """With each name as the file spells it."""
    source, features = dataset.train, split_list(flags.features)
    given = {
        role: source.require(split_list(getattr(flags, role)), f"--{role}")
        for role in (Role.NUMERIC, Role.DATE, Role.CATEGORICAL, Role.TEXT, Role.VECTOR)
    }
    for first, second in combinations(given, 2):
        if both := [name for name in given[first] if name in given[second]]:
            raise InputError(f"{listed(both)} cannot be both --{first} and --{second}.")
    declared = Declared.of(flags, source).roles()
    roles = {name: role for role, names in given.items() for name in names}
    roles |= {name: role for name, role in declared.items() if role}
    return ColumnOptions(
        target=dataset.schema.target or source.usual_target,
        weight=flags.weight,
        group=flags.group,
        time=flags.time,
        features=features,
        drop=[*split_list(flags.drop), *(() if features else dataset.drop)],
        declared=list(declared),
        roles=roles,
        lenient=[
            name
            for name in (*given[Role.NUMERIC], *given[Role.DATE])
            if roles[name] in (Role.NUMERIC, Role.DATE)
        ],
        keep=keep,
        fold_case=flags.fold_case,
    ).spelled_as_in(source)


def load(
    flags: ModelFlags,
    fraction: float = 0,
    validation: str | None = None,
    test: str | None = None,
    keep: Sequence[str] = (),
) -> Loaded:
    """Read every file before training, so that a fault in the last costs no time."""
    dataset = open_dataset(flags, keep)
    source, chosen = dataset.train, column_options(flags, dataset, keep)
    if chosen.target is None:
        raise InputError(f"Name the column of labels with --target. {source.describe_columns()}")
    schema = replace(dataset.schema, positive=flags.positive or dataset.schema.positive)
    notify = without_code_notes(console.note) if with_auto(flags).bins == "auto" else console.note
    rows = to_dataset(Table(source), schema, chosen, notify)
    splits = _splits(flags, rows, fraction, validation, test, dataset.test)
    counts = np.bincount(splits["train"].targets.numpy(), minlength=len(rows.classes))
    if absent := rows.classes[~np.any(current_group().all_gather(counts), 0)].tolist():
        raise InputError(
            f"Every row of the class {listed(absent)} falls among the validation rows. "
            "Pass a smaller --validation, or 0."
        )
    columns = Declared.of(flags, source).columns(rows.schema.roles, chosen.plain_names(source.names))
    if flags.only:
        columns = subset(split_list(flags.only), columns or [], "--only")
    return Loaded(columns, splits, source.rows)


def load_more(
    flags: ModelFlags, model: "Model", fraction: float, validation: str | None, test: str | None
) -> Loaded:
    """The same for a model that is to go on training. Its files are read as its first one was."""
    schema = amended(schema_of(model), flags)
    if flags.positive or schema.positive is None:
        schema = replace(schema, positive=choose_positive(schema.classes, flags.positive))
    chosen = ColumnOptions(weight=flags.weight, group=flags.group, time=flags.time, incremental=True)
    if flags.data is None:
        dataset = _built_in(flags)
        source, usual_test = dataset.train, dataset.test
        schema = replace(schema, target=schema.target or dataset.schema.target)
    else:
        source, usual_test = _open(flags, flags.data, schema, chosen), None
    rows = to_dataset(Table(source), schema, chosen, console.note)
    return Loaded(None, _splits(flags, rows, fraction, validation, test, usual_test), source.rows)


def _open(flags: ModelFlags, data: str, schema: Schema, chosen: ColumnOptions) -> Source:
    return storage_of(flags).open(data, schema, lambda first: needs_of(first, schema, chosen), console.note)


def _splits(
    flags: ModelFlags,
    rows: Dataset,
    fraction: float,
    validation: str | None,
    test: str | None,
    usual_test: Source | None,
) -> dict[str, Dataset]:
    splits, schema = {"train": rows}, rows.schema
    if fraction:
        train, held_out = rows.split(fraction, flags.seed)
        if current_group().any(len(held_out) > 0):
            splits = {"train": train, "validation": held_out}
        else:
            console.note(
                "There are too few rows, groups or times to hold any out, so there is no validation."
            )
    for split, data, usual in (("validation", validation, None), ("test", test, usual_test)):
        if source := _open(flags, data, schema, ColumnOptions()) if data else usual:
            splits[split] = to_dataset(Table(source), schema, ColumnOptions(), console.note)
    return {split: rows if split == "test" else on_every_rank(rows, split) for split, rows in splits.items()}


def describe(loaded: Loaded) -> str:
    """Such as "800 rows, with 3 numeric and 2 categorical columns"."""
    counts = Counter(loaded.schema.roles.values())
    kinds = [f"{counts[role]:,} {role}" for role in Role if counts[role]] or [
        f"{loaded.schema.width:,} sparse"
    ]
    shown = " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
    return f"{sum(current_group().all_gather(len(loaded.train))):,} rows, with {shown} columns"
