"""From a raw table to a `Dataset`: its features by the schema, and its labels, weights, groups and times."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlin.data.adapters import to_numpy
from torchlin.data.arguments import ColumnLike
from torchlin.data.dataset import Dataset, checked_weights
from torchlin.data.features import infer_features, read_features, with_late_roles
from torchlin.data.inference import finite
from torchlin.data.labels import choose_positive, find_classes, read_targets
from torchlin.data.numbers import TextNumbers
from torchlin.data.roles import Role
from torchlin.data.schema import ColumnOptions, Schema, argument
from torchlin.data.spellings import as_features
from torchlin.data.sync import all_labels, synced_date_orders, whole_column
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.io.source import Notify, Source
from torchlin.runtime.distributed import current_group


def to_dataset(
    raw: Table,
    schema: Schema,
    chosen: ColumnOptions,
    notify: Notify,
    y: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
) -> Dataset:
    """Settle the schema, unless that is done, and leave out the rows that have no label.

    Args:
        chosen: names the columns of labels, weights, groups and times.
        y, sample_weight, groups, times: a value for each row, where there is no such column.
    """
    source = raw.source
    if source:
        chosen = chosen.spelled_as_in(source)
    if source and not raw.rows:
        raise InputError(f"{source.name} has no rows.")
    chosen.check()
    schema = replace(schema, target=chosen.target or schema.target, weight=chosen.weight or schema.weight)
    rows = _labelled(raw, _features(raw, schema, chosen, notify), chosen, notify, y, sample_weight)
    labelled = None if y is not None else rows.targets.numpy() >= 0
    if chosen.group or groups is not None:
        rows = replace(
            rows, groups=_groups(raw, chosen.group) if chosen.group else _ranks(groups, "groups", raw)
        )
    if chosen.time or times is not None:
        rows = replace(
            rows, times=_times(raw, chosen.time, labelled) if chosen.time else _ranks(times, "times", raw)
        )
    if chosen.keep:
        raw.require([] if source else chosen.keep)
        rows = replace(rows, kept={name: source[name] if source else raw.arrow(name) for name in chosen.keep})
    if labelled is None:
        return rows
    _check_labelled(raw.title, rows.schema, np.sum(current_group().all_gather(_tally(rows)), 0), notify)
    return rows.where(labelled)


def labelled_blocks(
    blocks: Iterable[Source], name: str, schema: Schema, notify: Notify
) -> Iterator[tuple[Source, Dataset]]:
    """Each block that has labelled rows, and those, by a settled schema. The data is called `name`."""
    tally, once = np.zeros(3), cache(notify)
    for block in blocks:
        rows = _labelled(raw := Table(block), read_features(raw, schema), ColumnOptions(), once)
        tally += _tally(rows)
        if len(rows := rows.where(rows.targets.numpy() >= 0)):
            yield block, rows
    _check_labelled(name, schema, tally, notify)


def _features(raw: Table, schema: Schema, chosen: ColumnOptions, notify: Notify) -> Table:
    labels = None
    if raw.source is None and chosen.special:
        raw.require(list(chosen.special.values()))
        labels = raw.column(chosen.target) if chosen.target else None
        others = [
            name for name in raw.names if name not in chosen.special.values() or name in chosen.declared
        ]
        raw.require(others)
        raw = raw.select(others)
    if raw.schema is not None:  # It has been read before.
        return raw
    if not schema.is_settled:
        return infer_features(raw, schema, chosen, notify, labels)
    return read_features(raw, with_late_roles(raw, schema, notify) if chosen.incremental else schema)


def _labelled(
    raw: Table,
    features: Table,
    chosen: ColumnOptions,
    notify: Notify,
    y: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
) -> Dataset:
    """All rows, with a target of -1 for those that have no label."""
    schema, source = features.schema or Schema(), raw.source
    if y is not None or not (source or chosen.target):
        rows = Dataset.of(features, y)
    else:
        target = _target(source, schema) if source else str(chosen.target)
        classes = list(schema.classes) or find_classes(
            all_labels(raw, target, current_group()), target, schema.aliases, notify, chosen.fold_case
        )
        if not schema.classes or (schema.positive is None and not source):
            positive = choose_positive(classes, None if schema.positive is None else str(schema.positive))
            features = features.with_schema(replace(schema, classes=classes, positive=positive))
        targets = torch.from_numpy(read_targets(raw, target, classes, schema.aliases))
        rows = Dataset(features, np.array(classes, object if isinstance(classes[0], str) else None), targets)
    by_name = source or (chosen.target and sample_weight is None)  # Then a remembered column serves too.
    if (weight := schema.weight if by_name else chosen.weight) is None:
        return (
            rows
            if sample_weight is None
            else replace(rows, weights=checked_weights(sample_weight, rows.table))
        )
    if weight not in (source or raw.names):
        notify(f"{raw.title} has no weight column {weight!r}, so its rows count equally.")
        return rows
    weight = source.spelling_of(weight) if source else weight
    weights = finite(raw, weight, np.array(raw.host_numbers(weight), np.float64))
    if (bad := (rows.targets.numpy() >= 0) & ~(weights >= 0)).any():
        raise raw.fault(weight, int(bad.argmax()), "a weight must be a number, zero or more.")
    return replace(rows, weights=torch.from_numpy(weights))


def _target(source: Source, schema: Schema) -> str:
    if (target := schema.target or source.usual_target) is None:
        raise InputError(f"This model does not know its target column. Name it with {argument('target')}.")
    return source.require([target], argument("target"))[0]


def _tally(rows: Dataset) -> np.ndarray:
    """How many rows there are, how many have a label, and the weight of those."""
    labelled = rows.targets.numpy() >= 0
    return np.array(
        [
            len(rows),
            labelled.sum(),
            (labelled if rows.weights is None else rows.weights.numpy()[labelled]).sum(),
        ]
    )


def _check_labelled(name: str, schema: Schema, tally: np.ndarray, notify: Notify) -> None:
    rows, labelled, weight = tally
    if not labelled:
        raise InputError(f"{name} has no rows with a label in column {schema.target!r}.")
    if not weight:
        raise InputError(f"{name}, column {schema.weight!r}: every weight is zero.")
    if labelled < rows:
        notify(f"{name}: left out {rows - labelled:,.0f} of {rows:,.0f} rows for having no label.")


def _groups(raw: Table, name: str) -> np.ndarray:
    """Numbered from 0 and alike on all ranks. Blanks form one group."""
    group = current_group()
    indices = as_features(whole_column(raw, name, group).texts(name).trimmed()).codes
    return indices[sum(group.all_gather(raw.rows)[: group.rank]) :][: raw.rows].astype(np.int32) + 1


def _times(raw: Table, name: str, labelled: np.ndarray | None) -> np.ndarray:
    """Numbers that put the rows in order of time."""
    role, order = raw.role(name), synced_date_orders(raw, [name], current_group()).get(name)
    if role == Role.CATEGORICAL:
        times = TextNumbers(raw.texts(name).trimmed(), raw.options).read()
    else:
        times = raw.host_numbers(name) if role == Role.NUMERIC else None
    if times is None:
        times = (raw.dates(name, order).instants - np.datetime64(0, "us")) / np.timedelta64(1, "us")
    if (blank := np.isnan(times) & (True if labelled is None else labelled)).any():
        raise raw.fault(name, int(blank.argmax()), f"{argument('time')} needs a value in every labelled row.")
    return times


def _ranks(values: ColumnLike | None, name: str, table: Table) -> np.ndarray:
    """Groups or times that were given as values, as numbers from 0 that are alike on all ranks."""
    series = pd.Series(to_numpy(values) if isinstance(values, Tensor) else np.asarray(values).ravel())
    if len(series) != table.rows:
        raise InputError(f"X has {table.rows} rows, but {name} has {len(series)}.")
    if name == "times" and series.isna().any():
        raise InputError(f"times is missing in row {int(series.isna().argmax())}.")
    group = current_group()
    shares = group.all_gather(series)
    numbers = pd.factorize(pd.concat(shares), sort=name == "times", use_na_sentinel=False)[0]
    return numbers[sum(map(len, shares[: group.rank])) :][: table.rows]
