"""The fitted model that `partial_fit` continues."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchlin.columns import Encoder
from torchlin.data.dataset import Dataset
from torchlin.fitting.incremental.progressive import updates_with
from torchlin.fitting.placement import require_memory
from torchlin.fitting.settings import FitSettings
from torchlin.model.fitted import Model
from torchlin.model.importances import SampleSums
from torchlin.model.profile import Profile
from torchlin.model.row_summary import RowSummary
from torchlin.objective.prior import on_host
from torchlin.runtime.decay import decayed
from torchlin.runtime.run_folder import LogPosition

# What an update takes for each level, even one that no row holds; measured with 2**22 buckets.
_BYTES, _BYTES_PER_OUTPUT = 100, 25
# A mean loss that only separable rows reach, and the size of a confident score.
_NO_LOSS, _USUAL_SCORE = 1e-4, 3.0


class PreviousFit(NamedTuple):
    encoder: Encoder
    #: (features, outputs) in float64, without any correction for sampling.
    w: np.ndarray
    summary: RowSummary | None
    profile: Profile | None
    sample_sums: SampleSums | None
    #: Whether `w` is only a start, at which the true gradient is not known.
    shrunk: bool
    #: The share of their weight that its rows are to count for. `encoder` and `summary` are before that.
    decay: float
    #: The next model's `updates_`.
    updates: list[dict[str, float]]
    log_position: LogPosition | None

    @classmethod
    def of(cls, model: Model, settings: FitSettings, rows: Dataset) -> "PreviousFit":
        """For an update with these settings and rows."""
        encoder, linear, summary, shrunk = model.encoder_, model._linear(), model._row_summary, False
        require_memory("An update", encoder.levels, _BYTES + _BYTES_PER_OUTPUT * len(linear.bias))
        w = on_host(linear.stacked())
        w[encoder.numbers] -= model.decision_.shift if model.decision_ else 0
        # A fit that separated its rows has weights of any size, and a mixture holds only near them.
        separated = model.separating_columns_ or (summary and summary.l2 == 0)
        if summary and separated and model.objective_ < _NO_LOSS * encoder.total:
            mixture = summary.mixture
            squares = ((mixture.means @ w) ** 2 + mixture.score_variances).mean(1)
            factor = _USUAL_SCORE / max(np.sqrt(np.average(squares, weights=mixture.weights)), _USUAL_SCORE)
            mixture = replace(mixture, score_variances=mixture.score_variances * factor**2)
            w, summary, shrunk = w * factor, summary._replace(mixture=mixture), True
        decay, profile, sums = float(settings.decay), model.profile_, model._sample_sums
        updates = updates_with(model, rows, settings.loss)
        profile = profile and profile._replace(total=profile.total * decay)
        sums = sums and SampleSums(sums.total * decay, sums.first * decay, sums.second * decay)
        return cls(encoder, w, summary, profile, sums, shrunk, decay, updates, model._log_position)

    def class_totals(self, further: np.ndarray) -> np.ndarray:
        """Decayed. Where an old file does not say, the earlier rows are taken to be like the further ones."""
        if self.summary and self.summary.class_totals is not None:
            return decayed(self.summary.class_totals, self.decay)
        shares = further / further.sum() + 0.01 * (further == 0)
        return shares / shares.sum() * (self.encoder.total or further.sum()) * self.decay
