"""A vector's elements mean nothing one by one, so tables for reading show it as a whole."""

import numpy as np

from torchlin.columns import Vector
from torchlin.estimators.linear import LinearClassifier
from torchlin.model.ordering import input_places
from torchlin.reporting.display import TextTable


def are_elements(model: LinearClassifier) -> np.ndarray:
    """For the intercept and each column of `coef_`, whether it is an element of a vector."""
    found = np.zeros(1 + model.encoder_.numbers + model.encoder_.levels, bool)
    for column, numbers, _, _ in model.encoder_.layout():
        if isinstance(column, Vector):
            found[1 + numbers.start :][: column.size_] = True
    return found


def vector_tables(model: LinearClassifier) -> list[TextTable]:
    """One, if the model has any vectors. A vector's impact is the standard deviation of its contribution."""
    if not (vectors := [column for column in model.columns_ if isinstance(column, Vector)]):
        return []
    impacts, places = model.feature_importances_, input_places(model.encoder_)
    rows = [[each.name, f"{each.size_:,}", f"{impacts[places[each.name]]:.3f}"] for each in vectors]
    return [TextTable("Vectors, each as a whole", ["Column", "Elements", "Impact"], rows)]
