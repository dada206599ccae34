"""From a model file to the estimator that it names."""

import os

from torchlin.errors import InputError
from torchlin.estimators import model_file
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LogisticRegression
from torchlin.estimators.svm import RBFSVM, LinearSVM

_MODELS = {model.__name__: model for model in (LogisticRegression, LinearSVM, RBFSVM)}


def load(path: str | os.PathLike[str]) -> Classifier:
    """Read a model that `save` wrote. Nothing in the file is run."""
    state = model_file.read(path)
    try:
        return _MODELS[state["model"]]._restore(state)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a model that this version of torchlin can read: {error!r}."
        ) from None
