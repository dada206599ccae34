"""Measuring a fitted estimator, and showing what came out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from torchlin.cli import terminal
from torchlin.cli.inputs import naming_lines
from torchlin.data.examples import Examples
from torchlin.data.labels import Label
from torchlin.data.source import listed


def is_probabilistic(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba")


def describe_classes(classes: list[Label], positive: Label | None) -> str:
    ending = "" if positive is None else f" The positive class is {positive!r}."
    return f"{len(classes)} classes: {listed(classes)}.{ending}"


def note_unseen(estimator: Any, features: Any, where: str) -> dict[str, float]:
    """Say, and return, the share of rows whose level is new to the model, for the columns that have any."""
    shares = {name: float(share) for name, share in estimator.unseen_shares(features).items() if share}
    if shares:
        parts = ", ".join(f"{name!r} {100 * share:.3g}%" for name, share in shares.items())
        terminal.note(f"Share of {where} rows with a level not seen in training: {parts}.")
    return shares


def measure(estimator: Any, splits: Mapping[str, Examples]) -> dict[str, Any]:
    """The part of a report that tells how the estimator does on each set of rows."""
    from torchlin.metrics import summarise

    metrics, unseen = {}, {}
    for split, examples in splits.items():
        with naming_lines(examples.place_of):
            scores = np.reshape(estimator.decision_function(examples.features), (len(examples), -1))
        metrics[split] = summarise(
            examples.targets, scores, examples.weights, probabilistic=is_probabilistic(estimator)
        )
        if metrics[split]["roc_auc"] is None:
            terminal.note(f"ROC AUC is undefined on the {split} rows, which hold fewer than two classes.")
        if split != "train":
            unseen[split] = note_unseen(estimator, examples.features, split)
    rows = {split: len(examples) for split, examples in splits.items()}
    return {"split_rows": rows, "metrics": metrics, "unseen": unseen}


def show(report: Mapping[str, Any], *lines: str, as_json: bool) -> None:
    """Print the report whole as JSON, or else its classes, its metrics and `lines`."""
    if as_json:
        terminal.as_json(report)
        return
    terminal.result(describe_classes(report["classes"], report["positive"]))
    if "metrics" in report:
        terminal.metrics_table(report["metrics"], report["split_rows"])
    for line in lines:
        terminal.result(line)
