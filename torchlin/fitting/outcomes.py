"""Summing up the labels and scores of the training rows."""

from dataclasses import replace

import numpy as np
import torch

from torchlin.batch import Batch
from torchlin.encoding.transition import Transition
from torchlin.fitting.encoding import Encoded
from torchlin.model.outcomes import Outcomes, indicators
from torchlin.model.profile import binned
from torchlin.nn import Linear
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.cuda import HOST, weighted_counts
from torchlin.runtime.distributed import current_group

#: The sample whose scores are kept. Ten bins of it show a stability index of 0.005 by chance.
_SCORED_ROWS = 2000
# No scorecard has more levels, and counting them takes a pass over the codes.
_MOST_LEVELS = 10_000
_BLOCK_CELLS = 1 << 22


def drawn(encoded: Encoded, data: Batch, size: int) -> tuple[Batch, np.ndarray]:
    """At most so many rows on the host, and their sample weights."""
    some = data.sample(size).to(HOST)
    assert some.targets is not None
    if some.weights is None:
        return some, np.ones(len(some))
    return some, some.weights.numpy() / encoded.weights.row_factors[some.targets.numpy()]


def outcomes_of(
    encoded: Encoded, linear: Linear | None, earlier: Outcomes | None, transition: Transition | None
) -> Outcomes:
    """`linear` is None for a kernel, whose training rows score unlike any others. An update has a map."""
    totals, encoder, second = encoded.weights.totals_so_far, encoded.encoder, np.empty(0)
    if linear is None:
        return Outcomes(totals, second, np.empty(0), np.empty(0), 0.0)
    if len(totals) == 2 and encoder.columns_ and encoder.levels <= _MOST_LEVELS:
        if transition is None:
            second = _second_class(encoded)
        elif earlier and len(earlier.second_class):
            decay = (totals - encoded.weights.totals).sum() / earlier.class_totals.sum()
            second = _second_class(encoded) + decay * _moved(earlier, transition)
    return Outcomes(totals, second, *_scores(encoded, linear))


def _second_class(encoded: Encoded) -> np.ndarray:
    data, encoder, flags = replace(encoded.train, ragged=None), encoded.encoder, indicators(encoded.encoder)
    numbers, codes, width = np.zeros(encoder.numbers), np.zeros(1 + encoder.levels), data.codes.shape[1]
    size = max(_BLOCK_CELLS * len(data) // max(data.cells, 1), 1)
    for rows in chunks_of(len(data), size) if flags.any() or width else ():
        block = data[rows]
        assert block.targets is not None
        if flags.any():
            weights = block.targets.float() if block.weights is None else block.targets * block.weights
            numbers += (weights @ block.numbers.float()).cpu().numpy()
        if width:
            chosen = block.targets.nonzero()[:, 0]
            each = None if block.weights is None else block.weights[chosen].double().repeat_interleave(width)
            held = block.codes.index_select(0, chosen).ravel()
            codes += weighted_counts(held, each, len(codes)).cpu().numpy()
    numbers[~flags] = np.nan
    for span in encoder.bag_spans:
        codes[span.start : span.stop] = np.nan
    factor = 1 if data.weights is None else encoded.weights.row_factors[1]
    return np.sum(current_group().all_gather(np.append(numbers, codes) / factor), 0)


def _moved(earlier: Outcomes, transition: Transition) -> np.ndarray:
    """To the features that the update has learned. A bucket that is cut shares its rows out evenly."""
    parts = np.split(earlier.second_class, [transition.numeric.shape[1] - 1])
    return np.concatenate(
        [
            terms @ np.append(part, earlier.class_totals[1])
            for terms, part in zip(transition, parts, strict=True)
        ]
    )


def _scores(encoded: Encoded, linear: Linear) -> tuple[np.ndarray, np.ndarray, float]:
    some, weights = drawn(encoded, encoded.train, _SCORED_ROWS)
    if encoded.unscaled:  # The weights take the scaling, as they are far fewer than the cells.
        (shifts, factors), w = torch.from_numpy(encoded.encoder.scalings()[:2]), linear.stacked().double()
        w[: len(factors)] *= factors[:, None]
        w[len(factors)] -= shifts @ w[: len(factors)]
        linear = Linear.from_stacked(w.float(), len(factors))
    by_rank = current_group().all_gather((linear(some.to(HOST, torch.float32)).detach().numpy(), weights))
    scores, weights = map(np.concatenate, zip(*by_rank, strict=True))
    if not weights.any():
        return np.empty(0), np.empty(0), 0.0
    weights = weights / weights.sum()
    order = scores.argsort(0)
    ranks = (weights[order].cumsum(0) < np.arange(1, 10)[:, None, None] / 10).sum(1)
    edges = np.take_along_axis(scores, np.take_along_axis(order, ranks, 0), 0).astype(np.float64)
    edges += 1e-5 * (1 + np.abs(edges))  # Rounding must not part the rows that share a score.
    return edges, binned(scores, weights, edges), float(1 / np.square(weights).sum())
