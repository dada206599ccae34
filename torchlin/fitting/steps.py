"""The steps of a fit, in order. `Classifier._fit` takes the first two: it checks settings and reads rows."""

from dataclasses import replace

import torch

from torchlin.data.dataset import Dataset
from torchlin.errors import InputError
from torchlin.fitting.assembly import assemble
from torchlin.fitting.calibration import calibrate, check_calibration_rows
from torchlin.fitting.class_weights import weigh_classes
from torchlin.fitting.constraints import check_constraints
from torchlin.fitting.crosses.buckets import automatic_buckets, without_buckets
from torchlin.fitting.crosses.step import with_crosses
from torchlin.fitting.encoder import fit_encoder
from torchlin.fitting.encoding import encode
from torchlin.fitting.features import linear_features
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.kernel.features import KernelFeatures
from torchlin.fitting.placement import choose_placements, placed
from torchlin.fitting.problem import build_problem
from torchlin.fitting.settings import FitSettings
from torchlin.fitting.solving import solve
from torchlin.fitting.strength import with_chosen_C
from torchlin.model.devices import Placement, first_that_fits
from torchlin.model.fitted import Model
from torchlin.runtime.cuda import full_precision
from torchlin.runtime.distributed import current_group


@torch.no_grad()
@full_precision()
def fit(
    settings: FitSettings,
    rows: Dataset,
    validation: Dataset | None = None,
    previous: PreviousFit | None = None,
) -> Model:
    """Train on the rows. With `previous`, the model that comes out has learned from earlier ones too."""
    # Unless the seed is given, each rank has drawn its own.
    settings = replace(settings, seed=current_group().broadcast_object(settings.seed))
    if settings.probability:  # What can be refused comes before the longest step.
        check_calibration_rows(rows, validation)
    for columns in (settings.columns, previous and previous.encoder.columns_):
        check_constraints(settings, columns, len(rows.classes))
    placements = choose_placements(settings, rows.table)  # 3

    def train_at(placement: Placement) -> Model:
        train, held_out = hold_out(settings, placement, rows, validation)  # 4
        weights = weigh_classes(settings, train, previous)  # 5
        encoder, transition = fit_encoder(settings, train, previous)  # 6
        buckets = {} if previous else automatic_buckets(settings, encoder, train)
        first = without_buckets(encoder, buckets)
        encoded = encode(settings, placement, first, weights, train, held_out, validation is not None)  # 7
        chosen, w = with_chosen_C(settings, encoded, train)
        if settings.crosses and not previous:
            encoded = encoded._replace(encoder=with_crosses(chosen, encoder, buckets, encoded, train, w))
            if (encoder := encoded.encoder).chosen:
                del encoded
                encoded = encode(
                    settings, placement, encoder, weights, train, held_out, validation is not None
                )
        del train, held_out  # Their copies of the input would otherwise last through training.
        if settings.kernel:  # 8
            features = KernelFeatures(chosen, encoded).for_settings(chosen)
        else:
            features = linear_features(chosen, encoded, previous)
        problem = build_problem(chosen, encoded, features, previous, transition)  # 9
        solution = solve(chosen, encoded, features, problem, previous)  # 10
        return assemble(chosen, encoded, features, problem, solution, previous, transition)  # 11

    model = first_that_fits(placements, train_at)
    if settings.probability:
        calibrate(settings.for_model(model), model, rows, validation, fit)  # 12
    return model


def hold_out(
    settings: FitSettings, placement: Placement, rows: Dataset, validation: Dataset | None
) -> tuple[Dataset, list[Dataset]]:
    """The rows to train on, and any to watch the loss on."""
    rows = placed(rows, placement)
    if validation is not None:
        return rows, [placed(validation, placement)]
    if not settings.early_stopping:
        return rows, []
    train, held_out = rows.split(settings.validation_fraction, settings.seed)
    if current_group().any(not (len(train) and len(held_out))):
        raise InputError(
            "There are too few rows for early_stopping to hold some out; pass validation=(X, y)."
        )
    return train, [held_out]
