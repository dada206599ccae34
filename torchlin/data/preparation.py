"""From a raw table and the user's choices to training and validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from torchlin.data.cells import Levels, read_times
from torchlin.data.examples import Examples, Recipe
from torchlin.data.features import infer_features
from torchlin.data.labels import ClassIndex, Label, find_classes
from torchlin.data.source import Notify, Source, listed
from torchlin.data.splits import hold_out
from torchlin.errors import InputError


@dataclass(frozen=True)
class Choices:
    """What the user said about the columns. Each field has the name of its flag."""

    target: str
    positive: str | None = None
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Prepared:
    """Rows to fit on, with all that is needed to read more like them."""

    recipe: Recipe
    numeric: dict[str, bool]
    classes: list[Label]
    train: Examples
    validation: Examples | None


def prepare(
    source: Source, recipe: Recipe, choices: Choices, fraction: float, seed: int, notify: Notify
) -> Prepared:
    """Settle roles and classes, and hold out `fraction` of the labelled rows. `recipe` is completed."""
    names = _feature_names(source, choices)
    if not source.table.num_rows:
        raise InputError(f"{source.name} has no rows.")
    features = infer_features(
        source,
        names,
        notify,
        categorical=choices.categorical,
        numeric=choices.numeric,
        keep_all=bool(choices.features),
    )
    classes = find_classes(source, choices.target, recipe.aliases, notify)
    recipe = replace(
        recipe,
        target=choices.target,
        weight=choices.weight,
        positive=choose_positive(classes, choices.positive),
        lenient=list(choices.numeric),
    )
    if not source.typed and not recipe.options.header:
        recipe = replace(recipe, options=replace(recipe.options, names=source.table.column_names))

    examples = recipe.label(source, features.table, classes, notify)
    labelled = examples.targets >= 0
    held = np.zeros_like(labelled)
    if fraction:
        groups = _groups(source, choices.group)[labelled] if choices.group else None
        times = _times(source, choices.time, labelled) if choices.time else None
        held[labelled] = hold_out(examples.targets[labelled], fraction, seed, groups, times)
        if not held.any():
            notify("There are too few rows, groups or times to hold any out, so there is no validation.")
    train = examples.where(labelled & ~held)
    if absent := [classes[index] for index in np.setdiff1d(range(len(classes)), train.targets)]:
        raise InputError(
            f"Every row of the class {listed(absent)} falls among the validation rows. "
            "Pass a smaller --validation, or 0."
        )
    return Prepared(recipe, features.numeric, classes, train, examples.where(held) if held.any() else None)


def choose_positive(classes: Sequence[Label], wanted: str | None) -> Label | None:
    """The wanted one of two classes, by default the later in sorted order; None where there are more."""
    if wanted is None:
        return classes[1] if len(classes) == 2 else None
    if len(classes) != 2:
        raise InputError(f"--positive needs two classes, but there are {len(classes)}: {listed(classes)}.")
    if (index := ClassIndex(classes).find(wanted.strip())) < 0:
        raise InputError(f"--positive {wanted!r} is not one of the classes, {listed(classes)}.")
    return classes[index]


def _feature_names(source: Source, choices: Choices) -> list[str]:
    special = {"--target": choices.target, "--weight": choices.weight, "--group": choices.group}
    special["--time"] = choices.time
    for flag, name in special.items():
        source.require([name] if name else [], flag)
        if flag != "--target" and name == choices.target:
            raise InputError(f"{name!r} cannot be both --target and {flag}.")
        if name in choices.features:
            raise InputError(f"{name!r} is the {flag} column, so it cannot be among --features.")
    for flag in ("features", "drop", "categorical", "numeric"):
        source.require(getattr(choices, flag), f"--{flag}")
    if both := [name for name in choices.numeric if name in choices.categorical]:
        raise InputError(f"{listed(both)} cannot be both --numeric and --categorical.")
    excluded = {*special.values(), *choices.drop}
    return [
        name for name in dict.fromkeys(choices.features or source.table.column_names) if name not in excluded
    ]


def _groups(source: Source, name: str) -> np.ndarray:
    levels = Levels.of(source, name)
    return levels.respelled(pc.replace_substring_regex(levels.texts, r"^(-?\d+)\.0*$", r"\1")).codes


def _times(source: Source, name: str, labelled: np.ndarray) -> np.ndarray:
    times = read_times(source, name)
    if (blank := labelled & np.isnan(times)).any():
        raise source.fault(name, int(blank.argmax()), "--time needs a value in every labelled row.")
    return times[labelled]
