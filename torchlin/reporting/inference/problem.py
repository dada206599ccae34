"""A fitted model's objective, set up again for inference."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from torchlin.columns import Encoder
from torchlin.data.dataset import Dataset
from torchlin.data.schema import Label
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LogisticRegression
from torchlin.fitting.class_weights import weigh_classes
from torchlin.fitting.problem import penalty_of
from torchlin.fitting.settings import checked_settings
from torchlin.model.constrained import held_weights
from torchlin.reporting.explanation import Listing
from torchlin.reporting.inference.design import LARGE_BLOCK, Design
from torchlin.reporting.inference.likelihood import Fitted
from torchlin.reporting.inference.parameters import Parameters, against_references
from torchlin.reporting.inference.rows import Observations, design_of
from torchlin.runtime.distributed import current_group


def require_inference(model: Classifier) -> LogisticRegression:
    """Refuse a model for which the usual standard errors do not hold."""
    if not isinstance(model, LogisticRegression):
        raise InputError(
            f"{type(model).__name__} has no likelihood, and so no standard errors. Fit a LogisticRegression."
        )
    if model.l1_ratio and not checked_settings(vars(model)).is_unpenalised:
        raise InputError(
            "After an L1 penalty has chosen the features, the usual standard errors and p-values are not "
            "valid. Fit the chosen columns with l1_ratio=0, on rows that had no part in choosing them."
        )
    if model.stopped_early_:
        raise InputError(
            "Standard errors hold at the optimum, and this fit stopped early. Fit it to the end."
        )
    if not model.encoder_.total:
        raise InputError("This model's file is too old to say what it was trained on. Fit it again.")
    if current_group().size > 1:
        raise InputError("A summary is made by one process from all the rows. Call it outside `together()`.")
    return model


def class_order(model: Classifier, reference: Label | None) -> list[int]:
    """The places of the classes, with that of the reference first."""
    classes = model.classes_.tolist()
    if reference is not None and reference not in classes:
        raise InputError(f"reference_class must be one of {classes[:20]}, not {reference!r}.")
    first = int(classes[0] == model.positive_) if reference is None else classes.index(reference)
    return [first, *(place for place in range(len(classes)) if place != first)]


def _seen(encoder: Encoder, design: Design) -> np.ndarray:
    """For each feature, whether it is the intercept, a number, or a level that a training row has."""
    seen = np.arange(design.features) <= encoder.numbers
    levels = seen[encoder.numbers + 1 :]
    levels[: len(encoder.level_totals)] = encoder.level_totals != 0
    if bag := design.batch.ragged:  # The values of a level may add up to zero.
        for codes, values in zip(bag.codes.split(LARGE_BLOCK), bag.values.split(LARGE_BLOCK), strict=True):
            levels[codes[values != 0].numpy()] = True
    return seen


class Problem(NamedTuple):
    """Weights are (features, classes - 1): each class's less the reference class's."""

    design: Design
    rows: Observations
    parameters: Parameters
    #: The model's weights as it was fitted, and what a correction for sampling has since added to them.
    w: np.ndarray
    correction: np.ndarray
    #: The features that the rows have, column by column.
    listing: Listing
    #: Those that are not estimated: an offset, or a weight that its sign holds at zero.
    held: np.ndarray

    @classmethod
    def of(
        cls, model: LogisticRegression, dataset: Dataset, classes: list[int], frequencies: bool = False
    ) -> "Problem":
        """`classes` are in the order of `class_order`."""
        encoder, settings = model.encoder_, checked_settings(vars(model)).for_model(model)
        class_weights = weigh_classes(settings, dataset)
        rows = Observations.of(dataset, classes, class_weights.factors, frequencies)
        design, listing = design_of(model, settings, dataset.table), Listing.of(model)
        seen, held = _seen(encoder, design), np.flatnonzero(held_weights(model))
        order = np.argsort(listing.columns.codes, kind="stable")
        listing = listing.take(order[seen[listing.features[order]]])

        factors = encoder.penalty_factors()
        strengths = seen * (1.0 if factors is None else factors)
        strengths *= penalty_of(settings, class_weights)[0] * class_weights.unit / rows.unit
        strengths[encoder.numbers] = 0
        # A constant is aliased under any penalty. Its prior variance would pass into the intercept's.
        strengths[: encoder.numbers] *= encoder.spreads()[1] != 0
        free = listing.features[~np.isin(listing.features, held)]
        parameters = Parameters.of(encoder, free, strengths, len(classes) - 1)

        def against_reference_class(w: np.ndarray) -> np.ndarray:
            w = np.hstack([0 * w, w]) if w.shape[1] == 1 else w
            return w[:, classes[1:]] - w[:, classes[:1]]

        w = model._linear().stacked().cpu().double().numpy()
        correction = np.zeros_like(w)
        correction[encoder.numbers] = model.decision_.shift if model.decision_ else 0
        w = against_references(encoder, against_reference_class(w - correction))
        return cls(design, rows, parameters, w, against_reference_class(correction), listing, held)

    def deviance(self, fitted: Fitted) -> float:
        return float(2 * (self.rows.weights * fitted.losses(self.rows.targets)).sum())

    def null_deviance(self) -> float:
        """Of a model with only an intercept, and any offset."""
        rows, fixed = self.rows, np.zeros_like(self.w)
        totals = np.bincount(rows.targets, rows.weights)
        fixed[self.held] = self.w[self.held]
        if not fixed.any():
            return float(-2 * special.xlogy(totals, totals / totals.sum()).sum())
        offsets = self.design.times(fixed)

        def excess(intercept: float) -> float:
            return float((rows.weights * special.expit(offsets[0] + intercept)).sum() - totals[1])

        centre = math.log(totals[1] / totals[0])
        intercept = optimize.brentq(excess, centre - offsets.max() - 1, centre - offsets.min() + 1)
        return self.deviance(Fitted.at(offsets + intercept))
