"""From a solved problem to a fitted model."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import SHARDS
from torchlin.encoding.transition import Transition
from torchlin.fitting.diagnosis import collinear_columns, separating_columns
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.incremental.summary import summarise_rows
from torchlin.fitting.outcomes import drawn, outcomes_of
from torchlin.fitting.settings import FitSettings
from torchlin.fitting.solving import Solution
from torchlin.io.source import listed
from torchlin.model.fitted import Model
from torchlin.model.importances import SampleSums, needs_sample, sample_sums
from torchlin.model.profile import Profile, sample_size
from torchlin.nn import Linear
from torchlin.runtime.cuda import HOST
from torchlin.runtime.distributed import current_group
from torchlin.solvers import Problem
from torchlin.solvers.parts.centring import with_least_penalty

# The entries of a sparse matrix that `feature_importances_` is measured on.
_SAMPLE_ENTRIES = 1 << 19


def assemble(
    settings: FitSettings,
    encoded: Encoded,
    features: Features,
    problem: Problem,
    solution: Solution,
    previous: PreviousFit | None = None,
    transition: Transition | None = None,
    summarise: bool = True,
) -> Model:
    """Without `summarise`, the model keeps no summary of its rows for `partial_fit`."""
    encoder, outcome, model = encoded.encoder, solution.outcome, Model()
    w = _centred_update(encoded, features, problem, outcome.w) if problem.prior else outcome.w
    model.module_ = module_at(features, w)
    model.classes_, model.profile_ = encoded.weights.classes, profile_of(encoded)
    if previous and transition:
        model.profile_ = previous.profile and previous.profile.extended(model.profile_, encoder, transition)
    if summarise and model.profile_:
        earlier = previous.profile.outcomes if previous and previous.profile else None
        outcomes = outcomes_of(encoded, None if settings.kernel else model._linear(), earlier, transition)
        model.profile_ = model.profile_._replace(outcomes=outcomes)
    if summarise and not settings.kernel:
        model._row_summary = summarise_rows(settings, encoded, features, problem, w)
    if not settings.kernel and needs_sample(encoder):
        sums = _sample_sums(encoded, model.profile_, model._linear())
        model._sample_sums = previous.sample_sums.plus(sums) if previous and previous.sample_sums else sums

    model._logistic = settings.loss == "logistic"
    model.solver_, model.objective_ = outcome.method, outcome.objective * problem.unit
    model.C_, model.C_path_ = float(settings.C) if settings.alpha is None else None, settings.C_path
    model.converged_, model.stopped_early_ = outcome.converged, outcome.stopped_early
    model.n_iter_, model.history_, model.run_dir_ = solution.n_epochs, solution.history, solution.run_dir
    model.updates_, model._log_position = previous.updates if previous else [], solution.log_position
    model.collinear_columns_ = collinear_columns(encoder, features.compaction, outcome)
    model.separating_columns_ = separating = separating_columns(encoder, features.compaction, outcome)
    model.stop_reason_ = outcome.stop_reason
    if separating:
        model.stop_reason_ = (
            f"there is no optimum, because column(s) {listed(separating)} separate the classes; "
            "a penalty on them gives one (a finite C, and no penalty=0)"
        )

    model = problem.world.broadcast_object(model)  # Each rank has rounded in its own way.
    model.encoder_, model.device, model.backend = encoder, settings.device, settings.backend
    model.backend_, model.device_ = problem.backend.name, str(encoded.placement.device)
    return model


def module_at(features: Features, w: Tensor) -> torch.nn.Module:
    """The module on the host that scores as the solver's weights do."""
    dtype = w.dtype if features.machine else torch.float32
    return features.to_module(w.to(HOST, dtype, memory_format=torch.contiguous_format))


def _centred_update(encoded: Encoded, features: Features, problem: Problem, w: Tensor) -> Tensor:
    """As a solver leaves the weights where it has no prior: with each column's levels around zero."""
    if not encoded.weights.totals_so_far.all():
        return w
    encoder, totals = encoded.encoder, encoded.encoder.level_totals
    # Unlike `Layout.full_spans`, this must hold for the earlier rows too, of which only totals are left.
    full = [
        span for span in encoder.spans if totals[span.start : span.stop].sum() > encoder.total * (1 - 1e-9)
    ]
    spans = list(map(features.compaction.span, full)) if features.compaction else full
    return with_least_penalty(replace(problem, spans=spans, prior=None), w)


def profile_of(encoded: Encoded) -> Profile:
    data, encoder = encoded.train, encoded.encoder
    numeric = replace(data, codes=data.codes[:, :0], ragged=None)
    some, weights = drawn(encoded, numeric, sample_size(encoder.numbers))
    numbers, world = some.numbers.numpy(), current_group()
    if world.size > 1:
        numbers, weights = map(np.concatenate, zip(*world.all_gather((numbers, weights)), strict=True))
    return Profile.of(encoder, encoded.n_rows, _scaled(encoded, numbers), weights)


def _scaled(encoded: Encoded, numbers: np.ndarray) -> np.ndarray:
    """Those of some training rows, in the units of the weights."""
    if not encoded.unscaled:
        return numbers
    shifts, factors = encoded.encoder.scalings()[:2].astype(np.float32)
    centred = numbers - shifts
    return np.multiply(centred, factors, out=centred)


def _sample_sums(encoded: Encoded, profile: Profile | None, linear: Linear) -> SampleSums:
    data, encoder = encoded.train, encoded.encoder
    if encoder.columns_:
        size = sample_size(data.cells // len(data))
    else:
        size = max(len(data) * _SAMPLE_ENTRIES // max(data.cells, 1), 1)
    # Whole shards of shuffled rows are a fair sample too, and taking them copies nothing.
    shard = -(-len(data) // SHARDS)
    whole_shards = encoded.shuffled and shard <= size < len(data)
    some, weights = drawn(encoded, data[: size // shard * shard] if whole_shards else data, size)
    some = replace(some, numbers=torch.from_numpy(_scaled(encoded, some.numbers.numpy())))
    means = profile.means if profile else np.zeros(encoder.numbers)
    sums = sample_sums(encoder, means, linear, some, weights * (len(data) / len(some)))
    return reduce(SampleSums.plus, current_group().all_gather(sums))
