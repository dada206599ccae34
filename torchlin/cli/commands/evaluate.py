"""`torchlin evaluate`, a block of rows at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

import torchlin
from torchlin.cli import console, results
from torchlin.cli.flags import EvaluateFlags
from torchlin.cli.lists import split_list
from torchlin.cli.saved import Opened, check_outputs
from torchlin.cli.scorecards import scorecard_of
from torchlin.data.dataset import Dataset
from torchlin.data.features import read_categories
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.io.source import Source

if TYPE_CHECKING:
    from torchlin.reporting import Evaluation


def evaluation_of(
    opened: Opened[Classifier],
    weight: str | None,
    by: Sequence[str] = (),
    group: str | None = None,
    resamples: int = 0,
    frequencies: bool = False,
) -> "Evaluation":
    """An item of `by` is a column's name, or else a comma list of them."""
    from torchlin.reporting.evaluation import Evaluator

    evaluator = Evaluator(opened.model, resamples, frequencies=frequencies)
    for block, rows in opened.labelled(weight):
        names = [name for item in by for name in ([item] if item in block else split_list([item]))]
        segments: dict[str | None, pa.Array] = {name: _values(block, rows, name, "--by") for name in names}
        groups = _values(block, rows, group, "--group") if group else None
        evaluator.add(rows, segments, groups)
    return evaluator.result()


def _values(block: Source, rows: Dataset, name: str, flag: str) -> pa.Array:
    return read_categories(block[block.require([name], flag)[0]].take(rows.table.row_numbers()))


def run(flags: EvaluateFlags) -> None:
    check_outputs(flags, report=flags.report)
    if flags.scorecard and not flags.report:
        raise InputError(
            "--scorecard adds to the report, so it needs --report. `torchlin explain` prints it."
        )
    with console.recording() as notes:
        opened = Opened.of(flags, torchlin.load)
        card = scorecard_of(flags, opened.model)
        if flags.threshold is not None:
            opened.model.set_threshold(flags.threshold)
        evaluation = evaluation_of(
            opened, flags.weight, flags.by or (), flags.group, flags.resamples, flags.frequency_weights
        )
    from torchlin.reporting import tables, write_report

    unseen = {name: column["unseen"] for name, column in evaluation.columns.items() if column["unseen"]}
    results.note_unseen(unseen, "test")
    results.note_undefined(evaluation.metrics, "test")
    if flags.report:
        write_report(opened.model, evaluation, flags.report, data=opened.name, notes=notes, scorecard=card)
    if flags.json:
        of_test = {"metrics": evaluation.metrics, "split_rows": evaluation.rows, "unseen": unseen}
        report = evaluation.to_dict() | {key: {"test": value} for key, value in of_test.items()}
        return console.as_json({**opened.about(evaluation.rows), **report, "report": flags.report})
    console.result(results.describe_classes(evaluation.classes, evaluation.positive))
    console.result(*tables.threshold_notes(opened.model))
    for table in tables.of_evaluation(evaluation):
        console.titled_table(*table)
    console.labelled({"Report": flags.report})
