"""`torchlin explain --intervals`."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import pyarrow as pa

import torchlin
from torchlin.cli import console
from torchlin.cli.flags import ExplainFlags
from torchlin.cli.inputs import amended, check_input
from torchlin.data.table import Table
from torchlin.datasets.builtin import load_dataset
from torchlin.errors import InputError
from torchlin.io.readers import reader_of, standard_input
from torchlin.io.writing import write_table
from torchlin.model.inputs import schema_of

if TYPE_CHECKING:
    from torchlin.reporting import Summary


def _summary(flags: ExplainFlags) -> "Summary":
    from torchlin.reporting.inference.problem import require_inference
    from torchlin.reporting.inference.rows import training_rows
    from torchlin.reporting.inference.summary import Cov, check_options, summary_of

    cov = cast(Cov | None, flags.cov and str(flags.cov))
    check_options(cov, flags.group is not None, flags.level)
    model = require_inference(torchlin.load(flags.model))
    schema, labels = (
        amended(schema_of(model), flags),
        {str(label): label for label in model.classes_.tolist()},
    )
    if flags.data:
        data: object = standard_input() if flags.data == "-" else reader_of(flags.data)
    else:
        dataset = load_dataset(str(flags.dataset), flags.rows, console.note)
        data, schema = Table(dataset.train), replace(schema, target=schema.target or dataset.schema.target)
    if schema.target is None:
        raise InputError("This model does not know its target column. Name it with --target.")
    rows = training_rows(model, schema, data, schema.target, flags.weight, flags.group)
    reference = flags.reference_class and labels.get(flags.reference_class, flags.reference_class)
    return summary_of(model, rows, cov, flags.frequency_weights, flags.level, reference)


def show_summary(flags: ExplainFlags) -> None:
    check_input(flags)
    if not (flags.data or flags.dataset):
        raise InputError("--intervals needs the rows that the model was trained on. Pass --data FILE.")
    if flags.permute or flags.keep or flags.scorecard:
        raise InputError("--intervals goes with none of --permute, --keep and --scorecard.")
    summary = _summary(flags)
    if flags.out:
        table = pa.Table.from_pandas(summary.coefficients.reset_index(), preserve_index=False)
        write_table(table.replace_schema_metadata(), flags.out)
    if flags.json:
        return console.as_json({"model": flags.model, "out": flags.out, **summary.to_dict()})
    for part in summary.parts(flags.top):
        if isinstance(part, str):
            console.result(part)
        else:
            console.titled_table(*part)
    if flags.out:
        console.result(f"All {len(summary.coefficients):,} rows: {flags.out}")
