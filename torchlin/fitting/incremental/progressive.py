"""Progressive validation: each update's rows are scored before they are learned, as production would have."""

import math

import torch

from torchlin.data.dataset import Dataset
from torchlin.data.roles import Role
from torchlin.metrics.scored import ScoredRows
from torchlin.model.fitted import Model
from torchlin.runtime.distributed import current_group

# Rows may come one at a time, so only so many of the latest updates are remembered.
_REMEMBERED = 1000


def updates_with(model: Model, rows: Dataset, loss: str) -> list[dict[str, float]]:
    """The model's `updates_`, and a record of how it does on the rows of its next one."""
    world, earlier = current_group(), model.updates_
    record = {"update": earlier[-1]["update"] + 1 if earlier else 1, "rows": sum(world.all_gather(len(rows)))}
    table = model.encoder_.matched(rows.table)
    # A column that has only been blank is read as numbers, so the model cannot score its first text.
    if not world.any(any(table.role(name) != Role.NUMERIC for name in model.encoder_.blank_inputs)):
        record |= world.broadcast_object(_metrics(model, rows, loss))
    return [*earlier[1 - _REMEMBERED :], record]


def _metrics(model: Model, rows: Dataset, loss: str) -> dict[str, float]:
    # The rows are sampled as the earlier ones were, so the correction for that is taken off.
    scores = model.decision_function(rows.table) - (model.decision_.shift if model.decision_ else 0)
    positive = 1 if model.positive_ is None else model.classes_.tolist().index(model.positive_)
    ours = ScoredRows.of(rows.targets, scores, rows.weights, loss == "logistic", positive)
    scored = ScoredRows.concat([ours], current_group())
    metrics = {"loss": scored.mean_loss(loss), "roc_auc": scored.roc_auc()}
    if scored.probabilistic:
        metrics["predicted_over_observed"] = _predicted_over_observed(scored)
    return {name: value for name, value in metrics.items() if not math.isnan(value)}


def _predicted_over_observed(rows: ScoredRows) -> float:
    """The rate of the positive class; or of many classes, the rate at which the likeliest is the true one."""
    if rows.n_classes == 2:
        predicted = rows.mean(lambda block: block.toward(rows.positive).sigmoid())
        observed = rows.mean(lambda block: block.targets == rows.positive)
    else:
        predicted, observed = rows.mean(lambda block: torch.amax(block.scores.softmax(1), 1)), rows.accuracy()
    return predicted / observed if observed else math.nan
