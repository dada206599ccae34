"""What a fit has chosen for itself: its C, and the columns that it added."""

from typing import TYPE_CHECKING

from torchlin.columns import Code, Column, Crossed
from torchlin.io.source import listed

if TYPE_CHECKING:
    from torchlin.estimators.base import Classifier


def _added(estimator: "Classifier", kind: type[Column]) -> list[str]:
    declared = {column.name for column in estimator.columns or () if isinstance(column, kind)}
    added = (c.name for c in estimator.columns_ if isinstance(c, kind) and c.name not in declared)
    return list(dict.fromkeys(added))  # A pair may be crossed on several grids.


def as_json(estimator: "Classifier") -> dict[str, object]:
    chosen = {"C": estimator.C_, "C_path": estimator.C_path_} if estimator.C_path_ else {}
    return {"chosen": chosen | {"codes": _added(estimator, Code), "crosses": _added(estimator, Crossed)}}


def as_lines(estimator: "Classifier") -> list[str]:
    lines = []
    if path := estimator.C_path_:
        tried = f"{min(path['C']):.2g} to {max(path['C']):.2g}"
        lines.append(f"Chose C={estimator.C_:g} by held-out loss, among values from {tried}.")
    if codes := _added(estimator, Code):
        lines.append(f"Took as codes, with a weight for each value: {listed(codes)}.")
    if crosses := _added(estimator, Crossed):
        lines.append(f"Crossed {len(crosses)} pair(s): {listed(crosses)}.")
    return lines
