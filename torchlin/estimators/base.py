"""What the classifiers share."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchlin import nn
from torchlin.batch import Batch
from torchlin.card import full_precision
from torchlin.columns import Column, Encoder
from torchlin.columns.blocks import in_blocks
from torchlin.columns.profile import Profile
from torchlin.columns.table import Table, as_table, to_numpy
from torchlin.errors import InputError
from torchlin.estimators import model_file
from torchlin.estimators.deciding import Deciding
from torchlin.estimators.decisions import Decision
from torchlin.estimators.features import Columns
from torchlin.estimators.files import FileRows, feature_blocks, is_path
from torchlin.estimators.fitting import Job, fit
from torchlin.estimators.parameters import checked_settings
from torchlin.estimators.placement import Placement, first_that_fits, for_scoring
from torchlin.kernels import Backend, choose_backend


def _both_classes(scores: Tensor) -> Tensor:
    return torch.stack([-scores, scores], 1)


def _probabilities(scores: Tensor) -> Tensor:
    return _both_classes(scores).sigmoid_() if scores.dim() == 1 else scores.softmax(1)


def _log_probabilities(scores: Tensor) -> Tensor:
    return logsigmoid(_both_classes(scores)) if scores.dim() == 1 else scores.log_softmax(1)


def _calibrated(model: "Classifier") -> bool:
    if not model._gives_log_odds():
        raise AttributeError("An SVM has probabilities only if it is fitted with probability=True.")
    return True


class Classifier(Deciding, ClassifierMixin, BaseEstimator):
    """Minimises `sum(weight * loss) + penalty(w) / C`. The intercept is not penalised.

    Args:
        C: the inverse strength of the penalty.
        alpha: if given, replaces `C` by `1 / (alpha * total weight)`.
        l1_ratio: the penalty is `(1 - l1_ratio) * |w|^2 / 2 + l1_ratio * |w|_1`.
        columns: the features, from `torchlin.columns`. By default every column, by its type.
        scale: "standard", "minmax" or None, for numeric columns. The penalty applies after it.
        bins: "auto" or a number, to give each numeric column buckets as well; see `Bucketized`.
        class_weight: "balanced", or a dict from label to weight.
        solver: "auto", "sgd", "adagrad" or "pegasos".
        tol: for "auto", the gap `objective / optimum - 1` to reach: by default 1e-4, 1e-3 for hinge,
            and 1e-2 for an approximate kernel. The others stop once `patience` epochs gain less than
            this share; 0 never stops.
        max_epochs: by default 1000 for "auto", and 100 for the others (up to 1000 on small tables).
        batch_size: rows in a step. By default the solver chooses. "auto" rounds it to make
            1, 2, 4, ... or at most 64 batches.
        learning_rate: for "sgd" (default 0.05) and "adagrad" (0.1).
        clip_norm: the limit on the norm of the mean loss's gradient, or None.
        project: whether "pegasos" projects the weights into the ball that holds the optimum.
        shuffle: whether "sgd", "adagrad" and "pegasos" take the rows in a new order each epoch.
        early_stopping: stop when the validation loss has not fallen for `patience` epochs, and
            keep the weights that had the lowest.
        validation_fraction: the share of rows held out for that, if `fit` is given none.
        device: "cpu", "cuda" or "auto", which takes a card for CUDA tensors and for large tables.
        backend: "auto", "numba", "triton" or "torch".
        memory_limit: bytes, or such as "2GB". Larger data is kept on disk. By default half of the free
            memory.
        cache_dir: where. If it is given, a file's parsed columns stay there for the next fit.
        random_state: seeds the order of rows, and any landmarks, frequencies and folds.
        log_dir: if given, each fit writes TensorBoard events and a checkpoint to a new folder in it.
        verbose: whether to draw a progress bar on standard error.

    Attributes:
        classes_: the sorted labels.
        module_: the weights, as a plain module that scores `encoder_.encode(X)`.
        objective_: the objective on the training rows.
        converged_, stop_reason_: whether training stopped by its own rule, and why it stopped.
        n_iter_, history_: the number of epochs, and a record of each.
        backend_, device_: where training ran.
        curvature_: how firmly the rows so far hold each feature's weights, for `partial_fit`.
        profile_: what the training rows were like, for explanations and drift.
        positive_, threshold_: the class that is looked for, and where it starts to be predicted.
        metadata_: a dict of your own JSON values, saved with the model.
        run_dir_: the folder that this fit logged to, or None.
    """

    classes_: np.ndarray
    encoder_: Encoder
    module_: Any
    curvature_: np.ndarray | None
    profile_: Profile | None
    objective_: float
    converged_: bool
    stop_reason_: str
    n_iter_: int
    history_: list[dict[str, Any]]
    backend_: str
    device_: str
    metadata_: dict[str, Any]
    run_dir_: Any
    _features: ClassVar[type[Columns]] = Columns

    def __init__(
        self,
        C: float = 1.0,
        *,
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        columns: Sequence[Column | str | int] | None = None,
        scale: str | None = "standard",
        bins: int | str | None = None,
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
        memory_limit: float | str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        log_dir: str | os.PathLike[str] | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would read the signature at every `get_params`, which is a tenth of a small fit."""
        return list(super()._get_param_names())

    def _keep(self, arguments: Mapping[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def _loss_name(self) -> str:
        raise NotImplementedError

    def _gives_log_odds(self) -> bool:
        raise NotImplementedError

    def _linear(self) -> nn.Linear:
        """The part of `module_` that is trained."""
        return self.module_

    def _scores(self, batch: Batch, backend: Backend, w: Tensor) -> Tensor:
        return backend.scores(batch, w)

    def _trained(self, job: Job) -> dict[str, Any]:
        """The fitted attributes."""
        return fit(self.get_params(deep=False), self._loss_name(), self._features, as_table(job.X), job)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, ...] | None = None,
        resume: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Train from nothing.

        Args:
            X: a pandas or Polars frame, Arrow table, dict of columns, array, tensor or sparse matrix; or the
                path of a file, folder or pattern, and then `y` and `sample_weight` name columns in it.
            y: (rows,) labels: text, whole numbers or booleans.
            sample_weight: (rows,); a weight of 2 equals a repeated row.
            validation: `(X, y)` or `(X, y, sample_weight)`, for the curves and early stopping.
            resume: the `run_dir_` of an interrupted fit with these very arguments, to continue it.
        """
        return self._run(Job(X, y, sample_weight, validation, resume))

    def _run(self, job: Job, decision: Decision | None = None) -> Self:
        parameters = self.get_params(deep=False)
        checked_settings(parameters)
        goes_on = bool(job.earlier and job.earlier.encoder)
        files, metadata = FileRows(parameters, self if goes_on else None), self.metadata_ if goes_on else {}
        X, y, weights = files.read(*job[:3])
        validation = (
            files.read(*job.validation)
            if isinstance(job.validation, tuple | list) and len(job.validation) in (2, 3)
            else job.validation
        )
        with torch.no_grad(), full_precision():
            fitted = self._trained(job._replace(X=X, y=y, sample_weight=weights, validation=validation))
        self.__dict__.update(fitted, metadata_=metadata | files.metadata, decision_=decision)
        if decision:
            self._linear().bias.detach().add_(decision.shift)
        if not self.converged_:
            gap = self.history_[-1]["gap"]
            distance = (
                "" if gap is None else f" The objective is an estimated {gap:.1e} of itself from the optimum."
            )
            warnings.warn(
                f"Training did not converge: {self.stop_reason_}.{distance}", ConvergenceWarning, stacklevel=3
            )
        return self

    def _from_scores(self, X: Any, finish: Callable[[Tensor], Tensor]) -> np.ndarray:
        """`finish` of the float64 result of `decision_function`, computed where the rows are scored."""
        check_is_fitted(self)

        if is_path(X):
            blocks = [self._from_scores(block, finish) for block in feature_blocks(self, X)]
            if not blocks:
                raise InputError(f"{X} has no rows.")
            return np.concatenate(blocks)

        def score(placement: Placement, table: Table) -> np.ndarray:
            with self._named_in_errors():
                batch = self.encoder_.encode(table.fresh(), device=placement.device)
            backend = choose_backend("torch" if self.backend == "torch" else "auto", placement.device)
            scores = self._scores(
                batch, backend, self._linear().stacked().to(placement.device, torch.float32)
            )
            if not scores.sum(dtype=torch.float64).isfinite():
                row = table.row_number(int((~scores.isfinite()).nonzero()[0, 0]))
                raise InputError(f"Row {row} has numbers so large that its score is not finite.")
            return finish(scores.double().squeeze(1)).cpu().numpy()

        with full_precision():
            found = [
                first_that_fits(for_scoring(self.device, part), part, score)
                for part in in_blocks(as_table(X))
            ]
        return found[0] if len(found) == 1 else np.concatenate(found)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """scikit-learn's checks look for the class's name."""
        try:
            yield
        except InputError as error:
            if "but the model is" not in str(error):
                raise
            raise InputError(
                str(error).replace("but the model is", f"but {type(self).__name__} is")
            ) from None

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores: (rows,) toward `classes_[1]` for two classes, and otherwise (rows, classes)."""
        return self._from_scores(X, lambda scores: scores)

    def predict(self, X: Any) -> np.ndarray:
        """(rows,) labels."""
        return self.labels_from_scores(self.decision_function(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        on_host = (
            to_numpy(values) if isinstance(values, Tensor) else values for values in (y, sample_weight)
        )
        return float(super().score(X, *on_host))

    def indices_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """Each row's predicted class as its place in `classes_`, given the result of `decision_function`."""
        return (self.decision_ or Decision()).predicted(np.asarray(scores))

    def labels_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`predict`, given the result of `decision_function`."""
        return self.classes_[self.indices_from_scores(scores)]

    @available_if(_calibrated)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes) probabilities, in the order of `classes_`."""
        return self._from_scores(X, _probabilities)

    @available_if(_calibrated)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to zero."""
        return self._from_scores(X, _log_probabilities)

    @available_if(_calibrated)
    def probabilities_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`predict_proba`, given the result of `decision_function`."""
        return _probabilities(torch.from_numpy(np.array(scores, np.float64))).numpy()

    def unseen_shares(self, X: Any) -> dict[str, float]:
        """For each categorical column, the share of rows whose level is unknown, and so adds nothing."""
        check_is_fitted(self)
        return self.encoder_.unseen_shares(X)

    @property
    def columns_(self) -> list[Column]:
        """The fitted columns."""
        return self.encoder_.columns_

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.input_width

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.encoder_.input_names is None:
            raise AttributeError("The model was fitted on columns with no names.")
        return np.array(self.encoder_.input_names, object)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of `coef_`: "age", "age is missing", "sex=Male", "city#17" (a bucket)."""
        check_is_fitted(self)
        return self.encoder_.feature_names()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, which `torchlin.load` reads."""
        check_is_fitted(self)
        model_file.write(path, self._state())

    _RECORDED: tuple[str, ...] = (
        "objective_",
        "converged_",
        "stop_reason_",
        "n_iter_",
        "history_",
        "backend_",
        "device_",
        "metadata_",
    )

    def _state(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        parameters["columns"] = self.encoder_.columns is not None
        if isinstance(parameters["class_weight"], Mapping):  # JSON would turn its keys into text.
            parameters["class_weight"] = list(parameters["class_weight"].items())
        if isinstance(parameters["random_state"], np.random.RandomState):
            parameters["random_state"] = None
        parameters["device"] = str(parameters["device"])
        w = self._linear().stacked().float().cpu().numpy()
        if not np.isfinite(w).all():
            raise InputError("The model has weights that are not finite, and was not saved.")
        return {
            "model": type(self).__name__,
            "parameters": parameters,
            "classes": {"dtype": self.classes_.dtype.str, "labels": self.classes_.tolist()},
            "encoder": self.encoder_.state(),
            "weights": w,
            "curvature": self.curvature_,
            "profile": self.profile_ and self.profile_._asdict(),
            "decision": self.decision_ and asdict(self.decision_),
            "fit": {name: getattr(self, name) for name in self._RECORDED},
        }

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        parameters = state["parameters"]
        encoder = Encoder.restore(state["encoder"], parameters["scale"])
        parameters["columns"] = encoder.columns = encoder.columns if parameters["columns"] else None
        if isinstance(parameters["class_weight"], list):
            parameters["class_weight"] = dict(parameters["class_weight"])
        model = cls(**parameters)
        model.classes_ = np.array(state["classes"]["labels"], state["classes"]["dtype"])
        model.encoder_, model.run_dir_, model.curvature_ = encoder, None, state.get("curvature")
        model.profile_ = Profile(**state["profile"]) if state.get("profile") else None
        model.decision_ = Decision(**state["decision"]) if state.get("decision") else None
        model.module_ = model._restored_module(state)
        model.__dict__.update({name: state["fit"][name] for name in cls._RECORDED})
        return model

    def _restored_module(self, state: dict[str, Any]) -> torch.nn.Module:
        return self._restored_linear(state, self.encoder_.numbers, self.encoder_.levels)

    def _restored_linear(self, state: dict[str, Any], numbers: int, levels: int) -> nn.Linear:
        w, outputs = torch.from_numpy(state["weights"]), 1 if len(self.classes_) == 2 else len(self.classes_)
        if w.shape != (numbers + 2 + levels, outputs):
            raise ValueError("its weights do not match its columns")
        linear = nn.Linear(numbers, levels, outputs)
        linear.load_stacked(w)
        return linear
