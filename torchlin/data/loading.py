"""The way in from Python: any `X`, with `y` and the rest as values or as names of its columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from torchlin.data.adapters import texts_as_column
from torchlin.data.arguments import ColumnLike, TableLike, Validation
from torchlin.data.dataset import Dataset, on_every_rank
from torchlin.data.features import read_features
from torchlin.data.labelling import to_dataset
from torchlin.data.notes import for_updates, without_cells, without_code_notes
from torchlin.data.opening import Storage, needs_of, read_blocks
from torchlin.data.roles import Role
from torchlin.data.schema import ColumnOptions, Schema
from torchlin.data.table import Table, as_table
from torchlin.errors import InputError, warn
from torchlin.io.readers import is_readable
from torchlin.runtime.distributed import current_group

_UNKNOWN, _DEFAULT_STORAGE = Schema(), Storage()


def read_dataset(
    X: TableLike | Dataset,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None = None,
    *,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
    inputs: Mapping[str, Role | None] | None = None,
    storage: Storage = _DEFAULT_STORAGE,
    schema: Schema = _UNKNOWN,
    incremental: bool = False,
    finds_codes: bool = False,
    keep: Sequence[str] = (),
) -> Dataset:
    """The rows that have a label. Whatever is left out or read in another way is a `DataWarning`.

    Args:
        inputs: those of the declared columns, with None where the role is to be inferred. By default all.
        schema: that of a fitted model, to read the rows as its first ones were.
        incremental: whether more rows are to come.
        finds_codes: whether the fit will test its integer columns, so that none needs a warning.
        keep: columns to hand on, as `Dataset.kept`.
    """
    if isinstance(X, Dataset):
        return X
    given = {"target": y, "weight": sample_weight, "group": groups, "time": times}
    names: dict = {flag: value for flag, value in given.items() if isinstance(value, str)}
    values = [None if flag in names else value for flag, value in given.items()]
    chosen = ColumnOptions(**names, incremental=incremental, keep=keep)
    if inputs and not schema.is_settled:
        roles = {name: role for name, role in inputs.items() if role}
        plain = [name for name in inputs if name not in (chosen.group, chosen.time)]
        chosen = replace(chosen, features=plain, declared=list(inputs), roles=roles)
    notes: list[str] = []

    def record(note: str) -> None:
        note = for_updates(note) if incremental else note
        warn(note)
        notes.append(without_cells(note))

    notify = without_code_notes(record) if finds_codes else record
    if y is not None and chosen.target is None:  # Files would hold their own labels.
        X = texts_as_column(X)
    if not is_readable(X):
        table = as_table(X).on_host() if names or keep else as_table(X)
        rows = to_dataset(table, schema, chosen, notify, *values)
    elif chosen.target is None or any(value is not None for value in values):
        raise InputError(
            "With a path or a stream for X, y and sample_weight must be the names of columns in it, "
            "and so must any groups and times."
        )
    else:
        schema = replace(schema, target=chosen.target, weight=chosen.weight or schema.weight)
        with _pointing_to_options():
            source = storage.open(X, schema, lambda first: needs_of(first, schema, chosen), notify)
            rows = on_every_rank(to_dataset(Table(source), schema, chosen, notify))
    return replace(rows, table=rows.table.with_schema(replace(rows.schema, notes=notes))) if notes else rows


def read_training_data(
    X: TableLike | Dataset,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None = None,
    validation: Validation | None = None,
    *,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
    inputs: Mapping[str, Role | None] | None = None,
    storage: Storage = _DEFAULT_STORAGE,
    schema: Schema = _UNKNOWN,
    classes: np.ndarray | None = None,
    incremental: bool = False,
    finds_codes: bool = False,
) -> tuple[Dataset, Dataset | None]:
    """Training and validation rows of positive weight, numbered by the same classes on all ranks.

    `classes` are all that will ever come, if these rows may lack some. See `read_dataset` for the rest.
    """
    if not (inputs or schema.is_settled):
        X = _without_label(X, y)
    schema = schema if classes is None else replace(schema, classes=classes.tolist())
    train = read_dataset(
        X,
        y,
        sample_weight,
        groups=groups,
        times=times,
        inputs=inputs,
        storage=storage,
        schema=schema,
        incremental=incremental,
        finds_codes=finds_codes,
    )
    train = train.weighted(current_group())
    if classes is not None:
        train = train.numbered_by(classes, "y has labels that are not among the model's classes")
    train.require_two_classes()
    if validation is None:
        return train, None
    if not isinstance(validation, Dataset):
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise InputError("validation must be (X, y) or (X, y, sample_weight).")
        schema = replace(train.schema, classes=train.classes.tolist())
        validation = read_dataset(*validation, storage=storage, schema=schema)
    return train, validation.weighted().numbered_by(
        train.classes, "The validation rows have labels that training does not"
    )


def _without_label(X: TableLike | Dataset, y: ColumnLike | None) -> TableLike | Dataset:
    """`fit(frame, frame["label"])` would otherwise learn the label from itself."""
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series)):
        return X
    if isinstance(y.name, str) and y.equals(X.get(y.name)):
        warn(f"Left out column {y.name!r} of X, which is y.")
        return X.drop(columns=[y.name])
    return X


def feature_blocks(X: TableLike, schema: Schema, storage: Storage) -> Iterator[Table]:
    """The rows of a file or stream to score, a block at a time."""
    reader, rows = storage.reader(X), 0
    with _pointing_to_options():
        for block in read_blocks(reader, schema, warn):
            if block.rows:
                yield read_features(Table(block), schema)
            rows += block.rows
    if not rows:
        raise InputError(f"{reader.name} has no rows.")


def feature_table(X: TableLike, schema: Schema, storage: Storage) -> Table:
    """The same all at once."""
    with _pointing_to_options():
        source = storage.open(X, schema, lambda first: needs_of(first, schema, ColumnOptions()), warn)
        if not source.rows:
            raise InputError(f"{source.name} has no rows.")
        return read_features(Table(source), schema)


@contextmanager
def _pointing_to_options() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.add_note("Options for reading a file go with its path, as in torchlin.File(path, sep=';').")
        raise
