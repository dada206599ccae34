"""`torchlin evaluate`, a block of rows at a time."""

from typing import Any

from torchlin.cli import report, terminal
from torchlin.cli.flags import EvaluateFlags
from torchlin.cli.inputs import naming_lines
from torchlin.cli.saved import Opened, check_outputs
from torchlin.data.cells import read_categories


def evaluation_of(
    opened: Opened, weight: str | None, by: str | None = None, group: str | None = None, resamples: int = 0
) -> Any:
    from torchlin.reporting.evaluation import Tally

    tally = Tally(opened.model, resamples)
    for block, examples in opened.labelled(weight):
        others = [
            name and read_categories(block, block.require([name], flag)[0]).take(examples.rows)
            for name, flag in ((by or None, "--by"), (group or None, "--group"))
        ]
        with naming_lines(examples.place_of):
            tally.add(examples.features, examples.targets, examples.weights, *others)
    return tally.result()


def run_evaluate(flags: EvaluateFlags) -> None:
    check_outputs(flags, report=flags.report)
    with terminal.recording() as notes:
        opened = Opened.of(flags)
        if flags.threshold is not None:
            opened.model.set_threshold(flags.threshold)
        evaluation = evaluation_of(opened, flags.weight, flags.by, flags.group, flags.resamples)
    from torchlin.reporting import tables, write_report

    unseen = {name: own["unseen"] for name, own in evaluation.columns.items() if own["unseen"]}
    report.note_unseen(unseen, "test")
    report.note_undefined(evaluation.metrics, "test")
    if flags.report:
        write_report(opened.model, evaluation, flags.report, data=opened.name, notes=notes)
    if flags.json:
        by_split = {"metrics": evaluation.metrics, "split_rows": evaluation.rows, "unseen": unseen}
        terminal.as_json(
            {
                **opened.about(evaluation.rows),
                **evaluation.to_dict(),
                **{key: {"test": value} for key, value in by_split.items()},
                "report": flags.report and str(flags.report),
            }
        )
        return
    for line in (
        report.describe_classes(evaluation.classes, evaluation.positive),
        *tables.decision(opened.model),
    ):
        terminal.result(line)
    for table in (
        tables.measures,
        tables.confusion,
        tables.lift,
        tables.by_class,
        tables.segments,
        tables.columns,
    ):
        terminal.titled_table(*table(evaluation))
    if flags.report:
        terminal.result(f"Report: {flags.report}")
