"""Fitting the encoder, or extending an earlier one."""

from torchlin.columns import Column, Encoder
from torchlin.data.dataset import Dataset
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError
from torchlin.fitting.codes import with_codes
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.settings import FitSettings
from torchlin.io.source import listed
from torchlin.runtime.distributed import current_group

_MOST_WEIGHTS = 2**30


def fit_encoder(
    settings: FitSettings, rows: Dataset, previous: PreviousFit | None = None
) -> tuple[Encoder, Transition | None]:
    """And for an update, the map from the previous encoder's features to this one's."""
    world, transition = current_group(), None
    if previous:
        _refuse_changes(settings, previous.encoder)
        extended = previous.encoder.decayed(previous.decay).extended(rows.table, rows.weights, world)
        encoder, transition = world.broadcast_object(extended)  # Each rank has rounded in its own way.
    else:
        encoder = Encoder(settings.columns, settings.scale, settings.bins)
        encoder.fit(rows.table, rows.weights, world, incremental=settings.incremental)
    n_levels, encoder = encoder.levels, with_codes(settings, encoder, rows, previous is not None)
    transition = transition and transition.with_new_levels(encoder.levels - n_levels)
    n_classes = len(rows.classes)
    if n_classes > 2 and (n_weights := (encoder.numbers + encoder.levels) * n_classes) > _MOST_WEIGHTS:
        raise InputError(
            f"{n_classes:,} classes and these columns make {n_weights:,} weights; the limit is "
            f"{_MOST_WEIGHTS:,}. Use fewer buckets, or pool rare levels."
        )
    return encoder, transition


def _refuse_changes(settings: FitSettings, encoder: Encoder) -> None:
    """An update extends the fitted encoder, so settings that describe another one would be ignored."""
    changed = [
        name for name in ("scale", "bins", "crosses") if getattr(settings, name) != getattr(encoder, name)
    ]
    if settings.columns is not None:
        # Only these can be compared: fitting fills in other options, and a saved model keeps the result.
        declared, fitted = (
            {(c.name, c.penalty_factor) for c in columns if isinstance(c, Column)}
            for columns in (settings.columns, encoder.unchosen_columns)
        )
        # A mere name may have given way to a listed column, as in `[*X, Numeric("age", penalty=0)]`.
        replaced = {(name, 1.0) for name, _ in declared} - fitted
        declared |= {(str(c), 1.0) for c in settings.columns if not isinstance(c, Column)} - replaced
        if names := sorted({name for name, _ in declared ^ fitted}):
            changed.append(f"the columns or their penalty= ({listed(names)})")
    if changed:
        raise InputError(
            f"partial_fit cannot change what the first fit has fixed: {', '.join(changed)}. "
            "Restore the earlier setting, or call fit to start again."
        )
