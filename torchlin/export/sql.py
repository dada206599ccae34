"""A linear model, or its scorecard, as one SELECT."""

import csv
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from torchlin.encoding.expressions import Call, Expressions, by_level
from torchlin.errors import InputError
from torchlin.estimators.points import Points, average_row
from torchlin.estimators.wrapped import bare_classifier
from torchlin.export.columns import translate_columns
from torchlin.export.dialects import DIALECTS, Dialect, identifier, label, literal
from torchlin.export.query import Piece, Query, greatest, joined, sql
from torchlin.export.sql_reasons import reason_outputs
from torchlin.export.sql_writer import DOUBLE, Writer, summed
from torchlin.model.fitted import Model
from torchlin.model.predictions import check_kept, output_names, score_sign
from torchlin.model.reason_codes import Direction, check_reasons
from torchlin.model.threshold import Decision

type _Terms = dict[str, list[Piece]]


def _by_column(model: Model, terms_of: Callable[[Expressions, range, range], list[Piece]]) -> _Terms:
    """A number and its buckets are one column."""
    found, terms = list[list[Piece]](), dict[str, list[Piece]]()
    translate_columns(model, "SQL", lambda *column: found.append(terms_of(*column)))
    for column, own in zip(model.encoder_.columns_, found, strict=True):
        terms.setdefault(column.name, []).extend(own)
    return terms


def _terms(model: Model, writer: Writer, w: np.ndarray) -> list[_Terms]:
    """Of each output's score, for the stacked weights."""
    encoder, outputs = model.encoder_, w.shape[1]
    spans, table = encoder.spans, w[encoder.numbers + 1 :]
    averages = encoder.averages.sums(torch.from_numpy(table)).numpy()

    def terms_of(column: Expressions, numeric: range, fields: range) -> list[Piece]:
        """The outputs take turns."""
        values, terms = [writer.write(feature) for feature in column.numeric], list[Piece]()
        values = [writer.query.named(value) for value in values] if outputs > 1 else values
        if elements := column.elements:
            own, numeric = numeric[: len(elements.means)], numeric[len(elements.means) :]
            terms += [writer.dot(elements, weights) for weights in w[own].T]
        for value, at in zip(values, numeric, strict=True):
            terms += [sql("{0} * {1}", value, writer.write(weight)) for weight in w[at]]
        for level, at in zip(column.levels, fields, strict=True):
            terms += [writer.write(by_level(level, weights, 0.0)) for weights in table[spans[at]].T]
        if blank := column.blank:
            terms += [
                writer.write(Call("if_missing", (blank, mean, 0.0))) for mean in averages[fields].sum(0)
            ]
        return terms

    found = _by_column(model, terms_of)
    return [{name: terms[output::outputs] for name, terms in found.items()} for output in range(outputs)]


def _contributions(model: Model, writer: Writer, w: np.ndarray, terms: _Terms) -> dict[str, Piece]:
    """Toward the positive one of two classes, and relative to the average training row."""
    (means, shares), table, average = (
        average_row(model),
        w[model.encoder_.numbers + 1 :],
        dict.fromkeys(terms, 0.0),
    )
    for column, numbers, _, codes in model.encoder_.layout():
        average[column.name] += means[numbers] @ w[numbers, 0] + shares[codes] @ table[codes, 0]
    template = "({0} - {1})" if score_sign(model) > 0 else "({1} - {0})"
    return {name: sql(template, summed(own), writer.write(average[name])) for name, own in terms.items()}


def _points(card: Points, writer: Writer) -> dict[str, Piece]:
    """Of each column, by the card's name for it."""
    spans = card.classifier.encoder_.spans

    def terms_of(column: Expressions, numeric: range, fields: range) -> list[Piece]:
        terms = [
            writer.write(Call("floor", (value * card.slopes[at] + card.intercepts[at] + 0.5,)))
            for value, at in zip(column.numeric, numeric, strict=True)
        ]
        for level, at in zip(column.levels, fields, strict=True):
            points = by_level(level, card.level_points[spans[at]], unknown := card.unknown_points[at])
            # A blank has the unknown level, but not its points.
            terms.append(
                writer.write(
                    Call("if_missing", (column.blank, 0.0, points)) if column.blank and unknown else points
                )
            )
        return terms

    by_name = {card.names[name]: terms for name, terms in _by_column(card.classifier, terms_of).items()}
    return {
        name: writer.query.named(sql("CAST({0} AS BIGINT)", summed(terms)), f"points_{name}")
        for name, terms in by_name.items()
    }


