"""`torchlin evaluate` and `torchlin predict`."""

from dataclasses import replace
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
from torchlin.data.writing import check_format, write_table
from torchlin.errors import InputError


def run_evaluate(flags: EvaluateFlags) -> None:
    estimator, recipe, source = _open(flags)
    if flags.weight:
        source.require([flags.weight], "--weight")
        recipe = replace(recipe, weight=flags.weight)
    examples = recipe.examples(source, _inputs(estimator), terminal.note)
    measured = report.measure(estimator, {"test": examples})
    report.show({**_about(flags, estimator, recipe, len(examples)), **measured}, as_json=flags.json)


def run_predict(flags: PredictFlags) -> None:
    check_output(flags.out, [flags.model, flags.data, *dataset_files(flags.dataset)])
    check_format(flags.out)
    estimator, recipe, source = _open(flags)
    keep = split_list(flags.keep)
    source.require(keep, "--keep")
    features = recipe.features(source, _inputs(estimator))
    with naming_lines(source.place_of):
        # An estimator refuses an empty table, but a day with no rows to score is no error.
        outputs = () if len(estimator.classes_) == 2 else (len(estimator.classes_),)
        scores = estimator.decision_function(features) if source.rows else np.empty((0, *outputs))
    predicted = prediction_columns(estimator, scores, recipe.positive)
    check_kept(keep, predicted)
    unseen = report.note_unseen(estimator, features, "the") if source.rows else {}
    write_table(pa.table({name: source[name] for name in keep} | predicted), flags.out)
    report.show(
        {**_about(flags, estimator, recipe, source.rows), "out": str(flags.out), "unseen": unseen},
        f"Rows written to {flags.out}: {source.rows:,}",
        as_json=flags.json,
    )


def _open(flags: SavedModelFlags) -> tuple[Any, Recipe, Source]:
    """The model, what it remembers as the flags amend it, and the rows to score."""
    check_input(flags)
    if flags.data is None and flags.dataset is None:
        raise InputError("Give the rows to score with --data FILE or --dataset NAME.")
    estimator = torchlin.load(flags.model)
    recipe = amended(Recipe.from_metadata(estimator.metadata_), flags)
    if recipe.positive is None:
        recipe = replace(recipe, positive=choose_positive(estimator.classes_.tolist(), None))
    if flags.data:
        return estimator, recipe, recipe.read(flags.data, terminal.note, _inputs(estimator))
    usual, source = load_test_set(str(flags.dataset), flags.rows, terminal.note)
    return (
        estimator,
        replace(recipe, target=recipe.target or usual.target, aliases=usual.aliases | recipe.aliases),
        source,
    )


def _inputs(estimator: Any) -> Inputs:
    encoder = estimator.encoder_
    return Inputs(
        encoder.roles, estimator.classes_.tolist(), None if encoder.input_names else encoder.input_width
    )


def _about(flags: SavedModelFlags, estimator: Any, recipe: Recipe, rows: int) -> dict[str, Any]:
    classes = estimator.classes_.tolist()
    return {"model": str(flags.model), "rows": rows, "classes": classes, "positive": recipe.positive}
