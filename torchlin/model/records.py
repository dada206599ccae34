"""Scoring a few records with a linear model, without making a table of them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import torch

from torchlin import nn
from torchlin.columns import Encoder
from torchlin.columns.records import EncodedRecord, record_encoder
from torchlin.data.arguments import Record
from torchlin.encoding.expressions import Inexpressible
from torchlin.encoding.features import FLOAT32_MAX
from torchlin.model.inputs import schema_of

if TYPE_CHECKING:
    from torchlin.model.fitted import Model

# From about this many records on, a table of them is quicker.
_MOST_RECORDS = 500
# Up to this many outputs, Python's own sums are quicker than calling NumPy.
_FEW_OUTPUTS = 4


def _stamp(linear: nn.Linear) -> list[tuple[int, int]]:
    """It changes when a parameter is replaced, moved or written to. Inference tensors count no writes."""
    parts = linear.weight, linear.bias, linear.table.weight
    return [(part.data_ptr(), 0 if part.is_inference() else part._version) for part in parts]


class _Weights:
    """A `Linear` as arrays, which share its memory if it is on the host."""

    def __init__(self, linear: nn.Linear) -> None:
        self.stamp = _stamp(linear)
        # While these are held, no other tensors can take their addresses.
        self._held = [part.detach() for part in (linear.weight, linear.bias, linear.table.weight)]
        self._dense, self._bias, self._table = (part.to("cpu", torch.float32).numpy() for part in self._held)
        self._averages: list[list[float]] | None = None
        by_output = zip(self._dense.T, self._bias[:, None], self._table.T, strict=True)
        self._views = [(dense.data, bias.data, table.data) for dense, bias, table in by_output]

    def scores(self, record: EncodedRecord, encoder: Encoder) -> list[float]:
        """One for each output."""
        numbers, codes, values, blanks = record
        if len(self._views) <= _FEW_OUTPUTS:
            scores = [
                bias[0] + math.sumprod(numbers, dense) + math.sumprod(values, [table[code] for code in codes])
                for dense, bias, table in self._views
            ]
        else:
            products = np.dot(numbers, self._dense) + np.dot(values, self._table.take(codes, 0))
            scores = (products + self._bias).tolist()
        if not blanks:
            return scores
        if self._averages is None:
            self._averages = encoder.averages.sums(torch.from_numpy(self._table)).double().tolist()
        return [*map(sum, zip(scores, *[self._averages[field] for field in blanks], strict=True))]


class _Scorer:
    """What is prepared for an encoder. Threads that race to replace a part each make a whole one."""

    def __init__(self, model: "Model", encoder: Encoder) -> None:
        self.columns, self.recipe = encoder.columns_, model.metadata_.get("recipe")
        self.weights: _Weights | None = None
        self.encode: Callable[[Record], EncodedRecord] | None = None
        with suppress(Inexpressible):
            self.encode = record_encoder(encoder, schema_of(model))


# Kept apart from the models, so that scoring changes nothing that is copied, compared or pickled.
_scorers: WeakKeyDictionary[Encoder, _Scorer] = WeakKeyDictionary()


def record_scores(model: "Model", records: Sequence[Record]) -> np.ndarray | None:
    """The result of `decision_function`, or None if these records, or this model, need a table."""
    encoder, linear = model.encoder_, model.module_
    if len(records) > _MOST_RECORDS or not isinstance(linear, nn.Linear):
        return None
    scorer = _scorers.get(encoder)
    if not (scorer and scorer.columns is encoder.columns_ and scorer.recipe is model.metadata_.get("recipe")):
        scorer = _scorers[encoder] = _Scorer(model, encoder)
    if not (encode := scorer.encode):
        return None
    if not ((weights := scorer.weights) and weights.stamp == _stamp(linear)):
        weights = scorer.weights = _Weights(linear)
    rows = []
    for record in records:
        try:
            encoded = encode(record)
        except (ValueError, KeyError, TypeError, ArithmeticError):
            return None
        if not math.hypot(*encoded[0]) < FLOAT32_MAX:
            return None
        rows.append(row := weights.scores(encoded, encoder))
        if not math.hypot(*row) < FLOAT32_MAX:
            return None
    scores = np.array(rows)
    return scores.ravel() if scores.shape[1] == 1 else scores
