"""`--scorecard`, for the commands that start from a model file."""

from typing import TYPE_CHECKING, cast

import pyarrow as pa

from torchlin.cli import console
from torchlin.cli.flags import ExplainFlags, ScorecardFlags
from torchlin.errors import InputError
from torchlin.io.writing import write_table

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from torchlin.model.reason_codes import Direction
    from torchlin.reporting import Scorecard


def scorecard_of(flags: ScorecardFlags, model: "BaseEstimator") -> "Scorecard | None":
    if not flags.scorecard:
        if flags.pdo is not None or flags.base is not None:
            raise InputError("--pdo and --base scale the points of a scorecard, so they need --scorecard.")
        return None
    from torchlin.reporting.scorecards import BASE, PDO, scorecard

    try:
        points, odds = BASE if flags.base is None else map(float, flags.base.split(","))
    except ValueError:
        raise InputError(
            f"--base must be points and their odds, such as 600,50; not {flags.base!r}."
        ) from None
    return scorecard(model, PDO if flags.pdo is None else flags.pdo, (points, odds))


def direction_of(given: str | None, reasons: int | None, scorecard: bool) -> "Direction":
    if given and not reasons:
        raise InputError("--direction chooses among reasons, so it needs --reasons K.")
    return cast("Direction", str(given or ("adverse" if scorecard else "any")))


def show_scorecard(card: "Scorecard", flags: ExplainFlags) -> None:
    if flags.data or flags.dataset or flags.permute or flags.keep:
        raise InputError("--scorecard needs only the model. For rows' points, use `predict --scorecard`.")
    table = pa.Table.from_pandas(card.table, preserve_index=False).replace_schema_metadata()
    if flags.out:
        write_table(table, flags.out)
    if flags.json:
        scale = {"event": card.event, "pdo": card.pdo, "base": card.base}
        values = {
            "scorecard": table.to_pylist(),
            "information_value": card.information_value.dropna().to_dict(),
        }
        return console.as_json({"model": flags.model, **scale, **values, "out": flags.out})
    for part in card._parts():
        console.result(part) if isinstance(part, str) else console.titled_table(*part)
    console.labelled({"Written": flags.out})
