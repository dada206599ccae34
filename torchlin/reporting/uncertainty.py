"""The standard errors that the report shows: of each coefficient, and of what a column adds to a score."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from torchlin.batch import UNKNOWN
from torchlin.data.dataset import Dataset
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.estimators.linear import LinearClassifier
from torchlin.estimators.points import average_row
from torchlin.kernels import choose_backend
from torchlin.model.constrained import held_weights
from torchlin.reporting.contrasts import contrasts, references
from torchlin.reporting.evaluation import Evaluation
from torchlin.reporting.explanation import Listing
from torchlin.reporting.inference import wald
from torchlin.reporting.inference.design import Design
from torchlin.reporting.inference.information import Information
from torchlin.reporting.inference.likelihood import Fitted
from torchlin.reporting.inference.newton import Optimum
from torchlin.reporting.inference.problem import Problem, class_order, require_inference
from torchlin.reporting.inference.result import Summary
from torchlin.runtime.cuda import HOST

#: Standard errors on either side, for 95%.
REACH = 1.959964
# With fewer rows for each coefficient, their information is too noisy to stand in for the training rows'.
_ROWS_EACH = 5


def estimated_covariance(model: LinearClassifier, evaluation: Evaluation) -> pd.DataFrame:
    """`Summary.covariance` without the training rows: the evaluated ones, weighted up, stand in for them."""
    model, sample, profile = require_inference(model), evaluation.sample, model.profile_
    if model.class_weight is not None:
        raise InputError("With class weights, standard errors need the training rows.")
    if not (sample and profile and profile.outcomes):
        raise InputError("Standard errors of this model need its training rows.")
    if not (evaluation.frequency_weights or math.isclose(profile.rows, profile.total)):
        raise InputError("With sampling weights, standard errors need the training rows.")
    totals = np.bincount(sample.targets, sample.weights, 2)
    if not totals.all() or len(sample.table) < _ROWS_EACH * (model.encoder_.numbers + model.encoder_.levels):
        raise InputError("The evaluated rows are too few to stand in for the training rows.")
    weights = sample.weights * (profile.outcomes.class_totals / totals)[sample.targets]
    targets = torch.from_numpy(sample.targets)
    rows = Dataset(Table(sample.table), model.classes_, targets, torch.from_numpy(weights))
    problem = Problem.of(model, rows.weighted(), class_order(model, None))
    scores, (features, names, _) = problem.design.times(problem.w), problem.listing
    information = Information(problem.design, problem.rows.weights, problem.parameters, scores)
    found = Optimum(problem.w, Fitted.at(scores), information, information.covariance(), 0 * problem.w, None)
    _, known, matrix = wald.estimates_of(
        contrasts(model.encoder_, features), problem.parameters, found, found.covariance.matrix
    )
    # That is the covariance for as many observations as the sample has.
    observations = profile.total if evaluation.frequency_weights else profile.rows
    return pd.DataFrame(matrix * len(problem.rows.weights) / observations, names[known], names[known])


class Uncertainty(NamedTuple):
    """Of a model of two classes."""

    model: LinearClassifier
    listing: Listing
    #: For each feature of the listing, its place in `covariance`; or -1 if it has no standard error.
    places: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, model: LinearClassifier, covariance: pd.DataFrame) -> "Uncertainty":
        listing, distinct = Listing.of(model), ~covariance.index.duplicated(keep=False)
        places = covariance.index[distinct].get_indexer(pd.Index(listing.names))
        return cls(model, listing, places, covariance.to_numpy()[np.ix_(distinct, distinct)])

    @classmethod
    def from_summary(cls, model: LinearClassifier, summary: Summary) -> "Uncertainty":
        if summary.objective != model.objective_:
            raise InputError("The summary is of another model, or of an earlier fit of this one.")
        return cls.of(model, summary.covariance)

    def of_coefficients(self) -> np.ndarray:
        """In the order of `coefficients`; NaN for one that has none."""
        return np.sqrt(np.append(self.covariance.diagonal(), np.nan))[self.places]

    def of_contributions(self, column: str, table: Table) -> np.ndarray:
        """(rows,): of what the column adds to each, relative to the average row. NaN if that is not known."""
        encoder, own = self.model.encoder_, np.asarray(self.listing.columns == column)
        features, places, batch = self.listing.features[own], self.places[own], encoder.encode(table)
        design = Design(batch, encoder.numbers + 2 + encoder.levels, choose_backend("torch", HOST))
        ((_, numbers, levels),) = design.blocks(len(batch))
        # Coefficients are in the input's units, whose origin the average row cancels.
        factors, (means, shares) = encoder.scalings()[1], average_row(self.model)
        parts = [sparse.csr_array(numbers / factors), sparse.csr_array((len(batch), 1)), levels]
        rows, known = sparse.hstack(parts, "csr")[:, features], places >= 0
        mean = np.concatenate([means / factors, [0], shares])[features]
        centred = rows[:, known].toarray() - mean[known]
        variances = (centred @ self.covariance[np.ix_(places[known], places[known])] * centred).sum(1)
        fixed = (references(encoder, features) == features) | np.isin(
            features, held_weights(self.model).nonzero()
        )
        unknown = abs(rows[:, ~known & ~fixed]).sum(1) > 0
        for other, _, fields, _ in encoder.layout():
            if other.name == column and fields:  # A level that training never saw has no estimate.
                unknown |= batch.without_blanks().codes[:, fields.start].numpy() == UNKNOWN
        return np.where(unknown, np.nan, np.sqrt(variances.clip(min=0)))
