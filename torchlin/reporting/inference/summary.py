"""The steps of a summary, in order."""

import math
from numbers import Real
from typing import Literal, get_args

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from torchlin.data.arguments import ColumnLike, TableLike
from torchlin.data.dataset import Dataset
from torchlin.data.schema import Label, argument
from torchlin.errors import InputError, option
from torchlin.estimators.linear import LogisticRegression
from torchlin.estimators.named_columns import split_named
from torchlin.model.constrained import with_merged_buckets
from torchlin.model.inputs import schema_of
from torchlin.reporting.contrasts import contrasts, references, units
from torchlin.reporting.inference import wald
from torchlin.reporting.inference.newton import Optimum, optimum
from torchlin.reporting.inference.notes import notes_on
from torchlin.reporting.inference.problem import Problem, class_order, require_inference
from torchlin.reporting.inference.result import Summary
from torchlin.reporting.inference.rows import Observations, check_means, training_rows
from torchlin.reporting.inference.sandwich import penalty_matrix, sandwich
from torchlin.reporting.subject import Subject
from torchlin.runtime.cuda import full_precision

Cov = Literal["model", "robust", "cluster"]


def check_options(cov: Cov | None, grouped: bool, level: float) -> None:
    if cov is not None and cov not in get_args(Cov):
        raise InputError(f"cov must be one of {list(get_args(Cov))}, not {cov!r}.")
    if cov is not None and grouped != (cov == "cluster"):
        raise InputError(f"{option('cov', 'cluster')} and {argument('group')} go together.")
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be a share between 0 and 1, such as 0.95; not {level!r}.")


def _chosen(cov: Cov | None, rows: Observations, clusters: int | None) -> Cov:
    if clusters == 1:
        raise InputError("Clustered errors need at least two groups, but all the rows are in one.")
    if cov == "model" and rows.are_weighted:
        raise InputError(
            f"Model-based errors are not valid with sampling weights or class weights. Use "
            f"{option('cov', 'robust')}; or if the weights count repeated rows, "
            f"{option('frequency_weights', True)}."
        )
    return cov or ("cluster" if clusters else "robust" if rows.are_weighted else "model")


def _degrees_of_freedom(problem: Problem, found: Optimum) -> float:
    """The trace of the hat matrix."""
    information, absorbed = found.information, found.information.absorbed
    shrunk = (found.covariance.matrix * penalty_matrix(problem.parameters, absorbed)).sum()
    return float((~information.aliased).sum() - shrunk + (absorbed.degrees_of_freedom if absorbed else 0))


def _coefficients(
    model: LogisticRegression,
    problem: Problem,
    found: Optimum,
    covariance: np.ndarray,
    classes: list[Label],
    level: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Their table and their covariance."""
    encoder, (features, names, columns), count = model.encoder_, problem.listing, len(classes)
    found = found._replace(w=found.w + problem.correction)
    estimates, known, covariance = wald.estimates_of(
        contrasts(encoder, features), problem.parameters, found, covariance
    )
    errors = np.full(len(estimates), np.nan)
    errors[known] = np.sqrt(covariance.diagonal().clip(min=np.finfo(float).tiny))
    index = pd.Index(names, name="feature")
    index = pd.MultiIndex.from_product([pd.Index(classes, name="class"), index]) if count > 1 else index
    table = {
        "column": columns.take(np.tile(np.arange(len(names)), count)),
        **wald.by_coefficient(
            estimates, errors, np.tile(units(encoder, model.profile_, features), count), level
        ),
        "reference": np.tile(references(encoder, features) == features, count),
    }
    return pd.DataFrame(table, index), pd.DataFrame(covariance, index[known], index[known])


@full_precision()
def summary_of(
    model: LogisticRegression,
    dataset: Dataset,
    cov: Cov | None = None,
    frequency_weights: bool = False,
    level: float = 0.95,
    reference_class: Label | None = None,
) -> Summary:
    """From the results of `require_inference` and `training_rows`."""
    model, order = with_merged_buckets(model), class_order(model, reference_class)
    design, rows, parameters, w, _, listing, _ = problem = Problem.of(
        model, dataset, order, frequency_weights
    )
    clusters = None if rows.groups is None else len(np.unique(rows.groups))
    cov = _chosen(cov, rows, clusters)
    check_means(model.encoder_, design, dataset)

    found = optimum(design, rows, parameters, w)
    freedom, deviance = _degrees_of_freedom(problem, found), problem.deviance(found.fitted)
    covariance = (
        found.covariance.matrix if cov == "model" else sandwich(design, rows, parameters, found, freedom)
    )

    reference, *classes = model.classes_[order].tolist()
    table, of_estimates = _coefficients(model, problem, found, covariance, classes, level)
    dense, absorbed = (listing.columns[np.isin(listing.features, part.features)] for part in parameters[:2])
    columns, large = wald.by_column(dense, parameters, found, covariance), absorbed.unique().tolist()
    columns.loc[large, "df"] += absorbed.value_counts()[large].to_numpy() * len(classes)
    columns.loc[large, ["chi2", "p_value", "vif"]] = np.nan
    # The clusters' gradients add up to zero, so they span fewer directions than there are clusters.
    columns.loc[columns["df"] >= (clusters or math.inf), ["chi2", "p_value"]] = np.nan
    observations, comparable = round(rows.counts.sum()), not (rows.are_weighted or large)
    return Summary(
        coefficients=table,
        columns=columns,
        covariance=of_estimates,
        observations=observations,
        classes=classes,
        reference_class=reference,
        cov=cov,
        clusters=clusters,
        level=float(level),
        deviance=deviance,
        null_deviance=problem.null_deviance(),
        degrees_of_freedom=freedom,
        aic=deviance + 2 * freedom if comparable else None,
        bic=deviance + math.log(observations) * freedom if comparable else None,
        objective=model.objective_,
        notes=list(notes_on(model, problem, table, large, clusters)),
    )


def summary(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    cov: Cov | None = None,
    groups: ColumnLike | None = None,
    *,
    frequency_weights: bool = False,
    level: float = 0.95,
    reference_class: Label | None = None,
) -> Summary:
    """Standard errors, intervals and tests for a logistic regression, or a search or pipeline with one.

    The estimates are those of the exact optimum, which the model is within `tol` of. It is not changed.

    Args:
        X, y, sample_weight: what the model was fitted on. `y` is by default the column that it was then.
        cov: "model" for the inverse Hessian, "robust" for the sandwich, or "cluster". By default the first
            that is valid: "robust" under sampling or class weights, and "cluster" if there are `groups`.
        groups: (rows,) values or a column's name, for rows that are not independent, such as one patient's.
        frequency_weights: whether a weight is a count of repeated rows. If not, each row is one observation.
        level: the intervals' coverage.
        reference_class: the class that odds are against: by default the negative one, or else the first.
    """
    subject = Subject.of(model)
    model = require_inference(subject.model)
    check_options(cov, groups is not None, level)
    if subject.steps:
        inputs = list(getattr(subject.steps[0], "feature_names_in_", ()))
        X, (y, sample_weight, groups) = split_named(X, [y, sample_weight, groups], keep=inputs)
    rows = training_rows(model, schema_of(model), subject.transformed(X), y, sample_weight, groups)
    return summary_of(model, rows, cov, frequency_weights, level, reference_class)
