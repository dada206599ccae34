"""What a linear model has learned, and why it gives a row its score."""

from itertools import chain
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
from torchlin.errors import InputError, worded
from torchlin.estimators.base import Classifier
from torchlin.estimators.linear import LinearClassifier
from torchlin.model.constrained import with_merged_buckets
from torchlin.model.inputs import feature_table
from torchlin.model.ordering import number_order
from torchlin.model.predictions import score_sign
from torchlin.model.reason_codes import Direction, check_reasons, strongest
from torchlin.reporting.contrasts import contrasts, odds_ratios, references, units
from torchlin.reporting.subject import Subject
from torchlin.reporting.words import spelled_texts, word_contributions
from torchlin.runtime.chunks import chunks_of

BASELINE = "(baseline)"
# A vector has a weight for each of these rows and each element.
_BLOCK_ROWS = 4096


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


class Listing(NamedTuple):
    """The intercept, and then the features in the order of `coef_`."""

    #: Each one's row of `nn.Linear.stacked`, its name, and its column's; the intercept has no column.
    features: np.ndarray
    names: np.ndarray
    columns: pd.Categorical

    @classmethod
    def of(cls, model: LinearClassifier) -> "Listing":
        encoder, names, order = model.encoder_, _feature_names(model), number_order(model.encoder_)
        columns, owners = _owners(model) if encoder.columns_ else (list(names), np.arange(len(names)))
        owners[: len(order)] = owners[order]
        features = np.concatenate([[encoder.numbers], order, encoder.numbers + 2 + np.arange(encoder.levels)])
        by_column = pd.Categorical.from_codes(np.append(-1, owners), pd.Index(columns))
        return cls(features, np.append("(intercept)", names), by_column)

    def take(self, places: np.ndarray) -> "Listing":
        return Listing(self.features[places], self.names[places], self.columns[places])


def _impacts(model: LinearClassifier, w: np.ndarray) -> np.ndarray:
    """Shaped as the stacked weights; NaN where the model does not know its training rows."""
    encoder, profile, impacts = model.encoder_, model.profile_, np.full_like(w, np.nan)
    if not (profile and encoder.columns_):
        return impacts
    if w.shape[1] > 1 and model._logistic:  # Softmax ignores a shift of all classes.
        w = w - w.mean(1, keepdims=True)
    first = encoder.numbers + 1
    impacts[: first - 1] = np.abs(w[: first - 1]) * profile.deviations[:, None]
    shares = profile.level_totals[:, None] / profile.total
    # Only a list's entry can have a mean beyond 0 and 1. It is then taken for a Poisson count.
    variances = np.where(np.abs(shares - 0.5) < 0.5 + 1e-6, shares * (1 - shares), shares)
    for column, _, _, codes in encoder.layout():
        if column.row_totals is not None:  # A word is taken to have one value in all the rows that hold it.
            own, rows = slice(codes.start, codes.stop), column.row_totals[:, None]
            variances[own] = shares[own] ** 2 * (profile.total / rows.clip(min=1e-300) - 1)
    table, spreads = w[first:].copy(), np.sqrt(np.abs(variances))
    for span in encoder.spans:
        levels, held = table[span.start : span.stop], shares[span.start : span.stop]
        # Each level's lead over the average row that lacks it.
        levels[:] = (levels - held.T @ levels) / np.where(held < 1 - 1e-9, 1 - held, np.inf)
    impacts[first:] = np.abs(table) * spreads
    return impacts


