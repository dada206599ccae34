"""`torchlin explain`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import torchlin
from torchlin.cli import console, results
from torchlin.cli.commands.evaluate import evaluation_of
from torchlin.cli.flags import ExplainFlags
from torchlin.cli.lists import split_list
from torchlin.cli.saved import Opened, check_outputs
from torchlin.cli.scorecards import scorecard_of, show_scorecard
from torchlin.cli.summary import show_summary
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.io.writing import check_format, write_table, write_tables


def run(flags: ExplainFlags) -> None:
    check_outputs(flags, out=flags.out)
    if flags.out:
        check_format(flags.out)
    if flags.intervals:
        return show_summary(flags)
    if flags.cov or flags.group or flags.frequency_weights or flags.reference_class:
        raise InputError("--cov, --group, --frequency-weights and --reference-class are for --intervals.")
    opened = Opened.of(flags, torchlin.load) if flags.data or flags.dataset else None
    model = opened.model if opened else torchlin.load(flags.model)
    if card := scorecard_of(flags, model):
        return show_scorecard(card, flags)
    from torchlin.estimators.linear import LinearClassifier
    from torchlin.reporting import coefficients, tables
    from torchlin.reporting.importance import importance_on
    from torchlin.reporting.vectors import are_elements, vector_tables

    linear = isinstance(model, LinearClassifier) and not flags.permute
    if linear and opened:
        return _by_row(opened, flags)
    if flags.keep:
        raise InputError("--keep is for the contributions of a linear model, which need --data.")
    if linear:
        key, frame = "coefficients", coefficients(model)
    elif opened:
        key, frame = "importances", importance_on(model, evaluation_of(opened, flags.weight))
    else:
        raise InputError(
            "Permutation importance, which explains an RBF model, needs labelled rows. Pass --data FILE."
        )
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if flags.out:
        write_table(table, flags.out)
    classes = model.classes_.tolist()
    if flags.json:
        about = {"model": flags.model, "classes": classes, "positive": model.positive_}
        return console.as_json({**about, "out": flags.out, key: table.to_pylist()})
    console.result(results.describe_classes(classes, model.positive_), *tables.threshold_notes(model))
    if linear:
        listed = frame[~np.resize(are_elements(model), len(frame))]
        shown = [tables.coefficients(listed, flags.top), *vector_tables(model)]
    else:
        shown = [tables.importances(frame, flags.top)]
    for part in shown:
        console.titled_table(*part)
    if flags.out:
        console.result(f"All {len(frame):,} rows: {flags.out}")


def _by_row(opened: Opened[Classifier], flags: ExplainFlags) -> None:
    from torchlin.model.predictions import check_kept
    from torchlin.reporting import contributions

    if flags.out is None:
        raise InputError(
            "With --data, explain writes each row's contributions, so it needs --out. Or pass --permute."
        )
    model, keep, rows = opened.model, split_list(flags.keep), list[int]()

    def blocks() -> Iterator[pa.Table]:
        for block in (block for block in opened.blocks if block.rows):
            block.require(keep, "--keep")
            frame = contributions(model, features := opened.features(block))
            columns = {"(class)": model.predict(features)} if len(model.classes_) > 2 else {}
            columns["(score)"] = frame.sum(axis=1).to_numpy()
            columns |= {name: values.to_numpy() for name, values in frame.items()}
            check_kept(keep, columns)
            rows.append(block.rows)
            yield pa.table({name: block[name] for name in keep} | columns)
        if not rows:
            raise InputError(f"{opened.name} has no rows.")

    write_tables(blocks(), flags.out)
    results.show_written(model, {**opened.about(sum(rows)), "out": flags.out}, flags.json)