def _outputs(model: Model, scores: list[Piece], query: Query, dialect: Dialect) -> list[Piece]:
    labels = [label(value, dialect) for value in model.classes_.tolist()]
    probabilistic = model._gives_log_odds()
    # PostgreSQL stops at an exponential that is too small or too large.
    small = "exp(CASE WHEN {0} < -600 THEN -600 WHEN {0} > 600 THEN 600 ELSE {0} END)"
    if len(scores) == 1:
        decision = model.decision_ if model.decision_ and model.threshold_ is not None else Decision()
        toward = [sql("(-{0})", scores[0]), scores[0]]
        chosen, other = labels[decision.positive], labels[1 - decision.positive]
        arguments = toward[decision.positive], literal(decision.cut, dialect), chosen, other
        prediction = sql("CASE WHEN {0} > {1} THEN {2} WHEN {0} <= {1} THEN {3} END", *arguments)
        probabilities: list[Piece] = [sql("1 / (1 + {0})", sql(small, score)) for score in reversed(toward)]
        return [prediction, *(probabilities if probabilistic else [toward[score_sign(model) > 0]])]
    best = greatest(scores, query, dialect, "best_score")
    cases = [sql("WHEN {0} THEN {1}", score, then) for score, then in zip(scores, labels, strict=True)]
    prediction = sql("CASE {0} {1} END", best, joined(" ", cases))
    if not probabilistic:
        return [prediction, *scores]
    odds = [query.named(sql(small, sql("({0} - {1})", score, best)), "odds") for score in scores]
    total = query.named(summed(odds), "total_odds")
    return [prediction, *(sql("{0} / {1}", share, total) for share in odds)]


def to_sql(
    model: BaseEstimator | Points,
    table: str,
    dialect: str = "sqlite",
    keep: Sequence[str] = (),
    *,
    reasons: int | None = None,
    direction: Direction | None = None,
) -> str:
    """One statement that gives the `keep` columns and those of `torchlin predict`, for each row of a table.

    Args:
        model: or a scorecard of one, which adds its `points`.
        table: its name. A dot parts it from its schema, unless it is within double quotes.
        dialect: "sqlite", "duckdb" or "postgresql".
        reasons, direction: how many reason codes to add, and which; as for the `reasons` of `reporting` or
            of the scorecard.
    """
    card = model if isinstance(model, Points) else None
    model = bare_classifier(make_pipeline(*card.steps, card.classifier) if card else model, "An export")
    if dialect not in DIALECTS:
        raise InputError(f"dialect must be one of {list(DIALECTS)}, not {dialect!r}.")
    if model._feature_map() is not None:
        raise InputError("SQL cannot express the kernel of an RBFSVM. Export it to ONNX.")
    parts = [] if "\n" in table or "\r" in table else next(csv.reader([table], delimiter="."))
    if not (parts and all(parts)):
        raise InputError(f"{table!r} is not the name of a table.")
    writer = Writer(".".join(map(identifier, parts)), spelling := DIALECTS[dialect])
    query, w = writer.query, model._linear().stacked().cpu().double().numpy()
    terms, scores = _terms(model, writer, w), []
    for bias, found in zip(w[model.encoder_.numbers], terms, strict=True):
        scores.append(
            query.named(sql(DOUBLE, summed([writer.write(bias), *chain(*found.values())])), "score")
        )
    outputs = dict(zip(output_names(model), _outputs(model, scores, query, spelling), strict=True))
    if card:
        points = _points(card, writer)
        total = summed([str(card.base_points), *points.values()])
        outputs |= zip(card.output_names, [total, *points.values()], strict=True)
    if reasons is not None:
        check_reasons(reasons, direction := direction or ("adverse" if card else "any"))
        if len(terms) > 1:
            raise InputError(f"SQL gives reasons for two classes, but the model has {len(terms)}.")
        raising = "favourable" if card else "adverse"
        strength = "abs({0})" if direction == "any" else "{0}" if direction == raising else "(-{0})"
        contributions = points if card else _contributions(model, writer, w, terms[0])
        outputs |= reason_outputs(contributions, strength, reasons, query, spelling)
    check_kept(keep, outputs)
    kept = {name: query.named(writer.raw(name), name) for name in keep}
    return query.select({identifier(name): piece for name, piece in (kept | outputs).items()})
