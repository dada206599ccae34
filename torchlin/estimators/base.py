"""What the classifiers share."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchlin.columns import Column
from torchlin.columns.base import declared_inputs
from torchlin.data.adapters import to_numpy
from torchlin.data.arguments import ColumnLike, PathLike, TableLike, Validation
from torchlin.data.loading import read_training_data
from torchlin.data.schema import Label, Schema
from torchlin.estimators.thresholds import ThresholdMixin
from torchlin.fitting import steps
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.settings import Callbacks, Loggers, checked_settings
from torchlin.io.readers import is_readable
from torchlin.io.source import listed
from torchlin.model import model_file
from torchlin.model.fitted import Model, log_probabilities, probabilities
from torchlin.model.inputs import labelled_rows, schema_of, storage_of
from torchlin.model.ordering import number_order
from torchlin.model.state import model_from, state_of

if TYPE_CHECKING:
    from torchlin.lightning.module import ClassifierModule
    from torchlin.lightning.optimizers import OptimizerFactory


def _calibrated(model: "Classifier") -> bool:
    if not model._gives_log_odds():
        raise AttributeError("An SVM has probabilities only if it is fitted with probability=True.")
    return True


# scikit-learn reads an estimator's parameters from the constructor, which the dataclass writes.
@dataclass(eq=False, repr=False)
class Classifier(ThresholdMixin, ClassifierMixin, BaseEstimator):
    """What the estimators share.

    Args:
        C: the inverse of the regularisation strength. For a linear model, "auto" takes the value with the
            least loss on held-out folds of the training rows; see `C_`.
        alpha: if given, replaces `C` by `1 / (alpha * total weight)`.
        l1_ratio: the penalty is `(1 - l1_ratio) * |w|^2 / 2 + l1_ratio * |w|_1`.
        columns: the features, from `torchlin.columns`. By default every column, by its type. A column's
            `penalty=` multiplies the penalty on its weights.
        scale: "standard", "minmax" or None, for numeric columns. The penalty applies after it.
        bins: "auto" or a number, to give each numeric column buckets as well; see `Bucketized`.
        crosses: "auto", to add a `Crossed` column for each pair of columns that the training rows show to
            interact; a number, for at most so many pairs; or "pairs", for all. Each gets its own penalty.
        class_weight: "balanced", or a dict from label to weight.
        positive: which of two classes is looked for: by default the label that means yes, or else the later.
            Signs, monotone buckets, offsets, thresholds and reports are toward it.
        solver: "auto", "sgd", "adagrad" or "pegasos".
        tol: the gap `objective / optimum - 1` that counts as converged: by default 1e-4, and for "auto"
            1e-3 under the hinge and about 1e-2 for a large RBF model. The other solvers stop once `patience`
            epochs gain less than this share; 0 never stops.
        max_epochs: by default 1000 for "auto", and 100 for the others (up to 1000 on small tables).
        batch_size: rows in a step. By default the solver chooses. "auto" rounds it to make
            1, 2, 4, ... or at most 64 batches.
        learning_rate: for "sgd" (default 0.05) and "adagrad" (0.1).
        clip_norm: the limit on the norm of the mean loss's gradient, or None.
        project: whether "pegasos" projects the weights into the ball that holds the optimum.
        shuffle: whether "sgd", "adagrad" and "pegasos" take the rows in a new order each epoch.
        early_stopping: stop when the validation loss has not fallen for `patience` epochs, and
            keep the weights that had the lowest.
        patience: see `tol` and `early_stopping`.
        validation_fraction: the share of rows held out for that, if `fit` is given none.
        device: "cpu", "cuda" or "auto", which takes a GPU for CUDA tensors and for large tables.
        backend: "auto", "numba", "triton" or "torch".
        memory_limit: bytes, or such as "2GB". Larger data is kept on disk. By default half of the free
            memory.
        cache_dir: where. If it is given, a file's parsed columns stay there for the next fit.
        random_state: seeds the order of rows, and any landmarks, frequencies and folds.
        log_dir: if given, each fit writes TensorBoard events and a checkpoint to a new folder in it.
            An update's events continue the run of the model that it updates.
        verbose: whether to draw a progress bar on standard error.

    Attributes:
        columns_: the fitted columns.
        n_features_in_, feature_names_in_: the number of input columns, and their names if they had any.
    """

    C: float | str = 1.0
    _: KW_ONLY
    alpha: float | None = None
    l1_ratio: float = 0.0
    columns: Sequence[Column | str | int] | None = None
    scale: str | None = "standard"
    bins: int | str | None = None
    crosses: int | str | None = None
    class_weight: Mapping[Label, float] | str | None = None
    positive: Label | None = None
    solver: str = "auto"
    tol: float | None = None
    max_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    clip_norm: float | None = 5.0
    project: bool = False
    shuffle: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    patience: int = 5
    device: str = "auto"
    backend: str = "auto"
    memory_limit: float | str | None = None
    cache_dir: PathLike | None = None
    random_state: int | np.random.RandomState | None = 0
    log_dir: PathLike | None = None
    verbose: int = 0

    # Under scikit-learn's metadata routing, `groups` are usually meant for a splitter alone.
    __metadata_request__fit = {"groups": False, "times": False}  # noqa: RUF012

    def _require_fitted(self) -> None:
        check_is_fitted(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: TableLike,
        y: ColumnLike | None,
        sample_weight: ColumnLike | None = None,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
        validation: Validation | None = None,
        resume: PathLike | None = None,
        callbacks: Callbacks = None,
        logger: Loggers = None,
    ) -> Self:
        """Train from nothing.

        Args:
            X: a pandas or Polars frame, Arrow table, dict of columns, array, tensor or sparse matrix; or the
                path of a file, folder or pattern, and then `y` and `sample_weight` name columns in it.
            y: (rows,) labels: text, whole numbers or booleans.
            sample_weight: (rows,); a weight of 2 equals a repeated row.
            groups, times: (rows,), or a column's name. The rows that `C="auto"` and `early_stopping` hold out
                are then whole groups, or the latest.
            validation: `(X, y)` or `(X, y, sample_weight)`, for the curves and early stopping.
            resume: the `run_dir_` of an interrupted fit with these very arguments, to continue it.
            callbacks, logger: as for Lightning's `Trainer`. They see each epoch's `loss`, `accuracy` and
                `roc_auc` under `train/` and `validation/`.
        """
        return self._fit(X, y, sample_weight, groups, times, validation, resume, callbacks, logger)

    def _fit(
        self,
        X: TableLike,
        y: ColumnLike | None,
        sample_weight: ColumnLike | None,
        groups: ColumnLike | None,
        times: ColumnLike | None,
        validation: Validation | None,
        resume: PathLike | None,
        callbacks: Callbacks,
        logger: Loggers,
        incremental: bool = False,
        classes: np.ndarray | None = None,
        decay: float = 1.0,
    ) -> Self:
        """The numbers are those of the steps; see `fitting/steps.py`."""
        fitted = self if incremental and hasattr(self, "classes_") else None
        settings = checked_settings(vars(self) | {"decay": decay}, incremental, resume)  # 1
        rows, held_out = read_training_data(  # 2
            X,
            y,
            sample_weight,
            validation,
            groups=groups,
            times=times,
            inputs=declared_inputs(self.columns),
            storage=storage_of(self),
            schema=schema_of(fitted) if fitted else Schema(),
            classes=classes,
            incremental=incremental,
            finds_codes=settings.bins == "auto",
        )
        if fitted:
            settings = replace(
                settings.for_model(fitted), positive=fitted.positive_, decision=fitted.decision_
            )
        else:
            settings = settings.for_rows(rows)
        settings = replace(
            settings,
            metadata=(fitted.metadata_ if fitted else {}) | rows.schema.to_metadata(),
            callbacks=callbacks,
            logger=logger,
        )
        previous = PreviousFit.of(fitted, settings, rows) if fitted else None
        model = steps.fit(settings, rows, held_out, previous)  # 3 to 12
        model.metadata_, model.decision_ = dict(settings.metadata), settings.decision
        if fitted and fitted.decision_:
            model._linear().bias.detach().add_(fitted.decision_.shift)
        for caution in self._adopt(model)._cautions():
            warnings.warn(caution, stacklevel=3)
        return self

    def _adopt(self, model: Model) -> Self:
        self.__dict__.update(vars(model))
        return self

    def _cautions(self) -> Iterator[Warning]:
        """About how training ended."""
        if self.collinear_columns_:
            constrained = any(column.is_constrained for column in self.encoder_.columns_)
            which = "These are one such set." if constrained else "These are the smallest."
            yield LinAlgWarning(
                f"Columns {listed(self.collinear_columns_)} are collinear, so with no penalty many sets of "
                f"coefficients fit equally well. {which} Drop a column, or penalise them "
                "(a finite C, and no penalty=0)."
            )
        if not (self.converged_ or self.stopped_early_):
            gap = self.history_[-1]["gap"] if self.history_ and not self.separating_columns_ else None
            distance = "" if gap is None else f" The gap to the optimum is an estimated {gap:.1e}."
            yield ConvergenceWarning(f"Training did not converge: {self.stop_reason_}.{distance}")

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """The accuracy. As in scikit-learn, it is weighted only by the weights that are given."""
        if isinstance(y, str) or isinstance(sample_weight, str) or is_readable(X):
            self._require_fitted()
            rows = labelled_rows(self, X, y, sample_weight, recall_weights=False)
            X, y, sample_weight = rows.table, rows.classes[rows.targets.numpy()], rows.weights
        on_host = (
            to_numpy(values) if isinstance(values, Tensor) else values for values in (y, sample_weight)
        )
        return float(super().score(X, *on_host))

    @available_if(_calibrated)
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """(rows, classes) probabilities, in the order of `classes_`."""
        return self._from_scores(X, probabilities)

    @available_if(_calibrated)
    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to zero."""
        return self._from_scores(X, log_probabilities)

    @available_if(_calibrated)
    def probabilities_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`predict_proba`, given the result of `decision_function`."""
        return probabilities(torch.from_numpy(np.array(scores, np.float64))).numpy()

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

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Names for the columns of `coef_`: "age", "age is missing", "sex=Male", "city#17" (a bucket)."""
        check_is_fitted(self)
        names, order = self.encoder_.feature_names(), number_order(self.encoder_)
        names[: len(order)] = names[order]
        return names

    def to_module(self, optimizer: "OptimizerFactory | None" = None) -> "ClassifierModule":
        """A `ClassifierModule` with this encoder and objective and a copy of the weights, to train further.

        The module's scores are those before any calibration or correction for sampling.
        """
        from torchlin.lightning.module import ClassifierModule

        check_is_fitted(self)
        return ClassifierModule._of_estimator(self, optimizer)

    def save(self, path: PathLike) -> None:
        """Write the model to one safetensors file, which `torchlin.load` reads."""
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        parameters["columns"] = self.encoder_.columns is not None
        if isinstance(self.class_weight, Mapping):  # JSON would turn its keys into text.
            parameters["class_weight"] = list(self.class_weight.items())
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        parameters["device"] = str(self.device)
        model_file.write(path, {"model": type(self).__name__, "parameters": parameters, **state_of(self)})

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        parameters, model = state["parameters"], model_from(state)
        if isinstance(parameters["class_weight"], list):
            parameters["class_weight"] = dict(parameters["class_weight"])
        model.encoder_.columns = model.encoder_.columns if parameters["columns"] else None
        return cls(**parameters | {"columns": model.encoder_.columns})._adopt(model)
