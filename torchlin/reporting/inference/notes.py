"""What the reader of a summary needs to know about its figures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from torchlin.errors import option
from torchlin.estimators.base import Classifier
from torchlin.io.source import listed
from torchlin.reporting.inference.problem import Problem

# The usual advice is 30 to 50.
_FEW_CLUSTERS = 40


def _features(table: pd.DataFrame, chosen: pd.Series) -> str:
    return listed(table.index[chosen].get_level_values("feature").unique().tolist(), 6)


def has_weighted_odds(model: Classifier) -> bool:
    """Whether class weights have moved the odds, and neither calibration nor a correction has undone that."""
    is_corrected = model.calibration_ or (model.decision_ and model.decision_.shift)
    return model.class_weight is not None and not is_corrected


def constraint_notes(model: Classifier) -> Iterator[str]:
    names = (c.name for c in model.columns_ if c.is_constrained and c.bounds != (1, 1))
    if constrained := list(dict.fromkeys(names)):
        yield (
            f"{listed(constrained)}: the errors take the merged buckets, and the weights that are held at "
            "zero, as given. The same rows chose those, so these intervals and p-values are optimistic."
        )


def notes_on(
    model: Classifier, problem: Problem, table: pd.DataFrame, absorbed: list[str], clusters: int | None
) -> Iterator[str]:
    """`table` has the coefficients, and `absorbed` the columns that get no standard errors."""
    if problem.parameters.are_penalised:
        yield (
            "The L2 penalty shrinks the estimates toward zero. The errors treat it as a normal prior, so the "
            "intervals are Bayesian and the p-values approximate. For maximum likelihood, fit with "
            f"{option('C', np.inf)}."
        )
    if has_weighted_odds(model):
        yield "The classes are weighted, so the intercept is not the population's."
    yield from constraint_notes(model)
    if (separated := np.isinf(table["estimate"])).any():
        yield (
            f"{_features(table, separated)}: no finite estimate, since these separate some rows' classes "
            "perfectly. The other figures hold without those rows. Pool rare levels, choose another "
            "reference, or use a penalty."
        )
    if (aliased := table["estimate"].isna()).any():
        yield (
            f"{_features(table, aliased)}: aliased, that is constant or a combination of other features. The "
            "other estimates are those of a model without these."
        )
    if absorbed:
        yield (f"{listed(absorbed)}: too many levels for standard errors. The other errors allow for them.")
    if clusters and clusters < _FEW_CLUSTERS:
        yield f"With only {clusters} groups, clustered errors tend to be too small."
