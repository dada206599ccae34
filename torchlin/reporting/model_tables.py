"""The report's tables of a whole linear model: its coefficients, and its scorecard."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from torchlin.estimators.linear import LinearClassifier
from torchlin.reporting import tables
from torchlin.reporting.buckets import bucket_names, reading_order
from torchlin.reporting.contrasts import units
from torchlin.reporting.display import TextTable
from torchlin.reporting.explanation import Listing, coefficients
from torchlin.reporting.privacy import FEWEST_ROWS
from torchlin.reporting.sample import Sample
from torchlin.reporting.scorecards import Scorecard, event_totals
from torchlin.reporting.uncertainty import REACH, Uncertainty
from torchlin.reporting.vectors import are_elements, vector_tables

_MOST_CELLS, _MOST_BANDS = 50_000, 20


def _in_reading_order(model: LinearClassifier, listing: Listing, chosen: np.ndarray) -> np.ndarray:
    """These places in the listing, by column, and with levels that are numbers ascending."""
    encoder, ranks = model.encoder_, listing.features.copy()
    for column, _, _, codes in encoder.layout():
        if 0 < len(codes) <= tables.MOST_LISTED:
            places = encoder.numbers + np.array(codes)
            ranks[places[reading_order(column, bucket_names(column))]] = ranks[places]
    return chosen[np.lexsort((ranks[chosen], listing.columns.codes[chosen]))]


def _coefficient(value: float, decimals: int, is_reference: bool) -> str:
    return "reference" if is_reference else f"{value:+z.{decimals}f}" if value else "0"


def _table(title: str, columns: Sequence[tuple[str, Iterable[str]]]) -> TextTable:
    """Without any column of figures that is empty."""
    listed = [(head, list(cells)) for head, cells in columns]
    heads, filled = zip(*listed[:2], *(column for column in listed[2:] if any(column[1])), strict=True)
    return TextTable(title, list(heads), list(map(list, zip(*filled, strict=True))), 2)


def whole_model(
    model: LinearClassifier, rare: np.ndarray, errors: Uncertainty | None
) -> list[TextTable | str]:
    """Every coefficient but those of vectors and `rare` levels, or as many of the strongest as fit a page."""
    table, listing, notes = (
        coefficients(model),
        Listing.of(model),
        list[TextTable | str](vector_tables(model)),
    )
    values = table["coefficient"].to_numpy().reshape(-1, len(listing.names))
    chosen = np.flatnonzero(np.append(True, ~rare) & ~are_elements(model))
    most = min(tables.MOST_LISTED, _MOST_CELLS // len(values))
    if rare.any():
        notes.append(f"Left out, as they may be held by under {FEWEST_ROWS} rows: {rare.sum():,} levels.")
    if len(chosen) > most:
        notes.append(f"These are the {most:,} strongest of {len(chosen):,}; torchlin explain writes all.")
        sizes = table["impact"].fillna(table["coefficient"].abs()).to_numpy().reshape(values.shape).max(0)
        chosen = np.append(0, chosen[1 + np.argsort(-sizes[chosen[1:]], kind="stable")[: most - 1]])
    chosen = _in_reading_order(model, listing, chosen)
    shown, values, features = table.iloc[chosen], values[:, chosen], listing.features[chosen]
    owners = shown["column"].astype(object).fillna("")
    columns: list[tuple[str, Iterable[str]]] = [
        ("Column", owners.where(owners != owners.shift(), "")),
        ("Feature", shown["feature"]),
        ("Count", map(tables.amount, shown["count"])),
    ]
    # Three decimals, for an increase of one readable unit.
    steps = units(model.encoder_, model.profile_, features)
    decimals = (3 + np.log10(steps).round().clip(min=0)).astype(int)
    texts = [map(_coefficient, own, decimals, shown["reference"]) for own in values]
    if len(values) > 1:
        return [
            _table("For each class", [*columns, *zip(map(str, model.classes_), texts, strict=True)]),
            *notes,
        ]
    events = np.insert(event_totals(model, model.positive_)[0], model.encoder_.numbers, np.nan)[features]
    rates = (events / shown["count"].where(shown["count"] > 0)).clip(0, 1).round(6)
    columns += [("Positive", map(tables.share, rates)), ("Coefficient", texts[0])]
    if errors:
        ends = zip(values[0], REACH * errors.of_coefficients()[chosen], decimals, strict=True)
        intervals = ("" if np.isnan(by) else f"{at - by:z.{n}f} to {at + by:z.{n}f}" for at, by, n in ends)
        columns.append(("95% interval", intervals))
    if "odds_ratio" in shown:
        pairs = zip(shown["odds_ratio"], steps, strict=True)
        columns.append(
            (
                "Odds ratio",
                (f"{odds:#.3g}".rstrip(".") + f" per {step:,.15g}" * int(step != 1) for odds, step in pairs),
            )
        )
    return [_table("", columns), *notes]


def points_table(card: Scorecard, rare: np.ndarray) -> TextTable:
    """A rare level keeps its points, and loses its name. No bucket of so few rows shows its events."""
    table, hidden = card.table.copy(), np.append(False, rare[card.classifier.encoder_.numbers :])[card._codes]
    rows = table["share"] * (profile.rows if (profile := card.classifier.profile_) else np.nan)
    table.loc[hidden, "bucket"] = "(a rare level)"
    table.loc[hidden | (rows.round() < FEWEST_ROWS), ["event_rate", "woe"]] = np.nan
    # The rest of the page has the columns' own names.
    both = {title: f"{title} ({name})" for name, title in card.names.items() if title != name}
    table["column"] = table["column"].replace(both)
    return tables.scorecard(table, card.information_value.rename(both))


def score_bands(card: Scorecard, sample: Sample) -> TextTable:
    """What each cut-off would accept. A band is half of `pdo` wide, or a multiple of that."""
    model, points = card.classifier, card.points(sample.table)["points"].to_numpy()
    event, step = model.classes_.tolist().index(card.event), max(round(card.pdo / 2), 1)
    width = step * int(np.ptp(points) // (step * _MOST_BANDS) + 1)
    predicted = expit((2 * event - 1) * model.decision_function(sample.table))
    sums = pd.DataFrame({"all": 1.0, "predicted": predicted, "events": sample.targets == event})
    sums = sums.mul(sample.weights, axis=0).groupby(points // width * width).sum()[::-1].query("all > 0")
    rows = [
        [
            f"{start} to {start + width - 1}",
            tables.amount(weight),
            *map(tables.share, [expected / weight, events / weight, above / sums["all"].sum(), bad / above]),
        ]
        for (start, weight, expected, events), (above, _, bad) in zip(
            sums.itertuples(), sums.cumsum().to_numpy(), strict=True
        )
    ]
    heads = ["Points", "Count", "Predicted", "Event rate", "Accepted from here up", "Event rate if accepted"]
    return TextTable(f"Cut-offs, on {len(points):,} evaluated rows", heads, rows)
