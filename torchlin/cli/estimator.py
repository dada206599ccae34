"""From flags to an estimator, and back."""

from collections.abc import Sequence
from dataclasses import fields, replace
from inspect import get_annotations
from pathlib import Path
from typing import TYPE_CHECKING

import torchlin
from torchlin.cli.flags import ColumnFlags, EstimatorFlags, ModelFlags, TrainFlags
from torchlin.cli.lists import split_list
from torchlin.data.labels import ClassIndex, choose_positive
from torchlin.data.schema import Label
from torchlin.errors import InputError
from torchlin.io.source import listed

if TYPE_CHECKING:
    from torchlin.columns import Column
    from torchlin.estimators.base import Classifier

_MODELS = {"logreg": "LogisticRegression", "svm": "LinearSVM", "rbf-svm": "RBFSVM"}
WHOLE_NUMBERS = ("n_components", "bins", "crosses", "max_epochs", "batch_size", "patience", "random_state")
_WORDS = {"none": None, "true": True, "false": False}
_NUMBER_OR_WORD = ("C", "gamma", "n_components", "bins", "crosses", "scale", "clip_norm")
_FLAGS = [field.name for field in fields(EstimatorFlags)]
# With --init-from, the only flags of columns that may be given are those that split or label rows.
_OF_ROWS = ("config", "positive", "group", "time")
_FIXED_BY_FIRST_FIT = [name for name in get_annotations(ColumnFlags) if name not in _OF_ROWS]
_FIXED_BY_FIRST_FIT += ["only", "scale", "bins", "crosses", "loss"]


def make_estimator(
    flags: ModelFlags,
    model: str,
    classes: Sequence[Label],
    columns: "Sequence[Column] | None",
    strict: bool = True,
) -> "Classifier":
    """An estimator with the hyperparameters that were given; the others keep its own defaults.

    Unless `strict`, a flag that applies only to other models is passed over.
    """
    if model == "rbf-svm" and flags.auto and strict:
        raise InputError("--auto applies to --model logreg and svm only. To tune an RBF model, use `tune`.")
    if model != "rbf-svm":
        flags = with_auto(flags, sparse=columns is None)
    elif not strict:
        flags = replace(flags, C=None if flags.C == "auto" else flags.C, crosses=None)
    given = _given(flags, model, classes, strict)
    given["positive"] = choose_positive(classes, flags.positive) if flags.positive else None
    return getattr(torchlin, _MODELS[model])(**given, columns=columns)


def with_auto[Flags: ModelFlags](flags: Flags, sparse: bool = False) -> Flags:
    """With what `--auto` stands for, in the flags that were not given. A sparse matrix is taken as it is."""
    names = () if not flags.auto else ("C",) if sparse else ("C", "bins", "crosses")
    chosen: dict = {name: "auto" for name in names if getattr(flags, name) is None}
    return replace(flags, **chosen)


def load_estimator(flags: TrainFlags, path: Path) -> "Classifier":
    """The saved model, with the hyperparameters that were given."""
    estimator = torchlin.load(path)
    flags = with_auto(flags, sparse=not estimator.columns_)
    for name in _FIXED_BY_FIRST_FIT:
        if getattr(flags, name) and getattr(flags, name) != getattr(estimator, name, None):
            raise InputError(
                f"--{name.replace('_', '-')} cannot be changed: the model of --init-from has fixed it."
            )
    model = next(name for name, kind in _MODELS.items() if kind == type(estimator).__name__)
    if flags.model not in (None, model):
        raise InputError(f"--model cannot be changed: that of --init-from is {model}.")
    estimator.set_params(
        **{"memory_limit": None, "cache_dir": None} | _given(flags, model, estimator.classes_.tolist(), True)
    )
    if not hasattr(estimator, "partial_fit"):
        raise InputError("--init-from needs a linear model with --solver auto, and no --probability.")
    return estimator


def _given(flags: ModelFlags, model: str, classes: Sequence[Label], strict: bool) -> dict[str, object]:
    values = {name: getattr(flags, name) for name in _FLAGS}
    given = {name: getattr(value, "value", value) for name, value in values.items() if value is not None}
    given["random_state"] = given.pop("seed")
    for name in list(given):
        takers = [taker for taker, kind in _MODELS.items() if name in getattr(torchlin, kind)().get_params()]
        if model not in takers and strict:
            raise InputError(f"--{name.replace('_', '-')} applies to --model {' and '.join(takers)} only.")
        if model not in takers:
            del given[name]
    given |= {name: parse_value(name, given[name]) for name in _NUMBER_OR_WORD if name in given}
    if flags.class_weight is not None:
        given["class_weight"] = _class_weight(split_list(flags.class_weight), classes)
    return given


def defaults_used(flags: TrainFlags, estimator: "Classifier") -> dict[str, object]:
    """The values that the estimator chose for flags that were not given."""
    parameters = estimator.get_params()
    return {name: parameters.get(name) for name in _FLAGS if getattr(flags, name) is None}


def _class_weight(items: list[str], classes: Sequence[Label]) -> str | dict[Label, float] | None:
    if set(items) in ({"balanced"}, {"none"}):
        return "balanced" if "balanced" in items else None
    index, weights = ClassIndex(classes), {}
    for item in items:
        label, _, weight = item.rpartition("=")
        if (position := index.find(label.strip())) < 0:
            raise InputError(
                f"--class-weight takes balanced or LABEL=WEIGHT,... and {item!r} is neither. "
                f"The classes are {listed(classes)}."
            )
        try:
            weights[classes[position]] = float(weight)
        except ValueError:
            raise InputError(f"A class weight must be a number, not {weight!r}.") from None
    return weights


def parse_value(name: str, text: str) -> object:
    """A hyperparameter's value. The estimator refuses one that it cannot use."""
    try:
        return int(text) if name in WHOLE_NUMBERS else float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)
