"""A fitted model: what it holds, and how it scores. It needs no scikit-learn."""

from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import torch
from scipy.special import expit, log_expit, log_softmax
from torch import Tensor
from torch.nn import Sequential
from torch.nn.functional import logsigmoid

from torchlin import nn
from torchlin.batch import Batch
from torchlin.columns import Encoder
from torchlin.data.arguments import TableLike
from torchlin.data.labels import choose_positive
from torchlin.data.schema import Label
from torchlin.data.table import Table
from torchlin.encoding.blocks import in_blocks
from torchlin.encoding.compaction import Compaction
from torchlin.errors import InputError
from torchlin.kernels import Backend, Mapped, choose_backend
from torchlin.kernels.blanks import scores_with_blanks
from torchlin.model.devices import Placement, first_that_fits, for_scoring
from torchlin.model.float64_scores import float64_scores
from torchlin.model.importances import SampleSums
from torchlin.model.inputs import as_records, feature_blocks, feature_table
from torchlin.model.profile import Profile
from torchlin.model.records import record_scores
from torchlin.model.row_summary import RowSummary
from torchlin.model.threshold import Decision
from torchlin.nn.feature_maps import FeatureMap
from torchlin.nn.support_vectors import SupportVectors
from torchlin.runtime.cuda import full_precision
from torchlin.runtime.run_folder import LogPosition

# Up to this many kernel values, scoring is done in float64: it then costs little, and a row scored
# alone gets the digits that it gets among others.
_FEW_VALUES = 1_000_000
# Finding a code's weights takes about as long as copying this many, and starting as long as finding so many.
_WEIGHTS_FOR_EACH, _FEW_CODES = 128, 8192
_SIGNS = np.array([-1.0, 1.0])


class _Finish(Protocol):
    def __call__[T: (Tensor, np.ndarray)](self, scores: T, /) -> T: ...


def _both_classes(scores: Tensor) -> Tensor:
    return torch.stack([-scores, scores], 1)


