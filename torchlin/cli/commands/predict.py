"""`torchlin predict`, a block of rows at a time."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

import numpy as np
import pyarrow as pa

from torchlin.cli import console, results
from torchlin.cli.flags import PredictFlags
from torchlin.cli.lists import split_list
from torchlin.cli.saved import Opened, check_outputs
from torchlin.cli.scorecards import direction_of, scorecard_of
from torchlin.errors import InputError
from torchlin.estimators.loading import load, load_for_scoring
from torchlin.io.source import Source
from torchlin.io.writing import check_format, write_tables, write_text
from torchlin.model.predictions import check_kept, prediction_columns


def run(flags: PredictFlags) -> None:
    piped = str(flags.out) == "-"
    if not piped:
        check_outputs(flags, out=flags.out)
        check_format(flags.out)
    elif flags.json:
        raise InputError("--json and --out - would both write to standard output. Give one.")
    direction = direction_of(flags.direction, flags.reasons, flags.scorecard)
    opened = Opened.of(flags, load if flags.reasons or flags.scorecard else load_for_scoring)
    card = scorecard_of(flags, opened.model)
    keep, unseen = split_list(flags.keep), results.Unseen()
    model, blank_rows = opened.model, list[int]()
    outputs = () if len(model.classes_) == 2 else (len(model.classes_),)

    def predicted() -> Iterator[pa.Table]:
        for block in opened.blocks:
            block.require(keep, "--keep")
            features = opened.features(block)
            blank_rows.append(_count_blank_rows(block))
            # An estimator refuses an empty table, but a day with no rows to score is no error.
            columns = prediction_columns(
                model, unseen.scores(model, features) if block.rows else np.empty((0, *outputs))
            )
            rows = features if block.rows else None
            if card:
                columns |= card._output_columns(rows, flags.reasons, direction)
            elif flags.reasons:
                from torchlin.reporting.explanation import reason_columns

                columns |= reason_columns(model, rows, flags.reasons, direction=direction)
            check_kept(keep, columns)
            yield pa.table({name: block[name] for name in keep} | columns)

    if piped:
        write_text(predicted(), sys.stdout.buffer)
        sys.stdout.buffer.flush()  # Now, while typer can still end quietly if the pipe is closed.
    else:
        write_tables(predicted(), flags.out)
    if any(blank_rows):
        console.note(f"{sum(blank_rows):,} row(s) are blank in every column. Each still has a prediction.")
    about = {
        **opened.about(unseen.rows),
        "out": "standard output" if piped else str(flags.out),
        "unseen": unseen.noted("the"),
    }
    with redirect_stdout(sys.stderr if piped else sys.stdout):
        results.show_written(model, about, flags.json)


def _count_blank_rows(block: Source) -> int:
    """Such as the bare separators that a spreadsheet leaves below a table."""
    columns = block.table.columns
    if not columns or not all(column.null_count for column in columns):
        return 0
    return int(np.logical_and.reduce([column.is_null().to_numpy() for column in columns]).sum())
