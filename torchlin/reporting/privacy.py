"""What the report leaves out: any level that few rows hold, as it may well name a person."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.columns import Column
from torchlin.columns.base import arguments_of
from torchlin.estimators.base import Classifier
from torchlin.reporting.evaluation import Evaluation
from torchlin.reporting.subject import Subject, with_input_names

FEWEST_ROWS = 20


def rare_features(model: Classifier, evaluation: Evaluation) -> np.ndarray:
    """For each column of `coef_`, whether it is a level that is not known to have enough rows.

    The evaluated rows are counted. Of the training rows a model knows only the weight, which counts them if
    they had no weights; but not in a list, which may hold a level many times.
    """
    encoder = model.encoder_
    if not (encoder.columns_ or encoder.input_names):  # A sparse matrix's features have only numbers.
        return np.zeros(encoder.levels, bool)
    return np.append(np.zeros(encoder.numbers, bool), rare_levels(model, evaluation.level_rows))


def rare_levels(model: Classifier, level_rows: np.ndarray) -> np.ndarray:
    """The same for the levels alone, given how many of the evaluated rows have each."""
    encoder, profile, rows = model.encoder_, model.profile_, level_rows.astype(np.float64)
    if profile and np.isclose(profile.rows, profile.total, 1e-9) and not (profile.level_totals % 1).any():
        for span in encoder.spans:
            counts = rows[span.start - 1 : span.stop - 1]
            np.maximum(counts, profile.level_totals[span.start : span.stop], out=counts)
    return rows < FEWEST_ROWS


def described(value: object) -> str:
    """A column's `repr`, without any vocabulary or reference level that it was given."""
    if isinstance(value, list):
        return f"[{', '.join(map(described, value))}]"
    if not isinstance(value, Column):
        return repr(value)
    defaults, ((_, first), *others) = arguments_of(type(value)), value.options().items()
    given = [
        f"{name}=<{len(option):,} levels>" if name == "vocabulary" else f"{name}={described(option)}"
        for name, option in others
        if option != defaults[name].default and name != "reference"
    ]
    return f"{type(value).__name__}({', '.join([described(first), *given])})"


def without_rare_names(subject: Subject, evaluation: Evaluation) -> tuple[Classifier, Evaluation]:
    """A pipeline's encoder names its outputs after levels. Those that few rows stand out in get numbers."""
    model, names = subject.model, subject.model.encoder_.input_names
    if not (subject.steps and names and evaluation.sample):
        return model, evaluation
    table, given = evaluation.sample.table, set(getattr(subject.steps[0], "feature_names_in_", ()))
    common = {name for name in table.column_names if _standing_out(table[name]) >= FEWEST_ROWS}
    new = {
        name: name if name in common or name.split("__")[-1] in given else f"(input {place})"
        for place, name in enumerate(names)
    }
    renamed = with_input_names(model, list(new.values()))
    new |= {old.name: column.name for old, column in zip(model.columns_, renamed.columns_, strict=True)}
    columns = {new[name]: change for name, change in evaluation.columns.items()}
    sample = evaluation.sample._replace(
        table=table.rename_columns([new[name] for name in table.column_names])
    )
    return renamed, replace(evaluation, columns=columns, sample=sample)


def _standing_out(values: pa.ChunkedArray) -> int:
    """How many rows differ from the commonest value; none, for lists."""
    if pa.types.is_nested(values.type):
        return 0
    return int(len(values) - pc.max(pc.value_counts(values).field("counts")).as_py())
