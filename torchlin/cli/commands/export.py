"""`torchlin export`."""

import torchlin
from torchlin.cli import console
from torchlin.cli.flags import ExportFlags
from torchlin.cli.lists import split_list
from torchlin.cli.outputs import check_output
from torchlin.cli.scorecards import direction_of, scorecard_of
from torchlin.errors import InputError
from torchlin.runtime.files import replacing


def run(flags: ExportFlags) -> None:
    check_output(flags.out, [flags.model])
    kind = str(flags.format or flags.out.suffix.lower()[1:])
    if kind not in ("onnx", "sql"):
        raise InputError("Pass --format onnx or --format sql.")
    if kind == "onnx" and (flags.table or flags.dialect or flags.keep or flags.reasons or flags.scorecard):
        raise InputError("--table, --dialect, --keep, --reasons and --scorecard are for --format sql.")
    if kind == "sql" and not flags.table:
        raise InputError("--format sql needs --table NAME, the table to score.")
    direction = direction_of(flags.direction, flags.reasons, flags.scorecard)
    card = scorecard_of(flags, model := torchlin.load(flags.model))
    from torchlin.export import to_onnx, to_sql

    if kind == "onnx":
        content = to_onnx(model)
    else:
        where = flags.table or "", str(flags.dialect or "sqlite"), split_list(flags.keep)
        content = to_sql(card or model, *where, reasons=flags.reasons, direction=direction).encode()
    with replacing(flags.out) as scratch:
        scratch.write_bytes(content)
    if flags.json:
        console.as_json({"model": flags.model, "format": kind, "out": flags.out})
    else:
        console.result(f"Written: {flags.out}")
