"""What a linear model has learned, and why it gives a row its score."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy import sparse
from sklearn.base import BaseEstimator

from torchlin.data.arguments import TableLike
from torchlin.data.schema import Label
from torchlin.data.table import Table
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LinearClassifier
from torchlin.model.inputs import feature_table
from torchlin.model.ordering import number_order
from torchlin.model.predictions import score_sign
from torchlin.reporting.reason_codes import Direction, check_reasons, strongest
from torchlin.reporting.subject import Subject

BASELINE = "(baseline)"


def require_linear(model: Classifier, what: str) -> LinearClassifier:
    if not isinstance(model, LinearClassifier):
        raise InputError(
            f"{type(model).__name__} has no {what}. Its columns can be ranked by permutation importance."
        )
    return model


def _feature_names(model: LinearClassifier) -> np.ndarray:
    """Those of a LIBSVM file are numbered as it numbers them."""
    if not model.columns_ and model.encoder_.input_names:
        return np.array(model.encoder_.input_names, object)
    first = model.metadata_.get("recipe", {}).get("options", {}).get("first_index")
    if first and not model.columns_:
        return np.arange(first, first + model.encoder_.levels).astype(str).astype(object)
    return model.get_feature_names_out()


def _owners(model: LinearClassifier) -> tuple[list[str], np.ndarray]:
    """The columns' distinct names, and for each feature the place of its column's."""
    layout, names = model.encoder_.layout(), dict[str, int]()
    places = [names.setdefault(column.name, len(names)) for column, *_ in layout]
    numeric, levels = [len(place.numeric) for place in layout], [len(place.codes) for place in layout]
    return list(names), np.append(np.repeat(places, numeric), np.repeat(places, levels))


def coefficients(model: BaseEstimator) -> pd.DataFrame:
    """A row for the intercept and for each feature; with more than two classes, for each `class` too.

    `coefficient` is in the input's units, and points toward `model.positive_`. `odds_ratio` is its
    exponential. `count` is the training weight of a level, and `impact` the standard deviation that the
    feature alone gives the scores of the training rows.
    """
    model = require_linear(Subject.of(model).model, "coefficients")
    encoder, profile, features = model.encoder_, model.profile_, _feature_names(model)
    values = score_sign(model) * np.column_stack([model.intercept_, model.coef_])
    counts, spreads = np.full((2, 1 + len(features)), np.nan)
    names, owners = _owners(model) if encoder.columns_ else (list(features), np.arange(len(features)))
    if profile and encoder.columns_:
        counts[1 + encoder.numbers :] = totals = profile.level_totals[1:]
        shares = totals / profile.total
        # Only a list's entry can have a mean beyond 0 and 1. It is then taken for a Poisson count.
        variances = np.where(np.abs(shares - 0.5) < 0.5 + 1e-6, shares * (1 - shares), shares)
        spreads[1:] = np.append(profile.deviations / encoder.scalings()[1], np.sqrt(np.abs(variances)))
    order = number_order(encoder)
    owners[: len(order)], spreads[1 : 1 + len(order)] = owners[order], spreads[1 + order]
    table = {
        "column": pd.Categorical.from_codes(np.tile(np.append(-1, owners), len(values)), pd.Index(names)),
        "feature": np.tile(np.append("(intercept)", features), len(values)),
        **({"class": model.classes_.repeat(values.shape[1])} if len(values) > 1 else {}),
        "coefficient": values.ravel(),
    }
    if hasattr(model, "predict_proba"):
        table["odds_ratio"] = np.exp(values.ravel().clip(-700, 700))
    table |= {"count": np.tile(counts, len(values)), "impact": np.abs(values * spreads).ravel()}
    return pd.DataFrame(table)


class Terms(NamedTuple):
    """Scores as (rows,) baselines plus a (rows, columns) matrix, which is sparse for a sparse model."""

    names: list[str]
    values: np.ndarray | sparse.csr_array
    baselines: np.ndarray


def terms(model: LinearClassifier, X: Table, outputs: np.ndarray) -> Terms:
    """Of each row's output in `outputs`. A column's term is relative to its mean in training."""
    encoder, profile = model.encoder_, model.profile_
    batch = encoder.encode(X, device="cpu")
    w = score_sign(model) * model._linear().stacked().cpu().double().numpy()
    dense, baselines, table = w[: encoder.numbers], w[encoder.numbers], w[encoder.numbers + 1 :]
    batch, blanks = batch.without_blanks(), batch.blanks
    if bag := batch.ragged:
        rows, codes = bag.owners().numpy(), bag.codes.numpy()
        entries = table[codes, outputs[rows]] * bag.values.numpy()
        if not encoder.columns_:
            matrix = sparse.csr_array((entries, codes - 1, bag.offsets.numpy()), (len(batch), encoder.levels))
            return Terms(list(_feature_names(model)), matrix, baselines[outputs])
    names, owners = _owners(model)
    values = np.zeros((len(names), len(batch)))
    for column, numbers, lanes, _ in encoder.layout():
        term = values[names.index(column.name)]
        for at in numbers:
            term += batch.numbers[:, at].numpy() * dense[at, outputs]
        for at in lanes:
            term += table[batch.codes[:, at].numpy(), outputs]
    if bag:
        np.add.at(values, (owners[encoder.numbers + codes - 1], rows), entries)
    if blanks:
        averages = blanks.averages.sums(torch.from_numpy(table)).numpy()
        for column, mask, average in zip(encoder.fields, blanks.mask.T.numpy(), averages, strict=True):
            values[names.index(column.name)] += mask * average[outputs]
    if profile:
        shares = np.append(profile.means, profile.level_totals[1:] / profile.total)
        by_column = sparse.csr_array((shares, (owners, np.arange(len(owners)))), (len(names), len(owners)))
        means = by_column @ np.vstack([dense, table[1:]])
        values, baselines = values - means[:, outputs], baselines + means.sum(0)
    return Terms(names, values.T, baselines[outputs])


def _terms(model: BaseEstimator, X: TableLike, label: Label | None) -> Terms:
    subject = Subject.of(model)
    model = require_linear(subject.model, "contributions")
    table, classes = feature_table(subject.model, subject.transformed(X)).sharing(), model.classes_.tolist()
    if label is not None and label not in classes:
        raise InputError(f"label must be one of {classes[:20]}, not {label!r}.")
    if len(classes) > 2:
        if label is None:
            return terms(model, table, model.decision_function(table).argmax(1))
        return terms(model, table, np.full(table.rows, classes.index(label)))
    names, values, baselines = terms(model, table, np.zeros(table.rows, int))
    sign = 1 if label in (None, model.positive_) else -1
    return Terms(names, sign * values, sign * baselines)


def contributions(model: BaseEstimator, X: TableLike, label: Label | None = None) -> pd.DataFrame:
    """For each row, `(baseline)` and what each column adds to it. They sum to the score toward `label`.

    By default that is `model.positive_`, or with more than two classes the row's predicted class.
    """
    names, values, baselines = _terms(model, X, label)
    if sparse.issparse(values):
        raise InputError(
            "A sparse matrix has too many columns for a table of contributions. Ask for reasons."
        )
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(np.column_stack([baselines, values]), index, [BASELINE, *names])


def reason_columns(
    model: BaseEstimator,
    X: TableLike | None,
    count: int,
    label: Label | None = None,
    direction: Direction = "any",
) -> dict[str, pa.Array]:
    """`X` is None for no rows."""
    classes = require_linear(Subject.of(model).model, "contributions").classes_
    check_reasons(count, direction)
    if direction != "any" and len(classes) > 2 and label is None:
        raise InputError(f"With {len(classes)} classes, {direction} reasons need the event's class: label=.")
    names, values = ([], np.empty((0, 0))) if X is None else _terms(model, X, label)[:2]
    return strongest(names, values, count, direction)


def reasons(
    model: BaseEstimator,
    X: TableLike,
    count: int = 3,
    label: Label | None = None,
    *,
    direction: Direction = "any",
) -> pd.DataFrame:
    """Each row's largest `contributions`: `reason_1`, `contribution_1` and so on.

    Args:
        direction: "adverse" for only those toward the event, which is `label` or else `model.positive_`;
            "favourable" for those away from it; or "any". A row with too few gets missing values.
    """
    frame = pa.table(reason_columns(model, X, count, label, direction)).to_pandas()
    return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame
