"""What is evaluated or explained: a classifier, and any steps of a pipeline before it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from torchlin.columns import Encoder
from torchlin.data.arguments import TableLike
from torchlin.estimators.base import Classifier
from torchlin.estimators.named_columns import split_named
from torchlin.estimators.wrapped import classifier_in


class Subject(NamedTuple):
    """The classifier's inputs have the names that the steps give them, even if it was fitted on an array."""

    model: Classifier
    steps: list[BaseEstimator]

    @classmethod
    def of(cls, model: BaseEstimator) -> "Subject":
        model, steps = classifier_in(model)
        if steps and model.encoder_.input_names is None:
            with suppress(AttributeError):  # A step that cannot name its outputs leaves them numbered.
                names = list(map(str, make_pipeline(*steps).get_feature_names_out()))
                model = with_input_names(model, names) if len(set(names)) == len(names) else model
        return cls(model, steps)

    def transformed(self, X: TableLike) -> TableLike:
        X = split_named(X)[0] if self.steps else X
        for step in self.steps:
            X = step.transform(X)
        return X


def with_input_names(model: Classifier, names: Sequence[str]) -> Classifier:
    """A copy that shares the weights."""
    encoder, model = model.encoder_, copy(model)
    new = dict(zip(encoder.input_names or map(str, range(encoder.input_width)), names, strict=True))
    model.encoder_ = Encoder.restore(
        _renamed(encoder.state(), new) | {"input_names": list(names)}, encoder.scale
    )
    return model


def _renamed(state: Mapping[str, object], new: Mapping[str, str]) -> dict[str, object]:
    """A column's state names its inputs under `name`, `weights` and `flags`, and may hold other states."""

    def renamed(key: str, value: object) -> object:
        if isinstance(value, list):
            return [renamed(key, item) for item in value]
        if isinstance(value, Mapping):
            return _renamed(value, new)
        return new[value] if key in ("name", "weights", "flags") and isinstance(value, str) else value

    return {key: renamed(key, value) for key, value in state.items()}
