"""Measuring a fitted estimator, and showing what came out."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from torchlin.cli import terminal
from torchlin.cli.inputs import naming_lines
from torchlin.data.examples import Examples
from torchlin.data.labels import Label
from torchlin.data.source import listed
from torchlin.team import current


def is_probabilistic(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba")


def describe_classes(classes: list[Label], positive: Label | None) -> str:
    ending = "" if positive is None else f" The positive class is {positive!r}."
    return f"{len(classes)} classes: {listed(classes)}.{ending}"


class Unseen:
    """Counts, block by block, the rows whose level is new to a model."""

    def __init__(self) -> None:
        self.rows, self._counts = 0, Counter[str]()

    def scores(self, estimator: Any, features: Any, counting: bool = True) -> np.ndarray:
        from torchlin.columns.table import as_table

        table = as_table(features).sharing()
        scores = estimator.decision_function(table)
        self.rows += len(scores)
        if counting:
            self._counts.update(
                {name: round(share * len(scores)) for name, share in estimator.unseen_shares(table).items()}
            )
        return scores

    def noted(self, where: str) -> dict[str, float]:
        """Say, and return, the share of all ranks' rows for each column that has any."""
        rows, counts = (
            sum(own[1:], own[0]) for own in zip(*current().gather((self.rows, self._counts)), strict=True)
        )
        shares = {name: count / rows for name, count in counts.items() if count}
        if shares:
            parts = ", ".join(f"{name!r} {100 * share:.3g}%" for name, share in shares.items())
            terminal.note(f"Share of {where} rows with a level not seen in training: {parts}.")
        return shares


class Scoring:
    """An estimator's scores on labelled rows, gathered block by block."""

    def __init__(self, estimator: Any, counting_unseen: bool = True) -> None:
        self._estimator, self._counting, self.unseen = estimator, counting_unseen, Unseen()
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = []

    def add(self, examples: Examples) -> "Scoring":
        if len(examples):
            with naming_lines(examples.place_of):
                scores = self.unseen.scores(self._estimator, examples.features, self._counting)
            self._parts.append((examples.targets, scores.astype(np.float32), examples.weights))
        return self

    def metrics(self) -> tuple[int, dict[str, float | None]]:
        """The number of rows on all ranks, and the metrics over them."""
        from torchlin.metrics import summarise

        parts = zip(*chain(*current().gather(self._parts)), strict=True)
        targets, scores, weights = (None if own[0] is None else np.concatenate(own) for own in parts)
        assert targets is not None and scores is not None
        return len(targets), summarise(
            targets, scores, weights, probabilistic=is_probabilistic(self._estimator)
        )


def measure(estimator: Any, splits: Mapping[str, Examples]) -> dict[str, Any]:
    return summary({split: Scoring(estimator, split != "train").add(own) for split, own in splits.items()})


def summary(splits: Mapping[str, Scoring]) -> dict[str, Any]:
    """The part of a report that tells how the estimator does on each set of rows."""
    rows, metrics, unseen = {}, {}, {}
    for split, scoring in splits.items():
        rows[split], metrics[split] = scoring.metrics()
        if metrics[split]["roc_auc"] is None:
            terminal.note(f"ROC AUC is undefined on the {split} rows, which hold fewer than two classes.")
        if split != "train":
            unseen[split] = scoring.unseen.noted(split)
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
