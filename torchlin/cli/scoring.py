"""`torchlin evaluate` and `torchlin predict`. Both take a block of rows at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

import torchlin
from torchlin.cli import report, terminal
from torchlin.cli.flags import EvaluateFlags, PredictFlags, SavedModelFlags
from torchlin.cli.inputs import amended, check_input, naming_lines
from torchlin.cli.lists import split_list
from torchlin.cli.outputs import check_output
from torchlin.cli.predictions import check_kept, prediction_columns
from torchlin.data.builtin import dataset_files, load_test_set
from torchlin.data.examples import Inputs, Recipe
from torchlin.data.preparation import choose_positive
from torchlin.data.source import Source
from torchlin.data.writing import check_format, write_tables
from torchlin.errors import InputError


def run_evaluate(flags: EvaluateFlags) -> None:
    estimator, recipe, inputs, blocks = _open(flags)
    recipe, scored = replace(recipe, weight=flags.weight or recipe.weight), report.Scoring(estimator)
    tally, once = np.zeros(3), cache(terminal.note)
    for block in blocks:
        block.require(filter(None, [flags.weight]), "--weight")
        examples = recipe.label(block, recipe.features(block, inputs), inputs.classes, once)
        tally += examples.tally()
        scored.add(examples.where(examples.targets >= 0))
    recipe.check_labelled(str(flags.data or flags.dataset), tally, terminal.note)
    measured = report.summary({"test": scored})
    report.show(
        {**_about(flags, estimator, recipe, measured["split_rows"]["test"]), **measured}, as_json=flags.json
    )


def run_predict(flags: PredictFlags) -> None:
    check_output(flags.out, [flags.model, flags.data, *dataset_files(flags.dataset)])
    check_format(flags.out)
    estimator, recipe, inputs, blocks = _open(flags)
    keep, unseen = split_list(flags.keep), report.Unseen()
    outputs = () if len(estimator.classes_) == 2 else (len(estimator.classes_),)

    def predicted() -> Iterator[pa.Table]:
        for block in blocks:
            block.require(keep, "--keep")
            features, scores = recipe.features(block, inputs), np.empty((0, *outputs))
            if (
                block.rows
            ):  # An estimator refuses an empty table, but a day with no rows to score is no error.
                with naming_lines(block.place_of):
                    scores = unseen.scores(estimator, features)
            columns = prediction_columns(estimator, scores, recipe.positive)
            check_kept(keep, columns)
            yield pa.table({name: block[name] for name in keep} | columns)

    write_tables(predicted(), flags.out)
    report.show(
        {
            **_about(flags, estimator, recipe, unseen.rows),
            "out": str(flags.out),
            "unseen": unseen.noted("the"),
        },
        f"Rows written to {flags.out}: {unseen.rows:,}",
        as_json=flags.json,
    )


def _open(flags: SavedModelFlags) -> tuple[Any, Recipe, Inputs, Iterable[Source]]:
    """The model, what it remembers as the flags amend it, what it takes, and the rows to score."""
    check_input(flags)
    if flags.data is None and flags.dataset is None:
        raise InputError("Give the rows to score with --data FILE or --dataset NAME.")
    estimator = torchlin.load(flags.model)
    from torchlin.estimators.files import inputs_of

    recipe, inputs = amended(Recipe.from_metadata(estimator.metadata_), flags), inputs_of(estimator)
    if recipe.positive is None:
        recipe = replace(recipe, positive=choose_positive(inputs.classes, None))
    if flags.data:
        return estimator, recipe, inputs, recipe.blocks(flags.data, terminal.note, inputs)
    usual, source = load_test_set(str(flags.dataset), flags.rows, terminal.note)
    recipe = replace(recipe, target=recipe.target or usual.target, aliases=usual.aliases | recipe.aliases)
    return estimator, recipe, inputs, [source]


def _about(flags: SavedModelFlags, estimator: Any, recipe: Recipe, rows: int) -> dict[str, Any]:
    classes = estimator.classes_.tolist()
    return {"model": str(flags.model), "rows": rows, "classes": classes, "positive": recipe.positive}
