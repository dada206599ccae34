"""From the flags of a command that trains to its rows and columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchlin.cli import terminal
from torchlin.cli.flags import ColumnFlags, ModelFlags
from torchlin.cli.inputs import amended
from torchlin.cli.lists import split_list
from torchlin.data.builtin import Dataset, load_dataset
from torchlin.data.examples import Examples, Recipe
from torchlin.data.preparation import Choices, Prepared, prepare
from torchlin.roles import Role

if TYPE_CHECKING:
    from torchlin.columns import Column


@dataclass(frozen=True)
class Loaded:
    """Everything that was read. The raw text has been let go.

    Attributes:
        splits: "train", and those of "validation" and "test" that there are.
        kept: Columns of the training file, as they were read.
    """

    prepared: Prepared
    columns: "list[Column] | None"
    splits: dict[str, Examples]
    kept: dict[str, Any]


def open_dataset(flags: ColumnFlags) -> Dataset:
    if flags.data is None:
        dataset = load_dataset(str(flags.dataset), flags.rows, terminal.note)
        usual = dataset.recipe
        positive = usual.positive if flags.target in (None, usual.target) else None
        return replace(dataset, recipe=replace(amended(usual, flags), positive=positive))
    recipe = amended(Recipe(), flags)
    return Dataset(recipe, recipe.read(flags.data, terminal.note))


def choices_of(flags: ColumnFlags, dataset: Dataset) -> Choices:
    features, usual_positive = split_list(flags.features), dataset.recipe.positive
    return Choices(
        target=dataset.recipe.target or dataset.train.usual_target,
        positive=flags.positive or (None if usual_positive is None else str(usual_positive)),
        features=features,
        drop=[*split_list(flags.drop), *(() if features else dataset.drop)],
        categorical=split_list(flags.categorical),
        numeric=split_list(flags.numeric),
        date=split_list(flags.date),
        weight=flags.weight,
        group=flags.group,
        time=flags.time,
        fold_case=flags.fold_case,
    )


def load(
    flags: ModelFlags,
    seed: int,
    fraction: float = 0,
    validation: Path | None = None,
    test: Path | None = None,
    keep: Sequence[str] = (),
    ordered: bool = False,
) -> Loaded:
    """Read every file before training, so that a fault in the last costs no time."""
    dataset = open_dataset(flags)
    from torchlin.cli.columns import (  # This imports torch, which a bad file need not wait for.
        Declared,
        subset,
    )

    declared = Declared.of(flags, dataset.train)
    choices = replace(choices_of(flags, dataset), declared=declared.roles())
    prepared = prepare(dataset.train, dataset.recipe, choices, fraction, seed, terminal.note, ordered)
    splits = {"train": prepared.train}
    if prepared.validation is not None:
        splits["validation"] = prepared.validation
    for split, path, built_in in (("validation", validation, None), ("test", test, dataset.test)):
        if source := prepared.recipe.read(path, terminal.note, prepared.inputs) if path else built_in:
            splits[split] = prepared.recipe.examples(source, prepared.inputs, terminal.note)
    columns = declared.columns(prepared)
    if flags.only:
        columns = subset(split_list(flags.only), columns or [], "--only")
    dataset.train.require(keep, "--keep")
    return Loaded(prepared, columns, splits, {name: dataset.train[name] for name in keep})


def describe(loaded: Loaded) -> str:
    """Such as "800 rows, with 3 numeric and 2 categorical columns"."""
    inputs = loaded.prepared.inputs
    counts = Counter(inputs.roles.values())
    kinds = [f"{counts[role]:,} {role}" for role in Role if counts[role]] or [f"{inputs.width:,} sparse"]
    shown = " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
    return f"{len(loaded.prepared.train):,} rows, with {shown} columns"