def coefficients(model: BaseEstimator) -> pd.DataFrame:
    """A row for the intercept and for each feature; with more than two classes, for each `class` too.

    `coefficient` is in the input's units, and points toward `model.positive_`. A level's is its lead over its
    column's `reference`. `odds_ratio` is for an increase of one `unit`. `count` is the training weight of a
    level. `impact` is the standard deviation that the feature alone gives the scores of the training rows;
    for it, a level is set against all other rows. A monotone column's equal buckets are shown as one.
    """
    model = with_merged_buckets(require_linear(Subject.of(model).model, "coefficients"))
    encoder, profile, (features, names, columns) = model.encoder_, model.profile_, Listing.of(model)
    w = score_sign(model) * model._linear().stacked().cpu().double().numpy()
    values, outputs, counts = (contrasts(encoder, features) @ w).T, w.shape[1], np.full(len(names), np.nan)
    if profile and encoder.columns_:
        counts[1 + encoder.numbers :] = profile.level_totals[1:]
        for column, _, _, codes in encoder.layout():
            if column.row_totals is not None:
                counts[encoder.numbers + codes.start : encoder.numbers + codes.stop] = column.row_totals
    table = {
        "column": columns.take(np.tile(np.arange(len(names)), outputs)),
        "feature": np.tile(names, outputs),
        **({"class": model.classes_.repeat(len(names))} if outputs > 1 else {}),
        "coefficient": values.ravel(),
    }
    if hasattr(model, "predict_proba"):
        steps = units(encoder, profile, features)
        table |= {"unit": np.tile(steps, outputs), "odds_ratio": odds_ratios(values * steps).ravel()}
    table |= {
        "count": np.tile(counts, outputs),
        "impact": _impacts(model, w)[features].T.ravel(),
        "reference": np.tile(references(encoder, features) == features, outputs),
    }
    return pd.DataFrame(table)


class Terms(NamedTuple):
    """Scores as (rows,) baselines plus a (rows, columns) matrix, which is sparse for a sparse model."""

    names: list[str]
    values: np.ndarray | sparse.csr_array
    baselines: np.ndarray


def terms(model: LinearClassifier, X: Table, outputs: np.ndarray, by_word: bool = False) -> Terms:
    """Of each row's output in `outputs`. A column's term is relative to its mean in training.

    If `by_word`, a text has a term for each of its words instead, which is relative to the word's absence.
    """
    encoder, profile = model.encoder_, model.profile_
    batch = encoder.encode(X, device="cpu")
    w = score_sign(model) * model._linear().stacked().cpu().double().numpy()
    dense, baselines, table = w[: encoder.numbers], w[encoder.numbers], w[encoder.numbers + 1 :]
    words = []
    for place in spelled_texts(encoder) if by_word else ():
        words.append(word_contributions(place, encoder.matched(X), table, outputs))
        table[place.codes.start : place.codes.stop] = 0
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
        own = slice(numbers.start, numbers.stop)
        for block in chunks_of(len(batch), _BLOCK_ROWS) if numbers else ():
            term[block] += np.einsum(
                "ij,ji->i", batch.numbers[block, own].numpy(), dense[own, outputs[block]]
            )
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
    if not words:
        return Terms(names, values.T, baselines[outputs])
    word_names, added = zip(*words, strict=True)
    matrix = sparse.hstack([sparse.csr_array(values.T), *added], "csr")
    return Terms([*names, *chain(*word_names)], matrix, baselines[outputs])


def _terms(model: BaseEstimator, X: TableLike, label: Label | None, by_word: bool = False) -> Terms:
    subject = Subject.of(model)
    model = require_linear(subject.model, "contributions")
    table, classes = feature_table(subject.model, subject.transformed(X)).sharing(), model.classes_.tolist()
    if label is not None and label not in classes:
        raise InputError(f"label must be one of {classes[:20]}, not {label!r}.")
    if len(classes) > 2:
        if label is None:
            return terms(model, table, model.decision_function(table).argmax(1), by_word)
        return terms(model, table, np.full(table.rows, classes.index(label)), by_word)
    names, values, baselines = terms(model, table, np.zeros(table.rows, int), by_word)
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
        advice = worded(python="Name it with label=.", cli="Leave --direction out.")
        raise InputError(
            f"None of {len(classes)} classes is the event that {direction} reasons need. {advice}"
        )
    names, values = ([], np.empty((0, 0))) if X is None else _terms(model, X, label, by_word=True)[:2]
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

    For free text they are its words, such as `review=awful`, each with what it adds to the score.

    Args:
        direction: "adverse" for only those toward the event, which is `label` or else `model.positive_`;
            "favourable" for those away from it; or "any". A row with too few gets missing values.
    """
    frame = pa.table(reason_columns(model, X, count, label, direction)).to_pandas()
    return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame
