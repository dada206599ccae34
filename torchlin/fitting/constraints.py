"""From the columns' signs, orders and offsets to constraints on a problem's weights."""

from collections.abc import Sequence

from torchlin.columns import Column, Offset
from torchlin.columns.bucketized import DIRECTIONS
from torchlin.data.labels import choose_positive
from torchlin.errors import InputError
from torchlin.fitting.encoding import Encoded
from torchlin.fitting.features import Features
from torchlin.fitting.settings import FitSettings
from torchlin.objective.constraints import Chain, Constraints


def check_constraints(settings: FitSettings, columns: Sequence[object] | None, n_classes: int) -> None:
    """Refuse a fit that could not keep the constraint of one of these columns."""
    for column in columns or ():
        if isinstance(column, Column) and (obstacle := _obstacle(settings, column, n_classes)):
            raise InputError(f"{column!r} cannot be used with {obstacle}.")


def _obstacle(settings: FitSettings, column: Column, n_classes: int) -> str | None:
    if not column.is_constrained:
        return None
    if settings.kernel:
        return "RBFSVM, which has no weight for each column. Use LinearSVM or LogisticRegression"
    if n_classes > 2:
        return f"{n_classes} classes: it constrains the one score of a two-class model"
    if settings.incremental:
        return "partial_fit, whose summary of earlier rows assumes free weights. Call fit on all the rows"
    if settings.solver != "auto":
        return f"solver={settings.solver!r}, whose steps keep no constraint. Use solver='auto'"
    if settings.probability and isinstance(column, Offset):
        return "probability=True, as calibration would rescale its weight. Use LogisticRegression"
    return None


def constraints_of(settings: FitSettings, encoded: Encoded, features: Features) -> Constraints | None:
    """Columns speak of the positive class, and weights point toward the second."""
    encoder = encoded.encoder
    constrained = [place for place in encoder.layout() if place.column.is_constrained]
    if not constrained:
        return None
    classes = encoded.weights.classes.tolist()
    positive = choose_positive(classes, None) if settings.positive is None else settings.positive
    toward, table = 1 if positive == classes[1] else -1, encoder.numbers + 1
    bounds, chains = dict[int, tuple[float, float]](), list[Chain]()
    for column, numbers, _, codes in constrained:
        if column.bounds:
            low, high = sorted(toward * bound + 0.0 for bound in column.bounds)  # Adding 0 clears -0.
            bounds[numbers.start] = low, high
        if column.monotone:
            span = codes[column.ordered_levels.start : column.ordered_levels.stop]
            span = features.compaction.span(span) if features.compaction else span
            chains.append(Chain(table + span.start, table + span.stop, toward * DIRECTIONS[column.monotone]))
    return Constraints.of(bounds, chains)
