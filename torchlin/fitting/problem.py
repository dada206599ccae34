"""The objective that a solver is to minimise."""

from dataclasses import replace

from torchlin.encoding.transition import Transition
from torchlin.fitting.class_weights import ClassWeights
from torchlin.fitting.constraints import constraints_of
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.incremental.prior import first_prior, update_prior
from torchlin.fitting.settings import FitSettings
from torchlin.objective.losses import loss_named
from torchlin.objective.penalties import MAX_STRENGTH, Penalty
from torchlin.runtime.distributed import current_group
from torchlin.solvers import Problem

# The first rows are often separable, and later ones cannot undo weights that ran away. So `partial_fit` has
# at least this L2 on every column. It does not grow with the rows, so it fades beside their loss.
_WEAKEST_UPDATE = 1e-4


def penalty_of(settings: FitSettings, weights: ClassWeights) -> tuple[float, float]:
    """The problem's `l2` and `l1`."""
    total = 1 / settings.C if settings.alpha is None else settings.alpha * weights.total
    total, l1_ratio = min(float(total) / weights.unit, MAX_STRENGTH), float(settings.l1_ratio)
    return total * (1 - l1_ratio), total * l1_ratio


def build_problem(
    settings: FitSettings,
    encoded: Encoded,
    features: Features,
    previous: PreviousFit | None = None,
    transition: Transition | None = None,
) -> Problem:
    weights, peaks = encoded.weights, features.peaks
    l2, l1 = penalty_of(settings, weights)
    factors = encoded.encoder.penalty_factors(features.compaction and features.compaction.codes)
    if settings.incremental:  # Small numbers need large weights.
        l2 = max(l2, weakest := _WEAKEST_UPDATE * float(peaks[peaks > 0].min(initial=1)) ** 2)
        if factors is not None:
            factors = factors.clip(min=weakest / l2)
            factors[len(peaks)] = 0  # The intercept stays free.
    penalty = Penalty.of(l2, l1, len(peaks), features.n_categories, features.train.numbers.device, factors)
    inputs = [name for column in encoded.encoder.fields for name, _ in column.inputs()]
    totals = encoded.encoder.level_totals[features.compaction.codes.numpy() if features.compaction else ...]
    problem = Problem(
        data=features.train,
        class_totals=weights.totals * weights.row_factors,
        peaks=peaks,
        levels=features.n_categories,
        spans=features.spans,
        loss=loss_named(settings.loss, weights.outputs),
        penalty=penalty.under(constraints_of(settings, encoded, features)),
        backend=features.backend,
        components=features.n_components,
        cells_per_row=features.cells_per_row,
        world=current_group(),
        in_memory=encoded.in_memory,
        unit=weights.unit,
        machine=features.machine,
        overlap=len(inputs) / len(set(inputs)) if inputs else 1.0,
        level_weights=totals * weights.row_factors.max() if features.spans else None,
    )
    if previous and transition:
        kept = features.compaction.features(problem.intercept) if features.compaction else slice(None)
        prior = update_prior(problem, weights, previous, transition, kept)
    elif settings.incremental and not weights.totals.all():
        prior = first_prior(problem, weights)
    else:
        return problem
    # A prior is not quite blind to weight that moves between a column's levels and the intercept.
    return replace(problem, prior=prior, spans=[])
