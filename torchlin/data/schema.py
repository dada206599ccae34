"""What a user says about a table's columns, and what a model remembers of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from torchlin.data.roles import Role
from torchlin.errors import InputError, worded
from torchlin.io.options import ReadOptions
from torchlin.io.source import Source

type Label = bool | int | float | str

# For the columns that are no features: Python's argument, by the command line's flag.
_ARGUMENTS = {"target": "y", "weight": "sample_weight", "group": "groups", "time": "times"}
# The keys of a model file.
_SAVED = ("lenient", "day_first", "flags", "target", "weight", "positive", "aliases", "width")


def argument(flag: str) -> str:
    """What the reader of a message calls it: `--target` or `y`."""
    return worded(python=_ARGUMENTS.get(flag, "the call" if flag == "keep" else "columns"), cli=f"--{flag}")


@dataclass(frozen=True)
class Schema:
    """How a table became features and labels, so that later tables are read alike.

    Attributes:
        roles: Of each feature column. A matrix of numbers has none, but a `width`.
        classes: The sorted labels, if they were read from a column or come from a model.
        target, weight: The names of those columns.
        positive: The class that a single score points toward.
        aliases: Other spellings of labels.
        lenient: Columns in which a word is a missing number or date.
        day_first: The order of day and month in each column that showed one.
        flags: For each text column whose spellings were unified, how it spells true and false.
        blank: Columns that have had no value so far. They count as numeric until an update fills them.
        notes: What was decided on the way, without the cells that they quoted.
    """

    options: ReadOptions = field(default_factory=ReadOptions)
    roles: Mapping[str, Role] = field(default_factory=dict)
    width: int | None = None
    classes: Sequence[Label] = ()
    target: str | None = None
    weight: str | None = None
    positive: Label | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    lenient: list[str] = field(default_factory=list)
    day_first: dict[str, bool] = field(default_factory=dict)
    flags: dict[str, dict[str, str]] = field(default_factory=dict)
    blank: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def is_settled(self) -> bool:
        """Whether the features are known, and so are not to be inferred."""
        return bool(self.roles) or self.width is not None

    @property
    def respelled(self) -> set[str]:
        """The columns whose cells are not taken just as they are written, even from a frame."""
        return {*self.lenient, *self.day_first, *self.flags}

    def to_metadata(self) -> dict[str, object]:
        """All that a model's columns and classes do not tell. For most frames, nothing."""
        metadata: dict[str, object] = {"notes": list(self.notes)} if self.notes or self.target else {}
        if self.target or self.day_first or self.flags:
            # The next file may be of another format, and may end in rows.
            options = asdict(replace(self.options, format=None, skip_footer=None))
            metadata["recipe"] = {"options": options} | {name: getattr(self, name) for name in _SAVED}
        return metadata

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        try:
            saved = dict(metadata.get("recipe", {}))
            return cls(options=ReadOptions(**saved.pop("options", {}) | {"remembered": True}), **saved)
        except TypeError:
            raise InputError("The model's file options are damaged, or from a newer torchlin.") from None


@dataclass(frozen=True)
class ColumnOptions:
    """What the user has said about the columns.

    Attributes:
        target, weight, group, time: The names of the columns that are no features.
        features: The only columns to use as they are; by default all others but those to `drop`.
        declared: The inputs of declared columns. Like `features`, they are never left out.
        roles: Those that are not to be inferred.
        lenient: Columns in which a word is a missing number or date.
        keep: Columns to hand on as they are, whether or not they are features.
        fold_case: Whether levels that differ only by case will be merged.
        incremental: Whether more rows are to come, in which a constant or blank column may vary.
    """

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    declared: Sequence[str] = ()
    roles: Mapping[str, Role] = field(default_factory=dict)
    lenient: Sequence[str] = ()
    keep: Sequence[str] = ()
    fold_case: bool = False
    incremental: bool = False

    @property
    def special(self) -> dict[str, str]:
        """The columns that are no features, by flag."""
        return {flag: name for flag in _ARGUMENTS if (name := getattr(self, flag))}

    def spelled_as_in(self, source: Source) -> Self:
        """With each name as the source spells it; or an error, if it has no such column."""

        def spelled(names: Sequence[str], flag: str) -> list[str]:
            source.require(names, argument(flag))
            return [source.spelling_of(name) for name in names]

        source.require(self.keep, argument("keep"))
        # On disk, a dropped column was checked and then not kept.
        drop = [name for name in self.drop if name in source or not source.folder]
        special: dict = {flag: spelled([name], flag)[0] for flag, name in self.special.items()}
        return replace(
            self,
            features=spelled(self.features, "features"),
            drop=spelled(drop, "drop"),
            declared=spelled(self.declared, "columns"),
            roles={spelled([name], role)[0]: role for name, role in self.roles.items()},
            lenient=spelled(self.lenient, "columns"),
            **special,
        )

    def check(self) -> None:
        """Refuse a column that has two uses."""
        for flag, name in self.special.items():
            if flag != "target" and name == self.target:
                raise InputError(f"{name!r} cannot be both {argument('target')} and {argument(flag)}.")
            if name in self.features or (name in self.declared and flag in ("target", "weight")):
                raise InputError(
                    f"{name!r} is the {argument(flag)} column, so it cannot be among the features."
                )

    def plain_names(self, names: Sequence[str]) -> list[str]:
        """Of a table's columns, those that are features in their own right, if they can help."""
        excluded = {*self.special.values(), *self.drop}
        return [name for name in dict.fromkeys(self.features or names) if name not in excluded]
