"""From a raw table and the user's choices to training and validation rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from torchlin.data.cells import Levels
from torchlin.data.examples import Examples, Inputs, Recipe
from torchlin.data.features import Features, Habits, choose_features, examine_all
from torchlin.data.labels import ClassIndex, Label, find_classes
from torchlin.data.source import Notify, Source, listed
from torchlin.data.splits import hold_out
from torchlin.data.times import read_order
from torchlin.errors import InputError
from torchlin.roles import Role
from torchlin.spelling.folding import FLAG_WORDS

_LISTS = ("features", "drop", "categorical", "numeric", "date")
_SPECIAL = ("target", "weight", "group", "time")


@dataclass(frozen=True)
class Choices:
    """What the user said about the columns. Each field but the last has the name of its flag.

    Attributes:
        declared: The inputs of the columns that were declared, with None where any role will do.
    """

    target: str | None
    positive: str | None = None
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    date: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    fold_case: bool = False
    declared: Mapping[str, Role | None] = field(default_factory=dict)

    def checked(self, source: Source) -> "Choices":
        """The same choices with each name as the file spells it, unless they cannot work."""

        def spelled(names: Sequence[str], flag: str) -> list[str]:
            return [source.require([name], flag)[0] for name in names] if source.require(names, flag) else []

        changes: dict = {flag: spelled(getattr(self, flag), f"--{flag}") for flag in _LISTS}
        changes |= {
            flag: spelled([name], f"--{flag}")[0] for flag in _SPECIAL if (name := getattr(self, flag))
        }
        declared = zip(spelled(list(self.declared), "a declared column"), self.declared.values(), strict=True)
        own = replace(self, **changes, declared=dict(declared))
        for flag in _SPECIAL:
            name = getattr(own, flag)
            if flag != "target" and name and name == own.target:
                raise InputError(f"{name!r} cannot be both --target and --{flag}.")
            if name in own.features or (name in own.declared and flag in ("target", "weight")):
                raise InputError(f"{name!r} is the --{flag} column, so it cannot be among the features.")
        for first, second in (("numeric", "categorical"), ("numeric", "date"), ("date", "categorical")):
            if both := [name for name in getattr(own, first) if name in getattr(own, second)]:
                raise InputError(f"{listed(both)} cannot be both --{first} and --{second}.")
        return own

    def plain_names(self, source: Source) -> list[str]:
        """The columns that are features in their own right, if they can help."""
        excluded = {*(getattr(self, flag) for flag in _SPECIAL), *self.drop}
        return [name for name in dict.fromkeys(self.features or source.names) if name not in excluded]

    @property
    def roles(self) -> dict[str, Role]:
        given = ((self.categorical, Role.CATEGORICAL), (self.numeric, Role.NUMERIC), (self.date, Role.DATE))
        declared = {name: role for name, role in self.declared.items() if role}
        return {name: role for names, role in given for name in names} | declared

    @property
    def lenient(self) -> list[str]:
        roles = self.roles
        return [name for name in (*self.numeric, *self.date) if roles[name] in (Role.NUMERIC, Role.DATE)]


@dataclass(frozen=True)
class Prepared:
    """Rows to fit on, with all that is needed to read more like them.

    Attributes:
        plain: The inputs that are features in their own right, and not only parts of declared columns.
    """

    recipe: Recipe
    inputs: Inputs
    plain: list[str]
    source_rows: int
    train: Examples
    validation: Examples | None

    @property
    def classes(self) -> list[Label]:
        return list(self.inputs.classes)


def _features(source: Source, choices: Choices, notify: Notify) -> Features:
    if source.matrix is not None:
        if choices.declared or any(getattr(choices, flag) for flag in _LISTS):
            raise InputError(f"{source.name} holds a sparse matrix, whose columns are all used as they are.")
        if others := choices.plain_names(source):
            notify(f"Left out, for standing beside a sparse matrix: {listed(others)}.")
        return Features(source.matrix, {}, Habits())
    names = list(dict.fromkeys([*choices.plain_names(source), *choices.declared]))
    findings = examine_all(source, names, choices.roles, choices.lenient, choices.fold_case)
    return choose_features(source, findings, notify, {*choices.features, *choices.declared})


def _remembered(source: Source, recipe: Recipe) -> Recipe:
    """With what later files need to be read alike."""
    options = replace(source.options, remembered=True)
    if not source.typed and not options.has_header and not options.names:
        spare = source.table.columns[-1].null_count == source.rows  # from a separator at the end of each row
        options = replace(options, names=source.names[: len(source.names) - spare])
    return replace(recipe, options=options, width=source.width)


def prepare(
    source: Source,
    recipe: Recipe,
    choices: Choices,
    fraction: float,
    seed: int,
    notify: Notify,
    ordered: bool = False,
) -> Prepared:
    """Settle roles and classes, and hold out `fraction` of the labelled rows. `recipe` is completed.

    If `ordered`, the rows get their groups and times even where none are held out.
    """
    choices = choices.checked(source)
    if choices.target is None:
        raise InputError(f"Name the column of labels with --target. {source.describe_columns()}")
    if not source.rows:
        raise InputError(f"{source.name} has no rows.")
    features = _features(source, choices, notify)
    classes = find_classes(source, choices.target, recipe.aliases, notify, choices.fold_case)
    recipe = replace(
        _remembered(source, recipe),
        target=choices.target,
        weight=choices.weight,
        positive=choose_positive(classes, choices.positive),
        lenient=choices.lenient,
        day_first=features.habits.day_first,
        flags=features.habits.flags,
    )

    examples = recipe.label(source, features.table, classes, notify)
    labelled = examples.targets >= 0
    held = np.zeros_like(labelled)
    if fraction or ordered:
        groups = _groups(source, choices.group) if choices.group else None
        examples = replace(
            examples, groups=groups, times=_times(source, choices.time, labelled) if choices.time else None
        )
    if fraction:
        order = (None if own is None else own[labelled] for own in (examples.groups, examples.times))
        held[labelled] = hold_out(examples.targets[labelled], fraction, seed, *order)
        if not held.any():
            notify("There are too few rows, groups or times to hold any out, so there is no validation.")
    train = examples.where(labelled & ~held)
    if absent := [classes[index] for index in np.setdiff1d(range(len(classes)), train.targets)]:
        raise InputError(
            f"Every row of the class {listed(absent)} falls among the validation rows. "
            "Pass a smaller --validation, or 0."
        )
    inputs = Inputs(features.roles, classes, None if source.matrix is None else source.width)
    plain = [name for name in choices.plain_names(source) if name in features.roles]
    return Prepared(recipe, inputs, plain, source.rows, train, examples.where(held) if held.any() else None)


def choose_positive(classes: Sequence[Label], wanted: str | None) -> Label | None:
    """The wanted one of two classes: by default yes, or the later in order. None if there are more."""
    if wanted is None:
        first, second = (FLAG_WORDS.get(str(label).lower()) for label in classes[:2])
        return classes[(first, second) != ("true", "false")] if len(classes) == 2 else None
    if len(classes) != 2:
        raise InputError(f"--positive needs two classes, but there are {len(classes)}: {listed(classes)}.")
    if (index := ClassIndex(classes).find(wanted.strip())) < 0:
        raise InputError(f"--positive {wanted!r} is not one of the classes, {listed(classes)}.")
    return classes[index]


def _groups(source: Source, name: str) -> np.ndarray:
    levels = Levels.of(source, name)
    return levels.respelled(pc.replace_substring_regex(levels.texts, r"^(-?\d+)\.0*$", r"\1")).codes


def _times(source: Source, name: str, labelled: np.ndarray) -> np.ndarray:
    times = read_order(source, name)
    if (blank := labelled & np.isnan(times)).any():
        raise source.fault(name, int(blank.argmax()), "--time needs a value in every labelled row.")
    return times
