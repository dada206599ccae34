"""Forward selection: take the pair with the most evidence, fit it, and weigh the others again."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from torchlin.columns import Column
from torchlin.errors import InputError
from torchlin.fitting.crosses.evidence import Evidence
from torchlin.fitting.crosses.factors import Factor
from torchlin.fitting.crosses.residuals import Residuals

# Bounds the chance of any cross where nothing interacts. A Bayes factor then averages at most 1, so by
# Markov's inequality one of n exceeds n divided by this no more often.
_FALSE_ALARMS = 0.05
# A long table has evidence for effects too small to be worth a term. One is left out if its evidence,
# about the log loss that it saves, is below both these shares: of what the others save, and of the whole.
_SHARE_OF_GAIN, _SHARE_OF_LOSS = 2e-3, 1e-3
#: For "auto", counting each grid of a pair. Each adds to the time of a fit and of a prediction.
MOST_CROSSES = 40
_MOST_PAIRS = 500
# Every factor is paired with so many, the strongest; and with more, up to this many rows times pairs.
_PARTNERS, _AFFORDABLE = 32, 10**8
# Where there are more pairs than this, a first look at so many rows picks those that see all.
_SHORTLIST, _SCREENING_ROWS = 128, 2**15


class Choice(NamedTuple):
    parts: list[Column]
    #: Of the prior on its weights, in the unit of `Residuals.derivatives`.
    precision: float


def choose(factors: Sequence[Factor], residuals: Residuals, wanted: int | str) -> list[Choice]:
    """`wanted` is the value of `crosses`."""
    if len(factors) < 2:
        return []
    evidence = Evidence(factors)
    _absorb_main_effects(factors, evidence, residuals)
    candidates = _candidates(factors, residuals, wanted == "pairs")
    pairs = np.array([(a, b) for a, b in candidates if not factors[a].repeats(factors[b])])
    if not len(pairs):
        return []
    n_pairs, rows = len(pairs), residuals.derivatives.shape[2]
    if wanted != "pairs" and n_pairs > _SHORTLIST and rows > _SCREENING_ROWS:
        rough = evidence.of(pairs, residuals.derivatives[..., :_SCREENING_ROWS].copy())[0]
        pairs = pairs[np.argsort(-rough.max(1), kind="stable")[:_SHORTLIST]]
    logs, precisions = evidence.of(pairs, residuals.derivatives)
    n_tests = n_pairs * np.isfinite(logs).sum(1).mean()
    taken, fresh, chosen = np.zeros(logs.shape, bool), np.ones(len(pairs), bool), list[Choice]()
    gained, loss = 0.0, residuals.loss()
    while True:
        used = taken.any(1)
        closed = used if wanted == "pairs" else ~used & (used.sum() == wanted)
        open_logs = np.where(taken | closed[:, None], -np.inf, logs)
        pair, grid = divmod(int(open_logs.argmax()), logs.shape[1])
        # A later cross must be likelier than not, if those so far show what share of all are real.
        least = math.log(n_tests / (len(chosen) + 1 if chosen else _FALSE_ALARMS))
        least = max(least, min(_SHARE_OF_GAIN * gained, _SHARE_OF_LOSS * loss))
        if open_logs[pair, grid] <= (-np.inf if wanted == "pairs" else least):
            return chosen
        if not fresh[pair]:  # Evidence seldom grows, so only the leader needs to be weighed again.
            (logs[pair],), (precisions[pair],) = evidence.of(pairs[pair : pair + 1], residuals.derivatives)
            fresh[pair] = True
            continue
        both = [factors[at] for at in pairs[pair]]
        chosen.append(Choice([factor.parts[grid] for factor in both], float(precisions[pair, grid])))
        if wanted == "auto" and len(chosen) == MOST_CROSSES:
            return chosen
        residuals.absorb(_cells(both, grid), precisions[pair, grid])
        taken[pair, grid], fresh[:] = True, False
        gained += logs[pair, grid]


def _cells(factors: Sequence[Factor], grid: int) -> np.ndarray:
    keys, size = np.zeros(len(factors[0].codes), np.intp), 1
    for factor in factors:
        keys += (factor.levels[grid] * size).take(factor.codes)
        size *= int(factor.levels[grid][-1]) + 1
    return keys if size <= len(keys) else pd.factorize(keys)[0]


def _absorb_main_effects(factors: Sequence[Factor], evidence: Evidence, residuals: Residuals) -> None:
    """What the model misses of one column, such as a curve, would pass for a cross of it with any other."""
    alone = np.column_stack([np.arange(len(factors)), np.full(len(factors), -1)])
    for _ in range(3):
        logs = evidence.of(alone, residuals.derivatives)[0].max(1)
        if logs.max() <= 0:
            return
        for at in np.argsort(-logs, kind="stable")[: (logs > 0).sum()]:
            (by_grid,), (precisions,) = evidence.of(alone[at : at + 1], residuals.derivatives)
            if by_grid[grid := by_grid.argmax()] > 0:
                residuals.absorb(_cells([factors[at]], grid), precisions[grid])


def _candidates(factors: Sequence[Factor], residuals: Residuals, every: bool) -> Iterable[tuple[int, int]]:
    """In a wide table, one of each pair is among the factors with the strongest main effects."""
    outputs, _, rows = residuals.derivatives.shape
    count, work = len(factors), outputs * (min(rows, _SCREENING_ROWS) + 10_000)
    if every and math.comb(count, 2) > _MOST_PAIRS:
        raise InputError(
            f"crosses='pairs' would make {math.comb(count, 2):,} crosses; the limit is {_MOST_PAIRS}. "
            "Use crosses='auto' or a number, or fewer columns."
        )
    n_strong = max(_PARTNERS, _AFFORDABLE // (work * count))
    if count <= 2 * n_strong:
        return combinations(range(count), 2)
    order = np.argsort([-residuals.association(_cells([factor], 2)) for factor in factors], kind="stable")
    return ((min(a, b), max(a, b)) for at, a in enumerate(order[:n_strong]) for b in order[at + 1 :])