def probabilities[T: (Tensor, np.ndarray)](scores: T) -> T:
    if isinstance(scores, Tensor):
        return _both_classes(scores).sigmoid_() if scores.dim() == 1 else scores.softmax(1)
    # For a record, torch's functions or SciPy's softmax would take as long as all the rest.
    if scores.ndim == 1:
        return expit(scores[:, None] * _SIGNS)
    odds = np.exp(scores - scores.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def log_probabilities[T: (Tensor, np.ndarray)](scores: T) -> T:
    if isinstance(scores, np.ndarray):
        return log_expit(scores[:, None] * _SIGNS) if scores.ndim == 1 else log_softmax(scores, 1)
    return logsigmoid(_both_classes(scores)) if scores.dim() == 1 else scores.log_softmax(1)


class Model:
    """A fitted model, without the parameters that trained it.

    Attributes:
        classes_: the sorted labels.
        encoder_: turns tables into batches, with the scaling and vocabularies of the training rows.
        module_: a plain torch module that scores `encoder_.encode(X)`: a `torchlin.nn.Linear`, or for a
            kernel a `torch.nn.Sequential` of the feature map and that.
        solver_: the standard name of the method that ran; None in a model file from before it was kept.
        C_: the `C` that it was trained with; None if `alpha` replaced it, or an old file does not say.
        C_path_: if `C="auto"` chose that, the lists "C" and "loss": each value tried, and its held-out loss.
        objective_: the objective on the training rows.
        converged_, stop_reason_: whether the objective is within `tol` of an optimum, and why
            training stopped.
        stopped_early_: whether `early_stopping` or a callback chose weights short of the optimum.
        separating_columns_, collinear_columns_: with no penalty, those that leave no optimum, or many.
        n_iter_, history_: the number of epochs, and a record of each.
        updates_: for each call of `partial_fit` on a fitted model, up to the last 1,000: how the model did on
            the rows before it learned them.
        backend_, device_: where training ran.
        profile_: what the training rows were like, for explanations and drift.
        positive_, threshold_: the class that is looked for, and where it starts to be predicted.
        metadata_: a dict of your own JSON values, saved with the model.
        run_dir_: the folder that this fit logged to, or None.
    """

    device: str
    backend: str
    classes_: np.ndarray
    encoder_: Encoder
    module_: torch.nn.Module
    objective_: float
    converged_: bool
    stop_reason_: str
    n_iter_: int
    history_: list[dict[str, Any]]
    backend_: str
    device_: str

    def __init__(self) -> None:
        """Sets what a model, or an old file, may lack. The rest is for its maker to fill in."""
        self.solver_: str | None = None
        self.C_: float | None = None
        self.C_path_: dict[str, list[float]] | None = None
        self.stopped_early_ = False
        self.separating_columns_: list[str] = []
        self.collinear_columns_: list[str] = []
        self.calibration_: dict[str, float | list[float]] | None = None
        self.decision_: Decision | None = None
        self.profile_: Profile | None = None
        self.metadata_: dict[str, Any] = {}
        self.run_dir_: Path | None = None
        self.updates_: list[dict[str, float]] = []
        self._log_position: LogPosition | None = None
        self._row_summary: RowSummary | None = None
        self._sample_sums: SampleSums | None = None
        self._logistic = False

    def _require_fitted(self) -> None:
        """An estimator may not be."""

    def _gives_log_odds(self) -> bool:
        return self._logistic or self.calibration_ is not None

    def _linear(self) -> nn.Linear:
        """The part of `module_` that is trained."""
        return cast(nn.Linear, self.module_[1] if isinstance(self.module_, Sequential) else self.module_)

    def _feature_map(self) -> FeatureMap | SupportVectors | None:
        return (
            cast(FeatureMap | SupportVectors, self.module_[0])
            if isinstance(self.module_, Sequential)
            else None
        )

    @property
    def positive_(self) -> Label | None:
        """Of two classes, the one that thresholds and reports look for; or else None."""
        classes = self.classes_.tolist()
        if self.decision_:
            return classes[self.decision_.positive]
        remembered = self.metadata_.get("recipe", {}).get("positive")
        return choose_positive(classes, None) if remembered is None else remembered

    @property
    def threshold_(self) -> float | None:
        """The probability of `positive_`, or else the score, above which it is predicted; or None."""
        self._require_fitted()
        if not (self.decision_ and self.decision_.rule):
            return None
        return float(expit(self.decision_.cut) if self._gives_log_odds() else self.decision_.cut)

    def _with_weights(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The rows and the stacked weights to score them with. Few rows must not pay for many levels."""
        linear = self._linear()
        held = [
            batch.codes,
            *(bag.codes for bag in (batch.ragged, batch.blanks and batch.blanks.averages) if bag),
        ]
        if linear.table.weight.numel() <= _WEIGHTS_FOR_EACH * max(sum(map(torch.numel, held)), _FEW_CODES):
            return batch, linear.stacked()
        compaction = Compaction.of(held, self.encoder_.levels)
        return compaction.rows(batch), linear.stacked(compaction.codes)

    def _scores(self, batch: Batch, backend: Backend) -> Tensor:
        if isinstance(feature_map := self._feature_map(), SupportVectors):
            return feature_map.scores(batch, self._linear(), backend.name)
        batch, w = self._with_weights(batch)
        w = w.to(batch.numbers.device, torch.float32)
        if feature_map is None:
            levels = len(w) - batch.numbers.shape[1] - 2
            if w.is_cuda or self.backend_ != "torch":
                return scores_with_blanks(backend, batch, w, levels)
            return float64_scores(batch, w, levels, may_compile=backend.name == "numba")
        if max(len(batch), len(feature_map.table)) * feature_map.n_components <= _FEW_VALUES:
            w, backend = w.double(), choose_backend("torch", w.device)
        # A new module around the same buffers, as moving the model's own would disturb other threads.
        columns = feature_map.without_factor().to(w.device).columns(w.dtype, backend.name)
        return Mapped(backend, w.device, columns, feature_map.n_components, None).scores(batch, w)

    def _from_scores(self, X: TableLike, finish: _Finish) -> np.ndarray:
        """`finish` of the float64 result of `decision_function`, computed where the rows are scored."""
        if not hasattr(self, "encoder_"):  # scikit-learn's check takes longer than a record.
            self._require_fitted()
        if records := as_records(self, X):
            if (scores := record_scores(self, records)) is not None:
                return finish(scores)
            X = records

        def score(table: Table, placement: Placement) -> np.ndarray:
            table = table if table.device == placement.device else table.on_host()
            batch = self.encoder_.encode_unmarked(table.fresh(), device=placement.device)
            backend = choose_backend("torch" if self.backend == "torch" else "auto", placement.device)
            backend.row_by_row = True
            scores = self._scores(batch, backend)
            if not scores.sum(dtype=torch.float64).isfinite():
                row = table.row_number(int((~scores.isfinite()).nonzero()[0, 0]))
                raise InputError(f"Row {row} has numbers so large that its score is not finite.")
            return finish(scores.double().squeeze(1)).cpu().numpy()

        with full_precision():
            found = [
                first_that_fits(for_scoring(self.device, part), partial(score, part))
                for table in feature_blocks(self, X)
                for part in in_blocks(table)
            ]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Scores: (rows,) toward `classes_[1]` for two classes, and otherwise (rows, classes)."""
        return self._from_scores(X, lambda scores: scores)

    def predict(self, X: TableLike) -> np.ndarray:
        """(rows,) labels."""
        return self.labels_from_scores(self.decision_function(X))

    def indices_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """Each row's predicted class as its place in `classes_`, given the result of `decision_function`."""
        return (self.decision_ or Decision()).predicted(np.asarray(scores))

    def labels_from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`predict`, given the result of `decision_function`."""
        return self.classes_[self.indices_from_scores(scores)]

    def unseen_shares(self, X: TableLike) -> dict[str, float]:
        """For each categorical column, the share of rows whose level is unknown, and so adds nothing."""
        self._require_fitted()
        return self.encoder_.unseen_shares(feature_table(self, X))
