"""The models."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchlin.columns import Column
from torchlin.errors import InputError
from torchlin.estimators import model_file
from torchlin.estimators.base import LinearClassifier


def _both_classes(scores: Tensor) -> Tensor:
    return torch.stack([-scores, scores], 1)


def _probabilities(scores: Tensor) -> Tensor:
    return _both_classes(scores).sigmoid_() if scores.dim() == 1 else scores.softmax(1)


def _log_probabilities(scores: Tensor) -> Tensor:
    return logsigmoid(_both_classes(scores)) if scores.dim() == 1 else scores.log_softmax(1)


class LogisticRegression(LinearClassifier):
    """Logistic regression; softmax for more than two classes. See `LinearClassifier` for the arguments."""

    def _loss_name(self) -> str:
        return "logistic"

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes) probabilities, in the order of `classes_`."""
        return self._from_scores(X, _probabilities)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to zero."""
        return self._from_scores(X, _log_probabilities)

    def probabilities_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`predict_proba`, given the result of `decision_function`."""
        return _probabilities(torch.from_numpy(np.array(scores, np.float64))).numpy()


class LinearSVM(LinearClassifier):
    """A linear support vector machine; one-vs-rest for more than two classes.

    Args:
        loss: "squared_hinge" or "hinge". See `LinearClassifier` for the others.
    """

    loss: str

    # scikit-learn reads an estimator's parameters from this signature, so it must list them all.
    def __init__(
        self,
        C: float = 1.0,
        *,
        loss: str = "squared_hinge",
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        columns: Sequence[Column] | None = None,
        scale: str | None = "standard",
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "auto",
        tol: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        clip_norm: float | None = 5.0,
        project: bool = False,
        shuffle: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        patience: int = 5,
        device: str = "auto",
        backend: str = "auto",
        random_state: Any = 0,
        log_dir: str | os.PathLike[str] | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    def _loss_name(self) -> str:
        return self.loss


_MODELS = {model.__name__: model for model in (LogisticRegression, LinearSVM)}


def load(path: str | os.PathLike[str]) -> LinearClassifier:
    """Read a model that `save` wrote. Nothing in the file is run."""
    state = model_file.read(path)
    try:
        return _MODELS[state["model"]]._restore(state)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a model that this version of torchlin can read: {error!r}."
        ) from None
